"""Folders of images as a sequence of arrays, decoded once and shared through the cache."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np

from raysr.data.images.cache import open_pack
from raysr.data.images.codec import BadImageError, read_image
from raysr.data.images.listing import ImageFile, ImageFolder, Listing
from raysr.data.images.lmdb_folder import is_database, read_record
from raysr.data.images.pack import RECORD, Pack, to_planes
from raysr.data.images.problems import Problem, report_problems
from raysr.data.images.resize import shrink_pixels, shrink_window
from raysr.data.source import Positions, shuffled_indices
from raysr.errors import RunError

Transform = Callable[[np.ndarray], np.ndarray]


def open_images(
    location: str | os.PathLike[str], *, channels: int = 3, min_size: int = 1, skip_bad: bool = False
) -> "ImageSet":
    """Opens a folder of images. Those that are unreadable or under `min_size` a side are reported."""
    images = ImageSet([ImageFolder(location).listing], channels=channels)
    return images.checked(min_size, "Use larger images.", skip_bad=skip_bad)


class ImageSet:
    """A sequence of images, backed by the cache. Each is a read-only HWC array, uint8 or uint16.

    A new set still includes its unreadable files. `open_images` returns a checked one.
    """

    def __init__(self, listings: list[Listing], *, channels: int = 3) -> None:
        self.channels = channels
        self.files = [file for listing in listings for file in listing.files]
        self._entries = [_decoded(listing, channels) for listing in listings if listing.files]
        places = [(part, row) for part, entry in enumerate(self._entries) for row in range(len(entry.files))]
        # Each image's entry, and its row there.
        self._parts, self._rows = np.array(places, np.int64).reshape(-1, 2).T

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> np.ndarray:
        return self._entries[self._parts.item(index)].pixels(self._rows.item(index))

    def window(self, index: int, top: int, left: int, side: int) -> np.ndarray:
        """A square of an image. Of a `shrunk` one that is not in the cache, only this square is made."""
        return self._entries[self._parts.item(index)].window(self._rows.item(index), top, left, side)

    def release(self, index: int) -> None:
        """After an image has been read, keeps it from counting as this process's memory."""
        self._entries[self._parts.item(index)].pack.release(self._rows.item(index))

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    @property
    def epoch(self) -> int:
        """The samples in which `draw` gives every image."""
        return len(self)

    def draw(self, seed: int, positions: Positions, purpose: str = "order") -> np.ndarray:
        """The image of each position."""
        return shuffled_indices(seed, positions, len(self), purpose)

    def rivals(self, indices: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """For each drawn image and each of a row of numbers in [0, 1), any image."""
        return (shares * len(self)).astype(np.int64)

    def _records(self) -> np.ndarray:
        records = np.empty(len(self), RECORD)
        for part, entry in enumerate(self._entries):
            own = self._parts == part
            records[own] = entry.pack.records[self._rows[own]]
        return records

    @property
    def sizes(self) -> np.ndarray:
        """Each image's height and width, as rows."""
        records = self._records()
        return np.stack([records["height"], records["width"]], axis=1)

    def sizes_of(self, indices: np.ndarray | int) -> np.ndarray:
        """Those of a few images, without a look at the others."""
        places = zip(
            np.ravel(self._parts[indices]).tolist(), np.ravel(self._rows[indices]).tolist(), strict=True
        )
        sizes = [self._entries[part].pack.records.item(row)[1:3] for part, row in places]
        return np.array(sizes, np.int64).reshape(*np.shape(indices), 2)

    @property
    def shortest_side(self) -> int:
        return int(self.sizes.min())

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that can hold every image: uint16 if any has 16 bits."""
        return np.dtype(np.uint16 if (self._records()["itemsize"] == 2).any() else np.uint8)

    @property
    def digests(self) -> list[str]:
        """A hash of each image's pixels, whatever its name and format."""
        return [digest.hex() for digest in self._records()["digest"].tolist()]

    @property
    def by_digest(self) -> dict[str, str]:
        """Each image's path by the hash of its pixels."""
        return {digest: str(file.path) for file, digest in zip(self.files, self.digests, strict=True)}

    @property
    def named_digests(self) -> list[tuple[str, str]]:
        # Not the whole path, so that the data can be moved.
        names = (f"{file.folder.name}/{file.name}" for file in self.files)
        return list(zip(names, self.digests, strict=True))

    def names_of(self, indices: np.ndarray) -> list[str]:
        return [self.files[index].name for index in indices.tolist()]

    @property
    def sizes_by_file(self) -> dict[ImageFile, list[int]]:
        return dict(zip(self.files, self.sizes.tolist(), strict=True))

    def problems(self, min_size: int, advice: str) -> dict[Path, Problem | str]:
        """Why images cannot be used. `advice` is for those under `min_size` a side."""
        sizes, needed = self.sizes, f"smaller than the {min_size}x{min_size} needed"
        problems: dict[Path, Problem | str] = {}
        for index in np.flatnonzero(sizes.min(axis=1) < max(min_size, 1)).tolist():
            unreadable = self._entries[self._parts.item(index)].pack.problems.get(self._rows.item(index))
            too_small = Problem(f"is {sizes[index, 1]}x{sizes[index, 0]}, {needed}", advice)
            problems[self.files[index].path] = unreadable or too_small
        return problems

    def checked(
        self, min_size: int = 1, advice: str = "", *, skip_bad: bool, also: Mapping[Path, Problem | str] = {}
    ) -> Self:
        """The usable images, after reporting the others. `also` has problems of files that are not here."""
        problems = self.problems(min_size, advice)
        usable = self.select([file for file in self.files if file.path not in problems]) if problems else self
        report_problems({**also, **problems}, usable=len(usable), skip_bad=skip_bad)
        return usable

    def select(self, files: Sequence[ImageFile]) -> Self:
        """These images, in this order."""
        indices = {file: index for index, file in enumerate(self.files)}
        chosen, taken = copy.copy(self), np.array([indices[file] for file in files], np.int64)
        chosen.files, chosen._parts, chosen._rows = list(files), self._parts[taken], self._rows[taken]
        return chosen

    def derive(self, recipe: str, transform: Transform) -> Self:
        """The images after `transform`, cached too. `recipe` must name all that the result depends on."""
        derived = copy.copy(self)
        # Made from the whole folder, so that every selection from it shares one entry.
        derived._entries = [
            _Entry(f"{source.label}, {recipe}", source.files, partial(_transform_image, source, transform))
            for source in self._entries
        ]
        return derived

    def shrunk(self, scale: int) -> Self:
        """The LR images of `shrink_pixels`, cached too."""
        derived = copy.copy(self)
        derived._entries = [_ShrunkEntry(source, scale) for source in self._entries]
        return derived


def _decoded(listing: Listing, channels: int) -> "_Entry":
    colours = "grey" if channels == 1 else "RGB" if channels == 3 else channels
    return _Entry(f"{listing.label} ({colours})", listing.files, partial(_read_file, listing.files, channels))


class _Entry:
    """One pack of the cache. An image that did not fit is loaded again, unless it is still in use."""

    def __init__(self, label: str, files: list[ImageFile], load: Callable[[int], np.ndarray]) -> None:
        self.label = label
        self.files = files
        self._load = load
        self._in_use: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()
        self.pack: Pack = open_pack(label, [f"{file.name}\0{file.stamp}" for file in files], load)

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process maps the file itself.
        return _Entry, (self.label, self.files, self._load)

    def pixels(self, row: int) -> np.ndarray:
        pixels = self.pack.pixels(row)
        if pixels is not None:
            return pixels
        if row in self.pack.problems:
            raise BadImageError(self.label, self.pack.problems[row])
        pixels = self._in_use.get(row)
        if pixels is None:
            pixels = self._in_use[row] = self._load_again(row)
            pixels.flags.writeable = False
        return pixels

    def window(self, row: int, top: int, left: int, side: int) -> np.ndarray:
        return self.pixels(row)[top : top + side, left : left + side]

    def _load_again(self, row: int) -> np.ndarray:
        file = self.files[row]
        changed = f"{file.path} changed during the run"
        advice = "It is read at each use, since the cache has no room for it. Put it back as it was."
        try:
            pixels = self._load(row)
            untouched = file.is_untouched()
        except BadImageError as error:
            raise RunError(f"{changed}, and {error.reason}. {advice}") from error
        # A file that was only touched still has its pixels.
        if not untouched and to_planes(pixels).digest != self.pack.records.item(row)[-1]:
            raise RunError(f"{changed}. {advice}")
        return pixels


class _ShrunkEntry(_Entry):
    def __init__(self, source: _Entry, scale: int) -> None:
        self._source, self._scale = source, scale
        load = partial(_transform_image, source, partial(shrink_pixels, scale=scale))
        super().__init__(f"{source.label}, bicubic 1/{scale}", source.files, load)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ShrunkEntry, (self._source, self._scale)

    def window(self, row: int, top: int, left: int, side: int) -> np.ndarray:
        pixels = self.pack.pixels(row)
        if pixels is None:
            return shrink_window(self._source.pixels(row), self._scale, top, left, side, side)
        return pixels[top : top + side, left : left + side]


def _read_file(files: list[ImageFile], channels: int, row: int) -> np.ndarray:
    file = files[row]
    if not is_database(file.folder):
        return read_image(file.path, channels)
    content = read_record(file.folder, file.stem)
    if content is None:
        raise BadImageError(file.path, f"is in meta_info.txt, but the database has no key '{file.stem}'")
    return read_image(file.path, channels, content=content)


def _transform_image(source: _Entry, transform: Transform, row: int) -> np.ndarray:
    return transform(source.pixels(row))
