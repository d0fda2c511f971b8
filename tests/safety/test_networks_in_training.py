"""What a network meets in training: its modes, its moving average, and the values of its data."""

import json

import pytest
import safetensors.torch
import torch

import raysr

NETWORKS = '''
from torch import nn
from torch.nn import functional as F


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.narrow = nn.Conv2d(3, 12, 3, padding=1), nn.Conv2d(3, 12, 1)

    def forward(self, image):
        return F.pixel_shuffle(self.wide(image) + self.narrow(image), 2)


class Cached(Plain):
    """`eval` joins the two kernels, and `train` drops the result."""

    joined = None

    def train(self, mode=True):
        kernel = self.wide.weight + F.pad(self.narrow.weight, (1, 1, 1, 1))
        self.joined = None if mode else (kernel.detach(), (self.wide.bias + self.narrow.bias).detach())
        return super().train(mode)

    def forward(self, image):
        if self.joined is None:
            return super().forward(image)
        return F.pixel_shuffle(F.conv2d(image, *self.joined, padding=1), 2)


class Merged(Plain):
    """`eval` adds one kernel into the other, and `train` takes it out again, as LoRA's layers do."""

    merged = False

    def train(self, mode=True):
        if self.merged == mode:
            self.wide.weight.data[..., 1:2, 1:2] += (-1 if mode else 1) * self.narrow.weight.data
            self.merged = not mode
        return super().train(mode)

    def forward(self, image):
        if not self.merged:
            return super().forward(image)
        return F.pixel_shuffle(self.wide(image) + self.narrow.bias[:, None, None], 2)
'''


def upscaler(name, network, **train):
    return {
        "name": name,
        "scale": 2,
        "data": {
            "train": {"hr": "builtin:photos/train", "patch": 16},
            "val": {"photos": {"hr": "builtin:photos/val"}},
        },
        "generator": network,
        "losses": {"pixel": {"type": "mse"}},
        "optimizers": {"generator": {"lr": 1e-2}},
        "train": {"steps": 12, "batch_size": 2, "validate_every": 6, "precision": "fp32"} | train,
        "tracking": False,
    }


@pytest.mark.parametrize("ema", [0, 0.9])
@pytest.mark.parametrize("folding", ["Cached", "Merged"])
def test_a_network_that_folds_scores_as_its_unfolded_twin(raysr_command, tmp_path, capsys, folding, ema):
    (tmp_path / "folding_networks.py").write_text(NETWORKS)
    scores = {}
    for name in ("Plain", folding):
        experiment = raysr.load(upscaler(name, {"type": f"folding_networks:{name}"}, ema=ema, ship="last"))
        scores[name] = raysr.run(experiment, local=True).trials[0].last["psnr"]
    assert scores[folding] == pytest.approx(scores["Plain"], abs=2e-3)
    trust = ("--trust", f"folding_networks:{folding}")
    capsys.readouterr()
    printed = raysr_command("eval", f"runs/{folding}", "--hr", "builtin:photos/val", "--json", *trust).out
    assert json.loads(printed)["psnr"] == pytest.approx(scores["Plain"], abs=2e-3)


class Watch(raysr.Callback):
    def __init__(self):
        self.weights = []

    def on_start(self, trial):
        self.on_step(trial)

    def on_step(self, trial):
        self.weights.append(
            {key: each.clone() for key, each in trial.networks["generator"].state_dict().items()}
        )


@pytest.mark.parametrize(
    ("keys", "decays"),
    [
        ({}, [2 / 11, 3 / 12, 4 / 13, 0.35, 0.35]),
        ({"ema_warmup": False}, [0.35] * 5),
        ({"ema_warmup": {"power": 0.5, "after": 2}}, [0, 0, 0, 1 - 2**-0.5, 0.35]),
    ],
)
def test_the_moving_average_warms_up(raysr_command, keys, decays):
    network = {"type": "compact", "num_feat": 2, "num_conv": 1}
    experiment = raysr.load(upscaler("run", network, steps=5, ema=0.35, ship="last", **keys))
    result = raysr.run(experiment, local=True, callbacks=[watch := Watch()])
    expected = watch.weights[0]
    for decay, weights in zip(decays, watch.weights[1:], strict=True):
        expected = {key: decay * expected[key] + (1 - decay) * weights[key] for key in weights}
    torch.testing.assert_close(safetensors.torch.load_file(str(result.best_weights)), expected)


STYLE = """
import numpy as np, raysr, torch
from PIL import Image
from torch import nn
from torchvision import tv_tensors

SEEN = {}
GREY = torch.full((1, 4, 4), 51, dtype=torch.uint8)


class Student(raysr.Style):
    @classmethod
    def training_data(cls, config):
        item = {
            "photo": GREY.repeat(3, 1, 1),
            "image": GREY,
            "scan": Image.fromarray(GREY[0].numpy()),
            "typed": tv_tensors.Image(GREY),
            "mask": GREY,
            "flat_mask": GREY[0].numpy(),
            "label": np.uint8(51),
        }
        return [item] * 4

    def __init__(self, config, components, data):
        super().__init__(config, components, data)
        self._teacher = components.place(nn.Sequential(nn.Conv2d(3, 3, 1), nn.Dropout(0.5)))
        self._teacher.requires_grad_(False)
        self.early = components.add_network("early", components.place(nn.Conv2d(3, 3, 1)))
        self._whole = components.place(nn.Sequential(self.early))
        self.updater = components.add_updater("early", raysr.OptimizerConfig())

    def step(self, step, batches):
        micro_batches = next(batches)
        SEEN.update(micro_batches[0], teacher=self._teacher[1].training, student=self.early.training)
        self.updater.update(step, micro_batches, lambda batch: {"error": self.early(batch["photo"]).mean()})
"""


@pytest.fixture
def seen_in_a_step(raysr_command, tmp_path):
    def train(**keys):
        (tmp_path / "placing_student.py").write_text(STYLE)
        train = {"steps": 1, "batch_size": 2} | keys
        experiment = raysr.load({"style": "placing_student:Student", "train": train, "tracking": False})
        assert raysr.run(experiment, local=True).status == "finished"
        return __import__("placing_student").SEEN

    return train


def test_a_placed_teacher_is_in_eval_mode_and_a_registered_network_is_not(seen_in_a_step):
    seen = seen_in_a_step()
    assert (seen["teacher"], seen["student"]) == (False, True)


def test_only_images_are_scaled(seen_in_a_step):
    seen = seen_in_a_step()
    for key in ("photo", "image", "scan", "typed"):
        assert (seen[key].dtype, seen[key].unique().item()) == (torch.float32, pytest.approx(0.2)), key
    for key in ("mask", "flat_mask", "label"):
        assert (seen[key].dtype, seen[key].unique().item()) == (torch.uint8, 51), key


def test_the_keys_that_undo_both(seen_in_a_step):
    seen = seen_in_a_step(to_float="all", placed_mode="unchanged")
    assert seen["teacher"]
    assert seen["mask"].unique().item() == pytest.approx(0.2)
