"""A GAN whose every score is known: its one grey level climbs by the rate, past what validation wants."""

import json
import math
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.sweeps.parts import CLIMB

WANTED = 0.21


class Dark:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return {"lr": torch.zeros(3, 10, 10), "hr": torch.full((3, 20, 20), WANTED)}


class Critic(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 1, 1)


PLAIN = CLIMB | {
    "data": CLIMB["data"] | {"val": {"dark": {"type": f"{__name__}:Dark"}}},
    "optimizers": {"generator": {"type": "sgd", "lr": 0.04, "momentum": 0}},
    "train": {"steps": 16, "batch_size": 1, "validate_every": 2},
}
GAN = PLAIN | {
    "discriminator": {"type": f"{__name__}:Critic"},
    "losses": {"pixel": {"type": "l1"}, "adversarial": {"type": "vanilla", "weight": 1e-9}},
}


def psnr(level):
    """Of a flat image at this level, on BT.601 luma."""
    error = abs(round(level * 255) - round(WANTED * 255)) * 219 / 255
    return pytest.approx(20 * math.log10(255 / error), abs=0.01)


def level_of(model):
    return model.state_dict()["level"].item()


def result(folder="runs/tiny"):
    return json.loads(Path(folder, "result.json").read_text())
