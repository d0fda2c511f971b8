"""A user's project with a module, photographs and two files, and commands that start as a new process."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from raysr.weights.files import read_weights

RELEASED = Path(__file__).parents[1] / "released"
BASE = """\
# What all my runs share.
scale: 2
tracking: false
data:
  train: {hr: photos/train, patch: 16}
  val: {photos: {hr: photos/hr}}
losses: {pixel: {type: l1}}
train: {steps: 4, batch_size: 2, validate_every: 2}
"""
FILE = """\
extends: ../base.yml  # see there
name: mine
generator: {type: "mine:Net"}
"""
MINE = """\
from pathlib import Path

from helper import GAIN
from torch import nn

Path("imported").touch()


class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 12, 3, padding=1), nn.PixelShuffle(2))

    def forward(self, lr):
        return super().forward(lr) * GAIN
"""
BUILT_IN = "generator={type: compact, num_feat: 4, num_conv: 1}"


@pytest.fixture
def run_in(raysr_command, tmp_path, monkeypatch):
    """`run_in(folder, *arguments, user=...)` knows nothing of what earlier commands imported."""
    path = list(sys.path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # an edit within a second would go unseen

    def forget():
        for name in ("mine", "helper", "my_parts", "my_style", "my_scores"):
            sys.modules.pop(name, None)

    def run(folder, *arguments, user="author", status=0):
        forget()
        folder.mkdir(exist_ok=True)
        monkeypatch.setattr(sys, "path", list(path))
        monkeypatch.setenv("RAYSR_CODE_COPY", "")
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / user))
        monkeypatch.chdir(folder)
        return raysr_command(*arguments, status=status)

    yield run
    forget()


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    shutil.copytree(RELEASED / "project/photos", folder / "photos")
    (folder / "files").mkdir()
    (folder / "photos/held").mkdir()
    noise = np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8)
    Image.fromarray(noise).resize((32, 32), Image.Resampling.BICUBIC).save(folder / "photos/held/a.png")
    texts = {"base.yml": BASE, "files/e.yml": FILE, "mine.py": MINE, "helper.py": "GAIN = 1.0\n"}
    for name, text in texts.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def elsewhere(tmp_path):
    return tmp_path / "elsewhere"


def same_weights(first, second):
    ours, theirs = read_weights(first), read_weights(second)
    return ours.keys() == theirs.keys() and all(torch.equal(ours[key], theirs[key]) for key in ours)
