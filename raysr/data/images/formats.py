"""The file formats that are read as images."""

import functools
import importlib.util
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from raysr.errors import InputError, suggest

NEEDS_HEIF = "HEIC images need: pip install 'raysr[heic]'"

# By Pillow's names. Of the other formats that it opens, EPS runs Ghostscript, IPTC can hold EPS, WMF is
# drawn by Windows, and the rest are films or measurements.
_FORMATS = {
    "PNG": (".png", ".apng"),
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".mpo"),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "BMP": (".bmp",),
    "AVIF": (".avif", ".avifs"),
    "HEIF": (".heic", ".heif", ".hif"),
    "GIF": (".gif",),
    "JPEG2000": (".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"),
    "PPM": (".pbm", ".pgm", ".ppm", ".pnm"),
    "BLP": (".blp",),
    "CUR": (".cur",),
    "DCX": (".dcx",),
    "DDS": (".dds",),
    "DIB": (".dib",),
    "FTEX": (".ftc", ".ftu"),
    "GBR": (".gbr",),
    "ICNS": (".icns",),
    "ICO": (".ico",),
    "IM": (".im",),
    "MSP": (".msp",),
    "PCD": (".pcd",),
    "PCX": (".pcx",),
    "PIXAR": (".pxr",),
    "PSD": (".psd",),
    "QOI": (".qoi",),
    "SGI": (".sgi", ".bw", ".rgb", ".rgba"),
    "SUN": (".ras",),
    "TGA": (".tga", ".icb", ".vda", ".vst"),
    "XBM": (".xbm",),
    "XPM": (".xpm",),
}
_UNDER_ANY_NAME = ("PNG", "JPEG", "WEBP", "TIFF", "BMP")

EXTENSIONS = tuple(extension for extensions in _FORMATS.values() for extension in extensions)
HEIF_EXTENSIONS = _FORMATS["HEIF"]
TIFF_EXTENSIONS = _FORMATS["TIFF"]


def has_heif() -> bool:
    return importlib.util.find_spec("pillow_heif") is not None


def readable_extensions() -> tuple[str, ...]:
    """Those that can be read with what is installed."""
    return EXTENSIONS if has_heif() else tuple(each for each in EXTENSIONS if each not in HEIF_EXTENSIONS)


def formats_for(path: Path) -> list[str]:
    """The formats that Pillow may try on a file: that of its extension, and the commonest."""
    own = [name for name, extensions in _FORMATS.items() if path.suffix.lower() in extensions]
    if own == ["HEIF"]:
        if not has_heif():
            raise InputError(f"cannot read {path}. {NEEDS_HEIF}")
        _register_heif()
    # Its own comes last, since some formats have no signature and would take anything.
    return [*_UNDER_ANY_NAME, *own]


@functools.cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def _known_extension(text: str) -> str:
    names = [extension.removeprefix(".") for extension in EXTENSIONS]
    name = text.lower().removeprefix(".")
    if name not in names:
        raise InputError(f"'{text}' is not the extension of an image format. {suggest(name, names)}")
    return name


Extensions = Annotated[tuple[Annotated[str, AfterValidator(_known_extension)], ...], Field(min_length=1)]
"""The type of a set's `extensions` key. Each is in lower case and has no dot."""
