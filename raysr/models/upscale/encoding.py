"""Writing a picture that arrives as rows. A PNG is never held whole."""

import logging
import struct
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from raysr.errors import InputError

log = logging.getLogger(__name__)

_PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_BYTES_AT_ONCE = 2**22
_LONGEST_SIDES = {"JPEG": 65500, "WEBP": 16383}
_QUALITY = 95


@dataclass(frozen=True)
class Output:
    """A picture whose rows are computed as they are read, once."""

    shape: tuple[int, int, int]
    """Its height, width and channels."""
    dtype: np.dtype[Any]
    strips: Iterable[np.ndarray]
    """Integer HWC rows, from the top down."""
    profile: bytes | None = None

    def whole(self) -> np.ndarray:
        pixels, top = np.empty(self.shape, self.dtype), 0
        for strip in self.strips:
            pixels[top : top + len(strip)] = strip
            top += len(strip)
        return pixels


def write_png(file: BinaryIO, output: Output) -> None:
    """Written here because Pillow and OpenCV need the whole image, and lack some 16-bit layouts."""

    def chunk(kind: bytes, content: bytes) -> None:
        file.write(
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    height, width, channels = output.shape
    file.write(b"\x89PNG\r\n\x1a\n")
    layout = (8 * output.dtype.itemsize, _PNG_COLOUR_TYPES[channels], 0, 0, 0)
    chunk(b"IHDR", struct.pack(">II5B", width, height, *layout))
    if output.profile:
        chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(output.profile))
    # On filtered photographs, run-length coding compresses about as well as the default, and is faster.
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    previous = np.zeros(width * channels * output.dtype.itemsize, np.uint8)
    step = max(1, _BYTES_AT_ONCE // len(previous))
    for strip in output.strips:
        for start in range(0, len(strip), step):
            rows = strip[start : start + step].astype(output.dtype.newbyteorder(">"))
            lines = rows.reshape(len(rows), -1).view(np.uint8)
            filtered = np.full((len(lines), 1 + len(previous)), 2, np.uint8)  # PNG's filter 2, "up"
            filtered[:, 1:] = np.diff(lines, axis=0, prepend=previous[None])
            previous = lines[-1]
            if packed := packer.compress(filtered.tobytes()):
                chunk(b"IDAT", packed)
    chunk(b"IDAT", packer.flush())
    chunk(b"IEND", b"")


def write_tiff(file: BinaryIO, output: Output) -> None:
    import tifffile

    pixels, channels = output.whole(), output.shape[2]
    tifffile.imwrite(
        file,
        pixels[..., 0] if channels == 1 else pixels,
        photometric="minisblack" if channels < 3 else "rgb",
        planarconfig="contig" if channels > 1 else None,
        extrasamples=["unassalpha"] if channels in (2, 4) else None,
        iccprofile=output.profile,
        metadata=None,
    )


def _write_lossy(kind: str, file: BinaryIO, output: Output) -> None:
    height, width, channels = output.shape
    if kind == "JPEG" and channels in (2, 4):
        raise InputError("JPEG cannot hold its transparency. Write a .png.")
    if max(height, width) > _LONGEST_SIDES[kind]:
        raise InputError(f"{kind} cannot hold {width}x{height} pixels. Write a .png.")
    if output.dtype != np.uint8:
        log.warning("%s holds 8 bits. A .png or .tif would keep all 16.", kind)
    image, top = Image.new(("L", "LA", "RGB", "RGBA")[channels - 1], (width, height)), 0
    for strip in output.strips:
        shallow = (
            strip if output.dtype == np.uint8 else ((strip.astype(np.uint32) + 128) // 257).astype(np.uint8)
        )
        image.paste(Image.fromarray(shallow[..., 0] if channels == 1 else shallow), (0, top))
        top += len(strip)
    profile = output.profile if kind == "JPEG" or channels > 2 else None  # WebP stores grey as RGB
    image.save(file, kind, quality=_QUALITY, subsampling=0, icc_profile=profile or b"")


ENCODERS: dict[str, Callable[[BinaryIO, Output], None]] = {
    ".png": write_png,
    ".tif": write_tiff,
    ".tiff": write_tiff,
    ".jpg": partial(_write_lossy, "JPEG"),
    ".jpeg": partial(_write_lossy, "JPEG"),
    ".webp": partial(_write_lossy, "WEBP"),
}
