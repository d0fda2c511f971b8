"""The frames of a video or an animation, upright and as RGB."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from PIL import Image, ImageSequence

from raysr.data.video.clip import TOO_LARGE, Clip, Frame, check_size
from raysr.data.video.colours import Colour, ColourConverter
from raysr.data.video.formats import ANIMATIONS
from raysr.errors import InputError

log = logging.getLogger(__name__)

_USUAL_DELAY = 100
_USUAL_RATE = Fraction(25)


@contextmanager
def open_clip(file: Path) -> Iterator[Clip]:
    with ExitStack() as opened:
        # FFmpeg cannot read an animated WebP, and Pillow reads all three kinds.
        if file.suffix.lower() in ANIMATIONS:
            # `check_size` refuses what Pillow would warn of.
            quiet = warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
            with _reading("animation"), quiet:
                clip = _animation(opened.enter_context(Image.open(file, formats=("GIF", "PNG", "WEBP"))))
        else:
            with _reading("video"):
                clip = _video(opened.enter_context(av.open(str(file), metadata_errors="replace")), file)
        yield clip


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(TOO_LARGE) from error
    except Exception as error:  # the decoders raise many types
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"is no readable {kind}, or is damaged ({reason})") from error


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
            with _reading("animation"):
                image.seek(first + index)
                pixels = np.asarray(image.convert("RGBA"))[..., : 3 + has_alpha]
            yield Frame(pixels, start, delay, (index + 1) / len(delays))
            start += delay

    rate, last = Fraction(1000 * len(delays), sum(delays)), Fraction(delays[-1], 1000)
    return Clip(
        image.height, image.width, Fraction(1, 1000), rate, last, items, has_alpha=has_alpha, plays=plays
    )


def _video(container: InputContainer, file: Path) -> Clip:
    cover = av.stream.Disposition.attached_pic
    stream = next((each for each in container.streams.video if not each.disposition & cover), None)
    if stream is None or stream.time_base is None:
        raise InputError("has no video stream")
    check_size(stream.width, stream.height)
    stream.thread_type = "AUTO"
    # Only a decoded frame tells the rotation and the colours.
    with av.open(str(file), metadata_errors="replace") as again:
        first = next(again.decode(again.streams[stream.index]), None)
    if not isinstance(first, av.VideoFrame):
        raise InputError("has no frames")
    if first.interlaced_frame:
        log.warning(f"{file} is interlaced, and the model will enlarge its comb lines. Deinterlace it first.")
    colour = Colour.of(first)
    if colour.is_hdr:
        log.warning(f"{file} is HDR, which the model sees as a pale picture. Its output is HDR again.")
    if first.format.name.startswith(("yuva", "gbrap", "rgba", "bgra", "argb", "abgr")):
        log.warning(f"{file} has an alpha channel, which is left out.")
    transposed, upright = _orientation(first)
    converter = ColourConverter(colour)
    aspect, time_base = Fraction(stream.sample_aspect_ratio or 1), stream.time_base
    rate = Fraction(stream.guessed_rate or stream.average_rate or _USUAL_RATE)
    others = tuple(each for each in container.streams if each.index != stream.index)
    items = _Demuxer(container, stream, rate, lambda frame: upright(converter.to_rgb(frame))).items
    height, width = (first.width, first.height) if transposed else (first.height, first.width)
    aspect = 1 / aspect if transposed else aspect
    return Clip(
        height, width, time_base, rate, 1 / rate, items, aspect, colour, container=container, others=others
    )


class _Demuxer:
    """Reads a video once. Its times are moved so that the file starts at 0."""

    def __init__(
        self,
        container: InputContainer,
        stream: Any,
        rate: Fraction,
        as_pixels: Callable[[av.VideoFrame], np.ndarray],
    ) -> None:
        self._container, self._stream, self._as_pixels = container, stream, as_pixels
        self._offset = Fraction(max(container.start_time or 0, 0), av.time_base)
        self._usual_duration = max(round(1 / rate / stream.time_base), 1)
        whole = (container.duration or 0) / av.time_base / stream.time_base
        self._end = (self._moved(stream.start_time or 0, stream) or 0) + (stream.duration or round(whole))

    def items(self) -> Iterator[Frame | av.Packet]:
        """Each frame is held until the next is there, whose time ends it."""
        stream, held, packets = self._stream, None, 0
        with _reading("video"):
            for packet in self._container.demux():
                if packet.stream.index != stream.index:
                    if packet.size:
                        packet.pts, packet.dts = (
                            self._moved(each, packet) for each in (packet.pts, packet.dts)
                        )
                        yield packet
                    continue
                packets += bool(packet.size)
                for decoded in stream.decode(packet):
                    frame = self._frame(decoded, held)
                    if held is not None:
                        yield held._replace(duration=frame.start - held.start)
                    held = frame
        if held is None:
            return
        missing = (self._end - held.start - held.duration) * stream.time_base
        if packets < stream.frames and missing > 1:
            log.warning(f"{self._container.name} is cut short: its last {float(missing):.1f} s are missing.")
        elif packets == stream.frames and stream.duration and self._end > held.start:
            held = held._replace(duration=self._end - held.start)  # a packet's own is in decoding order
        yield held

    def _frame(self, decoded: av.VideoFrame, before: Frame | None) -> Frame:
        # An AVI has no times of showing, and those that FFmpeg makes up for it can be out of order.
        start = self._moved(
            decoded.dts if self._container.format.name == "avi" else decoded.pts, self._stream
        )
        if start is None or (before is not None and start <= before.start):
            start = 0 if before is None else before.start + self._usual_duration
        duration = decoded.duration or self._usual_duration
        share = min((start + duration) / self._end, 1) if self._end > 0 else 0
        return Frame(self._as_pixels(decoded), start, duration, share)

    def _moved(self, time: int | None, clock: Any) -> int | None:
        return None if time is None else time - round(self._offset / clock.time_base)


def _orientation(frame: av.VideoFrame) -> tuple[bool, Callable[[np.ndarray], np.ndarray]]:
    """Whether a player exchanges the sides, and what it does to the pixels."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    matrix = np.eye(3) if stored is None else np.frombuffer(bytes(stored), np.int32).reshape(3, 3)
    (x_to_x, x_to_y), (y_to_x, y_to_y) = matrix[:2, :2].tolist()
    transposed = abs(x_to_y) > abs(x_to_x)
    down, across = (-1 if each < 0 else 1 for each in ((x_to_y, y_to_x) if transposed else (y_to_y, x_to_x)))
    return transposed, lambda pixels: (pixels.swapaxes(0, 1) if transposed else pixels)[::down, ::across]
