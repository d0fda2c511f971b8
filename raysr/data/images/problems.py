"""One message for everything that is wrong with a set's files."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from raysr.errors import InputError

logger = logging.getLogger(__name__)

MAX_LISTED = 200
_SKIP_BAD = "set `skip_bad: true`"


def report_problems(problems: Mapping[Path, str], *, usable: int, skip_bad: bool) -> None:
    """Refuse the files, or with `skip_bad` warn about them as long as something `usable` is left."""
    if not problems:
        return
    lines = [f"  {path}: {problems[path]}" for path in sorted(problems)[:MAX_LISTED]]
    if len(problems) > MAX_LISTED:
        lines.append(f"  and {len(problems) - MAX_LISTED:,} more")
    listing = "\n".join(lines)
    files = "1 file" if len(problems) == 1 else f"{len(problems):,} files"
    if not usable:
        raise InputError(f"{files} cannot be used, which leaves no image:\n{listing}")
    if not skip_bad:
        raise InputError(
            f"{files} cannot be used:\n{listing}\n"
            f"Mend or remove them, or {_SKIP_BAD} to go on with the other {usable:,}."
        )
    logger.warning(f"Skipping {files}, and going on with {usable:,}:\n{listing}")


@contextmanager
def rewording_skip_bad(advice: str) -> Iterator[None]:
    """Replaces the advice to set `skip_bad`, for a command that has no experiment file."""
    try:
        yield
    except InputError as error:
        raise InputError(error.message.replace(_SKIP_BAD, advice), error.key) from None
