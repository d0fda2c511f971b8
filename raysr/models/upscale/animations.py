"""Writing enlarged frames as a GIF, an APNG or a WebP."""

import logging
from collections.abc import Iterable
from typing import Any, BinaryIO

import av
import numpy as np
from PIL import Image

from raysr.data.video.clip import Clip, Frame
from raysr.data.video.formats import CONTAINERS
from raysr.errors import RunError

log = logging.getLogger(__name__)

_FORMATS = {"gif": ("pal8", "pal8"), "apng": ("rgb24", "rgba"), "webp": ("bgra", "bgra")}


def write_animation(
    file: BinaryIO, suffix: str, clip: Clip, size: tuple[int, int], frames: Iterable[Frame]
) -> None:
    muxer, codec, _ = CONTAINERS[suffix]
    durations: dict[int, int] = {}
    end, last_hundredth = 0, None

    def encode(picture: av.VideoFrame | None) -> None:
        for packet in video.encode(picture):
            if muxer == "webp":
                _set_length_of_webp(packet, round(end * clip.time_base * 1000))
            # Encoders drop the durations, without which the last frame would have none.
            packet.duration = durations.pop(packet.pts, packet.duration)
            container.mux(packet)

    try:
        with av.open(file, "w", format=muxer, container_options=_muxer_options(muxer, clip)) as container:
            video: Any = container.add_stream(
                codec, clip.rate, width=size[1], height=size[0], time_base=clip.time_base
            )
            video.pix_fmt = _FORMATS[muxer][clip.has_alpha]
            video.options = {"quality": "95"} if muxer == "webp" else {}
            for frame in frames:
                if muxer == "gif":
                    hundredth = (frame.start * clip.time_base * 200 + 1) // 2  # as FFmpeg rounds
                    if hundredth == last_hundredth:
                        log.warning("A GIF counts in hundredths of a second, so closer frames are left out.")
                        continue
                    last_hundredth = hundredth
                picture = _picture(frame.pixels, muxer)
                picture.pts, picture.duration, picture.time_base = frame.start, frame.duration, clip.time_base
                durations[frame.start], end = frame.duration, frame.start + frame.duration
                encode(picture)
            encode(None)
    except av.FFmpegError as error:
        raise RunError(f"FFmpeg could not write a {suffix} of {size[1]}x{size[0]} pixels: {error}") from error


def _muxer_options(muxer: str, clip: Clip) -> dict[str, str]:
    if muxer == "gif":  # it counts the repeats, and -1 is none
        repeats = {0: 0, 1: -1}.get(clip.plays, clip.plays - 1)
        return {"loop": str(repeats), "final_delay": str(round(clip.last_duration * 100))}
    if muxer == "apng":
        return {"plays": str(clip.plays), "final_delay": str(clip.last_duration)}
    return {"loop": str(clip.plays)} if muxer == "webp" else {}


def _picture(pixels: np.ndarray, muxer: str) -> av.VideoFrame:
    if pixels.dtype != np.uint8:
        pixels = ((pixels.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if muxer != "gif":
        return av.VideoFrame.from_ndarray(pixels, "rgba" if pixels.shape[2] == 4 else "rgb24")
    # Each frame gets its own 255 colours, and the last index is for what is transparent.
    image = Image.fromarray(pixels[..., :3]).quantize(255)
    indices, colours = np.array(image), np.reshape(image.getpalette() or [], (-1, 3))[:255]
    palette = np.zeros((256, 4), np.uint8)
    palette[:255, 0], palette[: len(colours), 1:] = 255, colours
    if pixels.shape[2] == 4:
        indices[pixels[..., 3] < 128] = 255
    return av.VideoFrame.from_ndarray((indices, palette), "pal8")  # type: ignore[arg-type]


def _set_length_of_webp(packet: av.Packet, milliseconds: int) -> None:
    """The packet is the whole file, in which the encoder gives the last frame the average delay."""
    content, place, delays = bytearray(bytes(packet)), 12, []
    while place < len(content):
        size = int.from_bytes(content[place + 4 : place + 8], "little")
        if content[place : place + 4] == b"ANMF":
            delays.append(slice(place + 20, place + 23))
        place += 8 + size + size % 2
    if delays:
        rest = milliseconds - sum(int.from_bytes(content[each], "little") for each in delays[:-1])
        content[delays[-1]] = min(max(rest, 1), 2**24 - 1).to_bytes(3, "little")
        packet.update(bytes(content))
