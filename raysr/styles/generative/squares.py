"""Whole images as squares of one size, with their classes: from labelled images or a user's dataset."""

import copy
import hashlib
import operator
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from raysr.data.classes import LabelledImages
from raysr.data.custom import DatasetSource, item_tensors
from raysr.data.images.codec import to_float, to_levels
from raysr.data.images.resize import resize_bicubic
from raysr.data.imageset import ImageSet
from raysr.data.levels import WHITE
from raysr.data.sets import OpenedSet, versioned
from raysr.data.shards.images import ShardedImages
from raysr.data.source import Batch, chunks, shuffled_indices, uniform_draws
from raysr.errors import InputError
from raysr.styles.generative.config import SquaresConfig

_CENTRE = (None, None)
# Version 1 hashes the digests of a folder's resized images, and the floats of a dataset's squares. So it
# also fixes how both are resized, and that PIL itself turns a dataset's opaque images to grey.
_HASH_VERSION = 1


def _shorter_side(side: int, config: SquaresConfig) -> int:
    """What an image's shorter side is resized to."""
    return max(side, config.size) if config.resize == "none" else config.resize or config.size


def _resized(images: Tensor, config: SquaresConfig) -> Tensor:
    """Float `[..., C, H, W]` at the size that its square is cut from."""
    side = min(images.shape[-2:])
    if config.is_plain:
        images = images[..., *_window(images.shape[-2:], side)]
    wanted = _shorter_side(side, config)
    return images if side == wanted else resize_bicubic(images, wanted / side).clamp_(0, 1)


def _window(shape: Sequence[int], side: int, shares: Sequence[float | None] = _CENTRE) -> tuple[slice, slice]:
    """The rows and columns of a square, in the middle or where two numbers in [0, 1) put it."""
    top, left = (
        (length - side) // 2 if share is None else int(share * (length - side + 1))
        for length, share in zip(shape, shares, strict=True)
    )
    return slice(top, top + side), slice(left, left + side)


def _resized_pixels(pixels: np.ndarray, config: SquaresConfig) -> np.ndarray:
    return to_levels(_resized(to_float(pixels), config), pixels.dtype)


def _recipe(config: SquaresConfig) -> str:
    """What `_resized_pixels` depends on."""
    if config.is_plain:
        return f"central square of {config.size}"
    bound = "at least " if config.resize == "none" else ""
    return f"shorter side of {bound}{_shorter_side(1, config)}"


def _squares(
    wholes: list[np.ndarray], dtype: Any, config: SquaresConfig, seed: int, positions: range
) -> Tensor:
    """Cuts each position's square from its resized image."""
    random = config.crop == "random"
    places = uniform_draws(seed, positions, "crop", 2).tolist() if random else [_CENTRE] * len(wholes)
    pixels = [
        whole[_window(whole.shape[:2], config.size, shares)]
        for whole, shares in zip(wholes, places, strict=True)
    ]
    # 257 takes 8-bit white to 16-bit white, in a set that mixes both.
    return to_float(np.stack([one if one.dtype == dtype else one * np.uint16(257) for one in pixels]))


class StoredSquares(OpenedSet):
    """Resized once, and cropped for each sample. A folder's resized images are kept in the image cache."""

    def __init__(self, labelled: LabelledImages, config: SquaresConfig) -> None:
        self.config = config
        self._originals = labelled
        images = labelled.images
        shapes = images.sizes.tolist() if isinstance(images, ImageSet) else [images.shape[1:3]]
        if config.is_plain:
            ready = all(side == config.size for shape in shapes for side in shape)
        else:
            ready = all(min(shape) == _shorter_side(min(shape), config) for shape in shapes)
        if not ready and isinstance(images, ImageSet):
            images = images.derive(_recipe(config), partial(_resized_pixels, config=config))
        elif not ready and isinstance(images, np.ndarray):
            parts = (images[part.start : part.stop] for part in chunks(len(images), config.size))
            images = np.concatenate([_resized_pixels(part, config) for part in parts])
        self._images = labelled.with_images(images)
        self._dtype = images.dtype
        self.class_names = labelled.class_names

    def __len__(self) -> int:
        return len(self._images)

    @property
    def digests(self) -> list[str]:
        return [self.fingerprint(0, len(self))]

    @cached_property
    def by_digest(self) -> Mapping[str, str]:
        """Of the images before they were resized."""
        return self._originals.by_digest

    @property
    def named_digests(self) -> list[tuple[str, str]]:
        return self._originals.named_digests

    def batch(self, seed: int, positions: range) -> Batch:
        """`image`, NCHW in [0, 1], and `label`, at these positions of the seed's order."""
        indices = shuffled_indices(seed, positions, len(self))
        wholes = [self._images[index] for index in indices.tolist()]
        image = _squares(wholes, self._dtype, self.config, seed, positions)
        return {"image": image, "label": torch.from_numpy(self._images.labels[indices])}

    def sample_names(self, seed: int, positions: Sequence[int]) -> list[str]:
        return [self._images.names[index] for index in shuffled_indices(seed, positions, len(self)).tolist()]

    def fingerprint(self, seed: int, count: int) -> str:
        """A hash of the first `count` images in the seed's order."""
        digests = self._images.digests
        chosen = (digests[index] for index in shuffled_indices(seed, range(count), len(self)).tolist())
        cropping = "" if self.config.is_plain else f"{self.config.crop} {self.config.size}"
        return versioned(hashlib.sha256("".join([*chosen, cropping]).encode()).hexdigest(), _HASH_VERSION)


