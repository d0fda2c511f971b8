"""Whole images as squares of one size, with their classes: from labelled images or a user's dataset."""

import hashlib
import operator
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from raysr.data.classes import LabelledImages
from raysr.data.custom import DatasetSource
from raysr.data.images.resize import resize_bicubic
from raysr.data.imageset import ImageSet
from raysr.data.source import Batch, shuffled_indices
from raysr.errors import InputError
from raysr.process.heartbeat import beat

_AT_ONCE = 256
_WHITE = {torch.uint8: 255, torch.uint16: 65535}


def central_square(images: Tensor, size: int) -> Tensor:
    """The largest square in the middle of float `[..., C, H, W]`, resized."""
    height, width = images.shape[-2:]
    side = min(height, width)
    top, left = (height - side) // 2, (width - side) // 2
    square = images[..., top : top + side, left : left + side]
    return square if side == size else resize_bicubic(square, size / side).clamp_(0, 1)


def _as_floats(pixels: np.ndarray) -> Tensor:
    planes = np.moveaxis(pixels, -1, -3).astype(np.float32, order="C")
    return torch.from_numpy(planes).div_(np.iinfo(pixels.dtype).max)


def _square_pixels(pixels: np.ndarray, size: int) -> np.ndarray:
    levels = central_square(_as_floats(pixels), size).mul(np.iinfo(pixels.dtype).max).round()
    return np.moveaxis(levels.numpy().astype(pixels.dtype), -3, -1)


class StoredSquares:
    """Resized once. A folder's squares are kept in the image cache."""

    def __init__(self, labelled: LabelledImages, size: int) -> None:
        images = labelled.images
        if isinstance(images, ImageSet):
            if (images.sizes != size).any():
                images = images.derive(f"central square of {size}", partial(_square_pixels, size=size))
        elif images.shape[1:3] != (size, size):
            parts = (images[first : first + _AT_ONCE] for first in range(0, len(images), _AT_ONCE))
            images = np.concatenate([_square_pixels(part, size) for part in parts])
        self._images = labelled.with_images(images)
        self._dtype = images.dtype
        self.class_names = labelled.class_names

    def __len__(self) -> int:
        return len(self._images)

    def batch(self, seed: int, positions: range) -> Batch:
        """`image`, NCHW in [0, 1], and `label`, at these positions of the seed's order."""
        indices = shuffled_indices(seed, positions, len(self))
        pixels = [self._images[index] for index in indices.tolist()]
        # 257 takes 8-bit white to 16-bit white, in a set that mixes both.
        stacked = np.stack([one if one.dtype == self._dtype else one * np.uint16(257) for one in pixels])
        return {"image": _as_floats(stacked), "label": torch.from_numpy(self._images.labels[indices])}

    def fingerprint(self, seed: int, count: int) -> str:
        """A hash of the first `count` images in the seed's order."""
        digests = self._images.digests
        chosen = (digests[index] for index in shuffled_indices(seed, range(count), len(self)).tolist())
        return hashlib.sha256("".join(chosen).encode()).hexdigest()


class DatasetSquares:
    """A map-style dataset. An item is an image, `(image, label)`, or a dict with `image` and `label`."""

    def __init__(self, dataset: Any, size: int, channels: int, *, labelled: bool) -> None:
        self._name = type(dataset).__name__
        self._count = len(DatasetSource(dataset, 0))
        self._dataset = dataset
        self._size = size
        self._channels = channels
        self.class_names = [str(name) for name in getattr(dataset, "classes", ())] if labelled else []
        if labelled and not self.class_names:
            raise InputError(
                f"`conditional: true` needs the classes' names. Give {self._name} a list called `classes`."
            )

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> dict[str, Any]:
        beat()
        origin, item = f"{self._name}[{index}]", self._dataset[index]
        if isinstance(item, Mapping):
            image, label = item.get("image"), item.get("label")
        else:
            image, label = (*item, None, None)[:2] if isinstance(item, tuple | list) else (item, None)
        return {
            "image": central_square(self._read_image(image, origin), self._size),
            "label": self._read_label(label, origin) if self.class_names else 0,
        }

    def _read_image(self, image: Any, origin: str) -> Tensor:
        if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
            pixels = np.asarray(image.convert("L" if self._channels == 1 else "RGB"))
            return _as_floats(np.atleast_3d(pixels))
        if not isinstance(image, Tensor | np.ndarray):
            raise InputError(
                f"{origin} holds no image. Return a CHW tensor or array or an 8-bit PIL image: alone, as "
                "(image, label), or in a dict with `image` and `label`."
            )
        planes = torch.from_numpy(image.copy()) if isinstance(image, np.ndarray) else image.detach().cpu()
        if planes.ndim != 3 or len(planes) != self._channels:
            raise InputError(
                f"{origin} has shape {list(planes.shape)}, not [{self._channels}, height, width]. "
                "Put the channels first, or change `data.channels`."
            )
        planes = planes.float() / _WHITE.get(planes.dtype, 1)
        # The margin is for the overshoot of a dataset's own resizing.
        if not (planes.min() > -0.25 and planes.max() < 1.25):
            raise InputError(
                f"{origin} runs from {planes.min():.3g} to {planes.max():.3g}. "
                "Return uint8, or floats in [0, 1] that are not normalised."
            )
        return planes.clamp_(0, 1)

    def _read_label(self, label: Any, origin: str) -> int:
        try:
            number = operator.index(label)
        except TypeError:
            number = -1
        if not 0 <= number < len(self.class_names):
            raise InputError(
                f"the label of {origin} is {label!r}. It must be a whole number from 0 to "
                f"{len(self.class_names) - 1}, the place of its class in `classes`."
            )
        return number

    def batch(self, seed: int, positions: range) -> Batch:
        return DatasetSource(self, seed).batch(positions)

    def fingerprint(self, seed: int, count: int) -> str:
        content = hashlib.sha256()
        for first in range(0, count, _AT_ONCE):
            content.update(
                self.batch(seed, range(first, min(first + _AT_ONCE, count)))["image"].numpy().tobytes()
            )
        return content.hexdigest()
