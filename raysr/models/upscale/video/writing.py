"""Writing enlarged frames as a video, with the sound and the subtitles of the clip that they came from."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import OutputContainer

from raysr.data.video.clip import Clip, Frame
from raysr.data.video.colours import ColourConverter, has_alpha
from raysr.data.video.formats import CONTAINERS, VideoEncoding
from raysr.errors import RunError
from raysr.models.upscale.video.encoders import counts_frames, encoder_for, set_up
from raysr.models.upscale.video.tags import picture_tags, public_tags
from raysr.models.upscale.video.tracks import add_track

# Without it, an MP4 states the colours only if all are known, and some codecs cannot state their own.
_MUXER_OPTIONS = {"mp4": {"movflags": "write_colr"}, "mov": {"movflags": "write_colr"}}


@contextmanager
def writing_video(
    file: BinaryIO,
    suffix: str,
    clip: Clip,
    size: tuple[int, int],
    pixel_aspect: Fraction,
    encoding: VideoEncoding,
) -> Iterator["VideoWriter"]:
    """`size` is the frames' height and width."""
    muxer = CONTAINERS[suffix].muxer
    container = av.open(file, "w", format=muxer, container_options=_MUXER_OPTIONS.get(muxer))
    try:
        writer = VideoWriter(container, suffix, clip, size, pixel_aspect, encoding)
        yield writer
        writer.finish()
        container.close()
    except av.FFmpegError as error:
        raise RunError(f"FFmpeg could not write a {suffix} of {size[1]}x{size[0]} pixels: {error}") from error
    finally:
        with suppress(av.FFmpegError, OSError):  # after an error, which says more
            container.close()


class VideoWriter:
    """The streams of one output file."""

    def __init__(
        self,
        container: OutputContainer,
        suffix: str,
        clip: Clip,
        size: tuple[int, int],
        pixel_aspect: Fraction,
        encoding: VideoEncoding,
    ) -> None:
        codec, muxer = encoder_for(encoding, suffix), CONTAINERS[suffix].muxer
        self._container, self._time_base = container, clip.time_base
        self._numbers = itertools.count() if counts_frames(codec) else None
        self._video: Any = container.add_stream(
            codec.name, clip.rate, width=size[1], height=size[0], time_base=self._time_base
        )
        context: Any = self._video.codec_context
        if self._numbers is not None:
            context.time_base = (1 / clip.rate).limit_denominator(2**16 - 1)
        context.sample_aspect_ratio = pixel_aspect
        colour = set_up(context, muxer, clip, encoding.crf)
        self._converter, self._appearance = ColourConverter(colour), clip.appearance
        self._has_alpha = has_alpha(av.VideoFormat(colour.pixel_format))
        self._times: dict[int, tuple[int, int]] = {}
        """The start and duration of each frame that the encoder holds."""
        self._last: tuple[np.ndarray, av.VideoFrame] | None = None
        tracks = {each.index: add_track(container, suffix, each) for each in clip.others}
        self._tracks = {index: track for index, track in tracks.items() if track is not None}
        if clip.stream is not None:
            self._copy_tags(clip.stream, muxer)
        container.start_encoding()  # so that what it refuses is known before the first frame is enlarged

    def _copy_tags(self, stream: Any, muxer: str) -> None:
        self._video.metadata.update(picture_tags(stream.metadata, muxer))
        self._video.disposition = stream.disposition
        self._container.metadata.update(public_tags(stream.container.metadata))
        chapters = stream.container.chapters()
        for chapter in chapters:
            chapter["metadata"] = public_tags(chapter["metadata"])
        self._container.set_chapters(chapters)

    def add(self, frame: Frame) -> None:
        if self._last is None or self._last[0] is not frame.pixels:  # a repeated frame is converted once
            shown = self._appearance.in_srgb(frame.pixels)  # a video has no place for an animation's profile
            shown = shown if self._has_alpha else _over_white(shown)
            self._last = frame.pixels, self._converter.from_rgb(shown)
        picture = self._last[1]
        pts, duration = (frame.start, frame.duration) if self._numbers is None else (next(self._numbers), 1)
        picture.pts, picture.duration, picture.time_base = pts, duration, self._video.codec_context.time_base
        self._times[pts] = frame.start, frame.duration
        self._encode(picture)
        for packet in frame.packets:
            if packet.stream.index in self._tracks:
                self._tracks[packet.stream.index].add(packet)

    def finish(self) -> None:
        self._encode(None)
        for track in self._tracks.values():
            track.finish()

    def _encode(self, picture: av.VideoFrame | None) -> None:
        for packet in self._video.encode(picture):
            # Encoders drop the durations, without which the last frame would have none.
            start, packet.duration = self._times.pop(packet.pts, (packet.pts, packet.duration))
            if self._numbers is not None:
                packet.pts, packet.dts, packet.time_base = start, start, self._time_base
            self._container.mux(packet)


def _over_white(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2] == 3:
        return pixels
    white = np.iinfo(pixels.dtype).max
    darkness = (white - pixels[..., :3]) * (pixels[..., 3:] / np.float32(white))
    return white - np.rint(darkness).astype(pixels.dtype)
