"""What the names of files say about clips: which frames belong together, and in what order."""

import itertools
import posixpath
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from raysr.config.reader import decode_text
from raysr.data.images.pair_names import ENDING
from raysr.errors import InputError

_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)")
_BEFORE_NUMBER = re.compile(r"(^|[-_. ]+)(frame|image|img|im)?[-_. ]*$", re.IGNORECASE)
_AFTER_NAME = re.compile(r"\s+(\d+\s+)?\([\d, ]+\).*|\s+\d+$")


def clip_and_number(name: str) -> tuple[str, int]:
    """A frame's clip is its folder, with what its name has beside the last number.

    `city/07.png`, `city/im7.png` and `city_007.png` are all frame 7 of `city`. A file without a number is a
    clip of its own.
    """
    folder, stem = posixpath.split(posixpath.splitext(name)[0])
    found = _NUMBERED.fullmatch(ENDING.sub("", stem))
    if found is None:
        return posixpath.join(folder, ENDING.sub("", stem)), 0
    scene = _BEFORE_NUMBER.sub("", found[1]) + found[3]
    return posixpath.join(folder, scene).rstrip("/"), int(found[2])


def group_frames(names: Iterable[str]) -> dict[str, dict[int, str]]:
    """Each clip's files by their numbers, both in order."""
    clips: dict[str, dict[int, str]] = defaultdict(dict)
    for name in sorted(names):
        clip, number = clip_and_number(name)
        if (other := clips[clip].setdefault(number, name)) != name:
            raise InputError(f"{other} and {name} are both frame {number} of one clip. Move one of them.")
    return {clip: dict(sorted(clips[clip].items())) for clip in sorted(clips)}


def unbroken_runs(numbers: Sequence[int]) -> list[Sequence[int]]:
    """The numbers of a clip's frames, split where some are missing. They may go in steps, or be times."""
    steps = [later - earlier for earlier, later in itertools.pairwise(numbers)]
    usual = statistics.median_low(steps or [1])
    ends = [0, *(place for place, step in enumerate(steps, 1) if step > 1.5 * usual), len(numbers)]
    return [numbers[start:stop] for start, stop in itertools.pairwise(ends) if stop > start]


def folders_of(clip: str) -> list[str]:
    """The clip's own name, and that of each folder above it."""
    parts = clip.split("/")
    return ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]


def read_clip_list(path: Path) -> set[str]:
    """One clip a line, as in Vimeo-90K's `00001/0001`, or BasicSR's `000 100 (720,1280,3)`."""
    try:
        lines = decode_text(path.read_bytes(), path).splitlines()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.", key="list") from None
    names = {_AFTER_NAME.sub("", line.strip()).replace("\\", "/") for line in lines if line.strip()}
    if not names:
        raise InputError(f"{path} is empty. It should name one clip a line.", key="list")
    return {posixpath.normpath(name) for name in names}
