"""What each of FFmpeg's video encoders must be told, to give the picture that it was given."""

import io
import logging
from fractions import Fraction
from typing import Any

import av
from av.codec.codec import find_best_pix_fmt_of_list
from av.video.reformatter import ColorRange

from raysr.data.video.clip import Clip
from raysr.data.video.colours import Colour, depth, has_alpha
from raysr.data.video.formats import CONTAINERS, VideoEncoding
from raysr.data.video.mastering import Mastering
from raysr.errors import InputError

log = logging.getLogger(__name__)

_CRF = 17
_HIGHEST_CRF = {"h264": 51, "hevc": 51}
_QUANTISER = 2
"""The finest in common use, for the encoders of MPEG-1, -2 and -4 and of JPEG."""
_BITS_A_PIXEL, _BITS_A_PIXEL_WITHOUT_PREDICTION = 0.5, 4
# These state their range in the stream. For any other the container does, and a .mov cannot.
_STATING_RANGE = ("h264", "hevc", "av1", "vp9")
# These take full-range numbers, and players read them as limited.
_WITHOUT_FULL_RANGE = ("prores", "dnxhd", "mpeg", "msmpeg", "vp8")
_STATING_PIXEL_ASPECT = ("h264", "hevc")
_MATROSKA = ("matroska", "webm")
# For each encoder: its option for its own parameters, and their names for the display and the light.
_MASTERING = {
    "libx264": ("x264-params", "mastering-display", "cll"),
    "libx265": ("x265-params", "master-display", "max-cll"),
    "libsvtav1": ("svtav1-params", "mastering-display", "content-light"),
}


def check_encoding(encoding: VideoEncoding, suffix: str) -> None:
    name = encoding.codec or CONTAINERS[suffix].codec
    try:
        codec = encoder_for(encoding, suffix)
    except ValueError:
        codec = None
    if codec is None or codec.type != "video":
        raise InputError(
            f"PyAV has no video encoder '{name}'. Give --codec libx264, libx265, libsvtav1, libvpx-vp9, "
            "prores_ks or ffv1."
        )
    with av.open(io.BytesIO(), "w", format=CONTAINERS[suffix].muxer) as trial:
        if codec.name not in trial.supported_codecs:
            other = ".mov" if suffix == ".mkv" else ".mkv"
            raise InputError(f"a {suffix} file cannot hold {name}. Try a {other}, or choose another --codec.")
    highest = _HIGHEST_CRF.get(codec.canonical_name, 63)
    if encoding.crf is not None and not _has_option(codec, "crf"):
        raise InputError(f"{name} has no --crf. Leave it out.")
    if encoding.crf is not None and not 0 <= encoding.crf <= highest:
        raise InputError(f"--crf must be from 0 to {highest} for {name}, not {encoding.crf}")


def encoder_for(encoding: VideoEncoding, suffix: str) -> av.Codec:
    return av.Codec(encoding.codec or CONTAINERS[suffix].codec, "w")


def keeps_pixel_aspect(codec: av.Codec, muxer: str, clip: Clip) -> bool:
    """PyAV cannot give Matroska a shape for the pixels, so there it takes a codec that states one.

    For a stereo pair the muxer states square pixels, which players believe before the codec.
    """
    stereo = clip.stream is not None and "stereo_mode" in clip.stream.metadata
    return muxer not in _MATROSKA or (codec.canonical_name in _STATING_PIXEL_ASPECT and not stereo)


def counts_frames(codec: av.Codec) -> bool:
    """Whether it refuses a clock as fine as a file's, so that it gets each frame's number for a time."""
    return codec.canonical_name in ("mpeg1video", "mpeg2video", "mpeg4")


def set_up(context: Any, muxer: str, clip: Clip, crf: int | None) -> Colour:
    """Prepares an encoder that has its size. Gives the form in which it takes frames."""
    codec = context.codec
    colour = _colour(codec, muxer, clip.colour, _pixel_format(context, muxer, clip))
    context.pix_fmt, context.colorspace, context.color_range = (
        colour.pixel_format,
        colour.matrix,
        colour.range,
    )
    context.color_primaries, context.color_trc = colour.primaries, colour.curve
    context.thread_type = "AUTO"
    context.max_b_frames = 0  # with them and a variable rate, an MP4 gets a wrong length
    options = _quality(context, clip.rate, crf) | _mastering(codec, clip.mastering)
    if codec.name == "libx265":
        # Without the first, x265 prints a page. Apple's players need the second.
        options["x265-params"] = ":".join(filter(None, ("log-level=error", options.get("x265-params"))))
        if muxer not in _MATROSKA:
            context.codec_tag = "hvc1"
    elif codec.name == "libvpx" and clip.has_alpha:
        options["auto-alt-ref"] = "0"  # it refuses an alpha with them
    elif codec.name == "dnxhd":  # its other profiles take only the sizes of broadcasting
        depths = {"yuv422p": "dnxhr_hq", "yuv422p10le": "dnxhr_hqx"}
        options["profile"] = depths.get(colour.pixel_format, "dnxhr_444")
    context.options = options
    return colour


