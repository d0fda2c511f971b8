"""Images with a class each: a folder whose sub-folders are the classes, or scikit-learn's digits."""

import copy
import logging
import os
import re
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from raysr.data.images.pack import to_planes
from raysr.data.imageset import ImageSet, open_images
from raysr.errors import InputError, suggest

log = logging.getLogger(__name__)

_DIGITS = {
    "builtin:digits": range(10),
    "builtin:digits/train": range(5),
    "builtin:digits/val": range(5, 10),
}
_DIGITS_WHITE = 16
_ONLY_CLASS = "images"
_SPLIT = re.compile(
    r"(bounding_box_)?(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval|query|gallery)(_?set)?"
)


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
    location: str | os.PathLike[str],
    *,
    channels: int,
    skip_bad: bool = False,
    by_folder: bool = True,
    labels_matter: bool = True,
) -> LabelledImages:
    """First-level sub-folders are the classes, numbered by name. A flat folder is one class.

    Without `by_folder`, any folder is one class. Without `labels_matter`, splits only draw a warning.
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
    _check_layout(location, names, strict=labels_matter)
    return LabelledImages(images, names, [name.partition("/")[0] for name in names])


def _check_layout(location: str | os.PathLike[str], names: Sequence[str], *, strict: bool) -> None:
    """Notices a data set's splits, or groups of classes, in the place of the classes."""
    paths = [name.split("/") for name in names]
    tops = sorted({path[0] for path in paths})
    inner = {(path[0], path[1]) for path in paths if len(path) > 2}
    splits = [top for top in tops if _SPLIT.fullmatch(top.lower())]
    nested = all(len(path) > 2 for path in paths) and len(inner) > len(tops)
    if not nested and len(splits) < 2:
        return
    shown = splits if len(splits) > 1 else tops
    folders = ", ".join(f"{top}/" for top in shown[:4]) + (", ..." if len(shown) > 4 else "")
    found = f"each sub-folder of {location} is taken as one class, which makes {len(tops):,}."
    advice = f"Name one that holds a folder for each class, such as {os.fspath(location)}/{shown[0]}."
    if len(splits) < 2:
        log.warning(f"Here {found} But {folders} hold only further folders. Are those the classes? {advice}")
        return
    message = f"{found} But {folders} are the splits of a data set. {advice}"
    if {"query", "gallery"} <= {top.lower() for top in splits}:
        message += " Every image of a set queries all the others, so merge the two to score them together."
    if strict and splits == tops:
        raise InputError(message)
    log.warning(f"Here {message}")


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
