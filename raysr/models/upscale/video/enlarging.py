"""Enlarging one video or animation."""

from pathlib import Path

from raysr.data.video.clip import Frame
from raysr.data.video.formats import VideoEncoding, is_video
from raysr.data.video.reading import open_clip
from raysr.models.upscale.upscaler import Progress, Upscaler
from raysr.models.upscale.video.writing import ClipWriter, open_container
from raysr.storage.destinations import writing
from raysr.storage.paths import StoredPath

_MOST_PIXELS_IN_A_FRAME = 16000**2  # FFmpeg takes hardly more


def write_clip(
    upscaler: Upscaler,
    source: Path,
    target: StoredPath,
    encoding: VideoEncoding,
    progress: Progress,
    writer: str,
) -> None:
    suffix, final = target.suffix, upscaler.final
    video = is_video(suffix)
    with open_clip(source) as clip:
        # A stated size is in square pixels, and an animation has no others.
        squared = clip.pixel_aspect if final.scale is None or not video else 1
        size = final.of(clip.height, float(clip.width * squared), 2 if video else 1, _MOST_PIXELS_IN_A_FRAME)
        with writing(target, writer) as file, open_container(file, suffix, clip, size) as container:
            frames = ClipWriter(container, suffix, clip, size, clip.pixel_aspect / squared, encoding)
            for item in clip.items():
                if isinstance(item, Frame):
                    frames.add_frame(item._replace(pixels=upscaler.enlarge_array(item.pixels, size)))
                    progress(item.share)
                else:
                    frames.add_packet(item)
            frames.finish()
