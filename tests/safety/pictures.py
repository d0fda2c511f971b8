"""Small folders of noise, and experiments that read them."""

import zlib

import numpy as np
from PIL import Image

from tests.harness import write_experiment
from tests.parts import TINY


def save_noise(path, side=24):
    """Other pixels for each path."""
    pixels = np.random.default_rng(zlib.crc32(bytes(path))).integers(0, 256, (side, side, 3), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels)
    image.save(path)
    return image


def save_pair(hr, lr, scale=2):
    lr.parent.mkdir(parents=True, exist_ok=True)
    save_noise(hr).reduce(scale).save(lr)


def reading(folder, train, val=None, values=TINY, **data):
    """The file of a tiny experiment at scale 2."""
    sets = {"train": {"patch": 8} | train, "val": {"v": val} if val else None}
    return write_experiment(folder, values | {"data": sets | data})
