"""Writing enlarged frames, with the sound and the subtitles of the clip that they came from."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from typing import Any, BinaryIO

import av
import numpy as np
from av.codec.codec import find_best_pix_fmt_of_list
from av.container import OutputContainer
from av.video.reformatter import ColorRange
from PIL import Image

from raysr.data.video.clip import Clip, Frame
from raysr.data.video.colours import ColourConverter, depth
from raysr.data.video.formats import CONTAINERS, VideoEncoding, is_video
from raysr.errors import InputError, RunError
from raysr.models.upscale.video.tags import has_position, is_font, public_tags

log = logging.getLogger(__name__)

_CRF = 17
_HIGHEST_CRF = {"libx264": 51, "libx265": 51}
# These take full-range numbers, and players read them as limited.
_WITHOUT_FULL_RANGE = ("prores", "dnxhd", "mpeg", "msmpeg")
_SOUND_BITS = 96_000
"""A second, for each channel."""
_OPUS_RATE = 48_000
# Without the first, x265 prints a page. Apple's players need the second.
_X265_OPTIONS, _X265_TAG = {"x265-params": "log-level=error"}, "hvc1"
_ANIMATION_FORMATS = {"gif": ("pal8", "pal8"), "apng": ("rgb24", "rgba"), "webp": ("bgra", "bgra")}


def check_encoding(encoding: VideoEncoding, suffix: str) -> None:
    name = encoding.codec or CONTAINERS[suffix].codec
    try:
        codec = av.Codec(name, "w")
    except ValueError:
        codec = None
    if codec is None or codec.type != "video":
        raise InputError(
            f"PyAV has no video encoder '{name}'. Give --codec libx264, libx265, libsvtav1, libvpx-vp9, "
            "prores_ks or ffv1."
        )
    with av.open(io.BytesIO(), "w", format=CONTAINERS[suffix].muxer) as trial:
        if codec.name not in trial.supported_codecs:
            raise InputError(f"a {suffix} file cannot hold {name}. Write a .mkv, or choose another --codec.")
    highest = _HIGHEST_CRF.get(codec.name, 63)
    if encoding.crf is not None and not _takes_crf(codec):
        raise InputError(f"{name} has no --crf. Leave it out.")
    if encoding.crf is not None and not 0 <= encoding.crf <= highest:
        raise InputError(f"--crf must be from 0 to {highest} for {name}, not {encoding.crf}")


def _takes_crf(codec: av.Codec) -> bool:
    return any(option.name == "crf" for option in codec.create().supported_options.private)


def _takes_sound(muxer: str, stream: Any) -> bool:
    """A muxer lists some codecs that it then refuses, as mov does Opus and FLAC."""
    try:
        with av.open(io.BytesIO(), "w", format=muxer) as trial:
            trial.add_stream_from_template(stream)
            trial.start_encoding()
    except av.FFmpegError:
        return False
    return True


@contextmanager
def open_container(
    file: BinaryIO, suffix: str, clip: Clip, size: tuple[int, int]
) -> Iterator[OutputContainer]:
    """`size` is the frames' height and width."""
    muxer = CONTAINERS[suffix].muxer
    container = av.open(file, "w", format=muxer, container_options=_muxer_options(muxer, clip))
    try:
        yield container
        container.close()
    except av.FFmpegError as error:
        raise RunError(f"FFmpeg could not write a {suffix} of {size[1]}x{size[0]} pixels: {error}") from error
    finally:
        with suppress(av.FFmpegError, OSError):  # after an error, which says more
            container.close()


def _muxer_options(muxer: str, clip: Clip) -> dict[str, str]:
    if muxer == "gif":  # it counts the repeats, and -1 is none
        repeats = {0: 0, 1: -1}.get(clip.plays, clip.plays - 1)
        return {"loop": str(repeats), "final_delay": str(round(clip.last_duration * 100))}
    if muxer == "apng":
        return {"plays": str(clip.plays), "final_delay": str(clip.last_duration)}
    return {"loop": str(clip.plays)} if muxer == "webp" else {}