class StreamedSquares(OpenedSet):
    """From shards, whose blocks are resized as they are decoded."""

    def __init__(self, images: ShardedImages, config: SquaresConfig, *, labelled: bool) -> None:
        self.config = config
        self.file_sets = [images]
        self._images = images.derive(_recipe(config), partial(_resized_pixels, config=config))
        self._dtype = images.dtype
        self.class_names = images.class_names if labelled else []

    def unbatched(self) -> "StreamedSquares":
        """In an order that does not depend on the batch size, as a set to score against needs."""
        squares = copy.copy(self)
        squares._images = self._images.unbatched()
        return squares

    def batch(self, seed: int, positions: range) -> Batch:
        indices = self._images.draw(seed, positions)
        wholes = [self._images[index] for index in indices.tolist()]
        labels = self._images.labels_of(indices) if self.class_names else np.zeros_like(indices)
        image = _squares(wholes, self._dtype, self.config, seed, positions)
        return {"image": image, "label": torch.from_numpy(labels)}

    def sample_names(self, seed: int, positions: Sequence[int]) -> list[str]:
        return self._images.names_of(self._images.draw(seed, positions))

    def fingerprint(self, seed: int, count: int) -> str:
        content = repr(
            (
                self.digests,
                seed,
                count,
                self.config.channels,
                _recipe(self.config),
                self.config.crop,
                self.config.size,
            )
        )
        return hashlib.sha256(content.encode()).hexdigest()


class DatasetSquares(OpenedSet):
    """A map-style dataset. An item is an image, `(image, label)`, or a dict with `image` and `label`."""

    def __init__(self, dataset: Any, config: SquaresConfig, *, labelled: bool) -> None:
        self.config = config
        self._source = source = DatasetSource(dataset)
        self.class_names = [str(name) for name in getattr(dataset, "classes", ())] if labelled else []
        if labelled and not self.class_names:
            raise InputError(
                f"`conditional: true` needs the classes' names. Give {source.name} a list called `classes`."
            )

    def __len__(self) -> int:
        return len(self._source)

    def _read(self, item: Any, origin: str) -> Batch:
        if isinstance(item, Mapping):
            image, label = item.get("image"), item.get("label")
        else:
            image, label = (*item, None, None)[:2] if isinstance(item, tuple | list) else (item, None)
        whole = _resized(self._read_image(image, origin), self.config)
        # `DatasetSource` has seeded the generator for this sample.
        shares = torch.rand(2).tolist() if self.config.crop == "random" else _CENTRE
        return {
            "image": whole[..., *_window(whole.shape[-2:], self.config.size, shares)],
            "label": torch.tensor(self._read_label(label, origin) if self.class_names else 0),
        }

    def _read_image(self, image: Any, origin: str) -> Tensor:
        channels = self.config.channels
        if isinstance(image, Image.Image):
            if not (image.has_transparency_data or image.mode.startswith(("I", "F"))):
                image = image.convert("L" if channels == 1 else "RGB")  # see _HASH_VERSION
        elif not isinstance(image, Tensor | np.ndarray):
            raise InputError(
                f"{origin} holds no image. Return a CHW tensor or array or a PIL image: alone, as "
                "(image, label), or in a dict with `image` and `label`."
            )
        planes = item_tensors({"image": image}, origin, channels)["image"]
        if planes.ndim != 3 or len(planes) != channels:
            raise InputError(
                f"{origin} has shape {list(planes.shape)}, not [{channels}, height, width]. "
                "Put the channels first, or change `data.channels`."
            )
        planes = planes.float() / WHITE.get(planes.dtype, 1)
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
        return DatasetSource(self._source.dataset, seed, read=self._read).batch(positions)

    def sample_names(self, seed: int, positions: Sequence[int]) -> list[str]:
        return []

    def fingerprint(self, seed: int, count: int) -> str:
        content = hashlib.sha256()
        for part in chunks(count, self.config.size):
            content.update(self.batch(seed, part)["image"].numpy().tobytes())
        return versioned(content.hexdigest(), _HASH_VERSION)
