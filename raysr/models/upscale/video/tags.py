"""What a video's output may say about itself. Where, when and with what it was filmed stays behind."""

import re
from collections.abc import Mapping
from typing import Any

# Makers invent tags of their own for a position or a serial number, so only known ones are kept.
_KEPT = ("title", "language", "copyright", "filename", "mimetype")
_FONT = re.compile(r"font|opentype|\.(ttf|ttc|otf)$", re.IGNORECASE)
_POSITION = re.compile(
    rb"\b(GPS|HOME|lat(itude)?|lon(gt?itude)?)\b\W{0,4}[NSEW]?\W?\d{1,3}\.\d{3}", re.IGNORECASE
)


def public_tags(tags: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if key.lower() in _KEPT}


def is_font(attachment: Any) -> bool:
    """Subtitles need their fonts. Any other attachment can be a route or a photograph with its position."""
    return any(_FONT.search(attachment.metadata.get(key, "")) for key in ("mimetype", "filename"))


def has_position(subtitle: bytes) -> bool:
    """Drones and dashboard cameras write their coordinates as subtitles."""
    return _POSITION.search(subtitle) is not None
