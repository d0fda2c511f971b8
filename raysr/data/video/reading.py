"""The frames of a video or an animation, upright and as RGB."""

import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from raysr.data.video.animations import open_animation
from raysr.data.video.clip import Clip, Frame, check_size
from raysr.data.video.clock import Clock
from raysr.data.video.colours import Colour, ColourConverter, has_alpha
from raysr.data.video.decoding import Decoded, Decoder, SkippedBytes, deinterlaced, read_packets
from raysr.data.video.formats import ANIMATIONS
from raysr.data.video.mastering import Mastering
from raysr.errors import InputError

log = logging.getLogger(__name__)

_USUAL_RATE = Fraction(25)
_MOST_LOOKS, _SECONDS_FOR_A_LOOK = 15, 5
_MOST_PACKETS_IN_A_LOOK = 600
_MOST_TIMES_NAMED = 10


@contextmanager
def open_clip(file: Path) -> Iterator[Clip]:
    with ExitStack() as opened:
        if file.suffix.lower() in ANIMATIONS:
            clip = opened.enter_context(open_animation(file))
        else:
            with _reading():
                clip = _video(opened.enter_context(_open(file)), file)
        yield clip


def _open(file: Path) -> InputContainer:
    return av.open(str(file), metadata_errors="replace")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # PyAV raises many types
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"is no readable video, or is damaged ({reason})") from error


def _video(container: InputContainer, file: Path) -> Clip:
    cover = av.stream.Disposition.attached_pic
    stream = next((each for each in container.streams.video if not each.disposition & cover), None)
    if stream is None or stream.time_base is None:
        raise InputError("has no video stream")
    if stream.codec_context is None:
        raise InputError("has a video codec that FFmpeg cannot decode")
    check_size(stream.width, stream.height)
    # Only a decoded frame tells the rotation and the colours.
    with _open(file) as again:
        typical = _typical_frame(again, again.streams[stream.index])
    frame, colour = typical.frame, Colour.of(typical.frame)
    if colour.is_hdr:
        log.warning(f"{file} is HDR, which the model sees as a pale picture. Its output is HDR again.")
    transposed, upright = _orientation(frame)
    converter, transparent = cache(ColourConverter), has_alpha(frame.format)

    def shown(decoded: Decoded) -> tuple[np.ndarray, Fraction]:
        pixels = converter(Colour.of(decoded.frame)).to_rgb(decoded.frame, alpha=transparent)
        return upright(pixels), 1 / decoded.pixel_aspect if transposed else decoded.pixel_aspect

    rate = Fraction(stream.guessed_rate or stream.average_rate or _USUAL_RATE)
    return Clip(
        *((frame.width, frame.height) if transposed else (frame.height, frame.width)),
        time_base=stream.time_base,
        rate=rate,
        frames=_Reader(container, stream, rate, shown).frames,
        pixel_aspect=1 / typical.pixel_aspect if transposed else typical.pixel_aspect,
        colour=colour,
        mastering=Mastering.of(frame),
        has_alpha=transparent,
        stream=stream,
    )


