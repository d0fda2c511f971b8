"""Decodes image files as a viewer shows them, at their own bit depth, and encodes PNG.

Torch is imported only where a tensor is made, since it would cost each process that only decodes seconds.
"""

import errno
import io
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageSequence, TiffImagePlugin, UnidentifiedImageError

from raysr.data.images.appearance import Appearance, appearance_of, exif_tags
from raysr.data.images.formats import formats_for
from raysr.data.images.png import png_of
from raysr.errors import InputError

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

MAX_PIXELS = 160_000_000

_TOO_LARGE = f"has more than {MAX_PIXELS:,} pixels; cut it into tiles"
_PREVIEW, _MASK = 1, 4  # bits of a TIFF's NewSubfileType
_TRANSPOSING = (5, 6, 7, 8)  # of EXIF's orientations


class BadImageError(InputError):
    """A file that cannot be used as an image. `reason` is the message without the file's name."""

    def __init__(self, path: str | os.PathLike[str], reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason
        self.args = (path, reason)  # what pickle calls the class with


class Picture(NamedTuple):
    pixels: np.ndarray
    """Upright HWC, uint8 or uint16: grey or RGB, and with two or four channels an alpha."""
    appearance: Appearance = Appearance()


def read_image(
    path: str | os.PathLike[str], channels: int = 3, *, content: bytes | None = None
) -> np.ndarray:
    """Upright HWC pixels, uint8 or uint16, as RGB or grey. Transparent parts are laid over white.

    With `content`, those bytes are decoded, and `path` only names them in errors.
    """
    if channels not in (1, 3):
        raise InputError(f"images are read with 1 or 3 channels, not {channels}")
    with _opened(path, content) as (image, file):
        if _has_several_frames(image):
            log.warning(
                f"{path} has several frames or pages. Only the first is used, as of any other such file.",
                extra={"topic": "several frames"},
            )
        pixels = _pixels(image, file, Path(path), keep_alpha=False)
    return np.require(with_channels(pixels, channels), requirements=["C", "W"])


def pil_pixels(image: Image.Image, channels: int | None = None) -> np.ndarray:
    """The HWC pixels of an open image, by the rules of `read_image`. By default, grey stays grey."""
    if image.mode.startswith(("I", "F")):
        pixels = _deep_grey_pixels(image, Path("a PIL image"))
    else:
        pixels = _shallow_pixels(image)
    if pixels.shape[2] in (2, 4):
        pixels = _over_white(pixels, premultiplied=False)
    channels = channels or (1 if image.mode == "LA" else pixels.shape[2])
    return np.require(with_channels(pixels, channels), requirements=["C", "W"])


def read_picture(
    path: str | os.PathLike[str], page: int | None = None, *, content: bytes | None = None
) -> Picture:
    """The pixels with their alpha channel and appearance, which `raysr upscale` keeps.

    `page` is one of `tiff_pages`. Without it, a file of several frames or pages is refused.
    """
    with _opened(path, content) as (image, file):
        if image.format == "TIFF":
            if page is None:
                page = _only_page(image, path)
            image.seek(page)
            _check_size(image, path)
        elif _has_several_frames(image):
            raise BadImageError(
                path,
                "has several frames, and this output would hold only the first. Save each as a file, or give "
                "an animation as a GIF, PNG or WebP and write one of those",
            )
        turn = _tiff_tag(image, ExifTags.Base.Orientation)  # loading removes it
        pixels = _pixels(image, file, Path(path), keep_alpha=True)
        orientation = turn or _orientation(image)
        appearance = appearance_of(image, file, grey=pixels.shape[2] < 3)
        return Picture(pixels, appearance.transposed() if orientation in _TRANSPOSING else appearance)


def pixel_count(path: str | os.PathLike[str]) -> int:
    """Of the first picture, from the file's header."""
    with _opened(path, None) as (image, _):
        return image.width * image.height


def tiff_pages(file: BinaryIO) -> list[int]:
    """The numbers of a TIFF's pages, without previews and masks. Any other file has none."""
    try:
        with Image.open(file, formats=("TIFF",)) as image:
            return _pages(image)
    except Exception:  # reading it as an image then says what is wrong
        return []


def _pages(image: Image.Image) -> list[int]:
    marks, areas = [], []
    for page in ImageSequence.Iterator(image):
        mark = _tiff_tag(page, ExifTags.Base.NewSubfileType)
        marks.append(mark if isinstance(mark, int) else 0)
        areas.append(page.width * page.height)
    largest = max(areas)
    # Some scanners mark every page as a preview.
    return [
        number
        for number, (mark, area) in enumerate(zip(marks, areas, strict=True))
        if not (mark & _MASK and number) and not (mark & _PREVIEW and area < largest)
    ]


def _only_page(image: Image.Image, path: str | os.PathLike[str]) -> int:
    stack = re.match(r"ImageJ=.*\nimages=(\d+)", str(_tiff_tag(image, ExifTags.Base.ImageDescription)))
    first, *others = _pages(image)
    if others:
        raise BadImageError(
            path, "has several pages, and this output would hold only the first. Write a .tif"
        )
    if stack and int(stack[1]) > 1:
        raise BadImageError(path, "is an ImageJ stack that lists only its first page. Save each as a file")
    return first


@contextmanager
def _opened(
    path: str | os.PathLike[str], content: bytes | None
) -> Iterator[tuple[ImageFile.ImageFile, BinaryIO]]:
    """What goes wrong with the image inside the block becomes a `BadImageError`."""
    try:
        place = Path(path)
        if (place.stat().st_size if content is None else len(content)) == 0:
            raise BadImageError(path, "is empty")
        formats = formats_for(place)
        source = place.open("rb") if content is None else io.BytesIO(content)
        with source as file, Image.open(file, formats=formats) as image:
            _check_size(image, path)
            yield image, file
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise BadImageError(path, _TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise BadImageError(
            path, "is not a readable PNG, JPEG or other image, or has another format's extension"
        ) from error
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise BadImageError(path, f"cannot be opened ({error.strerror})") from error
    except Exception as error:  # Pillow's decoders raise many types
        if isinstance(error, OSError) and error.errno not in (None, errno.ENAMETOOLONG):
            raise OSError(error.errno, error.strerror, str(path)) from error  # the storage, not the image
        raise BadImageError(path, f"is truncated or damaged ({error})") from error


def to_float(array: np.ndarray) -> "torch.Tensor":
    """Integer `[..., H, W, C]` pixels as `[..., C, H, W]` float32, with the type's largest value as 1."""
    import torch

    planes = np.moveaxis(array, -1, -3).astype(np.float32, order="C")
    planes /= np.iinfo(array.dtype).max
    return torch.from_numpy(planes)


def to_levels(image: "torch.Tensor", dtype: Any) -> np.ndarray:
    """The inverse of `to_float`, clamped and rounded."""
    levels = image.clamp(0, 1).mul_(np.iinfo(dtype).max).round_()
    return np.moveaxis(levels.cpu().numpy().astype(dtype), -3, -1)


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.dtype == np.uint8 else ((pixels.astype(np.uint32) + 128) // 257).astype(np.uint8)


def encode_png(image: "torch.Tensor") -> bytes:
    """An 8-bit PNG of a CHW image with 1 or 3 channels, clamped to [0, 1]."""
    if image.ndim != 3 or len(image) not in (1, 3):
        raise ValueError(f"expected a CHW image with 1 or 3 channels, not shape {tuple(image.shape)}")
    return png_of(to_levels(image.detach().float().nan_to_num(), np.uint8))


def _check_size(image: Image.Image, path: str | os.PathLike[str]) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise BadImageError(path, _TOO_LARGE)


def _has_several_frames(image: Image.Image) -> bool:
    # An MPO is a camera's JPEG, whose other frames are previews or depth maps. A PSD's are its layers.
    return getattr(image, "is_animated", False) and image.format not in ("MPO", "PSD")


def _pixels(image: ImageFile.ImageFile, file: BinaryIO, path: Path, keep_alpha: bool) -> np.ndarray:
    _scale_transparent_grey(image)
    deep_colour = _is_deep_colour(image)
    grey = image.mode in ("1", "L", "LA") or any("LA;16" in str(tile.args) for tile in image.tile)
    image.load()  # even where OpenCV decodes, since only Pillow says what is wrong with a file
    if deep_colour:
        pixels = _deep_colour_pixels(image, file, path)
    elif image.mode.startswith(("I", "F")):
        pixels = _deep_grey_pixels(image, path)
    else:
        pixels = _shallow_pixels(image)
    if grey and pixels.shape[2] == 4:
        pixels = pixels[..., [0, 3]]
    if pixels.shape[2] in (2, 4):
        premultiplied = deep_colour and _tiff_tag(image, TiffImagePlugin.EXTRASAMPLES) == (1,)
        if not keep_alpha:
            pixels = _over_white(pixels, premultiplied)
        elif premultiplied:
            pixels = _straightened(pixels)
    if image.format == "TIFF":  # both libraries have turned these already
        return pixels
    return _upright(pixels, _orientation(image))


def _scale_transparent_grey(image: ImageFile.ImageFile) -> None:
    """Pillow stretches the levels of a PNG of under 8 bits to 255, but not its transparent level."""
    if image.format == "PNG" and "transparency" in image.info and image.tile:
        step = {"1": 255, "L;2": 85, "L;4": 17}.get(str(image.tile[0].args))
        if step and image.info["transparency"] * step <= 255:  # newer versions do stretch that of one bit
            image.info["transparency"] *= step


def _orientation(image: Image.Image) -> Any:
    return exif_tags(image).get(ExifTags.Base.Orientation)


def _tiff_tag(image: Image.Image, tag: int) -> object:
    return image.tag_v2.get(tag) if isinstance(image, TiffImagePlugin.TiffImageFile) else None


def _is_deep_colour(image: Image.Image) -> bool:
    """Whether Pillow is about to drop the low byte of 16-bit samples. Only known before loading."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return False
    if image.format == "PNG":
        return any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    bits = _tiff_tag(image, TiffImagePlugin.BITSPERSAMPLE)
    return isinstance(bits, tuple) and bits[0] == 16


def _deep_colour_pixels(image: Image.Image, file: BinaryIO, path: Path) -> np.ndarray:
    import cv2

    if _tiff_tag(image, TiffImagePlugin.PLANAR_CONFIGURATION) == 2:  # OpenCV scrambles these silently
        raise BadImageError(path, "is a 16-bit TIFF with separate colour planes; save it interleaved")
    file.seek(0)
    content, page = np.frombuffer(file.read(), np.uint8), image.tell()
    if page:
        pixels = next(iter(cv2.imdecodemulti(content, cv2.IMREAD_UNCHANGED, range=(page, page + 1))[1]), None)
    else:
        pixels = cv2.imdecode(content, cv2.IMREAD_UNCHANGED)
    if pixels is None or pixels.dtype != np.uint16 or pixels.ndim != 3:
        raise BadImageError(path, "has a 16-bit layout that cannot be read; save it as PNG")
    return pixels[..., [2, 1, 0, 3] if image.has_transparency_data and pixels.shape[2] == 4 else [2, 1, 0]]


def _deep_grey_pixels(image: Image.Image, path: Path) -> np.ndarray:
    # Pillow holds a 16-bit PGM in 32 bits.
    if not image.mode.startswith("I;16") and (image.format, image.mode) != ("PPM", "I"):
        raise BadImageError(
            path, "has signed, 32-bit or floating-point samples, whose range is unknown; save it as 16-bit"
        )
    pixels = np.asarray(image).astype(np.uint16)
    if _tiff_tag(image, TiffImagePlugin.BITSPERSAMPLE) == (12,):
        pixels = np.rint(pixels * (65535 / 4095)).astype(np.uint16)
    if _tiff_tag(image, TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0:  # zero is white
        pixels = 65535 - pixels
    if "transparency" in image.info:
        return np.dstack((pixels, (pixels != image.info["transparency"]) * np.uint16(65535)))
    return pixels[..., None]


def _shallow_pixels(image: Image.Image) -> np.ndarray:
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        inks = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        if inks.profile.xcolor_space == "CMYK":  # converters often leave the former RGB profile behind
            screen = ImageCms.createProfile("sRGB")
            return np.asarray(ImageCms.profileToProfile(image, inks, screen, outputMode="RGB"))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _over_white(pixels: np.ndarray, premultiplied: bool) -> np.ndarray:
    white = np.iinfo(pixels.dtype).max
    colour, alpha = pixels[..., :-1].astype(np.uint32), pixels[..., -1:]
    covered = colour if premultiplied else (colour * alpha + white // 2) // white
    return np.minimum(covered + (white - alpha), white).astype(pixels.dtype)


def _straightened(premultiplied: np.ndarray) -> np.ndarray:
    white = np.iinfo(premultiplied.dtype).max
    colour, alpha = premultiplied[..., :-1].astype(np.uint32), premultiplied[..., -1:]
    straight = np.minimum((colour * white + alpha // 2) // np.maximum(alpha, 1), white)
    return np.dstack((straight.astype(alpha.dtype), alpha))


def _upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    if orientation in _TRANSPOSING:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    if pixels.shape[2] == channels:
        return pixels
    if channels == 3:
        return pixels.repeat(3, axis=2)
    from raysr.data.levels import LUMA

    per_mille = np.array([round(1000 * weight) for weight in LUMA], np.uint32)
    luma = (pixels @ per_mille + 500) // 1000
    return luma.astype(pixels.dtype)[..., None]
