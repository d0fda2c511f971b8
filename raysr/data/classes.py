"""Images with a class each: from a folder for each class, from a list, or scikit-learn's digits."""

import copy
import logging
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Self

import numpy as np

from raysr.data.class_lists import (
    CUB,
    PUBLISHED_SPLITS,
    ClassList,
    Row,
    is_list,
    names_in,
    published_as,
    read_list,
    read_published,
)
from raysr.data.images.listing import ImageFile, ImageFolder, Listing
from raysr.data.images.pack import to_planes
from raysr.data.images.problems import Problem, report_problems
from raysr.data.imageset import ImageSet
from raysr.errors import InputError, suggest
from raysr.process.long_tasks import with_progress
from raysr.storage.paths import StoredPath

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


ClassRange = tuple[int, int]
"""The first and the last class, counted from 1 in the order of their names."""


class LabelledImages:
    """A sequence of images with a class each. `labels` index `class_names`, and no class is empty."""

    def __init__(
        self,
        images: ImageSet | np.ndarray,
        names: Sequence[str],
        classes: Sequence[str],
        *,
        by_name: bool = True,
    ) -> None:
        """The classes are numbered `by_name`, or else as they first appear."""
        self.images = images
        """An `ImageSet`, whose `derive` caches a transform, or one NHWC array."""
        self.names = list(names)
        self.class_names = sorted(set(classes)) if by_name else list(dict.fromkeys(classes))
        self.extras: dict[str, np.ndarray] = {}
        """A list's further columns of numbers, by their headings."""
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
    split: str | None = None,
    classes: ClassRange | None = None,
    root: str | None = None,
) -> LabelledImages:
    """First-level sub-folders are the classes, numbered by name. A flat folder is one class.

    Without `by_folder`, any folder is one class. Without `labels_matter`, splits only draw a warning.
    `split` names a part of a published set, a value of a list's column, or a sub-folder. A list's paths
    start from `root`, or else from its own folder.
    """
    location = os.fspath(location)
    if root is not None and not is_list(location):
        raise InputError(f"is for a list of images, which {location} is not. Leave it out.", key="root")
    if is_list(location):
        listed = read_list(location)
        return _open_listed(listed, root or listed.folder, channels, skip_bad, split, classes)
    if (published := published_as(location)) and (split or (classes and published == CUB)):
        listed = read_published(location, split)
        return _open_listed(listed, listed.folder, channels, skip_bad, split, classes)
    if split is not None:
        location = _split_folder(location, split)
    if location.lower().startswith("builtin:") and not location.lower().startswith("builtin:photos"):
        return _open_digits(location.lower(), channels, classes)
    images = ImageSet(location, channels=channels)
    if classes is not None:
        images = images.select(_within_folders(classes, [file.name for file in images.files]))
    images = images.checked(1, "", skip_bad=skip_bad)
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


def splits_of(location: str) -> list[str]:
    """The values of `split` that a location has, in lower case. This opens no image."""
    if is_list(location):
        return read_list(location).splits
    if published_as(location):
        return list(PUBLISHED_SPLITS)
    return [name.lower() for name in names_in(location) if _SPLIT.fullmatch(name.lower())]


def _split_folder(location: str, split: str) -> str:
    if location.lower().startswith("builtin:"):
        return f"{location}/{split}"
    if not (names := names_in(location)):
        raise InputError(f"the folder {location} is missing or empty. Check the path.", key="images")
    for name in names:
        if name.lower() == split.lower():
            return (StoredPath(location) / name).uri
    known = splits_of(location)
    advice = suggest(split, known) if known else "Check the path, or leave this out."
    raise InputError(f"{location} has no folder '{split}'. {advice}", key="split")


def _within(classes: ClassRange, labels: Sequence[str]) -> list[int]:
    """The indices of the images of these classes."""
    ordered = sorted(set(labels), key=_numbers_by_value)
    if classes[1] > len(ordered):
        raise InputError(
            f"there are only {len(ordered):,} classes. They are counted from 1, whatever they are called.",
            key="classes",
        )
    chosen = set(ordered[classes[0] - 1 : classes[1]])
    return [index for index, label in enumerate(labels) if label in chosen]