def _pixel_format(context: Any, muxer: str, clip: Clip) -> av.VideoFormat:
    codec, wanted = context.codec, av.VideoFormat(clip.colour.pixel_format)
    offered = [each for each in codec.video_formats or [av.VideoFormat("yuv420p")] if not each.has_palette]
    formats = [each for each in offered if clip.has_alpha and _shows_alpha(codec, muxer, each)]
    if clip.has_alpha and not formats:
        log.warning(f"{codec.name} has no alpha in this container, so what is transparent becomes white.")
    formats = formats or [each for each in offered if not has_alpha(each)] or codec.video_formats
    fitting = [
        each
        for each in formats
        if not (each.chroma_width(2) == 1 and context.width % 2)
        and not (each.chroma_height(2) == 1 and context.height % 2)
    ]
    usual, best = (find_best_pix_fmt_of_list(each, wanted.name)[0] for each in (formats, fitting or formats))
    assert usual is not None and best is not None
    if best.name != usual.name:
        log.warning(f"An odd side makes the video {best.name}, not {usual.name}. Some players lack that.")
    if depth(best) < depth(wanted):
        log.warning(f"{codec.name} holds {depth(best)} bits, and the video has {depth(wanted)}.")
    return best


def _shows_alpha(codec: av.Codec, muxer: str, pixel_format: av.VideoFormat) -> bool:
    """A player that passed over the alpha would show the colours under it, as most do with HEVC's."""
    if codec.canonical_name in ("vp8", "vp9"):
        return muxer in _MATROSKA and pixel_format.name == "yuva420p"
    return has_alpha(pixel_format) and codec.canonical_name != "hevc"


def _colour(codec: av.Codec, muxer: str, colour: Colour, pixel_format: av.VideoFormat) -> Colour:
    name = codec.canonical_name
    if name == "mjpeg":
        colour = colour.as_in_jpeg()
    elif name.startswith(_WITHOUT_FULL_RANGE) or (muxer == "mov" and name not in _STATING_RANGE):
        colour = colour._replace(range=ColorRange.MPEG)
    return colour.stored_as(pixel_format)


def _quality(context: Any, rate: Fraction, crf: int | None) -> dict[str, str]:
    codec, options = context.codec, {}
    if _has_option(codec, "crf"):
        options["crf"] = str(_CRF if crf is None else crf)
    if _has_option(codec, "mpv_flags"):
        context.qscale, context.qmin, context.qmax = True, _QUANTISER, _QUANTISER
    # Left to themselves, the others aim at 200 kbit/s or at nothing. For VP8 it is the limit of its CRF.
    elif codec.name == "libvpx" or (not options and codec.lossy and codec.name != "dnxhd"):
        bits = _BITS_A_PIXEL_WITHOUT_PREDICTION if codec.intra_only or options else _BITS_A_PIXEL
        context.bit_rate = min(round(bits * context.width * context.height * rate), 2**31 - 1)
    return options


def _mastering(codec: av.Codec, mastering: Mastering) -> dict[str, str]:
    if mastering == Mastering():
        return {}
    if codec.name not in _MASTERING:
        log.warning(f"The HDR mastering data is left out. It stays with --codec {', '.join(_MASTERING)}.")
        return {}
    option, display_key, light_key = _MASTERING[codec.name]
    parameters = []
    if display := mastering.display:
        # SVT-AV1 takes plain numbers, and the others whole steps of the sizes that H.265 has.
        plain = codec.name == "libsvtav1"
        xy = [float(each) if plain else round(each * 50_000) for each in display.chromaticities]
        ends = [
            float(each) if plain else round(each * 10_000) for each in (display.brightest, display.darkest)
        ]
        text = "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({8},{9})".format(*xy, *ends)
        parameters.append(f"{display_key}={text}")
    if mastering.light:
        parameters.append("{}={},{}".format(light_key, *mastering.light))
    return {option: ":".join(parameters)}


def _has_option(codec: av.Codec, name: str) -> bool:
    return any(option.name == name for option in codec.create().supported_options.private)
