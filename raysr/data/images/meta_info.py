"""The meta-info files of BasicSR and Real-ESRGAN: one image, or one pair, a line."""

import posixpath
import re
from pathlib import Path
from typing import NamedTuple

from raysr.config.reader import decode_text
from raysr.data.images.formats import EXTENSIONS
from raysr.errors import InputError

_NAME = rf"(.+?(?:{'|'.join(map(re.escape, EXTENSIONS))}))"
_LINE = re.compile(rf"{_NAME}(?:\s*,\s*{_NAME})?(\s.*)?", re.IGNORECASE)
_FURTHER_NAME = re.compile(rf"{_NAME}[\s,;]", re.IGNORECASE)


class Line(NamedTuple):
    number: int
    image: str
    partner: str | None
    """The LR image of a `gt, lq` line."""


def read_meta_info(path: Path) -> list[Line]:
    """The file's lines, at least one. Names are normalised paths with `/`."""
    try:
        content = decode_text(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    lines = []
    for number, text in enumerate(content.splitlines(), 1):
        if not text.strip():
            continue
        names = _names(text.strip())
        if not names:
            raise InputError(
                f"{path}:{number}: cannot read {text.strip()!r:.80}. A line names an image with its "
                "extension, as in `1.png` or `1.png (480,480,3)`, or a pair, as in `hr/1.png, lr/1.png`."
            )
        lines.append(Line(number, names[0], names[1] if len(names) > 1 else None))
    if not lines:
        raise InputError(f"{path} is empty. It should name one image a line.")
    return lines


def _names(text: str) -> list[str]:
    found = _LINE.fullmatch(text)
    if found is None or "\0" in text:
        return []
    image, partner, rest = found.groups("")
    # Text after the names, such as `(480,480,3) 1`, is ignored. A further name there is a mistake.
    if any(_FURTHER_NAME.match(part) for part in (image, partner, f"{rest} ")):
        return []
    return [posixpath.normpath(name.replace("\\", "/")) for name in (image, partner) if name]
