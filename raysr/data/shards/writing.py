"""Writes images as WebDataset shards. Each shard is written on its own, in any process; the index is last."""

import hashlib
import itertools
import json
import mmap
import os
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple, cast

import numpy as np

from raysr.data.images.codec import read_image
from raysr.data.images.png import png_of
from raysr.data.shards.contents import (
    CLASS_FIELD,
    CONTENTS_SUFFIX,
    LR_FIELD,
    TILE_FIELD,
    Contents,
    Fields,
    contents_file,
    pair_scale,
    pixel_digests,
    read_contents,
)
from raysr.data.shards.index import TABLES_FOLDER
from raysr.data.shards.indexing import write_tables
from raysr.errors import InputError
from raysr.storage.paths import StoredPath
from raysr.storage.patience import Patience

TILE = 480
"""The least side of a tile. Each is under twice that."""

# Tiles are lossless, so those of a JPEG take several times its bytes. Only a very large one is worth that.
_LOSSY = (".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".mpo", ".avif", ".heic", ".heif", ".hif")
_MOST_LOSSY_PIXELS = 4_000_000


class Encoded(NamedTuple):
    """An image file's bytes."""

    content: bytes
    extension: str
    """With its dot."""


class Sample(NamedTuple):
    key: str
    """A relative path without the extension."""
    image: Encoded
    lr: Encoded | None = None
    label: str | None = None


class ClipSample(NamedTuple):
    """It is stored as strips: each image has the same tile of every frame, one below the other."""

    key: str
    frames: Sequence[Encoded]
    lr: Sequence[Encoded] = ()


_Files = dict[str, bytes]
"""Those of one sample, by what follows its key."""


def write_shard(
    folder: StoredPath, name: str, samples: Iterable[Sample | ClipSample], tile: int = TILE
) -> None:
    """Writes `name`.tar. Large images are cut into tiles, unless `tile` is 0; the others keep their bytes."""
    file = folder / f"{name}.tar"
    # On disk, since the tiles of JPEGs can take gigabytes, and every core may be writing a shard.
    with tempfile.TemporaryFile() as packed:
        _pack((piece for sample in samples for piece in _pieces(sample, tile)), packed)
        packed.seek(0)
        contents = read_contents(packed, f"{name}.tar", str(file), Fields())
        if contents.problems:
            key, reason = next(iter(contents.problems.items()))
            raise InputError(f"{key} {reason}, so it cannot go into {file}.")
        with mmap.mmap(packed.fileno(), 0, access=mmap.ACCESS_READ) as content:
            file.write(cast(bytes, content), Patience())
    contents.write(folder)  # last, since it marks the shard as finished


def _pack(pieces: Iterable[tuple[str, _Files]], packed: IO[bytes]) -> None:
    """In the order of their keys' hashes, since neighbours are trained on at about the same time."""
    places: dict[str, tuple[int, dict[str, int]]] = {}
    with (
        tempfile.TemporaryFile() as spool,
        tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as archive,
    ):
        for key, files in pieces:
            while key in places:
                key += "_"
            start = spool.tell()
            places[key] = start, {field: spool.write(content) for field, content in files.items()}
        for key in sorted(places, key=lambda key: hashlib.sha256(os.fsencode(key)).digest()):
            start, sizes = places[key]
            spool.seek(start)
            for field, size in sizes.items():
                member = tarfile.TarInfo(f"{key}.{field}")
                member.size = size
                archive.addfile(member, spool)


def written_shards(folder: StoredPath) -> set[str]:
    """The names of the shards that `write_shard` has finished."""
    described = {name.removesuffix(CONTENTS_SUFFIX) for name in (folder / TABLES_FOLDER).names()}
    return {name.removesuffix(".tar") for name in folder.names() if name in described}


def remove_shard(folder: StoredPath, name: str) -> None:
    contents_file(folder, f"{name}.tar").delete()
    (folder / f"{name}.tar").delete()


def write_index(folder: StoredPath, names: Sequence[str]) -> None:
    """Makes these finished shards the folder's set."""
    write_tables(folder, [Contents.read(folder, f"{name}.tar") for name in sorted(names)])


def _pieces(sample: Sample | ClipSample, tile: int) -> Iterator[tuple[str, _Files]]:
    """The sample itself, or its tiles."""
    parent, slash, stem = sample.key.rpartition("/")
    # WebDataset ends a key at the first dot of a file's name, and passes over names like __this__.
    key = f"{parent}{slash}{stem.replace('.', '_') or '_'}"
    key = f"-{key}" if key.startswith("__") else key
    if isinstance(sample, ClipSample):
        frames, lr = ([_decoded(key, each) for each in side] for side in (sample.frames, sample.lr))
        for number, files in enumerate(_cut(sample.key, frames, lr, tile), 1):
            yield f"{key}_t{number:03d}", files
        return
    label = {} if sample.label is None else {CLASS_FIELD: os.fsencode(sample.label)}
    tiles = list(_tiles(sample, tile)) if tile else []
    for number, files in enumerate(tiles, 1):
        yield f"{key}_t{number:03d}", files | label
    if not tiles:
        files = {sample.image.extension.lower()[1:]: sample.image.content}
        if sample.lr is not None:
            files[LR_FIELD + sample.lr.extension.lower()] = sample.lr.content
        yield key, files | label


def _tiles(sample: Sample, tile: int) -> Iterator[_Files]:
    """Equal parts that cover the image and do not overlap. None if it is better left whole."""
    image = _decoded(sample.key, sample.image)
    height, width = image.shape[:2]
    is_lossy = sample.image.extension.lower() in _LOSSY
    if max(height, width) < 2 * tile or (is_lossy and height * width <= _MOST_LOSSY_PIXELS):
        return
    yield from _cut(sample.key, [image], [_decoded(sample.key, sample.lr)] if sample.lr else [], tile)


def _cut(key: str, frames: list[np.ndarray], lr: list[np.ndarray], tile: int) -> Iterator[_Files]:
    """An image is one frame. `lr` may be empty. A clip is known by the digests of its middle frame."""
    small = (lr or frames)[0]
    scale = pair_scale(frames[0], small, key)
    about: dict[str, object] = {"digests": pixel_digests(frames[len(frames) // 2])}
    about |= {"frames": len(frames)} if len(frames) > 1 else {}
    # In LR pixels, so that both sides of a pair are cut at the same places.
    rows, columns = (_spans(length, -(-tile // scale) or length) for length in small.shape[:2])
    for (top, bottom), (left, right) in itertools.product(rows, columns):
        files = {"png": _strip(frames, np.s_[scale * top : scale * bottom, scale * left : scale * right])}
        if lr:
            files[f"{LR_FIELD}.png"] = _strip(lr, np.s_[top:bottom, left:right])
        origin = {"of": key, "top": scale * top, "left": scale * left, **about}
        yield files | {TILE_FIELD: json.dumps(origin).encode()}


def _strip(frames: list[np.ndarray], part: tuple[slice, slice]) -> bytes:
    dtype = np.result_type(*frames)
    # Among 16-bit frames, an 8-bit one's 255 becomes 65535.
    parts = [each[part] if each.dtype == dtype else each[part] * np.uint16(257) for each in frames]
    return png_of(np.concatenate(parts))


def _decoded(key: str, file: Encoded) -> np.ndarray:
    return read_image(key + file.extension, content=file.content)


def _spans(length: int, least: int) -> list[tuple[int, int]]:
    count = max(1, length // least)
    return list(itertools.pairwise(length * part // count for part in range(count + 1)))