class ClipWriter:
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
        self._container, self._clip, self._kind = container, clip, CONTAINERS[suffix]
        self._is_video = is_video(suffix)
        self._durations: dict[int, int] = {}
        self._end = 0
        self._last_hundredth: int | None = None
        self._copied: dict[int, Any] = {}
        self._encoded: dict[int, tuple[Any, Any]] = {}
        self._last_times: dict[int, int] = {}
        codec = av.Codec((self._is_video and encoding.codec) or self._kind.codec, "w")
        video: Any = container.add_stream(
            codec.name, clip.rate, width=size[1], height=size[0], time_base=clip.time_base
        )
        self._video = video
        if self._is_video:
            self._set_up_video(codec, pixel_aspect, encoding.crf)
        else:
            self._video.pix_fmt = _ANIMATION_FORMATS[self._kind.muxer][clip.has_alpha]
            self._video.options = {"quality": "95"} if self._kind.muxer == "webp" else {}
        for stream in clip.others:
            self._add_other(stream, suffix)
        if clip.container is not None and self._is_video:
            container.metadata.update(public_tags(clip.container.metadata))
            chapters = clip.container.chapters()
            for chapter in chapters:
                chapter["metadata"] = public_tags(chapter["metadata"])
            container.set_chapters(chapters)
        container.start_encoding()  # so that what it refuses is known before the first frame is enlarged

    def _set_up_video(self, codec: av.Codec, pixel_aspect: Fraction, crf: int | None) -> None:
        context, colour = self._video.codec_context, self._clip.colour
        formats = codec.video_formats or [av.VideoFormat("yuv420p")]
        wanted = colour.pixel_format
        fitting = [
            each
            for each in formats
            if not (each.chroma_width(2) == 1 and context.width % 2)
            and not (each.chroma_height(2) == 1 and context.height % 2)
        ]
        usual, best = (find_best_pix_fmt_of_list(each, wanted)[0] for each in (formats, fitting or formats))
        assert usual is not None and best is not None
        if best.name != usual.name:
            log.warning(f"An odd side makes the video {best.name}, not {usual.name}. Some players lack that.")
        if depth(best) < depth(av.VideoFormat(wanted)):
            log.warning(
                f"{codec.name} holds {depth(best)} bits, and the video has {depth(av.VideoFormat(wanted))}."
            )
        context.pix_fmt, context.sample_aspect_ratio = best.name, pixel_aspect
        if codec.name.startswith(_WITHOUT_FULL_RANGE):
            colour = colour._replace(range=ColorRange.MPEG)
        colour = colour.stored_as(best)
        self._converter = ColourConverter(colour)
        context.colorspace, context.color_range = colour.matrix, colour.range
        context.color_primaries, context.color_trc = colour.primaries, colour.curve
        context.thread_type = "AUTO"
        context.max_b_frames = 0  # with them and a variable rate, an MP4 gets a wrong length
        options = {"crf": str(_CRF if crf is None else crf)} if _takes_crf(codec) else {}
        if codec.name == "libx265":
            options |= _X265_OPTIONS
            if self._kind.muxer != "matroska":
                context.codec_tag = _X265_TAG
        context.options = options

    def _add_other(self, stream: Any, suffix: str) -> None:
        name = stream.codec_context.name if stream.codec_context else None
        fits = name in self._container.supported_codecs and (
            stream.type == "subtitle" or (stream.type == "audio" and _takes_sound(self._kind.muxer, stream))
        )
        attached = stream.type == "attachment" and self._kind.muxer == "matroska" and is_font(stream)
        added: Any
        if self._is_video and (fits or attached):
            added = self._copied[stream.index] = self._container.add_stream_from_template(stream)
            if (
                self._kind.muxer == "mp4"
                and stream.type == "audio"
                and stream.layout.name.endswith("channels")
            ):
                added.layout = f"{stream.channels}c"  # it refuses PCM without a layout, after the last frame
        elif self._kind.sound and stream.type == "audio" and name:
            log.warning(f"A {suffix} file cannot hold {name} sound, so it is encoded as {self._kind.sound}.")
            rate = stream.rate if self._kind.sound == "aac" else _OPUS_RATE
            bits = _SOUND_BITS * stream.channels
            added = self._container.add_stream(
                self._kind.sound, rate, bit_rate=bits, layout=f"{stream.channels}c"
            )
            self._encoded[stream.index] = stream, added
        else:
            return log.warning(
                f"The {stream.type} stream{f' ({name})' if name else ''} is left out of the {suffix} file."
            )
        added.metadata.clear()  # a template's are copied
        added.metadata.update(public_tags(stream.metadata))
        added.disposition = stream.disposition

    def add_frame(self, frame: Frame) -> None:
        if self._kind.muxer == "gif":
            hundredth = (frame.start * self._clip.time_base * 200 + 1) // 2  # as FFmpeg rounds
            if hundredth == self._last_hundredth:
                return log.warning("A GIF counts in hundredths of a second, so closer frames are left out.")
            self._last_hundredth = hundredth
        picture = self._for_video(frame.pixels) if self._is_video else self._for_animation(frame.pixels)
        picture.pts, picture.duration, picture.time_base = frame.start, frame.duration, self._clip.time_base
        self._durations[frame.start], self._end = frame.duration, frame.start + frame.duration
        self._encode(picture)

    def add_packet(self, packet: av.Packet) -> None:
        index = packet.stream.index
        if index in self._encoded:
            self._encode_sound(index, packet)
        elif index in self._copied:
            if packet.stream.type == "subtitle" and has_position(bytes(packet)):
                return log.warning("Subtitles that give a GPS position are left out.")
            if packet.dts is not None:
                # Sound can step back where a recording was cut, and no container takes that.
                if packet.stream.type == "audio" and packet.dts <= self._last_times.get(
                    index, packet.dts - 1
                ):
                    return log.warning("The sound's times step back, so the part that overlaps is left out.")
                self._last_times[index] = packet.dts
            packet.stream = self._copied[index]
            self._container.mux(packet)

    def finish(self) -> None:
        self._encode(None)
        for index, (_, added) in self._encoded.items():
            self._encode_sound(index, None)
            self._container.mux(added.encode(None))

    def _encode(self, picture: av.VideoFrame | None) -> None:
        for packet in self._video.encode(picture):
            if self._kind.muxer == "webp":
                _set_length_of_webp(packet, round(self._end * self._clip.time_base * 1000))
            # Encoders drop the durations, without which the last frame would have none.
            packet.duration = self._durations.pop(packet.pts, packet.duration)
            self._container.mux(packet)

    def _encode_sound(self, index: int, packet: av.Packet | None) -> None:
        stream, added = self._encoded[index]
        for samples in stream.decode(packet):
            self._container.mux(added.encode(samples))

    def _for_video(self, pixels: np.ndarray) -> av.VideoFrame:
        if pixels.shape[2] == 4:
            over_white = Image.new("RGBA", (pixels.shape[1], pixels.shape[0]), "white")
            over_white.alpha_composite(Image.fromarray(pixels))
            pixels = np.asarray(over_white.convert("RGB"))
        return self._converter.from_rgb(pixels)

    def _for_animation(self, pixels: np.ndarray) -> av.VideoFrame:
        if pixels.dtype != np.uint8:
            pixels = ((pixels.astype(np.uint32) + 128) // 257).astype(np.uint8)
        if self._video.pix_fmt != "pal8":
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
