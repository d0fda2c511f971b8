"""Weights that do not give the output that was saved with them are refused, in every style."""

import json
import random
from typing import ClassVar

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

import raysr
from tests.harness import assert_same_weights, write_experiment
from tests.parts import TINY
from tests.styles.burst.parts import TINY as BURST
from tests.styles.generative.parts import TINY as GENERATIVE
from tests.styles.graph.parts import GRAPH
from tests.styles.metric.parts import TINY as METRIC

HERE = "tests.safety.test_probe"
PHOTOS = ("--hr", "builtin:photos/val", "--trust", f"{HERE}:Residual")
REFUSAL = "does not give the output that was saved"


class Residual(nn.Conv2d):
    SHARE = 0.2

    def __init__(self):
        super().__init__(3, 12, 3, padding=1)

    def forward(self, image):
        detail = nn.functional.pixel_shuffle(super().forward(image), 2)
        return nn.functional.interpolate(image, scale_factor=2) + self.SHARE * detail


class Restless(Residual):
    """Every pass, in any mode, draws from each generator and changes a buffer and an attribute."""

    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.zeros(()))
        self.passes = 0

    def forward(self, image):
        self.level += 0.001
        self.passes += 1
        noise = torch.rand_like(image) + random.random() + np.random.rand() + self.passes * self.training
        return super().forward(image + 0.01 * noise) + self.level


class Denoiser(nn.Linear):
    SHARE = 1.0

    def velocity(self, points):
        return super().forward(points)

    def forward(self, points, *, steps):
        return points + self.SHARE * steps * self.velocity(points)


class Denoising(raysr.Style):
    """It has no signature, and only its evaluation calls `forward`."""

    NETWORK = "net"

    class Config(raysr.StyleConfig):
        scores: ClassVar = {"error": "lower"}

    @classmethod
    def training_data(cls, config):
        return torch.utils.data.TensorDataset(torch.linspace(0, 1, 32).view(8, 4))

    def __init__(self, config, components, data):
        super().__init__(config, components, data)
        self.net = components.add_network(self.NETWORK, Denoiser(4, 4), ema=config.train.ema)
        self.updater = components.add_updater(self.NETWORK, raysr.OptimizerConfig())

    def step(self, step, batches):
        self.updater.update(step, next(batches), lambda batch: {"size": self.net.velocity(batch[0]).mean()})

    def evaluate(self, step, brief):
        points = torch.ones(5, 4, device=self.components.device)
        return {"error": self.components.scored(self.NETWORK)(points, steps=2).mean()}


def trained(folder, values, *changes):
    experiment = raysr.load(write_experiment(folder, values), ["train.steps=2", *changes])
    result = raysr.run(experiment, local=True)
    assert result.status == "finished"
    return f"{result.folder}/t001/last.safetensors"


def rewritten(file, target, change=lambda tensor: tensor, without=None):
    with safe_open(file, "pt") as opened:
        description = json.loads(opened.metadata()["raysr"])
    description.pop(without, None)
    tensors = {
        key: change(each) if each.is_floating_point() else each for key, each in load_file(file).items()
    }
    save_file(tensors, target, {"raysr": json.dumps(description)})
    return target


@pytest.fixture
def run(tmp_path):
    return trained(tmp_path, TINY | {"generator": {"type": f"{HERE}:Residual"}})


def test_an_edited_constant_is_refused_in_every_file(raysr_command, run, monkeypatch):
    trust = PHOTOS[2:]
    raysr_command("export", run, "a.pth", *trust)
    raysr_command("export", run, "a.safetensors", *trust)
    raysr_command("blend", run, "a.safetensors", "mixed.safetensors", *trust)
    files = (run, "a.pth", "a.safetensors", "mixed.safetensors")
    scores = json.loads(raysr_command("eval", *files, *PHOTOS, "--json").out)
    assert [each["psnr"] for each in scores] == pytest.approx([scores[0]["psnr"]] * 4)
    monkeypatch.setattr(Residual, "SHARE", 0.22)
    for file in files:
        assert REFUSAL in raysr_command("eval", file, *PHOTOS, status=2).err


def test_the_way_out_gives_a_file_that_loads_and_claims_no_score(raysr_command, run, monkeypatch):
    monkeypatch.setattr(Residual, "SHARE", 1.0)
    raysr_command("export", run, "new.safetensors", "strict=false", *PHOTOS[2:])
    raysr_command("eval", "new.safetensors", *PHOTOS)
    for file, has_scores in ((run, True), ("new.safetensors", False)):
        with safe_open(file, "pt") as opened:
            assert bool(json.loads(opened.metadata()["raysr"])["scores"]) == has_scores


def test_a_new_run_does_not_start_from_them_unawares(raysr_command, run, tmp_path, monkeypatch):
    check = ("check", tmp_path / "experiment.yml", "name=next", f"generator.weights={run}")
    raysr_command(*check)
    monkeypatch.setattr(Residual, "SHARE", 1.0)
    assert "Its code has changed" in raysr_command(*check, status=2).err
    raysr_command(*check, "generator.strict=false")


def test_weights_without_a_probe_and_rounded_weights_load(run, tmp_path, monkeypatch):
    raysr.load_model(rewritten(run, tmp_path / "half.safetensors", torch.Tensor.half), trust=Residual)
    monkeypatch.setattr(Residual, "SHARE", 1.0)
    raysr.load_model(rewritten(run, tmp_path / "old.safetensors", without="probe_outputs"), trust=Residual)


@pytest.mark.parametrize(
    "values", [TINY, GRAPH, GENERATIVE, BURST, METRIC], ids=["sr", "graph", "generative", "burst", "metric"]
)
def test_every_built_in_style_stores_one(tmp_path, values):
    file = trained(tmp_path, values)
    raysr.load_model(file)
    other = rewritten(file, tmp_path / "other.safetensors", lambda tensor: tensor + 0.05)
    with pytest.raises(raysr.InputError, match=REFUSAL):
        raysr.load_model(other)


@pytest.mark.parametrize("ema", [0, 0.5])
def test_so_does_a_style_of_ones_own(tmp_path, monkeypatch, ema):
    file = trained(
        tmp_path, {"name": "own", "style": f"{HERE}:Denoising", "train": {"batch_size": 2, "ema": ema}}
    )
    raysr.load_model(file, trust=Denoising)
    monkeypatch.setattr(Denoiser, "SHARE", 0.9)
    with pytest.raises(raysr.InputError, match=REFUSAL):
        raysr.load_model(file, trust=Denoising)


def test_saving_more_often_does_not_change_what_is_learned(tmp_path):
    values = TINY | {"generator": {"type": f"{HERE}:Restless"}}
    seldom, often = (
        trained(
            tmp_path / str(every), values, "train.steps=4", "train.ema=0", f"train.checkpoint_every={every}"
        )
        for every in (4, 1)
    )
    assert_same_weights(load_file(seldom), load_file(often))
    assert_same_weights(raysr.load_model(often, trust=Restless).state_dict(), load_file(often))
