"""Writing a GIF, an animated PNG or an animated WebP, one frame at a time.

Pillow's writers hold every frame. FFmpeg's lose the colour profile and the last delay, and leave an opaque
GIF frame behind the transparent ones that follow.
"""

import io
import itertools
import logging
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import GifImagePlugin, Image

from raysr.data.images import png
from raysr.data.images.codec import to_8_bits
from raysr.data.video.clip import Clip, Frame
from raysr.models.upscale.encoding import QUALITY, check_sides

log = logging.getLogger(__name__)

_MOST = 2**16 - 1  # of what a header counts in two bytes
_TRANSPARENT = 255


class _Patch(NamedTuple):
    """The rectangle in which a frame differs from the one before."""

    pixels: np.ndarray
    left: int
    top: int
    delay: int


def write_animation(
    file: BinaryIO, suffix: str, clip: Clip, size: tuple[int, int], frames: Iterable[Frame]
) -> None:
    """The frames have this height and width. The file must be seekable."""
    write = {".gif": _write_gif, ".webp": _write_webp}.get(suffix, _write_png)
    write(file, clip, size, frames)


def _patches(
    clip: Clip, frames: Iterable[Frame], per_second: int, *, whole: bool = False
) -> Iterator[_Patch]:
    """Times are rounded, and not delays, whose errors would add up."""
    before = None
    for frame in frames:
        times = (frame.start, frame.start + frame.duration)
        start, end = ((time * clip.time_base * per_second * 2 + 1) // 2 for time in times)
        if start == end and before is not None:
            unit = {50: "two hundredths", 100: "hundredths", 1000: "thousandths"}[per_second]
            log.warning(f"This animation counts in {unit} of a second, so closer frames are left out.")
            continue
        rows = columns = slice(0, None)
        if before is not None and not whole:
            changed = frame.pixels != before
            rows, columns = _extent(changed.any(axis=(1, 2))), _extent(changed.any(axis=0).any(axis=1))
        yield _Patch(frame.pixels[rows, columns], columns.start, rows.start, max(end - start, 1))
        before = frame.pixels


def _extent(changed: np.ndarray) -> slice:
    """It is never empty, and starts at an even place, as WebP needs."""
    places = np.flatnonzero(changed)
    return slice(int(places[0]) // 2 * 2, int(places[-1]) + 1) if len(places) else slice(0, 1)


def _write_gif(file: BinaryIO, clip: Clip, size: tuple[int, int], frames: Iterable[Frame]) -> None:
    check_sides("GIF", size)
    file.write(b"GIF89a" + struct.pack("<2H3B", size[1], size[0], 0x70, 0, 0))
    if clip.plays != 1:  # it counts the repeats, and 0 is for ever
        file.write(
            b"!\xff\x0bNETSCAPE2.0" + struct.pack("<2BHB", 3, 1, min(max(clip.plays - 1, 0), _MOST), 0)
        )
    # A pixel can only become transparent if the frame before is cleared.
    options = {"disposal": 2, "transparency": _TRANSPARENT} if clip.has_alpha else {"disposal": 1}
    # Browsers show a delay of one hundredth for ten, which would slow a fast video down.
    per_second = 50 if clip.stream is not None and clip.rate > 50 else 100
    for patch in _patches(clip, frames, per_second, whole=clip.has_alpha):
        image = _with_palette(clip.appearance.in_srgb(to_8_bits(patch.pixels)))
        place, duration = (patch.left, patch.top), 10 * min(patch.delay * 100 // per_second, _MOST)
        file.writelines(
            GifImagePlugin.getdata(image, place, duration=duration, include_color_table=True, **options)
        )
    file.write(b";")


def _with_palette(pixels: np.ndarray) -> Image.Image:
    """Each frame gets its own 255 colours."""
    reduced = Image.fromarray(pixels[..., :3]).quantize(_TRANSPARENT)
    indices = np.array(reduced)
    if pixels.shape[2] == 4:
        indices[pixels[..., 3] < 128] = _TRANSPARENT
    image = Image.fromarray(indices)
    image.putpalette(bytes(reduced.getpalette() or ()).ljust(3 * 256, b"\0"))
    return image


def _write_png(file: BinaryIO, clip: Clip, size: tuple[int, int], frames: Iterable[Frame]) -> None:
    numbers, count = itertools.count(), 0
    for count, patch in enumerate(_patches(clip, frames, 1000), 1):
        # A video's frames have 16 bits only to be exact on their way back.
        pixels = patch.pixels if clip.stream is None else to_8_bits(patch.pixels)
        if count == 1:
            file.write(png.header(pixels.shape, pixels.dtype))
            file.write(clip.appearance.enlarged(size[1] / clip.width).as_png_chunks())
            count_at = file.tell()
            file.write(png.chunk(b"acTL", bytes(8)))
        delay = (patch.delay, 1000) if patch.delay <= _MOST else (min(round(patch.delay / 1000), _MOST), 1)
        place = (pixels.shape[1], pixels.shape[0], patch.left, patch.top)
        file.write(png.chunk(b"fcTL", struct.pack(">5I2H2x", next(numbers), *place, *delay)))
        for piece in png.packed(pixels):
            if count == 1:
                file.write(png.chunk(b"IDAT", piece))
            else:
                file.write(png.chunk(b"fdAT", struct.pack(">I", next(numbers)) + piece))
    file.write(png.chunk(b"IEND"))
    file.seek(count_at)
    file.write(png.chunk(b"acTL", struct.pack(">II", count, clip.plays)))


def _write_webp(file: BinaryIO, clip: Clip, size: tuple[int, int], frames: Iterable[Frame]) -> None:
    check_sides("WEBP", size)
    profile = clip.appearance.as_profile()
    flags = 0x02 | (0x10 if clip.has_alpha else 0) | (0x20 if profile else 0)
    file.write(b"RIFF\0\0\0\0WEBP")
    file.write(_webp_chunk(b"VP8X", struct.pack("<I", flags) + _three_bytes(size[1] - 1, size[0] - 1)))
    if profile:
        file.write(_webp_chunk(b"ICCP", profile))
    file.write(_webp_chunk(b"ANIM", struct.pack("<IH", 0, min(clip.plays, _MOST))))
    for patch in _patches(clip, frames, 1000):
        height, width, _ = patch.pixels.shape
        place = _three_bytes(patch.left // 2, patch.top // 2, width - 1, height - 1, patch.delay)
        without_blending = b"\x02"
        file.write(_webp_chunk(b"ANMF", place + without_blending + _webp_pixels(to_8_bits(patch.pixels))))
    length = file.tell() - 8
    file.seek(4)
    file.write(struct.pack("<I", length))


def _webp_pixels(pixels: np.ndarray) -> bytes:
    """A still WebP without its headers."""
    Image.fromarray(pixels).save(still := io.BytesIO(), "WEBP", quality=QUALITY)
    chunks = still.getvalue()[12:]
    return chunks[18:] if chunks.startswith(b"VP8X") else chunks


def _webp_chunk(kind: bytes, content: bytes) -> bytes:
    return kind + struct.pack("<I", len(content)) + content + bytes(len(content) % 2)


def _three_bytes(*numbers: int) -> bytes:
    return b"".join(min(number, 2**24 - 1).to_bytes(3, "little") for number in numbers)
