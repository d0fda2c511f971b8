"""Small piles for `raysr data prepare`."""

import functools
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.prepare.command import read_table
from raysr.data.images.listing import list_images


def scene(seed, side=64):
    """A picture that is like no other seed's, and sharp enough for every rule but that of size."""
    random = np.random.default_rng(seed)
    layout = cv2.resize(random.uniform(40, 215, (10, 10, 3)), (side, side))
    return Image.fromarray((layout + random.normal(0, 24, (side, side, 1))).clip(0, 255).astype(np.uint8))


@functools.cache
def photograph(name):
    """One of scikit-image's."""
    files = (*list_images("builtin:photos/train"), *list_images("builtin:photos/val"))
    return Image.open(next(file.path for file in files if file.stem == name)).convert("RGB")


def save(image, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def write_scenes(folder, seeds):
    for seed in seeds:
        save(scene(seed), f"{folder}/{seed}.png")


def rows(out="out"):
    """Those of `files.csv`, by the source's path from the current folder."""
    return {row["source"].removeprefix(f"{Path.cwd()}/"): row for row in read_table(Path(out))}


def column(name, out="out"):
    return {source: row[name] for source, row in rows(out).items()}


def contents(folder, hidden=False):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {
        str(file.relative_to(folder)): file.read_bytes()
        for file in files
        if hidden or ".prepare" not in file.parts
    }


def sets_of(out="out"):
    return {name: content for name, content in contents(out).items() if "/" in name}
