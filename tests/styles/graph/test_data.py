"""Unpaired folders, and a saved model that reads more of the data than `lq`."""

import json
import re
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from skimage import data as photos
from torch import nn
from torch.nn import functional

from raysr.data.pairs.config import TrainPairsConfig
from raysr.data.pairs.datasets import UnpairedImages
from raysr.errors import InputError
from raysr.metrics.fidelity import Protocol, psnr
from raysr.models.load import load_model
from tests.harness import experiment_from, train, write_experiment
from tests.styles.graph.parts import GRAPH

PAGE = (Path(__file__).parents[3] / "docs/styles/graph.md").read_text()
CYCLEGAN = yaml.safe_load(re.search(r"## Unpaired images.*?```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
GUIDED = (
    f"data={{train: {{type: '{__name__}:Guides'}}, val: {{own: {{type: '{__name__}:Guides', side: 24}}}}}}",
    "extra_inputs=[gain]",
    f"generators.upscaler={{type: '{__name__}:Guided'}}",
    "steps.restore.injectors.noisy={type: copy, in: lq}",
    "steps.restore.injectors.sr.in=[clean, gain, ref]",
    "train.steps=2",
)


class Guides:
    """`ref` is a darkened HR image of 8 bits, and `gain` undoes that."""

    def __init__(self, side: int = 16):
        self.side = side

    def __len__(self):
        return 3

    def __getitem__(self, index):
        hr = torch.rand(3, self.side, self.side, generator=torch.Generator().manual_seed(index))
        ref = (hr * 255 / (index + 2)).byte()
        return {"lr": functional.avg_pool2d(hr, 2), "hr": hr, "ref": ref, "gain": index + 2}


class Guided(nn.Module):
    def __init__(self):
        super().__init__()
        self.share = nn.Parameter(torch.tensor(0.9))

    def forward(self, image, gain, ref):
        return functional.interpolate(image, scale_factor=2).lerp(ref * gain.view(-1, 1, 1, 1), self.share)


def test_a_network_that_reads_ref_is_scored_saved_and_scored_again(tmp_path, raysr_command):
    raysr_command("train", write_experiment(tmp_path, GRAPH), *GUIDED, "--local")
    run, trust = tmp_path / "runs/tiny", [f"{__name__}:{name}" for name in ("Guided", "Guides")]
    model = load_model(str(run / "t001/last.safetensors"), trust=trust)
    assert [tuple(each) for each in model.signature()[0][1:]] == [
        ("ref", (-1, 3, -1, -1), "float32"),
        ("gain", (-1,), "int64"),
    ]
    scores = []
    for item in map(Guides(24).__getitem__, range(3)):
        output = model.module.cpu()(item["lr"][None], item["ref"][None] / 255, torch.tensor([item["gain"]]))
        scores.append(psnr(output[0], item["hr"], Protocol().for_scale(2)))
    assert min(scores) > 28, "without `ref`, noise cannot be enlarged so well"
    assert model.card.scores["own/psnr"] == pytest.approx(statistics.fmean(scores))
    trusting = [word for each in trust for word in ("--trust", each)]
    printed = json.loads(raysr_command("eval", run, "--json", *trusting).out)
    assert printed["psnr"] == pytest.approx(statistics.fmean(scores))

    Image.new("RGB", (32, 32)).save(tmp_path / "a.png")
    said = raysr_command("eval", run, "--hr", "builtin:photos/val", *trusting, status=2).err
    assert "the model reads 'ref', which this set lacks" in said
    for command in (("upscale", run, "a.png", "b.png"), ("export", run, "out.safetensors")):
        assert "reads ref, gain beside the LR image" in raysr_command(*command, *trusting, status=2).err


def test_a_set_that_lacks_an_input_is_refused_and_so_is_reading_hr(tmp_path):
    with pytest.raises(InputError, match=r"data\.val\.own: the model reads 'ref', which this set lacks"):
        train(experiment_from(tmp_path, GRAPH, *GUIDED, "data.val.own={type: 'tests.parts:Gradients'}"))
    shrink = "steps.restore.injectors.noisy={type: interpolate, in: ref, scale_factor: 0.5, mode: area}"
    with pytest.raises(InputError, match="evaluation reads 'ref', which is the HR image"):
        train(experiment_from(tmp_path / "hr", GRAPH, shrink))
    seeing = train(experiment_from(tmp_path / "hr", GRAPH, shrink, "train.steps=1", "evaluate.sees_hr=true"))
    assert seeing.scores("own/psnr")[1] > 25


def test_unpaired_sets_have_their_own_orders_and_sizes(tmp_path):
    for folder, count, side in (("lr", 3, 8), ("hr", 6, 20)):
        (tmp_path / folder).mkdir()
        for level in range(count):
            Image.new("L", (side, side + 1), level).save(tmp_path / folder / f"{folder}{level}.png")
    config = TrainPairsConfig(lr=str(tmp_path / "lr"), hr=str(tmp_path / "hr"), patch=16)
    source = UnpairedImages(config, scale=2, channels=3, seed=0)
    batch = source.batch(range(120))
    assert (len(source), batch["lr"].shape[1:], batch["hr"].shape[1:]) == (6, (3, 8, 8), (3, 16, 16))
    lr, hr = (batch[key][:, 0, 0, 0].tolist() for key in ("lr", "hr"))
    assert sorted(lr[:3]) == [0, 1, 2] and sorted(hr[6:12]) == list(range(6))
    assert len(set(zip(lr, hr, strict=True))) == 18
    assert torch.equal(source.batch(range(7, 9))["lr"], batch["lr"][7:9])
    with pytest.raises(InputError, match="Lower it to 16"):
        UnpairedImages(config.model_copy(update={"patch": 20}), scale=2, channels=3, seed=0)


@pytest.mark.slow
def test_the_cyclegan_of_the_docs_learns_the_other_sets_tint(tmp_path, raysr_command):
    tints = {"trainA": (1, 0.7, 0.4), "trainB": (0.4, 0.7, 1), "valA": (1, 0.7, 0.4)}
    for (folder, tint), photo in zip(tints.items(), (photos.grass, photos.gravel, photos.brick), strict=True):
        (tmp_path / folder).mkdir()
        Image.fromarray(np.uint8(photo()[:64, :64, None] * tint)).save(tmp_path / folder / f"{folder}.png")
    small = [f"generators.{name}={{type: compact, num_feat: 8, num_conv: 0}}" for name in ("to_a", "to_b")]
    small += [f"discriminators.{name}.num_feat=4" for name in ("is_a", "is_b")]
    small += [f"optimizers.{name}.lr=3e-3" for name in CYCLEGAN["optimizers"]]
    file = write_experiment(tmp_path, CYCLEGAN, "cycle.yml")
    raysr_command(
        "train", file, *small, "data.train.patch=16", "train.validate_every=80", "train.epochs=80", "--local"
    )
    raysr_command("upscale", "runs/cycle", "valA/valA.png", "out.png")
    red, _, blue = np.asarray(Image.open(tmp_path / "out.png")).mean((0, 1))
    assert blue > red + 20, "the input has 65 levels more red than blue"


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("steps.translate.losses.cycle_a.real=hq", "cycle_a: 'back_a' is made from lq and 'hq' from hq"),
        ("data.train.lr=null", "unpaired: needs a second set"),
        ("data.train.lr=trainB/more", "lies inside"),
        ("data.augment.mixup=0.5", "data.augment: mixes pairs"),
    ],
)
def test_mistakes_with_unpaired_images_are_named(tmp_path, override, said):
    with pytest.raises(InputError, match=said):
        experiment_from(tmp_path, CYCLEGAN, override)
