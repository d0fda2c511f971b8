"""From a video's packets to its frames as FFmpeg holds them, past damage and without interlacing."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

import av
from av.container import InputContainer

from raysr.data.video.clip import check_size

log = logging.getLogger(__name__)

# FFmpeg's own decoders pass over a WebM's alpha.
_WITH_ALPHA = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_MOST_FAILED_READS = 100
_MOST_FRAMES_HELD = 32
_MOST_BYTES_BETWEEN_PACKETS = 1024


class Decoded(NamedTuple):
    frame: av.VideoFrame
    start: int | None
    duration: int
    """Both in the stream's `time_base`. The duration is 0 where it is not known."""
    pixel_aspect: Fraction


def read_packets(container: InputContainer) -> Iterator[av.Packet]:
    """Those that hold something. Reading goes on after bytes that are no packet."""
    failures = 0
    while failures < _MOST_FAILED_READS:
        try:
            for packet in container.demux():
                if packet.size:
                    failures = 0
                    yield packet
                elif packet.pts is None and packet.dts is None and packet.pos is None:
                    break  # PyAV's closing packets, which fail if a stream has appeared midway
            return
        except av.InvalidDataError:
            log.warning(f"{container.name} is damaged. What cannot be read is left out.")
            failures += 1


class SkippedBytes:
    """Finds where FFmpeg has passed over damage in a Matroska file, which it does without an error.

    There both bytes and frames are missing. Either alone can be padding, or a pause.
    """

    def __init__(self, container: InputContainer, stream: Any, frame_duration: int) -> None:
        self._applies = container.format.name.startswith("matroska")
        self._index, self._frame_duration = stream.index, frame_duration
        self._read_to, self._has_skipped = 0, False
        self._last_time: int | None = None
        self.times: list[int] = []
        """Those of the last frames before them."""

    def look_at(self, packet: av.Packet) -> None:
        """Is given all packets in the file's order."""
        if not self._applies or packet.pos is None:
            return
        self._has_skipped |= packet.pos - self._read_to > _MOST_BYTES_BETWEEN_PACKETS
        size = packet.size + sum(each.data_size for each in packet.iter_sidedata())  # an alpha lies there
        self._read_to = max(self._read_to, packet.pos) + size  # the packets of one block have one place
        if packet.stream.index == self._index and packet.pts is not None:
            last = packet.pts if self._last_time is None else self._last_time
            if self._has_skipped and packet.pts - last > 1.5 * self._frame_duration:
                self.times.append(last)
            self._last_time, self._has_skipped = max(last, packet.pts), False


class Decoder:
    """For one stream. A packet that it cannot decode is passed over."""

    def __init__(self, stream: Any) -> None:
        self._context = stream.codec_context
        self._declared = stream.sample_aspect_ratio
        self._overriding = self._declared != self._context.sample_aspect_ratio
        """Whether the container states another shape than the codec does."""
        tags = {key.lower(): value for key, value in stream.metadata.items()}
        if tags.get("alpha_mode") == "1" and self._context.name in _WITH_ALPHA:
            self._context = av.CodecContext.create(_WITH_ALPHA[self._context.name], "r")
        # With threads for whole frames, errors and new shapes would be told some packets late.
        self._context.thread_type = "SLICE"
        if self._context.name == "h264":  # which, with threads for slices, neither hides nor tells damage
            self._context.thread_count = 1
        # An AVI has no times of showing, and those that FFmpeg makes up for it can be out of order.
        self._by_decoding_time = stream.container.format.name == "avi"
        self._aspects: deque[tuple[int | None, Fraction]] = deque(maxlen=_MOST_FRAMES_HELD)
        self._aspect = Fraction(self._declared or 1)
        self.lost: list[int] = []
        """The times of the packets that were passed over."""
        self.patched: list[int] = []
        """The times of the frames in which the decoder has covered up damage."""

    def decode(self, packet: av.Packet | None) -> Iterator[Decoded]:
        """None gives the frames that it still holds."""
        try:
            frames = self._context.decode(packet)
        except MemoryError:
            raise
        except av.FFmpegError:
            if packet is not None:
                self.lost.append(packet.pts or packet.dts or 0)
            return
        if packet is not None and not self._overriding:
            # PyAV has the shape only on the decoder, which is ahead of its frames.
            aspect = self._context.sample_aspect_ratio or self._declared or 1
            self._aspects.append((packet.pts, Fraction(aspect)))
        for frame in frames:
            check_size(frame.width, frame.height)
            if noted := next((each for each in self._aspects if each[0] == frame.pts), None):
                self._aspects.remove(noted)
                self._aspect = noted[1]
            start = frame.dts if self._by_decoding_time else frame.pts
            if frame.is_corrupt:
                self.patched.append(start or 0)
            yield Decoded(frame, start, frame.duration, self._aspect)

    def forget(self) -> None:
        """After a seek."""
        self._context.flush_buffers()
        self._aspects.clear()


def deinterlaced(frames: Iterator[Decoded], name: str) -> Iterator[Decoded]:
    """One frame for each. Those that are marked as interlaced become the picture of their first field."""
    running: _Deinterlacer | None = None
    for each in frames:
        if running is not None and running.layout != _layout(each.frame):
            yield from running.push(None)
            running = None
        # The filter needs four rows and columns in every plane.
        if running is None and each.frame.interlaced_frame and min(each.frame.width, each.frame.height) >= 16:
            log.warning(f"{name} has interlaced frames, which are deinterlaced.")
            running = _Deinterlacer(each.frame)
        yield from [each] if running is None else running.push(each)
    if running is not None:
        yield from running.push(None)


def _layout(frame: av.VideoFrame) -> dict[str, str]:
    """As the options of FFmpeg's `buffer` filter."""
    return {
        "video_size": f"{frame.width}x{frame.height}",
        "pix_fmt": frame.format.name,
        "colorspace": str(frame.colorspace),
        "range": str(frame.color_range),
    }


class _Deinterlacer:
    """FFmpeg's `bwdif`, for frames of one layout. It holds one back, since it looks at the next."""

    def __init__(self, first: av.VideoFrame) -> None:
        self.layout, self._graph = _layout(first), av.filter.Graph()
        self._waiting: deque[Decoded] = deque()
        self._graph.link_nodes(
            self._graph.add("buffer", time_base="1", **self.layout),
            self._graph.add("bwdif", mode="send_frame", deint="interlaced"),
            self._graph.add("buffersink"),
        ).configure()

    def push(self, decoded: Decoded | None) -> list[Decoded]:
        """The frames that are ready. None ends the input."""
        if decoded is not None:
            self._waiting.append(decoded)
        self._graph.vpush(None if decoded is None else decoded.frame)
        ready = []
        with suppress(av.BlockingIOError, av.EOFError):
            while self._waiting:
                frame = self._graph.vpull()
                ready.append(self._waiting.popleft()._replace(frame=frame))
        return ready
