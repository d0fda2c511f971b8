"""Images with a class each: from a folder for each class, from a list, or scikit-learn's digits."""

import copy
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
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
from raysr.redaction import redact
from raysr.storage.paths import StoredPath
from raysr.system.long_tasks import with_progress

WHOLE = "all"
"""The `split` that takes a location whole."""

_DIGITS = {
    "builtin:digits": range(10),
    "builtin:digits/train": range(5),
    "builtin:digits/val": range(5, 10),
}
_DIGITS_WHITE = 16
_ONLY_CLASS = "images"
_TRAINING, _VALIDATION, _TEST, _ = _SPLIT_KINDS = [
    re.compile(rf"(bounding_box_)?({names})(_?(set|data|images|\d{{4}}))?")
    for names in ("train(ing)?", "val(id(ation)?)?|dev|eval", "test(ing)?", "query|gallery")
]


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
        # An image's folder and not its class, so that its digest is the same where the classes are ignored.
        self._groups = [posixpath.dirname(name) for name in names] if by_name else list(classes)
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

    @property
    def paths(self) -> list[str]:
        """Images that are no files have their names."""
        return (
            [str(file.path) for file in self.images.files]
            if isinstance(self.images, ImageSet)
            else self.names
        )

    @property
    def by_digest(self) -> dict[str, str]:
        """Each image's path by the hash of its pixels, as `refuse_overlap` takes a set."""
        return dict(zip(self.digests, self.paths, strict=True))

    @property
    def named_digests(self) -> list[tuple[str, str]]:
        """Each image's name, and what changes with its pixels, its class or its further columns."""
        columns = (values.tolist() for values in self.extras.values())
        rows = zip(self.digests, self._groups, *columns, strict=True)
        return [(name, " ".join(map(str, row))) for name, row in zip(self.names, rows, strict=True)]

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
    depth: int | None = None,
    extensions: Sequence[str] | None = None,
    held_out: Sequence[str] = (),
) -> LabelledImages:
    """The sub-folders at `depth` are the classes, numbered by name. A flat folder is one class.

    Without `depth` it is 1, and a folder whose classes seem to lie deeper is refused, if `labels_matter`.
    Without `by_folder`, any folder is one class. `split` names a part of a published set, a value of a list's
    column, or a sub-folder. A list's paths start from `root`, or else from its own folder. `extensions` and
    `held_out` are for a folder, as `ImageFolder` takes them.
    """
    location = os.fspath(location)
    split = None if split == WHOLE else split
    if depth not in (None, 1) and (is_list(location) or not by_folder):
        raise InputError("is for classes that are folders, which these are not. Leave it out.", key="depth")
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
    folder = ImageFolder(location, extensions=extensions, held_out=held_out)
    images = ImageSet([folder.listing], channels=channels)
    level = depth or 1
    if classes is not None:
        images = images.select(_within_folders(classes, images.files, level))
    images = images.checked(skip_bad=skip_bad)
    names = [file.name for file in images.files]
    loose = [name for name in names if name.count("/") < level]
    if (len(loose) == len(names) and level == 1) or not by_folder:
        return LabelledImages(images, names, [_ONLY_CLASS] * len(names))
    if loose:
        raise InputError(
            f"the sub-folders of {location}{f' at depth {level}' if level > 1 else ''} are classes, but "
            f"{len(loose):,} image(s) lie beside them, such as {loose[0]}. Move those into a class's folder."
        )
    if depth is None:
        _check_layout(location, names, labels_matter)
    return LabelledImages(images, names, [_class_folder(name, level) for name in names])


def splits_of(location: str) -> list[str]:
    """The values of `split` that a location has, in lower case. This opens no image."""
    if is_list(location):
        return read_list(location).splits
    if published_as(location):
        return list(PUBLISHED_SPLITS)
    return sorted(name.lower() for name in names_in(location) if _is_split(name))


def dividing_splits(location: str) -> list[str]:
    """The splits of a list or folder that is not meant as a whole. One folder `train` can be a class."""
    if is_list(location):
        listed = read_list(location)
        return listed.splits if len({row.split for row in listed.rows}) > 1 else []
    splits = [] if published_as(location) else splits_of(location)
    return splits if len(splits) > 1 else []


def training_split(location: str) -> str | None:
    """The split to learn from. None for a location that is not divided."""
    splits = dividing_splits(location)
    found = [split for split in splits if _TRAINING.fullmatch(split)]
    if splits and len(found) != 1:
        raise InputError(
            f"{redact(location)} has the split(s) {', '.join(splits)}, and it is not clear which to train "
            f"on. Add one, as in `split: {(found or splits)[0]}`, or `split: {WHOLE}` for every image."
        )
    return found[0] if found else None


def validation_split(location: str) -> str | None:
    """The only split that may choose a model without being named."""
    return next(filter(_VALIDATION.fullmatch, dividing_splits(location)), None)


def held_out_split(location: str, *, for_test: bool = False) -> str | None:
    """The split to score a chosen model on: that for validation or for tests, or any but for training."""
    splits = [each for each in dividing_splits(location) if not _TRAINING.fullmatch(each)]
    kinds = (_TEST, _VALIDATION) if for_test else (_VALIDATION, _TEST)
    preferred = [split for kind in kinds for split in splits if kind.fullmatch(split)]
    return next(iter(preferred or splits), None)


