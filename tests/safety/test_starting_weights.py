"""A run does not start unawares from random weights, or from weights that it would use wrongly."""

import pytest
import torch
from torch import nn

from tests.harness import write_experiment
from tests.networks.small import save_small, small_network
from tests.networks.test_hidden_arguments import trained
from tests.parts import TINY
from tests.safety.test_probe import HERE as PROBE
from tests.safety.test_probe import Denoising
from tests.styles.metric.parts import TINY as METRIC

HERE = "tests.safety.test_starting_weights"


class Pretrained(nn.Conv2d):
    """Sets its own weights, as a class that downloads them does."""

    def __init__(self):
        super().__init__(3, 3, 1, bias=False)
        self.weight.data = torch.eye(3).view(3, 3, 1, 1)


class Renamed(Denoising):
    NETWORK = "other"


def with_frozen(folder, **section):
    values = {key: TINY[key] for key in ("name", "scale", "data", "train")} | {
        "style": "graph",
        "generators": {"net": TINY["generator"], "fixed": {"trainable": False, **section}},
        "steps": {
            "only": {
                "trains": "net",
                "injectors": {
                    "clean": {"type": "generator", "generator": "fixed", "in": "lq"},
                    "sr": {"type": "generator", "generator": "net", "in": "clean"},
                },
                "losses": {"pixel": {"type": "l1", "fake": "sr", "real": "hq"}},
            }
        },
        "evaluate": {"key": "sr"},
    }
    return write_experiment(folder, values)


def test_a_frozen_network_needs_all_its_weights(raysr_command, tmp_path):
    small = TINY["generator"] | {"upscale": 1}
    said = raysr_command("check", with_frozen(tmp_path, **small), status=2).err
    assert "generators.fixed" in said and "frozen but has no `weights`" in said
    raysr_command("check", with_frozen(tmp_path, **small, min_loaded=0))
    raysr_command("check", with_frozen(tmp_path, type=f"{HERE}:Pretrained"))
    torch.save(small_network("compact", num_feat=4, num_conv=1)[0].state_dict(), "x2.pth")
    partly = with_frozen(tmp_path, **small, weights="x2.pth", strict=False)
    assert "would be random" in raysr_command("check", partly, status=2).err


def test_a_frozen_trunk_needs_weights(raysr_command, tmp_path):
    check = ("check", write_experiment(tmp_path, METRIC), "trunk.freeze=all")
    assert "frozen but has no `weights`" in raysr_command(*check, status=2).err
    raysr_command(*check, "trunk.min_loaded=0")


def test_strict_false_takes_another_scale_or_depth_but_not_another_width(raysr_command, tmp_path):
    torch.save(small_network("compact", num_feat=4, num_conv=1)[0].state_dict(), "a.pth")
    check = ("check", write_experiment(tmp_path, TINY), "generator.weights=a.pth", "generator.strict=false")
    raysr_command(*check, "scale=4", "data.val=null")
    raysr_command(*check, "generator.num_conv=6")
    assert "only 1 of the network's 8" in raysr_command(*check, "generator.num_feat=6", status=2).err
    raysr_command(*check, "generator.num_feat=6", "generator.min_loaded=0")


def test_a_stated_type_does_not_lose_the_arguments_of_its_weights(raysr_command, tmp_path):
    save_small(tmp_path / "a.safetensors", "edsr", res_scale=0.3)
    generator = {"type": "edsr", "num_feat": 4, "num_block": 1, "weights": "a.safetensors"}
    check = ("check", write_experiment(tmp_path, TINY | {"generator": generator}))
    assert "trained with res_scale=0.3" in raysr_command(*check, status=2).err
    raysr_command(*check, "generator.res_scale=0.3")


@pytest.mark.slow
def test_nor_those_that_a_probe_image_shows(raysr_command, tmp_path):
    torch.save(trained("span", feature_channels=8, img_range=1).state_dict(), "a.pth")
    generator = {"type": "span", "feature_channels": 8, "weights": "a.pth"}
    check = ("check", write_experiment(tmp_path, TINY | {"generator": generator}))
    assert "trained with img_range=1.0" in raysr_command(*check, status=2).err
    raysr_command(*check, "generator.img_range=1")


@pytest.mark.slow
def test_an_unusual_value_is_not_guessed(raysr_command):
    torch.save(trained("span", feature_channels=8, img_range=1.5).state_dict(), "a.pth")
    scoring = ("eval", "a.pth", "--hr", "builtin:photos/val")
    assert "Look up what it was trained with" in raysr_command(*scoring, status=2).err
    raysr_command(*scoring, "img_range=1.5")


def test_weights_of_a_style_must_hold_one_of_its_networks(raysr_command, tmp_path):
    values = {"name": "own", "style": f"{PROBE}:Denoising", "train": {"steps": 1, "batch_size": 2}}
    file = write_experiment(tmp_path, values)
    raysr_command("train", file, "--local")
    raysr_command("check", file, "name=next", "train.weights=runs/own")
    said = raysr_command(
        "check", file, "name=next", "train.weights=runs/own", f"style={HERE}:Renamed", status=2
    )
    assert "no network called 'other'" in said.err
