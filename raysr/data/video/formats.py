"""Which files are videos and animations, and how each kind is written."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from raysr.errors import InputError


class Container(NamedTuple):
    """FFmpeg's names for a kind of file, and for what is put in it by default."""

    muxer: str
    codec: str
    sound: str | None = None
    """For sound that it cannot hold as it is. None for an animation."""


CONTAINERS = {
    ".mp4": Container("mp4", "libx264", "aac"),
    ".m4v": Container("mp4", "libx264", "aac"),
    ".mov": Container("mov", "libx264", "aac"),
    ".mkv": Container("matroska", "libx264", "aac"),
    ".webm": Container("webm", "libvpx-vp9", "libopus"),
    ".gif": Container("gif", "gif"),
    ".png": Container("apng", "apng"),
    ".apng": Container("apng", "apng"),
    ".webp": Container("webp", "libwebp_anim"),
}
ANIMATIONS = (".gif", ".apng", ".png", ".webp")
CLIP_EXTENSIONS = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".vob", ".mts", ".m2ts", ".ts"),
    *(".wmv", ".flv", ".3gp", ".ogv", ".mxf", ".y4m", ".gif", ".apng"),
)
"""Those that no still image has."""
NEEDS_PYAV = "videos and animations need PyAV: pip install 'raysr[video]'"


@dataclass(frozen=True)
class VideoEncoding:
    """What `--codec` and `--crf` ask for."""

    codec: str | None = None
    crf: int | None = None

    def refuse(self) -> None:
        """For a command that writes no video."""
        if self != VideoEncoding():
            raise InputError("--codec and --crf are for videos, and none is written. Leave them out.")


def has_pyav() -> bool:
    return importlib.util.find_spec("av") is not None


def is_video(suffix: str) -> bool:
    return suffix in CONTAINERS and CONTAINERS[suffix].sound is not None


def is_animated_image(file: Path) -> bool:
    """Whether it is a PNG or WebP of several frames."""
    if file.suffix.lower() not in ANIMATIONS:
        return False
    try:
        with Image.open(file, formats=("PNG", "WEBP")) as image:
            return bool(getattr(image, "is_animated", False))
    except Exception:  # reading it as an image then says what is wrong
        return False
