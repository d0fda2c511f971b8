"""Compression by a real video codec of FFmpeg's, which runs on the CPU."""

import itertools
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from torch import Tensor

from raysr.data.images.codec import to_float, with_channels
from raysr.data.video.formats import NEEDS_PYAV, has_pyav
from raysr.errors import InputError

# FFmpeg's encoder and decoder of each.
CODECS = {
    "h264": ("libx264", "h264"),
    "h265": ("libx265", "hevc"),
    "vp9": ("libvpx-vp9", "vp9"),
    "mpeg4": ("mpeg4", "mpeg4"),
    "mpeg2": ("mpeg2video", "mpeg2video"),
}
_BLOCK = 16
_RATE = 25


class Compression(NamedTuple):
    codec: str
    crf: float
    """On x264's scale, from 0 to 51."""

    @property
    def options(self) -> dict[str, str]:
        """Each encoder gets one thread, and nothing else that could make two runs differ."""
        crf = f"{self.crf:.2f}"
        if self.codec == "h264":
            # The assembly of x264's `mbtree` reads beyond small frames.
            return {"crf": crf, "preset": "veryfast", "x264-params": "cpu-independent=1:mbtree=0"}
        if self.codec == "h265":
            return {"crf": crf, "preset": "veryfast", "x265-params": "log-level=none:pools=none:ctu=16"}
        if self.codec == "vp9":
            return {"crf": str(round(self.crf * 63 / 51)), "b": "0", "cpu-used": "5", "lag-in-frames": "0"}
        # These have only a quantiser. Its step doubles with every 6 of H.264's.
        step = str(min(max(round(2 ** ((self.crf - 13) / 6)), 1), 31))
        return {"qmin": step, "qmax": step, "flags": "+bitexact"}


def check_codecs(codecs: Iterable[str]) -> None:
    if not has_pyav():
        raise InputError(NEEDS_PYAV)
    import av

    for codec in codecs:
        if not av.codecs_available.issuperset(CODECS[codec]):
            raise InputError(f"this build of PyAV lacks {CODECS[codec][0]}. Choose another codec.", "codec")


def compress_video(frames: Iterator[Tensor], compression: Compression) -> Iterator[Tensor]:
    """The RGB or grey CHW frames of one clip, encoded with 4:2:0 chroma and decoded again."""
    import av

    from raysr.data.video.colours import Colour, ColourConverter

    first = next(frames)
    channels, height, width = first.shape
    margins = ((0, -height % _BLOCK), (0, -width % _BLOCK), (0, 0))
    encoding, decoding = CODECS[compression.codec]
    encoder, decoder = av.CodecContext.create(encoding, "w"), av.CodecContext.create(decoding, "r")
    assert isinstance(encoder, av.VideoCodecContext) and isinstance(decoder, av.VideoCodecContext)
    encoder.height, encoder.width, encoder.pix_fmt = height + margins[0][1], width + margins[1][1], "yuv420p"
    encoder.time_base, encoder.framerate = Fraction(1, _RATE), Fraction(_RATE)
    encoder.options = compression.options
    encoder.thread_count = decoder.thread_count = 1
    to_yuv, to_rgb = ColourConverter(Colour()), ColourConverter(Colour())

    def packets() -> Iterator[av.Packet | None]:
        for number, image in enumerate(itertools.chain([first], frames)):
            pixels = image.clamp(0, 1).mul_(255).round_().byte().expand(3, -1, -1).permute(1, 2, 0)
            frame = to_yuv.from_rgb(np.pad(pixels.cpu().numpy(), margins, mode="edge"))
            frame.pts = number
            yield from encoder.encode(frame)
        yield from encoder.encode(None)
        yield None  # which empties the decoder

    for packet in packets():
        for decoded in decoder.decode(packet):
            yield to_float(with_channels(to_rgb.to_rgb(decoded)[:height, :width], channels)).to(first.device)
