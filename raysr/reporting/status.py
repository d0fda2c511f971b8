"""Where the runs of an output folder stand, for `raysr status`. This imports no torch."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from raysr.errors import InputError
from raysr.redaction import printable
from raysr.reporting.tables import STATUS_COLOURS
from raysr.reporting.wording import format_age, format_score
from raysr.runs.record import RunRecord
from raysr.storage.lock import is_locked
from raysr.storage.paths import StoredPath

_FOLLOW_SECONDS = 1.0
_REMOTE_FOLLOW_SECONDS = 10.0


@dataclass(frozen=True)
class RunStatus:
    """What a run folder says about its run, read without taking the folder."""

    folder: StoredPath
    status: str
    """The record's, or `died` where that says `running` and no command holds the folder, or `damaged`."""
    age: float
    """Seconds since it last wrote its record or its log."""
    record: RunRecord | None = None
    error: str | None = None

    @classmethod
    def read(cls, folder: StoredPath) -> "RunStatus":
        written = max(file.modified() for file in (folder / "result.json", *_logs(folder)[-1:]))
        age = max(0.0, time.time() - written)
        try:
            record = RunRecord.read(folder)
            if record.status == "running" and not is_locked(folder):
                record = RunRecord.read(folder)  # it may have ended in the meantime
                return cls(folder, "died" if record.status == "running" else record.status, age, record)
        except InputError as error:
            return cls(folder, "damaged", age, error=str(error))
        return cls(folder, record.status, age, record)

    @property
    def progress(self) -> str:
        if (record := self.record) is None:
            return "-"
        if record.kind == "sweep":
            return f"{record.done_trials}/{record.planned_trials} trials"
        planned = record.trials[0].planned_steps if record.trials else None
        return f"{record.steps:,}/{planned:,} steps" if planned else "-"

    @property
    def best_score(self) -> float | None:
        return self.record.best_score(self.record.best) if self.record and self.record.best else None

    def as_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {"name": self.folder.name, "folder": str(self.folder), "status": self.status}
        found |= {"age": round(self.age, 1), "error": self.error, "best_score": self.best_score}
        if (record := self.record) is not None:
            found |= record.model_dump(include={"kind", "style", "metric", "best_trial", "planned_trials"})
            found |= {"steps": record.steps, "done_trials": record.done_trials}
        return found


def is_run(folder: StoredPath) -> bool:
    return (folder / "result.json").is_file()


def runs_in(output: StoredPath) -> list[RunStatus]:
    """The newest first."""
    folders = (output / name for name in output.names() if "\\" not in name)
    return sorted((RunStatus.read(folder) for folder in folders if is_run(folder)), key=lambda run: run.age)


def runs_table(runs: list[RunStatus]) -> Table:
    table = Table(
        "run", "status", "progress", "best", "updated", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False
    )
    for run in runs:
        best = (
            f"{run.record.metric} {format_score(run.best_score)}" if run.record and run.record.best else "-"
        )
        status = Text(run.status, style=STATUS_COLOURS.get(run.status, "red"))
        table.add_row(
            Text(printable(run.folder.name)), status, run.progress, Text(printable(best)), format_age(run.age)
        )
    return table


def _logs(folder: StoredPath) -> list[StoredPath]:
    return [folder / f"logs/{name}" for name in (folder / "logs").names() if name.endswith(".log")]


def follow_log(folder: StoredPath, recent: int = 10) -> Iterator[str]:
    """The last lines of the run's log, and then each new one for as long as the run goes on."""
    shown: dict[str, int] = {}
    while True:
        running = RunStatus.read(folder).status == "running"
        newest = max(shown, default=None)
        for file in _logs(folder)[-1:] if newest is None else _logs(folder):
            if newest is None or file.name >= newest:
                *lines, _unfinished = file.read().decode(errors="replace").split("\n")
                yield from lines[shown.get(file.name, 0) :] if newest else lines[-recent:]
                shown[file.name] = len(lines)
        if not running:
            return
        time.sleep(_FOLLOW_SECONDS if folder.local else _REMOTE_FOLLOW_SECONDS)
