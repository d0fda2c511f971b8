"""What a video's output may say about itself. Where, when and with what it was filmed stays behind."""

import logging
import re
from collections.abc import Mapping
from typing import Any

log = logging.getLogger(__name__)

# Makers invent tags of their own for a position or a serial number, so only known ones are kept.
_KEPT = ("title", "language", "copyright", "filename", "mimetype")
_STEREO_IN_WEBM = ("left_right", "right_left", "top_bottom", "bottom_top")
_FONT = re.compile(r"font|opentype|\.(ttf|ttc|otf)$", re.IGNORECASE)
_POSITION = re.compile(
    rb"\b(GPS|HOME|lat(itude)?|lon(gt?itude)?)\b\W{0,4}[NSEW]?\W?\d{1,3}\.\d{3}", re.IGNORECASE
)


def public_tags(tags: Mapping[str, str]) -> dict[str, str]:
    named = {"title": tags["name"]} if "name" in tags else {}  # as FFmpeg reads the title of an MP4's track
    return named | {key: value for key, value in tags.items() if key.lower() in _KEPT}


def picture_tags(tags: Mapping[str, str], muxer: str) -> dict[str, str]:
    """Those of the picture's track, which also say where a stereo pair's halves lie."""
    stereo = tags.get("stereo_mode", "mono")
    if stereo == "mono":
        return public_tags(tags)
    if muxer == "matroska" or (muxer == "webm" and stereo in _STEREO_IN_WEBM):
        return public_tags(tags) | {"stereo_mode": stereo}
    log.warning(f"The output does not say that it is a stereo pair ({stereo}). A .mkv would.")
    return public_tags(tags)


def is_font(attachment: Any) -> bool:
    """Subtitles need their fonts. Any other attachment can be a route or a photograph with its position."""
    return any(_FONT.search(attachment.metadata.get(key, "")) for key in ("mimetype", "filename"))


def has_position(subtitle: bytes) -> bool:
    """Drones and dashboard cameras write their coordinates as subtitles."""
    return _POSITION.search(subtitle) is not None
