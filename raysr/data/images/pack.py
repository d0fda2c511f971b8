"""The cache's file format: many decoded images in one memory-mapped file.

A pack is the images' planes, then a `RECORD` for each image, then a JSON trailer and its length. Colour
planes are stored apart, since crops of them copy into an NCHW batch several times faster. The trailer has a
hash of each image's name and stamp, by which a later pack takes over the images that have not changed.
"""

import hashlib
import json
import math
import mmap
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

RECORD = np.dtype(
    [
        ("offset", "<i8"),
        ("height", "<i8"),
        ("width", "<i8"),
        ("channels", "<i8"),
        ("itemsize", "<i8"),
        ("digest", "V16"),
    ]
)
_NOT_STORED = -1
_ALIGNMENT = 8
_LENGTH_BYTES = 8
_KEY_DIGITS = 24
_MAPPED_AT_ONCE = 2**21  # the most that Linux maps around a page that is read


class DamagedPackError(Exception):
    """The file is truncated, or is not a pack."""


class Decoded(NamedTuple):
    """An image as `write_pack` takes it."""

    planes: np.ndarray | None
    """CHW, or None to record the image without storing it."""
    layout: tuple[int, ...]
    """The height, the width, the channels and the bytes of a sample."""
    digest: bytes


def to_planes(pixels: np.ndarray) -> Decoded:
    """Prepares and hashes HWC pixels, which the decoding threads do in parallel."""
    if pixels.ndim != 3 or pixels.dtype not in (np.uint8, np.uint16):
        raise TypeError(f"expected HWC uint8 or uint16 pixels, not {pixels.dtype} {pixels.shape}")
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1))
    content = hashlib.sha256(str(planes.shape).encode())
    content.update(planes.data)
    return Decoded(planes, (*pixels.shape, pixels.itemsize), content.digest()[: RECORD["digest"].itemsize])


class Pack:
    """A pack file opened for reading. It stays valid when the file is replaced or deleted."""

    def __init__(self, source: Path | BinaryIO | bytes) -> None:
        """An open file is closed. A lock on it stays for as long as this or a view of its pixels lives."""
        try:
            self._map = source if isinstance(source, bytes) else _mapped(source)
            end = len(self._map) - _LENGTH_BYTES
            start = end - int.from_bytes(self._map[end:])
            trailer = json.loads(self._map[start:end] if start >= 0 else b"")
            self.about: dict[str, Any] = trailer["about"]
            self.problems = {int(index): reason for index, reason in trailer["problems"].items()}
            self.bytes_left_out: int = trailer["bytes_left_out"]
            self._keys: str = trailer["keys"]
            count = trailer["count"]
            self.records = np.frombuffer(self._map, RECORD, count, start - count * RECORD.itemsize)
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedPackError from error
        self.size = len(self._map)

    @property
    def stored(self) -> int:
        """How many images have their pixels in the file."""
        return int((self.records["offset"] != _NOT_STORED).sum())

    def pixels(self, index: int) -> np.ndarray | None:
        """A read-only HWC view, or None where the image was left out."""
        offset, height, width, channels, itemsize, _ = self.records.item(index)
        if offset == _NOT_STORED:
            return None
        dtype = np.uint8 if itemsize == 1 else np.uint16
        return np.ndarray((channels, height, width), dtype, self._map, offset).transpose(1, 2, 0)

    def release(self, index: int) -> None:
        """Unmaps an image's pages from this process. The system's cache keeps them, so views stay valid."""
        offset, *layout, _ = self.records.item(index)
        if offset != _NOT_STORED and isinstance(self._map, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            start = offset - offset % _MAPPED_AT_ONCE
            self._map.madvise(mmap.MADV_DONTNEED, start, offset - start + math.prod(layout) + _MAPPED_AT_ONCE)

    def rows_of(self, keys: Sequence[str]) -> list[int | None]:
        """The row that each key has in this pack, if it has one."""
        starts = range(0, len(self._keys), _KEY_DIGITS)
        rows = {self._keys[start : start + _KEY_DIGITS]: row for row, start in enumerate(starts)}
        return [rows.get(_hash(key)) for key in keys]

    def entry(self, index: int) -> Decoded | str:
        """What `write_pack` was given for this row."""
        pixels, (_, *layout, digest) = self.pixels(index), self.records[index].tolist()
        planes = None if pixels is None else pixels.transpose(2, 0, 1)
        return self.problems.get(index) or Decoded(planes, tuple(layout), digest)


def _mapped(source: Path | BinaryIO) -> mmap.mmap:
    with source.open("rb") if isinstance(source, Path) else source as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _hash(key: str) -> str:
    return hashlib.sha256(os.fsencode(key)).hexdigest()[:_KEY_DIGITS]


def write_pack(
    file: BinaryIO, images: Iterable[Decoded | str], keys: Sequence[str], room: int, about: dict[str, Any]
) -> None:
    """Record every image, or the reason that it is unusable, and store the pixels that fit in `room`."""
    records = np.zeros(len(keys), RECORD)
    records["offset"] = _NOT_STORED
    problems = {}
    bytes_left_out = 0
    for index, image in enumerate(images):
        if isinstance(image, str):
            problems[index] = image
            continue
        size, offset = math.prod(image.layout), file.tell()
        if image.planes is not None and offset + size <= room:
            file.write(image.planes.data)
            file.write(bytes(-size % _ALIGNMENT))
        else:
            offset = _NOT_STORED
            bytes_left_out += size
        records[index] = (offset, *image.layout, image.digest)
    trailer = {"about": about, "problems": problems, "bytes_left_out": bytes_left_out, "count": len(keys)}
    text = json.dumps(trailer | {"keys": "".join(map(_hash, keys))}).encode()
    file.write(records.tobytes() + text + len(text).to_bytes(_LENGTH_BYTES))
