"""The PNG format: its chunks, and the one encoder.

Pillow and OpenCV need the whole image, lack some 16-bit layouts, and take six to ten times as long.
"""

import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from isal import isal_zlib

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_UP_FILTER = 2
_BYTES_AT_ONCE = 2**20


def chunk(kind: bytes, content: bytes = b"") -> bytes:
    checksum = isal_zlib.crc32(content, isal_zlib.crc32(kind))
    return b"".join((struct.pack(">I", len(content)), kind, content, struct.pack(">I", checksum)))


def chunks_in(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Each chunk's kind and content, as far as the file goes."""
    file.seek(len(SIGNATURE))
    while len(head := file.read(8)) == 8 and head[4:] != b"IEND":
        yield head[4:], file.read(int.from_bytes(head[:4]))
        file.read(4)


def header(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bytes:
    """How a file of these HWC pixels begins."""
    height, width, channels = shape
    layout = (8 * dtype.itemsize, _COLOUR_TYPES[channels], 0, 0, 0)
    return SIGNATURE + chunk(b"IHDR", struct.pack(">II5B", width, height, *layout))


class RowPacker:
    """Filters and compresses one picture's rows, from the top down. Each piece is an `IDAT`'s content."""

    def __init__(self) -> None:
        # On photographs, ISA-L's level 1 is four times as fast as zlib's fastest, and as small.
        self._packer = isal_zlib.compressobj(level=1)
        self._above: np.ndarray | int = 0
        self._waiting = bytearray()

    def add(self, rows: np.ndarray) -> list[bytes]:
        """`rows` are HWC, of uint8 or uint16."""
        pieces, step = [], max(1, _BYTES_AT_ONCE // rows[0].nbytes)
        for start in range(0, len(rows), step):
            some = np.ascontiguousarray(rows[start : start + step], rows.dtype.newbyteorder(">"))
            lines = some.reshape(len(some), -1).view(np.uint8)
            filtered = np.empty((len(lines), 1 + lines.shape[1]), np.uint8)
            filtered[:, 0] = _UP_FILTER
            np.subtract(lines[0], self._above, out=filtered[0, 1:])
            np.subtract(lines[1:], lines[:-1], out=filtered[1:, 1:])
            self._above = lines[-1].copy()
            self._waiting += filtered.data
            # In blocks of one size, so that the file does not depend on how its rows have arrived.
            while len(self._waiting) >= _BYTES_AT_ONCE:
                pieces.append(self._packer.compress(self._waiting[:_BYTES_AT_ONCE]))
                del self._waiting[:_BYTES_AT_ONCE]
        return [piece for piece in pieces if piece]

    def finish(self) -> bytes:
        return self._packer.compress(self._waiting) + self._packer.flush()


def packed(pixels: np.ndarray) -> list[bytes]:
    packer = RowPacker()
    return [*packer.add(pixels), packer.finish()]


def png_of(pixels: np.ndarray) -> bytes:
    """The file for HWC pixels of uint8 or uint16: grey or RGB, and with two or four channels an alpha."""
    pieces = (chunk(b"IDAT", piece) for piece in packed(pixels))
    return b"".join((header(pixels.shape, pixels.dtype), *pieces, chunk(b"IEND")))
