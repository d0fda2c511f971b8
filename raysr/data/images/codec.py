"""Decodes image files as a viewer shows them, at their own bit depth, and encodes PNG.

Torch is imported only where a tensor is made, since it would cost each process that only decodes seconds.
"""

import errno
import io
import logging
import os
import struct
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageSequence, TiffImagePlugin, UnidentifiedImageError

from raysr.data.images.formats import formats_for
from raysr.errors import InputError

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

MAX_PIXELS = 160_000_000

_TOO_LARGE = f"has more than {MAX_PIXELS:,} pixels; cut it into tiles"


class BadImageError(InputError):
    """A file that cannot be used as an image. `reason` is the message without the file's name."""

    def __init__(self, path: str | os.PathLike[str], reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason
        self.args = (path, reason)  # what pickle calls the class with


class Picture(NamedTuple):
    pixels: np.ndarray
    """Upright HWC, uint8 or uint16: grey or RGB, and with two or four channels an alpha."""
    profile: bytes | None
    """The ICC profile that gives the numbers their colours."""


def read_image(
    path: str | os.PathLike[str], channels: int = 3, *, content: bytes | None = None
) -> np.ndarray:
    """Upright HWC pixels, uint8 or uint16, as RGB or grey. Transparent parts are laid over white.

    With `content`, those bytes are decoded, and `path` only names them in errors.
    """
    if channels not in (1, 3):
        raise InputError(f"images are read with 1 or 3 channels, not {channels}")
    pixels = _read(path, keep_alpha=False, content=content).pixels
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


def read_picture(path: str | os.PathLike[str]) -> Picture:
    """The pixels with their alpha channel and colour profile, which `raysr upscale` keeps."""
    return _read(path, keep_alpha=True)


def _read(path: str | os.PathLike[str], keep_alpha: bool, content: bytes | None = None) -> Picture:
    try:
        return _decode(Path(path), keep_alpha, content)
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


def encode_png(image: "torch.Tensor") -> bytes:
    """An 8-bit PNG of a CHW image with 1 or 3 channels, clamped to [0, 1]."""
    if image.ndim != 3 or len(image) not in (1, 3):
        raise ValueError(f"expected a CHW image with 1 or 3 channels, not shape {tuple(image.shape)}")
    pixels = to_levels(image.detach().float().nan_to_num(), np.uint8)
    encoded = io.BytesIO()
    # On filtered photographs, run-length coding is twice as fast as a low level, and no larger.
    Image.fromarray(pixels[..., 0] if len(image) == 1 else pixels).save(
        encoded, "PNG", compress_type=zlib.Z_RLE
    )
    return encoded.getvalue()


def _decode(path: Path, keep_alpha: bool, content: bytes | None) -> Picture:
    if (path.stat().st_size if content is None else len(content)) == 0:
        raise BadImageError(path, "is empty")
    formats = formats_for(path)
    source = path.open("rb") if content is None else io.BytesIO(content)
    with source as file, Image.open(file, formats=formats) as image:
        if image.width * image.height > MAX_PIXELS:
            raise BadImageError(path, _TOO_LARGE)
        # An MPO is a camera's JPEG, whose other frames are previews or depth maps. A PSD's are its layers.
        if getattr(image, "is_animated", False) and image.format not in ("MPO", "PSD"):
            if not keep_alpha:
                log.warning(
                    f"{path} has several frames or pages. Only the first is used, as of any other such file.",
                    extra={"topic": "several frames"},
                )
            elif not _has_only_previews(image):
                raise BadImageError(
                    path,
                    "has several frames or pages, and this output would hold only the first. Save each as a "
                    "file, or give an animation as a GIF, PNG or WebP and write one of those",
                )
        _scale_transparent_grey(image)
        deep_colour = _is_deep_colour(image)
        grey = image.mode in ("1", "L", "LA") or any("LA;16" in str(tile.args) for tile in image.tile)
        image.load()  # even where OpenCV decodes, since only Pillow says what is wrong with a file
        if deep_colour:
            pixels = _deep_colour_pixels(image, path, content)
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
        if image.format != "TIFF":  # both libraries have turned these already
            pixels = _upright(pixels, _orientation(image))
        return Picture(pixels, _profile(image, pixels))


def _has_only_previews(image: Image.Image) -> bool:
    """Whether each further page is marked as a smaller copy, as in a scanner's or a pyramidal TIFF."""
    if image.format != "TIFF":
        return False
    kinds = [_tiff_tag(page, ExifTags.Base.NewSubfileType) for page in ImageSequence.Iterator(image)]
    image.seek(0)
    return all(isinstance(kind, int) and kind & 1 for kind in kinds[1:])


def _scale_transparent_grey(image: ImageFile.ImageFile) -> None:
    """Pillow stretches the levels of a PNG of under 8 bits to 255, but not its transparent level."""
    if image.format == "PNG" and "transparency" in image.info and image.tile:
        step = {"1": 255, "L;2": 85, "L;4": 17}.get(str(image.tile[0].args))
        if step and image.info["transparency"] * step <= 255:  # newer versions do stretch that of one bit
            image.info["transparency"] *= step


def _profile(image: Image.Image, pixels: np.ndarray) -> bytes | None:
    """The ICC profile, unless it is for another colour space, as after a conversion from CMYK."""
    profile = image.info.get("icc_profile")
    space = b"GRAY" if pixels.shape[2] < 3 else b"RGB "
    return profile if isinstance(profile, bytes) and profile[16:20] == space else None


def _orientation(image: Image.Image) -> Any:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):  # viewers show such a picture unturned
        return None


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


def _deep_colour_pixels(image: Image.Image, path: Path, content: bytes | None = None) -> np.ndarray:
    import cv2

    if _tiff_tag(image, TiffImagePlugin.PLANAR_CONFIGURATION) == 2:  # OpenCV scrambles these silently
        raise BadImageError(path, "is a 16-bit TIFF with separate colour planes; save it interleaved")
    pixels = cv2.imdecode(np.frombuffer(content or path.read_bytes(), np.uint8), cv2.IMREAD_UNCHANGED)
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
    if orientation in (5, 6, 7, 8):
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
