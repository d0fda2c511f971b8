"""A trial's history files: its logged values, its scores and the names of its pictures."""

import dataclasses
import json
import re
from collections.abc import Iterator, Sequence

from raysr.storage.formats import HISTORY
from raysr.storage.paths import StoredPath
from raysr.training.reports import Logged, Measured, Pictured, Validated

_KINDS: dict[str, type[Measured]] = {"logged": Logged, "validated": Validated, "pictured": Pictured}
_SEGMENT = re.compile(r"until-(\d+)\.json")


def write_history(trial: StoredPath, step: int, reports: Sequence[Measured]) -> None:
    """Store the reports since the last checkpoint. One file each time, as object stores cannot append."""
    rows = [{"kind": type(report).__name__.lower(), **dataclasses.asdict(report)} for report in reports]
    if not rows:
        return
    segment = trial / f"history/until-{step:09d}.json"
    if segment.is_file():  # a step is saved twice when an interrupt came before its validation
        rows = HISTORY.read_json(segment)["reports"] + rows
    segment.write(json.dumps({"format": HISTORY.version, "reports": rows}).encode())


def history_files(trial: StoredPath, since: int = 0) -> list[StoredPath]:
    """The files that were written at step `since` or later, in order."""
    matches = map(_SEGMENT.fullmatch, (trial / "history").names())
    return [trial / f"history/{match[0]}" for match in matches if match and int(match[1]) >= since]


def read_history_file(file: StoredPath) -> list[Measured]:
    return [_KINDS[row.pop("kind")](**row) for row in HISTORY.read_json(file)["reports"]]


def read_history(trial: StoredPath) -> Iterator[Measured]:
    """Every stored report, in order and once, even where a stretch was trained twice."""
    reached = dict.fromkeys(_KINDS.values(), -1)
    for file in history_files(trial):
        for report in read_history_file(file):
            if report.step > reached[type(report)]:
                reached[type(report)] = report.step
                yield report
