"""The cache's file format: many decoded images in one memory-mapped file.

A pack is the images' planes, then a `RECORD` for each image, then a JSON trailer and its length. Colour
planes are stored apart, since crops of them copy into an NCHW batch several times faster.
"""

import hashlib
import json
import mmap
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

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


class DamagedPackError(Exception):
    """The file is truncated, or is not a pack."""


class Pack:
    """A pack file opened for reading. It stays valid when the file is replaced or deleted."""

    def __init__(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            end = len(self._map) - _LENGTH_BYTES
            start = end - int.from_bytes(self._map[end:])
            trailer = json.loads(self._map[start:end] if start >= 0 else b"")
            self.about: dict[str, Any] = trailer["about"]
            self.problems = {int(index): reason for index, reason in trailer["problems"].items()}
            self.bytes_left_out: int = trailer["bytes_left_out"]
            count = trailer["count"]
            self.records = np.frombuffer(self._map, RECORD, count, start - count * RECORD.itemsize)
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedPackError(str(path)) from error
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


class Decoded:
    """An image's colour planes and their hash, as `write_pack` takes them. Made in the decoding threads."""

    def __init__(self, pixels: np.ndarray) -> None:
        if pixels.ndim != 3 or pixels.dtype not in (np.uint8, np.uint16):
            raise TypeError(f"expected HWC uint8 or uint16 pixels, not {pixels.dtype} {pixels.shape}")
        self.planes = np.ascontiguousarray(pixels.transpose(2, 0, 1))
        content = hashlib.sha256(str(self.planes.shape).encode())
        content.update(self.planes.data)
        self.digest = content.digest()[: RECORD["digest"].itemsize]


def write_pack(
    path: Path, images: Iterable[Decoded | str], count: int, room: int, about: dict[str, Any]
) -> None:
    """Record every image, or the reason that it is unusable, and store the pixels that fit in `room`."""
    records = np.zeros(count, RECORD)
    records["offset"] = _NOT_STORED
    problems = {}
    bytes_left_out = 0
    with path.open("wb") as file:
        for index, image in enumerate(images):
            if isinstance(image, str):
                problems[index] = image
                continue
            planes, offset = image.planes, file.tell()
            if offset + planes.nbytes <= room:
                file.write(planes.data)
                file.write(bytes(-planes.nbytes % _ALIGNMENT))
            else:
                offset = _NOT_STORED
                bytes_left_out += planes.nbytes
            channels, height, width = planes.shape
            records[index] = (offset, height, width, channels, planes.itemsize, image.digest)
        trailer = {"about": about, "problems": problems, "bytes_left_out": bytes_left_out, "count": count}
        text = json.dumps(trailer).encode()
        file.write(records.tobytes() + text + len(text).to_bytes(_LENGTH_BYTES))
        file.flush()
        os.fsync(file.fileno())
