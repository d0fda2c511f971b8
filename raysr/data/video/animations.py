"""The frames of a GIF, an animated PNG or an animated WebP, as a browser shows them."""

import io
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageSequence

from raysr.data.images import png
from raysr.data.images.appearance import Appearance, appearance_of
from raysr.data.images.codec import BadImageError, read_picture, to_8_bits
from raysr.data.video.clip import TOO_LARGE, Clip, Frame, check_size
from raysr.errors import InputError

_Shown = Iterator[tuple[np.ndarray, float]]
"""Each frame's RGBA pixels, and its delay in milliseconds."""

_USUAL_DELAY = 100  # as browsers show a frame that has none
_CLEAR, _RESTORE, _OVER = 1, 2, 1  # two ways to dispose of a PNG's frame, and one to blend it
_WEBP_HAS_ALPHA = 0x10
_CONTROL = struct.Struct(">5I2H2B")


@contextmanager
def open_animation(file: Path) -> Iterator[Clip]:
    # `check_size` refuses what Pillow would warn of.
    quiet = warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
    with _reading(), quiet, file.open("rb") as stream, Image.open(stream, formats=list(_READERS)) as image:
        check_size(*image.size)
        read, (width, height), loop = _READERS[str(image.format)], image.size, image.info.get("loop")
        # A GIF counts the repeats after its first showing.
        plays = 1 if loop is None else loop + (image.format == "GIF" and loop > 0)
        stored = appearance_of(image, stream, grey=image.mode in ("1", "L", "LA", "I;16"))
        delays, has_alpha = [], False
        for pixels, delay in read(file):
            has_alpha |= bool(pixels[..., 3].min() < np.iinfo(pixels.dtype).max)
            delays.append(round(delay) or _USUAL_DELAY)
    # Frames are RGB, which a profile for grey does not describe.
    converted = stored.profile is not None and stored.profile[16:20] == b"GRAY"

    def frames() -> Iterator[Frame]:
        start = 0
        with _reading():
            for index, ((pixels, _), delay) in enumerate(zip(read(file), delays, strict=True)):
                shown = stored.in_srgb(to_8_bits(pixels)) if converted else pixels
                yield Frame(shown[..., : 3 + has_alpha], start, delay, (index + 1) / len(delays))
                start += delay

    rate = Fraction(1000 * len(delays), sum(delays))
    appearance = Appearance(density=stored.density) if converted else stored
    yield Clip(
        height,
        width,
        Fraction(1, 1000),
        rate,
        frames,
        has_alpha=has_alpha,
        plays=plays,
        appearance=appearance,
    )


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except BadImageError as error:
        raise InputError(error.reason) from error
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(TOO_LARGE) from error
    except Exception as error:  # the decoders raise many types
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"is no readable animation, or is damaged ({reason})") from error


def _gif_frames(file: Path) -> _Shown:
    """FFmpeg gives the pixels. Pillow cannot clear a frame to transparent after an opaque first one."""
    with Image.open(file, formats=["GIF"]) as image, av.open(str(file), format="gif") as container:
        decoded = container.decode(video=0)
        for frame in ImageSequence.Iterator(image):
            check_size(*frame.size)
            # PyAV keeps this converter for the thread, and a later fork would wait for its helper threads.
            yield next(decoded).to_ndarray(format="rgba", threads=1), frame.info.get("duration", 0)


def _webp_frames(file: Path) -> _Shown:
    content = bytearray(file.read_bytes())
    if content[12:16] == b"VP8X":
        # Without this flag Pillow shows as black what no frame covers, and a browser shows it as transparent.
        content[20] |= _WEBP_HAS_ALPHA
    with Image.open(io.BytesIO(content), formats=["WEBP"]) as image:
        for frame in ImageSequence.Iterator(image):
            yield np.asarray(frame.convert("RGBA")), frame.info.get("duration", 0)


def _png_frames(file: Path) -> _Shown:
    """Laid over each other here, since Pillow and FFmpeg mix palettes, alpha or 16 bits wrongly."""
    canvas = None
    for size, control, content in _png_patches(file):
        _, width, height, left, top, numerator, denominator, disposal, blending = _CONTROL.unpack(control)
        if left + width > size[0] or top + height > size[1]:
            raise ValueError("a frame lies outside the picture")
        patch = _as_rgba(read_picture(file, content=content).pixels)
        if canvas is None:
            canvas = np.zeros((size[1], size[0], 4), patch.dtype)
        region = canvas[top : top + height, left : left + width]
        before = region.copy()
        region[...] = _over(patch, region) if blending == _OVER else patch
        yield canvas.copy(), 1000 * numerator / (denominator or 100)
        if disposal in (_CLEAR, _RESTORE):
            region[...] = before if disposal == _RESTORE else 0


def _png_patches(file: Path) -> Iterator[tuple[tuple[int, int], bytes, bytes]]:
    """For each frame: the canvas's width and height, its `fcTL`, and its pixels as a PNG of their own."""
    with file.open("rb") as stream:
        chunks = png.chunks_in(stream)
        head = next(chunks)[1]
        size = struct.unpack_from(">II", head)
        shared, control, pieces = b"", _CONTROL.pack(0, *size, 0, 0, 0, 0, 0, 0), list[bytes]()
        is_frame, missing = True, 1

        def still() -> bytes:
            start = png.SIGNATURE + png.chunk(b"IHDR", control[4:12] + head[8:])
            return start + shared + png.chunk(b"IDAT", b"".join(pieces)) + png.chunk(b"IEND")

        for kind, content in chunks:
            if kind in (b"PLTE", b"tRNS"):
                shared += png.chunk(kind, content)
            elif kind == b"acTL":
                # Pixels before the first `fcTL` are a still, for programs that do not animate.
                is_frame, missing = False, int.from_bytes(content[:4])
            elif kind == b"fcTL":
                if is_frame and pieces:
                    yield size, control, still()
                    missing -= 1
                is_frame, control, pieces = True, content, []
            elif kind in (b"IDAT", b"fdAT"):
                pieces.append(content if kind == b"IDAT" else content[4:])
        if missing > 1:
            raise ValueError(f"{missing - 1} of its frames are missing")
        yield size, control, still()


def _as_rgba(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2] in (1, 3):
        pixels = np.dstack((pixels, np.full(pixels.shape[:2], np.iinfo(pixels.dtype).max, pixels.dtype)))
    return pixels[..., [0, 0, 0, 1]] if pixels.shape[2] == 2 else pixels


def _over(upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    white = np.float32(np.iinfo(upper.dtype).max)
    covered = upper[..., 3:] / white
    showing = lower[..., 3:] / white * (1 - covered)
    alpha = covered + showing
    colours = (upper[..., :3] * covered + lower[..., :3] * showing) / np.maximum(alpha, 1e-9)
    return np.rint(np.dstack((colours, alpha * white))).astype(upper.dtype)


_READERS: dict[str, Callable[[Path], _Shown]] = {"GIF": _gif_frames, "PNG": _png_frames, "WEBP": _webp_frames}