def folders_of(location: str, split: str | None) -> list[str]:
    """The folder that holds these images, if there is one."""
    if split is None or split == WHOLE:
        return [location] if names_in(location) else []
    return [(StoredPath(location) / name).uri for name in names_in(location) if name.lower() == split.lower()]


def _is_split(name: str) -> bool:
    return any(kind.fullmatch(name.lower()) for kind in _SPLIT_KINDS)


def _class_folder(name: str, depth: int) -> str:
    return "/".join(name.split("/")[:depth])


def _split_folder(location: str, split: str) -> str:
    if location.lower().startswith("builtin:"):
        return f"{location}/{split}"
    if not names_in(location):
        raise InputError(f"the folder {location} is missing or empty. Check the path.", key="images")
    if folders := folders_of(location, split):
        return folders[0]
    known = splits_of(location)
    advice = suggest(split, known) if known else "Check the path, or leave this out."
    raise InputError(f"{location} has no folder '{split}'. {advice}", key="split")


def _within(classes: ClassRange, labels: Iterable[str]) -> set[str]:
    """The names of these classes."""
    ordered = sorted(set(labels), key=_numbers_by_value)
    if classes[1] > len(ordered):
        raise InputError(
            f"there are only {len(ordered):,} classes. They are counted from 1, whatever they are called.",
            key="classes",
        )
    return set(ordered[classes[0] - 1 : classes[1]])


def _within_folders(classes: ClassRange, files: Sequence[ImageFile], depth: int) -> list[ImageFile]:
    """Images beside the class folders count as no class, and are kept so that they can be refused."""
    inside = {file: _class_folder(file.name, depth) for file in files if file.name.count("/") >= depth}
    chosen = _within(classes, inside.values() or [_ONLY_CLASS])
    return [file for file in files if file not in inside or inside[file] in chosen]


def _numbers_by_value(name: str) -> tuple[list[str | int], str]:
    """A sort key under which `class_9` comes before `class_10`."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))], name


def _open_listed(
    listed: ClassList, root: str, channels: int, skip_bad: bool, split: str | None, classes: ClassRange | None
) -> LabelledImages:
    rows = _in_folder_order(listed.rows_of(split))
    if classes is not None:
        chosen = _within(classes, (row.label for row in rows))
        rows = [row for row in rows if row.label in chosen]
    by_path: dict[str, Row] = {}
    for row in rows:
        if (first := by_path.setdefault(row.path, row)) is not row:
            lines = sorted((first.line, row.line))
            raise InputError(f"{listed.file}:{lines[1]}: {row.path} is on line {lines[0]} too. Delete one.")
    folder = ImageFolder(root, only=by_path.__contains__)
    label = f"{listed.file} in {folder.place}" + (f", {split.lower()}" if split else "")
    label += ", classes {}-{}".format(*classes) if classes else ""
    images = ImageSet([Listing(label, _find_files(folder, rows, listed, skip_bad))], channels=channels)
    images = images.checked(skip_bad=skip_bad)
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


def _check_layout(location: str, names: Sequence[str], labels_matter: bool) -> None:
    """Refuses a data set's splits, or groups of classes, in the place of the classes."""
    paths = [name.split("/") for name in names]
    tops = sorted({path[0] for path in paths})
    splits = [top for top in tops if _is_split(top)]
    shown = splits if len(splits) > 1 else tops
    folders = ", ".join(f"{top}/" for top in shown[:4]) + (", ..." if len(shown) > 4 else "")
    found = f"each sub-folder of {location} would be one class, which makes {len(tops):,}. But {folders}"
    if len(splits) > 1:
        raise InputError(
            f"{found} are the splits of a data set. Name one that holds a folder for each class, such as "
            f"{location}/{splits[0]}. If they are classes, add `depth: 1`."
        )
    inner = {(path[0], path[1]) for path in paths if len(path) > 2}
    # A single sub-folder makes one class, and the refusal of that has better advice.
    if labels_matter and all(len(path) > 2 for path in paths) and len(inner) > len(tops) > 1:
        raise InputError(
            f"{found} hold only further folders, {len(inner):,} in all. Add `depth: 2` if those are the "
            "classes, or else `depth: 1`."
        )


def _open_digits(location: str, channels: int, within: ClassRange | None) -> LabelledImages:
    if location not in _DIGITS:
        raise InputError(f"'{location}' is not a built-in set with classes. {suggest(location, _DIGITS)}")
    from sklearn.datasets import load_digits

    digits = load_digits()
    names = {str(digit) for digit in _DIGITS[location]}
    chosen = _within(within, names) if within else names
    rows = np.flatnonzero([str(digit) in chosen for digit in digits.target])
    grey = np.rint(digits.images[rows] * (255 / _DIGITS_WHITE)).astype(np.uint8)
    pixels = grey[..., None].repeat(channels, axis=3)
    pixels.flags.writeable = False
    classes = [str(digit) for digit in digits.target[rows]]
    return LabelledImages(
        pixels, [f"{name}/{row:04d}" for name, row in zip(classes, rows, strict=True)], classes
    )
