"""CIFAR-10 through torchvision, which checks each file's checksum before it reads it."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import Literal

import numpy as np
from filelock import FileLock

from raysr.config.fields import Destination
from raysr.data.classes import LabelledImages
from raysr.data.levels import LUMA
from raysr.errors import InputError
from raysr.system.heartbeat import transferring


def open_cifar10(
    root: Destination, download: bool = True, split: Literal["train", "test"] = "train", *, channels: int = 3
) -> LabelledImages:
    """CIFAR-10's 50,000 training or 10,000 test images, kept in `root` and downloaded there on first use."""
    from torchvision.datasets import CIFAR10

    if "://" in root or root.lower().startswith("builtin:"):
        raise InputError("must be a folder on a local or mounted disk", key="root")
    try:
        # Workers take turns, so that only one downloads. Nobody does on a read-only disk.
        read_only = Path(root).is_dir() and not os.access(root, os.W_OK)
        turn = FileLock(Path(root, ".cifar10.lock")) if download and not read_only else nullcontext()
        with transferring(), turn:
            dataset = CIFAR10(root, train=split == "train", download=download)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"cannot get CIFAR-10 in {root} ({type(error).__name__}: {error}). "
            f"Fetch {CIFAR10.url} on a machine with access, and unpack it there.",
            key="root",
        ) from error
    pixels = dataset.data
    if channels == 1:
        pixels = np.rint(pixels @ np.array(LUMA, np.float32)).astype(np.uint8)[..., None]
    pixels.flags.writeable = False
    classes = [dataset.classes[target] for target in dataset.targets]
    return LabelledImages(pixels, [f"{name}/{row:05d}" for row, name in enumerate(classes)], classes)
