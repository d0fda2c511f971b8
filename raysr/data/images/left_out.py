"""Names the files of a folder that are not read."""

import logging
import mimetypes
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from raysr.data.images.formats import EXTENSIONS, HEIF_EXTENSIONS, NEEDS_HEIF, has_heif

log = logging.getLogger(__name__)

_EXAMPLES, _KINDS = 3, 12


def note_left_out(folder: object, names: Sequence[str]) -> None:
    if names:
        log.warning(f"Leaving out {len(names):,} file(s) of {folder}:\n{describe_left_out(names)}")


def describe_left_out(names: Sequence[str]) -> str:
    """A line for each extension, so that a thousand captions cannot hide one photograph."""
    kinds = defaultdict(list)
    for name in sorted(names):
        kinds[PurePosixPath(name).suffix.lower()].append(name)
    ordered = sorted(kinds, key=lambda suffix: (suffix not in EXTENSIONS, -len(kinds[suffix])))
    lines = []
    for suffix in ordered[:_KINDS]:
        files = kinds[suffix]
        more = f" and {len(files) - _EXAMPLES:,} more" if len(files) > _EXAMPLES else ""
        lines.append(f"  {', '.join(files[:_EXAMPLES])}{more}: {_reason(suffix)}")
    if rest := sum(len(kinds[suffix]) for suffix in ordered[_KINDS:]):
        lines.append(f"  and {rest:,} more with other extensions")
    return "\n".join(lines)


def _reason(suffix: str) -> str:
    if suffix in HEIF_EXTENSIONS and not has_heif():
        return NEEDS_HEIF
    if (mimetypes.guess_type(f"any{suffix}")[0] or "").startswith("video/"):
        return "a video, which only a set of clips has (`frames`, or --clips)"
    return "not among `extensions`" if suffix in EXTENSIONS else "not an image format that raysr reads"
