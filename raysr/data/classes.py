"""Images with a class each: a folder whose sub-folders are the classes, or scikit-learn's digits."""

import copy
import os
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from raysr.data.images.pack import to_planes
from raysr.data.imageset import ImageSet, open_images
from raysr.errors import InputError, suggest

_DIGITS = {
    "builtin:digits": range(10),
    "builtin:digits/train": range(5),
    "builtin:digits/val": range(5, 10),
}
_DIGITS_WHITE = 16
_ONLY_CLASS = "images"


class LabelledImages:
    """A sequence of images with a class each. `labels` index `class_names`, and no class is empty."""

    def __init__(self, images: ImageSet | np.ndarray, names: Sequence[str], classes: Sequence[str]) -> None:
        self.images = images
        """An `ImageSet`, whose `derive` caches a transform, or one NHWC array."""
        self.names = list(names)
        self.class_names = sorted(set(classes))
        numbers = {name: number for number, name in enumerate(self.class_names)}
        self.labels = np.array([numbers[name] for name in classes], dtype=np.int64)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.images[index]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    @property
    def digests(self) -> list[str]:
        """A hash of each image's pixels, whatever its name and format."""
        if isinstance(self.images, ImageSet):
            return self.images.digests
        return [to_planes(pixels).digest.hex() for pixels in self.images]

    def with_images(self, images: ImageSet | np.ndarray) -> Self:
        """The same names and labels on other pixels, such as resized ones."""
        changed = copy.copy(self)
        changed.images = images
        return changed


def open_classes(
    location: str | os.PathLike[str], *, channels: int, skip_bad: bool = False, by_folder: bool = True
) -> LabelledImages:
    """First-level sub-folders are the classes, numbered by name. A flat folder is one class.

    Without `by_folder`, any folder is one class.
    """
    text = os.fspath(location).lower()
    if text.startswith("builtin:") and not text.startswith("builtin:photos"):
        return _open_digits(text, channels)
    images = open_images(location, channels=channels, skip_bad=skip_bad)
    names = [file.name for file in images.files]
    loose = [name for name in names if "/" not in name]
    if len(loose) == len(names) or not by_folder:
        return LabelledImages(images, names, [_ONLY_CLASS] * len(names))
    if loose:
        raise InputError(
            f"the sub-folders of {location} are classes, but {len(loose):,} image(s) lie beside them, "
            f"such as {loose[0]}. Move those into a class's folder."
        )
    return LabelledImages(images, names, [name.partition("/")[0] for name in names])


def _open_digits(location: str, channels: int) -> LabelledImages:
    if location not in _DIGITS:
        raise InputError(f"'{location}' is not a built-in set with classes. {suggest(location, _DIGITS)}")
    from sklearn.datasets import load_digits

    digits = load_digits()
    rows = np.flatnonzero(np.isin(digits.target, _DIGITS[location]))
    grey = np.rint(digits.images[rows] * (255 / _DIGITS_WHITE)).astype(np.uint8)
    pixels = grey[..., None].repeat(channels, axis=3)
    pixels.flags.writeable = False
    classes = [str(digit) for digit in digits.target[rows]]
    return LabelledImages(
        pixels, [f"{name}/{row:04d}" for name, row in zip(classes, rows, strict=True)], classes
    )
