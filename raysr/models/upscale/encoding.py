"""Writing a picture that arrives as rows. A PNG is never held whole."""

import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from raysr.data.images import png
from raysr.data.images.appearance import Appearance, Density
from raysr.data.images.codec import to_8_bits
from raysr.errors import InputError
from raysr.system.threads import in_threads

if TYPE_CHECKING:
    from tifffile import TiffWriter

log = logging.getLogger(__name__)

QUALITY = 95
"""Of JPEG and WebP."""
_LONGEST_SIDES = {"JPEG": 65500, "WEBP": 16383, "GIF": 65535}
_LARGEST_PLAIN_TIFF = 2**32 - 2**25
_NO_UNIT, _INCH = 1, 2  # of TIFF's and EXIF's ResolutionUnit


@dataclass(frozen=True)
class Output:
    """A picture whose rows are computed as they are read, once."""

    shape: tuple[int, int, int]
    """Its height, width and channels."""
    dtype: np.dtype[Any]
    strips: Iterable[np.ndarray]
    """Integer HWC rows, from the top down."""
    appearance: Appearance = Appearance()  # noqa: RUF009 (it is a tuple)

    def whole(self) -> np.ndarray:
        pixels, top = np.empty(self.shape, self.dtype), 0
        for strip in self.strips:
            if len(strip) == len(pixels):
                return np.ascontiguousarray(strip)
            pixels[top : top + len(strip)] = strip
            top += len(strip)
        return pixels


def write_png(file: BinaryIO, output: Output) -> None:
    """One strip is compressed while the next is computed."""
    file.write(png.header(output.shape, output.dtype) + output.appearance.as_png_chunks())
    packer = png.RowPacker()
    with in_threads(packer.add, output.strips, ahead=1) as compressed:
        for pieces in compressed:
            file.writelines(png.chunk(b"IDAT", piece) for piece in pieces)
    file.write(png.chunk(b"IDAT", packer.finish()) + png.chunk(b"IEND"))


def open_tiff(file: BinaryIO, size: int) -> "TiffWriter":
    """For pages of `size` bytes in all."""
    from tifffile import TiffWriter

    return TiffWriter(file, bigtiff=size > _LARGEST_PLAIN_TIFF)


def add_page(tiff: "TiffWriter", output: Output) -> None:
    channels, density = output.shape[2], output.appearance.density or Density(1, 1, per_inch=False)
    profile, pixels = output.appearance.as_profile(grey=channels < 3), output.whole()
    tiff.write(
        pixels[..., 0] if channels == 1 else pixels,
        photometric="minisblack" if channels < 3 else "rgb",
        planarconfig="contig" if channels > 1 else None,
        extrasamples=["unassalpha"] if channels in (2, 4) else None,
        iccprofile=profile,
        resolution=(density.across, density.down),
        resolutionunit=_INCH if density.per_inch else _NO_UNIT,
        metadata=None,
    )


def _write_tiff(file: BinaryIO, output: Output) -> None:
    with open_tiff(file, math.prod(output.shape) * output.dtype.itemsize) as tiff:
        add_page(tiff, output)


def check_sides(kind: str, size: tuple[int, int]) -> None:
    if max(size) > _LONGEST_SIDES[kind]:
        raise InputError(f"{kind} cannot hold {size[1]}x{size[0]} pixels. Write a .png.")


def _write_lossy(kind: str, file: BinaryIO, output: Output) -> None:
    (height, width, channels), appearance = output.shape, output.appearance
    if kind == "JPEG" and channels in (2, 4):
        raise InputError("JPEG cannot hold its transparency. Write a .png.")
    check_sides(kind, (height, width))
    if output.dtype != np.uint8:
        log.warning("%s holds 8 bits. A .png or .tif would keep all 16.", kind)
    # WebP stores grey as RGB, which a profile for grey does not describe.
    converted = kind == "WEBP" and channels < 3 and appearance.profile is not None
    profile = None if converted else appearance.as_profile(grey=kind == "JPEG" and channels == 1)
    image, top = Image.new(("L", "LA", "RGB", "RGBA")[channels - 1 + 2 * converted], (width, height)), 0
    for strip in output.strips:
        rows = to_8_bits(strip)
        if converted:
            rows = appearance.in_srgb(rows[..., [0, 0, *range(channels)]])
        image.paste(Image.fromarray(rows[..., 0] if rows.shape[2] == 1 else rows), (0, top))
        top += len(strip)
    options = _density_options(kind, appearance.density)
    image.save(file, kind, quality=QUALITY, subsampling=0, icc_profile=profile or b"", **options)


def _density_options(kind: str, density: Density | None) -> dict[str, Any]:
    if density is None:
        return {}
    if kind == "JPEG" and density.per_inch and all(1 <= side < 2**16 - 1 for side in density[:2]):
        return {"dpi": density[:2]}
    exif = Image.Exif()
    exif[ExifTags.Base.XResolution], exif[ExifTags.Base.YResolution] = density[:2]
    exif[ExifTags.Base.ResolutionUnit] = _INCH if density.per_inch else _NO_UNIT
    return {"exif": exif}


ENCODERS: dict[str, Callable[[BinaryIO, Output], None]] = {
    ".png": write_png,
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
    ".jpg": partial(_write_lossy, "JPEG"),
    ".jpeg": partial(_write_lossy, "JPEG"),
    ".webp": partial(_write_lossy, "WEBP"),
}
