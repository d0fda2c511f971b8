"""A trial's history files: its logged values, its scores and the names of its pictures."""

import dataclasses
import json
import logging
from collections.abc import Iterator, Sequence

from pydantic import TypeAdapter, ValidationError

from raysr.errors import InputError
from raysr.records.folder import TrialFolder
from raysr.records.formats import HISTORY
from raysr.records.reports import Logged, Measured, Pictured, Validated
from raysr.storage.paths import StoredPath
from raysr.storage.patience import Patience

log = logging.getLogger(__name__)

_KINDS: dict[str, TypeAdapter[Measured]] = {
    kind.__name__.lower(): TypeAdapter(kind) for kind in (Logged, Validated, Pictured)
}


def write_history(trial: StoredPath, step: int, reports: Sequence[Measured], patience: Patience) -> None:
    """Store the reports since the last checkpoint. One file each time, as object stores cannot append."""
    file = TrialFolder(trial).history(step)
    # A step is saved twice when an interrupt came before its validation.
    earlier = patience.retry(f"read {file}", lambda: read_readable_reports(file) if file.is_file() else [])
    rows = [
        {"kind": type(each).__name__.lower(), **dataclasses.asdict(each)} for each in (*earlier, *reports)
    ]
    file.write(json.dumps({"format": HISTORY.version, "reports": rows}).encode(), patience)


def read_history_file(file: StoredPath) -> list[Measured]:
    content = HISTORY.read_json(file)
    try:
        return [_KINDS[row.pop("kind")].validate_python(row) for row in content["reports"]]
    except (LookupError, TypeError, AttributeError, ValidationError):
        raise InputError(f"{file} is damaged: it holds something other than a trial's reports.") from None


def read_readable_reports(file: StoredPath) -> list[Measured]:
    try:
        return read_history_file(file)
    except InputError as error:
        log.warning("the values of one history file are left out: %s", error)
        return []


def read_history(trial: StoredPath) -> Iterator[Measured]:
    """Every stored report, in order and once, even where a stretch was trained twice."""
    reached: dict[type, tuple[int, set[str]]] = {}
    for file in TrialFolder(trial).history_files():
        for report in read_readable_reports(file):
            step, seen = reached.get(type(report), (-1, set()))
            # At one step, callbacks can add reports with keys of their own.
            added = set(report.values if isinstance(report, Logged) else getattr(report, "files", ()))
            if report.step > step or (report.step == step and added and not added & seen):
                reached[type(report)] = report.step, added | (seen if report.step == step else set())
                yield report


def last_rates(trial: StoredPath, until: int) -> tuple[int, dict[str, float]]:
    """The last step up to this one at which rates were logged, and those by optimizer."""
    found: tuple[int, dict[str, float]] = 0, {}
    for report in read_history(trial):
        values = report.values if isinstance(report, Logged) and report.step <= until else {}
        if rates := {key.removeprefix("lr/"): each for key, each in values.items() if key.startswith("lr/")}:
            found = report.step, rates
    return found