def _within_folders(classes: ClassRange, names: Sequence[str]) -> list[int]:
    """Images beside the class folders count as no class, and are kept so that they can be refused."""
    inside = [index for index, name in enumerate(names) if "/" in name]
    if not inside:
        return _within(classes, [_ONLY_CLASS] * len(names))
    chosen = _within(classes, [names[index].partition("/")[0] for index in inside])
    loose = [index for index, name in enumerate(names) if "/" not in name]
    return sorted([*(inside[place] for place in chosen), *loose])


def _numbers_by_value(name: str) -> tuple[list[str | int], str]:
    """A sort key under which `class_9` comes before `class_10`."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))], name


def _open_listed(
    listed: ClassList, root: str, channels: int, skip_bad: bool, split: str | None, classes: ClassRange | None
) -> LabelledImages:
    rows = _in_folder_order(listed.rows_of(split))
    if classes is not None:
        rows = [rows[index] for index in _within(classes, [row.label for row in rows])]
    by_path: dict[str, Row] = {}
    for row in rows:
        if (first := by_path.setdefault(row.path, row)) is not row:
            lines = sorted((first.line, row.line))
            raise InputError(f"{listed.file}:{lines[1]}: {row.path} is on line {lines[0]} too. Delete one.")
    folder = ImageFolder(root)
    label = f"{listed.file} in {folder.place}" + (f", {split.lower()}" if split else "")
    label += ", classes {}-{}".format(*classes) if classes else ""
    images = ImageSet([Listing(label, _find_files(folder, rows, listed, skip_bad))], channels=channels)
    images = images.checked(1, "", skip_bad=skip_bad)
    rows = [by_path[file.name] for file in images.files]
    found = LabelledImages(images, [row.path for row in rows], [row.label for row in rows], by_name=False)
    for name, cells in listed.columns.items():
        for kind in (np.int64, np.float32):
            with suppress(ValueError, OverflowError):  # a column of text
                found.extras.setdefault(name, np.array([cells[row.line] for row in rows], dtype=kind))
    return found


def _in_folder_order(rows: list[Row]) -> list[Row]:
    """A list that mirrors class folders is sorted as they are, so that both give the same run."""
    pairs = {(posixpath.dirname(row.path), row.label) for row in rows}
    mirrors = all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))
    return sorted(rows, key=lambda row: row.path) if mirrors else rows


def _find_files(folder: ImageFolder, rows: list[Row], listed: ClassList, skip_bad: bool) -> list[ImageFile]:
    advice = f"Relative paths start from {folder.path}. In an experiment, `root` names another folder."
    files, missing = [], {}
    for row in with_progress(rows, f"Finding the images of {listed.file}", len(rows)):
        if file := folder.find(row.path):
            files.append(file)
        else:
            missing[folder.path / row.path] = Problem(f"does not exist ({listed.file}:{row.line})", advice)
    report_problems(missing, usable=len(files), skip_bad=skip_bad)
    return files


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
    if strict and splits == tops:
        raise InputError(message)
    log.warning(f"Here {message}")


def _open_digits(location: str, channels: int, within: ClassRange | None) -> LabelledImages:
    if location not in _DIGITS:
        raise InputError(f"'{location}' is not a built-in set with classes. {suggest(location, _DIGITS)}")
    from sklearn.datasets import load_digits

    digits = load_digits()
    rows = np.flatnonzero(np.isin(digits.target, _DIGITS[location]))
    if within is not None:
        rows = rows[_within(within, [str(digit) for digit in digits.target[rows]])]
    grey = np.rint(digits.images[rows] * (255 / _DIGITS_WHITE)).astype(np.uint8)
    pixels = grey[..., None].repeat(channels, axis=3)
    pixels.flags.writeable = False
    classes = [str(digit) for digit in digits.target[rows]]
    return LabelledImages(
        pixels, [f"{name}/{row:04d}" for name, row in zip(classes, rows, strict=True)], classes
    )
