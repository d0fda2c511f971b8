"""Where the runs of an output folder stand, for `raysr status`. This imports no torch."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from raysr.errors import InputError
from raysr.records.result import RunRecord
from raysr.records.stage_list import STAGES_FILE, is_staged
from raysr.records.stages import StagedRun
from raysr.redaction import printable
from raysr.storage.lock import is_locked
from raysr.storage.paths import StoredPath
from raysr.views.stage_table import WAITING, best_of, progress_of
from raysr.views.tables import STATUS_COLOURS
from raysr.views.wording import format_age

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
    """Of a run in stages, that of the latest stage that has one."""
    error: str | None = None
    staged: StagedRun | None = None

    @classmethod
    def read(cls, folder: StoredPath) -> "RunStatus":
        if is_staged(folder):
            return cls._read_stages(folder)
        age = _age(folder / "result.json", *_logs(folder)[-1:])
        try:
            record = RunRecord.read(folder)
            if record.status == "running" and not is_locked(folder):
                record = RunRecord.read(folder)  # it may have ended in the meantime
                return cls(folder, "died" if record.status == "running" else record.status, age, record)
        except InputError as error:
            return cls(folder, "damaged", age, error=str(error))
        return cls(folder, record.status, age, record)

    @classmethod
    def _read_stages(cls, folder: StoredPath) -> "RunStatus":
        try:
            run = StagedRun.read(folder)
            # Between two stages, no record says `running`.
            if run.status != "finished" and is_locked(folder):
                status = "running"
            else:
                run = StagedRun.read(folder)  # it may have ended in the meantime
                status = "died" if run.status == "running" else run.status
        except InputError as error:
            return cls(folder, "damaged", _age(folder / STAGES_FILE), error=str(error))
        latest = run.current if run.current in run.begun else next(reversed(run.begun), None)
        if latest is None:
            return cls(folder, status, _age(folder / STAGES_FILE), staged=run)
        age = _age(folder / latest / "result.json", *_logs(folder / latest)[-1:])
        return cls(folder, status, age, run.begun[latest], staged=run)

    @property
    def progress(self) -> str:
        if (run := self.staged) is None:
            return progress_of(self.record) if self.record else "-"
        names, record = list(run.records), run.records[run.current]
        place = f"stage {names.index(run.current) + 1}/{len(names)}"
        return f"{place} ({run.current})" + (f", {progress_of(record)}" if record else "")

    @property
    def best_score(self) -> float | None:
        return self.record.shipped_score(self.record.best) if self.record and self.record.best else None

    def as_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {"name": self.folder.name, "folder": str(self.folder), "status": self.status}
        found |= {"age": round(self.age, 1), "error": self.error, "best_score": self.best_score}
        if (record := self.record) is not None:
            found |= record.model_dump(include={"kind", "style", "metric", "best_trial", "planned_trials"})
            found |= {"steps": record.steps, "done_trials": record.done_trials}
        if (run := self.staged) is not None:
            found["stages"] = [
                RunStatus.read(run.folder / name).as_json() if record else {"name": name, "status": WAITING}
                for name, record in run.records.items()
            ]
        return found


def _age(*files: StoredPath) -> float:
    return max(0.0, time.time() - max(file.modified() for file in files))


def is_run(folder: StoredPath) -> bool:
    return (folder / "result.json").is_file() or is_staged(folder)


def runs_in(output: StoredPath) -> list[RunStatus]:
    """The newest first."""
    folders = (output / name for name in output.names())
    return sorted((RunStatus.read(folder) for folder in folders if is_run(folder)), key=lambda run: run.age)


def runs_table(runs: list[RunStatus]) -> Table:
    table = Table(
        "run", "status", "progress", "best", "updated", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False
    )
    for run in runs:
        status = Text(run.status, style=STATUS_COLOURS.get(run.status, "red"))
        table.add_row(
            Text(printable(run.folder.name)),
            status,
            Text(run.progress),
            Text(printable(best_of(run.record))),
            format_age(run.age),
        )
    return table


def _logs(folder: StoredPath) -> list[StoredPath]:
    return [folder / f"logs/{name}" for name in (folder / "logs").names() if name.endswith(".log")]


def follow_log(folder: StoredPath, recent: int = 10) -> Iterator[str]:
    """The last lines of the run's log, and then each new one for as long as the run goes on."""
    newest: StoredPath | None = None
    shown = 0
    while True:
        run = RunStatus.read(folder)
        places = [folder / name for name in run.staged.begun] if run.staged else [folder]
        files = sorted((file for place in places for file in _logs(place)), key=lambda file: file.name)
        for file in files[files.index(newest) :] if newest in files else files[-1:]:
            *lines, _unfinished = file.read().decode(errors="replace").split("\n")
            yield from lines[shown if file == newest else 0 :] if newest else lines[-recent:]
            newest, shown = file, len(lines)
        if run.status != "running":
            return
        time.sleep(_FOLLOW_SECONDS if folder.local else _REMOTE_FOLLOW_SECONDS)
