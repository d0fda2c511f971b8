"""Reports everything that is wrong with the files of an experiment's sets in one short message."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from raysr.config.composition import under_any
from raysr.errors import InputError

logger = logging.getLogger(__name__)

LR_NAMES_ADVICE = "set `lr_names`, such as '{}_small', where {} is the HR file's name"
FIND_LR_ADVICE = "set `find_lr: false`"
_SKIP_BAD = "set `skip_bad: true`"
_EXAMPLES, _DAMAGED_FILES, _KINDS = 3, 10, 8


class Problem(NamedTuple):
    """Why a file cannot be used, where a setting is the likely cause. Other problems are plain text."""

    reason: str
    advice: str
    """Shown once for all files that share it."""


def report_problems(problems: Mapping[Path, Problem | str], *, usable: int, skip_bad: bool) -> None:
    """Refuses the files. With `skip_bad` it only warns, as long as some images are `usable`."""
    if not problems:
        return
    listing = "\n".join(_grouped(problems))
    files = "1 file" if len(problems) == 1 else f"{len(problems):,} files"
    if not usable:
        raise InputError(f"{files} cannot be used, which leaves no image:\n{listing}")
    if not skip_bad:
        raise InputError(
            f"{files} cannot be used:\n{listing}\n"
            f"Mend or remove them, or {_SKIP_BAD} to go on with the other {usable:,}."
        )
    logger.warning(f"Skipping {files}, and going on with {usable:,}:\n{listing}")


def _grouped(problems: Mapping[Path, Problem | str]) -> Iterator[str]:
    """A few files of each kind of problem, the most frequent kind first."""
    kinds: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path in sorted(problems, key=str):
        problem = problems[path]
        if isinstance(problem, Problem):
            kinds["", problem.advice].append(f"  {path}: {problem.reason}")
        else:  # plain reasons are alike if they begin alike, whatever their numbers and paths
            words = re.sub(r"\S*/\S*|\d", "", problem).split()
            kinds[" ".join(words[:2]), ""].append(f"  {path}: {problem}")
    groups = sorted(kinds.items(), key=lambda group: -len(group[1]))
    for (_, advice), lines in groups[:_KINDS]:
        # More of the damaged files are named, since each has to be mended by itself.
        shown = _EXAMPLES if advice else _DAMAGED_FILES
        yield from lines[:shown]
        if len(lines) > shown:
            yield f"  and {len(lines) - shown:,} more like these"
        if advice:
            yield f"    {advice}"
    if others := sum(len(lines) for _, lines in groups[_KINDS:]):
        yield f"  and {others:,} more with other problems"


@contextmanager
def reporting_together(
    sets: Mapping[str, Callable[[], object]], locate: Callable[[InputError], InputError]
) -> Iterator[None]:
    """If the block refuses one set, the others are opened too, and one error has all their problems.

    `sets` maps keys such as `data.val.photos` to what opens that set. `locate` adds the file and line.
    """
    try:
        yield
    except InputError as first:
        if not under_any(first.key or "", ["data.train", *sets]):
            raise
        for key, open_set in sets.items():
            try:
                if not under_any(first.key or "", [key]):
                    open_set()
            except InputError as error:
                first.message += f"\n{locate(error)}"
        raise


@contextmanager
def rewording_skip_bad(advice: str) -> Iterator[None]:
    """Replaces the advice to set keys, for a command that has no experiment file."""
    try:
        yield
    except InputError as error:
        message = error.message.replace(_SKIP_BAD, advice).replace(LR_NAMES_ADVICE, "rename them")
        message = message.replace(FIND_LR_ADVICE, "rename those files or their subfolder")
        raise InputError(message, error.key) from None
