"""The frames of a GIF, an APNG or an animated WebP. FFmpeg cannot read the last, and Pillow reads all."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from raysr.data.video.clip import TOO_LARGE, Clip, Frame, check_size
from raysr.errors import InputError

_USUAL_DELAY = 100


@contextmanager
def open_animation(file: Path) -> Iterator[Clip]:
    with ExitStack() as opened:
        # `check_size` refuses what Pillow would warn of.
        quiet = warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
        with _reading(), quiet:
            clip = _animation(opened.enter_context(Image.open(file, formats=("GIF", "PNG", "WEBP"))))
        yield clip


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(TOO_LARGE) from error
    except Exception as error:  # the decoders raise many types
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"is no readable animation, or is damaged ({reason})") from error


def _animation(image: Image.Image) -> Clip:
    loop = image.info.get("loop")
    # A GIF counts the repeats after its first showing.
    plays = 1 if loop is None else loop + (image.format == "GIF" and loop > 0)
    # An APNG can begin with a still for programs that do not animate.
    first = int(image.info.get("default_image", 0))
    delays, has_alpha = [], False
    for frame in ImageSequence.Iterator(image):
        check_size(*frame.size)
        has_alpha |= frame.convert("RGBA").getchannel("A").getextrema() != (255, 255)
        delays.append(round(frame.info.get("duration", 0)) or _USUAL_DELAY)  # as browsers show it
    delays = delays[first:]

    def items() -> Iterator[Frame]:
        start = 0
        for index, delay in enumerate(delays):
            with _reading():
                image.seek(first + index)
                pixels = np.asarray(image.convert("RGBA"))[..., : 3 + has_alpha]
            yield Frame(pixels, start, delay, (index + 1) / len(delays))
            start += delay

    rate, last = Fraction(1000 * len(delays), sum(delays)), Fraction(delays[-1], 1000)
    return Clip(
        image.height, image.width, Fraction(1, 1000), rate, last, items, has_alpha=has_alpha, plays=plays
    )
