"""A tiny file with two stages, and what its tests share."""

import json

from raysr.weights.files import read_weights
from tests.harness import write_experiment
from tests.parts import TINY

GAN = {
    "discriminator": {"type": "unet", "num_feat": 2},
    "losses": {"adversarial": {"type": "vanilla", "weight": 0.1}},
    "optimizers": {"generator": {"lr": 5e-4}},
    "train": {"ship": "last"},
}
TWO = {"psnr": {}, "gan": GAN}


def staged(folder, stages=TWO, **changes):
    return write_experiment(folder, TINY | {"output": "runs", "stages": stages} | changes, "tiny.yml")


def weights(trial):
    """The last generator of a trial's folder, with its discriminator if it has one."""
    files = [trial / "last.safetensors", trial / "discriminators/last.safetensors"]
    return [read_weights(file) for file in files if file.exists()]


def stored(file):
    return json.loads(file.read_text())


def written(folder):
    """When each file of a stage's trials was last written."""
    found = {str(file): file.stat().st_mtime_ns for file in folder.glob("t*/**/*") if file.is_file()}
    assert found
    return found
