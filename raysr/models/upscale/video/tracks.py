"""A video's other tracks in its output: copied where the container holds them, and else converted."""

import io
import logging
from fractions import Fraction
from typing import Any

import av
from av.container import OutputContainer

from raysr.data.video.formats import CONTAINERS
from raysr.models.upscale.video.tags import has_position, is_font, public_tags

log = logging.getLogger(__name__)

_SOUND_BITS = 96_000
"""A second, for each channel."""
_SOUND_RATES = {"aac": (22_050, 24_000, 32_000, 44_100, 48_000, 88_200, 96_000)}
_USUAL_SOUND_RATE = 48_000
_TEXT_CODECS = {"mp4": "mov_text", "mov": "mov_text", "matroska": "ass", "webm": "webvtt"}
_MILLISECOND = Fraction(1, 1000)


class Track:
    """Copies the packets of a `source` stream."""

    def __init__(self, source: Any, added: Any) -> None:
        self._source, self._added = source, added
        self._last_time: Fraction | None = None
        added.metadata.clear()  # a template's are copied
        added.metadata.update(public_tags(source.metadata))
        added.disposition = source.disposition

    def add(self, packet: av.Packet) -> None:
        if self._source.type == "subtitle" and has_position(bytes(packet)):
            log.warning("Subtitles that give a GPS position are left out.")
        else:
            self._write(packet)

    def finish(self) -> None:
        pass

    def _write(self, packet: av.Packet) -> None:
        self._mux(packet)

    def _mux(self, packet: av.Packet) -> None:
        """No container takes times that step back, as they can where a recording was cut."""
        if packet.dts is not None and packet.time_base is not None:
            if self._last_time is not None and packet.dts * packet.time_base <= self._last_time:
                if self._source.type == "audio":
                    return log.warning("The sound's times step back, so the part that overlaps is left out.")
                # An MP4 refuses two subtitles that start together.
                packet.pts = packet.dts = self._last_time // packet.time_base + 1
            self._last_time = packet.dts * packet.time_base
        packet.stream = self._added
        self._added.container.mux(packet)


class _EncodedSound(Track):
    def __init__(self, source: Any, container: OutputContainer, codec: str) -> None:
        rate = source.rate if source.rate in _SOUND_RATES.get(codec, ()) else _USUAL_SOUND_RATE
        bits, layout = _SOUND_BITS * source.channels, f"{source.channels}c"
        super().__init__(source, container.add_stream(codec, rate, bit_rate=bits, layout=layout))
        self._form: tuple[str, str, int] | None = None
        self._resampler = av.AudioResampler()

    def finish(self) -> None:
        self._write(None)
        self._encode([*self._resampler.resample(None), None])

    def _write(self, packet: av.Packet | None) -> None:
        try:
            decoded = self._source.decode(packet)
        except av.InvalidDataError:
            return log.warning("Some of the sound is damaged, and is left out.")
        for samples in decoded:
            # A broadcast changes between stereo and 5.1, and a resampler takes one form.
            if (form := (samples.format.name, samples.layout.name, samples.sample_rate)) != self._form:
                self._encode(self._resampler.resample(None))
                added, self._form = self._added, form
                self._resampler = av.AudioResampler(added.format, added.layout, added.rate)
            self._encode(self._resampler.resample(samples))

    def _encode(self, frames: list[Any]) -> None:
        tick = Fraction(1, self._added.rate)
        for samples in frames:
            if samples is not None and samples.pts is not None:
                samples.pts, samples.time_base = round(samples.pts * (samples.time_base or tick) / tick), tick
            for packet in self._added.encode(samples):
                self._mux(packet)


class _ConvertedText(Track):
    """FFmpeg decodes every kind of text to ASS, and encodes each from that."""

    def __init__(self, source: Any, container: OutputContainer, codec: str) -> None:
        source.codec_context.open(strict=False)
        added: Any = container.add_stream(codec, time_base=_MILLISECOND)
        added.time_base = _MILLISECOND
        added.codec_context.subtitle_header = source.codec_context.subtitle_header
        super().__init__(source, added)

    def _write(self, packet: av.Packet) -> None:
        try:
            lines = self._source.codec_context.decode2(packet)
        except av.InvalidDataError:
            return log.warning("Some subtitles are damaged, or are not UTF-8, and are left out.")
        if packet.pts is None or lines is None or not any(each.dialogue.strip() for each in lines):
            return  # an MP4 fills its pauses with empty ones
        encoded = self._added.codec_context.encode_subtitle(lines)
        ticks = self._source.time_base / _MILLISECOND
        encoded.pts = encoded.dts = round(packet.pts * ticks)
        encoded.duration, encoded.time_base = round((packet.duration or 0) * ticks), _MILLISECOND
        encoded.is_keyframe = True
        self._mux(encoded)


def add_track(container: OutputContainer, suffix: str, source: Any) -> Track | None:
    """None for a stream that is left out."""
    kind, decoder = CONTAINERS[suffix], source.codec_context
    if _can_be_copied(container, kind.muxer, source):
        added: Any = container.add_stream_from_template(source)
        if kind.muxer == "mp4" and source.type == "audio" and source.layout.name.endswith("channels"):
            added.layout = f"{source.channels}c"  # it refuses PCM without a layout, after the last frame
        return Track(source, added)
    if decoder is not None and kind.sound and source.type == "audio" and source.channels:
        name = decoder.codec.canonical_name
        log.warning(f"A {suffix} file cannot hold {name} sound, so it is encoded as {kind.sound}.")
        return _EncodedSound(source, container, kind.sound)
    if decoder is not None and source.type == "subtitle" and decoder.codec.text_sub:
        codec = _TEXT_CODECS[kind.muxer]
        log.warning(f"A {suffix} file cannot hold {decoder.name} subtitles, so they become {codec}.")
        return _ConvertedText(source, container, codec)
    note_left_out(source, suffix)
    return None


def note_left_out(source: Any, suffix: str) -> None:
    name = f" ({source.codec_context.name})" if source.codec_context else ""
    log.warning(f"The {source.type} stream{name} is left out of the {suffix} file.")


def _can_be_copied(container: OutputContainer, muxer: str, source: Any) -> bool:
    if source.type == "attachment":
        return muxer == "matroska" and is_font(source)
    if source.type not in ("audio", "subtitle") or source.codec_context is None:
        return False
    if source.codec_context.name not in container.supported_codecs:
        return False
    # A muxer lists some codecs that it then refuses, as mov does Opus and FLAC.
    try:
        with av.open(io.BytesIO(), "w", format=muxer) as trial:
            trial.add_stream_from_template(source)
            trial.start_encoding()
    except av.FFmpegError:
        return False
    return True