def _typical_frame(container: InputContainer, stream: Any) -> Decoded:
    """One of the size and shape that most of the video has: a broadcast may open with another programme."""
    decoder = Decoder(stream)

    def next_frame(most_packets: int | None) -> Decoded | None:
        own = (each for each in read_packets(container) if each.stream.index == stream.index)
        packets = itertools.chain(itertools.islice(own, most_packets), [None])
        return next(itertools.chain.from_iterable(map(decoder.decode, packets)), None)

    if (first := next_frame(None)) is None:
        raise InputError("has no frames that can be decoded")
    examples, counts, length = {_form(first): first}, Counter([_form(first)]), container.duration or 0
    looks = min(length // (_SECONDS_FOR_A_LOOK * av.time_base), _MOST_LOOKS)
    for look in range(looks):
        with suppress(av.FFmpegError):  # some files cannot seek, and reading them whole reports any damage
            container.seek((container.start_time or 0) + length * (2 * look + 1) // (2 * looks))
            decoder.forget()
            if (found := next_frame(_MOST_PACKETS_IN_A_LOOK)) is not None:
                examples.setdefault(_form(found), found)
                counts[_form(found)] += 1
    return examples[counts.most_common(1)[0][0]]


def _form(decoded: Decoded) -> tuple[int, int, Fraction]:
    return decoded.frame.height, decoded.frame.width, decoded.pixel_aspect


class _Reader:
    """Reads a video once."""

    def __init__(
        self,
        container: InputContainer,
        stream: Any,
        rate: Fraction,
        shown: Callable[[Decoded], tuple[np.ndarray, Fraction]],
    ) -> None:
        self._container, self._stream, self._shown = container, stream, shown
        self._clock, self._decoder = Clock(container), Decoder(stream)
        self._usual_duration = max(round(1 / rate / stream.time_base), 1)
        self._skipped = SkippedBytes(container, stream, self._usual_duration)
        whole = (container.duration or 0) / av.time_base / stream.time_base
        first = self._clock.moved(stream.start_time or 0, stream.time_base)
        self._end = first + (stream.duration or round(whole))
        self._others: list[av.Packet] = []
        self._packets, self._share = 0, 0.0

    def frames(self) -> Iterator[Frame]:
        """Each frame is held until the next is there, whose time ends it."""
        held = None
        with _reading():
            for decoded in deinterlaced(self._decoded(), self._container.name):
                frame = self._frame(decoded, held)
                if held is not None:
                    yield self._with_packets(held._replace(duration=frame.start - held.start))
                held = frame
        self._report_losses()
        if held is None:
            return
        stream = self._stream
        missing = self._missing_after(held)
        if missing > 1:
            log.warning(f"{self._container.name} is cut short: its last {missing:.1f} s are missing.")
        elif self._packets == stream.frames and stream.duration and self._end > held.start:
            held = held._replace(duration=self._end - held.start)  # a packet's own is in decoding order
        yield self._with_packets(held)

    def _missing_after(self, last: Frame) -> float:
        """In seconds, where the file says how much it should hold."""
        container, stream = self._container, self._stream
        if self._packets < stream.frames:
            return float((self._end - last.start - last.duration) * stream.time_base)
        # Matroska's length is that of its longest track, which can be subtitles.
        if container.format.name.startswith("matroska") and not container.streams.subtitles:
            stated = (container.duration or 0) - max(container.start_time or 0, 0)
            return stated / av.time_base - float(max(self._clock.end, last.start * stream.time_base))
        return 0

    def _decoded(self) -> Iterator[Decoded]:
        size = self._container.size or 1
        for packet in read_packets(self._container):
            self._clock.move(packet)
            self._skipped.look_at(packet)
            if packet.stream.index != self._stream.index:
                self._others.append(packet)
                continue
            self._packets += 1
            self._share = min(max((packet.pos or 0) / size, self._share), 1)
            yield from self._decoder.decode(packet)
        yield from self._decoder.decode(None)

    def _frame(self, decoded: Decoded, before: Frame | None) -> Frame:
        start = decoded.start
        if start is None or (before is not None and start <= before.start):
            start = 0 if before is None else before.start + self._usual_duration
        pixels, aspect = self._shown(decoded)
        return Frame(pixels, start, decoded.duration or self._usual_duration, self._share, aspect)

    def _with_packets(self, frame: Frame) -> Frame:
        packets, self._others = tuple(self._others), []
        return frame._replace(packets=packets)

    def _report_losses(self) -> None:
        name, lost = self._container.name, self._decoder.lost
        if 3 * len(lost) > 2 * self._packets:  # where the `ffmpeg` command fails too
            raise InputError(f"is damaged: {len(lost):,} of its {self._packets:,} frames cannot be decoded")
        if lost:
            log.warning(
                f"{name} is damaged: {len(lost):,} frame(s) cannot be decoded and are left out, at "
                f"{self._named(lost)}. Those up to the next keyframe can be faulty or missing too."
            )
        if patched := self._decoder.patched:
            log.warning(f"{name} is damaged at {self._named(patched)}. The picture can be faulty there.")
        if skipped := self._skipped.times:
            log.warning(
                f"{name} is damaged: a part cannot be read and is left out, at {self._named(skipped)}."
            )

    def _named(self, times: list[int]) -> str:
        first = [
            f"{float(each * self._stream.time_base):.2f} s" for each in sorted(times)[:_MOST_TIMES_NAMED]
        ]
        return ", ".join(first) + (" and later" if len(times) > len(first) else "")


def _orientation(frame: av.VideoFrame) -> tuple[bool, Callable[[np.ndarray], np.ndarray]]:
    """Whether a player exchanges the sides, and what it does to the pixels."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    matrix = np.eye(3) if stored is None else np.frombuffer(bytes(stored), np.int32).reshape(3, 3)
    (x_to_x, x_to_y), (y_to_x, y_to_y) = matrix[:2, :2].tolist()
    transposed = abs(x_to_y) > abs(x_to_x)
    down, across = (-1 if each < 0 else 1 for each in ((x_to_y, y_to_x) if transposed else (y_to_y, x_to_x)))
    return transposed, lambda pixels: (pixels.swapaxes(0, 1) if transposed else pixels)[::down, ::across]
