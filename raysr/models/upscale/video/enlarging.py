"""Enlarging one video or animation. Decoding, the network and encoding run side by side."""

import itertools
import logging
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np

from raysr.data.images.codec import Picture
from raysr.data.video.clip import Clip, Frame
from raysr.data.video.colours import depth
from raysr.data.video.formats import CONTAINERS, VideoEncoding, is_video
from raysr.data.video.reading import open_clip
from raysr.models.reference import clip_form
from raysr.models.upscale.animations import write_animation
from raysr.models.upscale.upscaler import Progress, Upscaler
from raysr.models.upscale.video.encoders import encoder_for, keeps_pixel_aspect
from raysr.models.upscale.video.shots import enlarge_shots
from raysr.models.upscale.video.tracks import note_left_out
from raysr.models.upscale.video.writing import writing_video
from raysr.storage.destinations import writing
from raysr.storage.paths import StoredPath
from raysr.system.threads import in_threads, read_ahead

log = logging.getLogger(__name__)

_MOST_PIXELS_IN_A_FRAME = 16000**2  # FFmpeg takes hardly more
_SAME_SHAPE = 0.01
"""Proportions that differ by less, as those of 854x480 and 1280x720, get no bars."""


def write_clip(
    upscaler: Upscaler,
    source: Path,
    target: StoredPath,
    encoding: VideoEncoding,
    progress: Progress,
    writer: str,
) -> None:
    suffix, final, video = target.suffix, upscaler.final, is_video(target.suffix)
    with open_clip(source) as clip:
        # A stated size is in square pixels, and some outputs have no others.
        keeps = video and keeps_pixel_aspect(encoder_for(encoding, suffix), CONTAINERS[suffix].muxer, clip)
        aspect = clip.pixel_aspect if keeps and final.scale is not None else Fraction(1)
        width = float(clip.width * clip.pixel_aspect / aspect)
        size = final.of(clip.height, width, 2 if video else 1, _MOST_PIXELS_IN_A_FRAME)
        with (
            writing(target, writer) as file,
            read_ahead(clip.frames()) as decoded,
            closing(_enlarged(upscaler, decoded, clip, size, progress)) as frames,
        ):
            if not video:
                for stream in clip.others:
                    note_left_out(stream, suffix)
                return write_animation(file, suffix, clip, size, frames)
            with (
                writing_video(file, suffix, clip, size, aspect, encoding) as output,
                in_threads(output.add, frames) as written,
            ):
                deque(written, maxlen=0)


def _enlarged(
    upscaler: Upscaler, frames: Iterable[Frame], clip: Clip, size: tuple[int, int], progress: Progress
) -> Generator[Frame, None, None]:
    """The model sees each frame at its own size. Every output has the `size`, and the clip's channels."""
    waiting: deque[Frame] = deque()

    def begin(frame: Frame) -> np.ndarray:
        waiting.append(frame)
        pixels = frame.pixels
        # Many videos have an alpha that hides nothing.
        opaque = pixels.shape[2] == 4 and pixels[..., 3].min() == np.iinfo(pixels.dtype).max
        return pixels[..., :3] if opaque else pixels

    for fitted, alike in itertools.groupby(frames, partial(_fitted, clip, size)):
        if fitted != size:
            log.warning("The picture's proportions change midway. Frames keep theirs, between bars.")
        with closing(_outputs(upscaler, map(begin, alike), clip, fitted)) as outputs:
            for pixels in outputs:
                frame = waiting.popleft()
                yield frame._replace(pixels=_filling(pixels, (*size, 3 + clip.has_alpha)))
                progress(frame.share)


def _outputs(
    upscaler: Upscaler, frames: Iterator[np.ndarray], clip: Clip, size: tuple[int, int]
) -> Generator[np.ndarray, None, None]:
    if clip_form(upscaler.model):
        return (output().pixels for output in enlarge_shots(upscaler, map(Picture, frames), size))
    return upscaler.enlarge_frames(frames, size, is_deep=depth(av.VideoFormat(clip.colour.pixel_format)) > 8)


def _fitted(clip: Clip, size: tuple[int, int], frame: Frame) -> tuple[int, int]:
    """The largest part of `size` in which the frame keeps its proportions."""
    (height, width), (high, wide) = frame.pixels.shape[:2], size
    wider = (width * frame.pixel_aspect / height) / (clip.width * clip.pixel_aspect / clip.height)
    if abs(wider - 1) < _SAME_SHAPE:
        return size
    return (max(round(high / wider), 1), wide) if wider > 1 else (high, max(round(wide * wider), 1))


def _filling(pixels: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """In the middle of a frame that is black, or transparent if it has an alpha."""
    if pixels.shape == shape:
        return pixels
    (height, width, channels), whole = pixels.shape, np.zeros(shape, pixels.dtype)
    top, left = (shape[0] - height) // 2, (shape[1] - width) // 2
    middle = whole[top : top + height, left : left + width]
    middle[..., :channels], middle[..., channels:] = pixels, np.iinfo(pixels.dtype).max
    return whole
