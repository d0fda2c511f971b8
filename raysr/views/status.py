"""Where the runs of an output folder stand, for `raysr status`. This imports no torch."""

import statistics
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from raysr.errors import InputError
from raysr.records.folder import RunFolder
from raysr.records.lock import is_locked
from raysr.records.repeats import Setting
from raysr.records.reports import LIVE
from raysr.records.result import RunRecord
from raysr.records.stages import Run, is_run
from raysr.records.trial import Summary
from raysr.storage.paths import StoredPath
from raysr.views.marks import MARKS, exposure_of, legend, marked
from raysr.views.model_summary import ModelSummary
from raysr.views.table import Cell, Table
from raysr.views.trial_table import short_keys, status_cell
from raysr.views.wording import format_age, format_score, format_seconds, format_value

_WAITING = "waiting"
_FOLLOW_SECONDS = 1.0
_REMOTE_FOLLOW_SECONDS = 10.0


@dataclass(frozen=True)
class RunStatus:
    """What a run folder says about its run, read without taking the folder."""

    folder: StoredPath
    status: str
    """The record's, or `died` where that is a live one and no command holds the folder, or `damaged`."""
    age: float
    """Seconds since it last wrote its record or its log."""
    run: Run | None = None
    error: str | None = None
    """Why there is no `run`."""

    @classmethod
    def read(cls, folder: StoredPath) -> "RunStatus":
        try:
            run = Run.read(folder)
            # Between two stages, no record says `running`.
            live = run.status != "finished" and is_locked(folder)
            if run.status in LIVE and not live:
                run = Run.read(folder)  # it may have ended in the meantime
        except InputError as error:
            return cls(folder, "damaged", _age(folder), error=str(error))
        status: str = "died" if run.status in LIVE else run.status
        if live:
            status = "queued" if run.status == "queued" else "running"
        return cls(folder, status, _age(folder if run.latest is None else run.folder_of(run.latest)), run)

    @property
    def record(self) -> RunRecord | None:
        """That of the latest stage that has begun."""
        return self.run.begun[self.run.latest] if self.run and self.run.latest is not None else None

    @property
    def progress(self) -> str:
        if (run := self.run) is None:
            return "-"
        names, parts = list(run.records), []
        if run.has_stages:
            parts.append(f"stage {names.index(run.current) + 1}/{len(names)} ({run.current})")
        if record := run.records[run.current]:
            parts.append(progress_of(record))
        return ", ".join(parts)

    @property
    def best_score(self) -> float | None:
        return self.record.shipped_score(self.record.best) if self.record and self.record.best else None

    @cached_property
    def model(self) -> ModelSummary:
        if self.run is None or self.run.latest is None or self.record is None:
            return ModelSummary()
        return ModelSummary.of(self.record, self.run.folder_of(self.run.latest))

    @property
    def test_scores(self) -> Summary:
        """The winner's; with seeds, the mean over those of the winning setting, once all have a score."""
        if (record := self.record) is None or record.best is None:
            return {}
        names = setting.trials if (setting := _seeded(record)) else [record.best.id]
        tests = [trial.test for trial in record.trials if trial.id in names]
        found = {key: [each for test in tests if (each := test.get(key)) is not None] for key in tests[0]}
        return {key: statistics.fmean(each) for key, each in found.items() if len(each) == len(tests)}

    def as_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {"name": self.folder.name, "folder": str(self.folder), "status": self.status}
        found |= {"age": round(self.age, 1), "error": self.error, "best_score": self.best_score}
        if (record := self.record) is not None:
            found |= record.model_dump(include={"kind", "style", "metric", "best_trial", "planned_trials"})
            found |= {"steps": record.steps, "done_trials": record.done_trials} | self.model._asdict()
            if setting := _seeded(record):
                found |= {"mean": setting.mean, "deviation": setting.deviation, "seeds": len(setting.trials)}
        if (run := self.run) and run.has_stages:
            found["stages"] = [
                RunStatus.read(run.folder / name).as_json() if record else {"name": name, "status": _WAITING}
                for name, record in run.records.items()
            ]
        return found


def _age(folder: StoredPath) -> float:
    run = RunFolder(folder)
    files = [run.result if run.has_record else run.stage_list, *run.logs()[-1:]]
    return max(0.0, time.time() - max(file.modified() for file in files))


def runs_in(output: StoredPath) -> list[RunStatus]:
    """The newest first."""
    folders = (output / name for name in output.names())
    return sorted((RunStatus.read(folder) for folder in folders if is_run(folder)), key=lambda run: run.age)


def runs_table(runs: list[RunStatus]) -> Table:
    rows: list[list[str | Cell]] = [
        [
            *(run.folder.name, status_cell(run.status), str(run.model), run.progress),
            *(_best(run.record), run.model.deciding_set or "-", format_age(run.age)),
        ]
        for run in runs
    ]
    return Table(
        ("run", "status", "model", "progress", "best", "on", "updated"),
        rows,
        left=7,
        note=_legend(run.record for run in runs),
    )


def stage_table(run: Run, running: str = "running", links: Mapping[str, str] | None = None) -> Table:
    """`running` is the word for a stage whose record is live. `links` has an address for a stage's name."""
    rows: list[list[str | Cell]] = []
    for name, record in run.records.items():
        title = Cell(name, link=(links or {}).get(name, ""))
        if record is None:
            rows.append([title, status_cell(_WAITING), "-", "-", "-", "-"])
            continue
        status = status_cell(running if record.status in LIVE else record.status)
        seconds, start = format_seconds(record.seconds), str(run.start_of(name))
        rows.append([title, status, progress_of(record), _best(record), seconds, start])
    titles = ("stage", "status", "progress", "best", "time", "starts from")
    return Table(titles, rows, left=6, note=_legend(run.records.values()))


def settings_table(record: RunRecord) -> Table | None:
    """The mean over the seeds of each setting, best first. None where no setting has several seeds."""
    if _seeded(record) is None:
        return None
    keys = short_keys(list(dict.fromkeys(key for each in record.settings for key in each.params)))
    rows = [
        [
            ", ".join(each.trials) + (" (winner)" if each is record.settings[0] else ""),
            *(format_score(each.mean), format_score(each.deviation), str(len(each.trials))),
            *(format_value(each.params[key]) if key in each.params else "" for key in keys),
        ]
        for each in record.settings
    ]
    return Table(
        ("trials", f"mean {marked(record, record.metric)}", "deviation", "seeds", *keys.values()), rows
    )


def _seeded(record: RunRecord) -> Setting | None:
    """The winning setting, where it is a mean over seeds."""
    return record.settings[0] if record.settings and len(record.settings[0].trials) > 1 else None


def progress_of(record: RunRecord) -> str:
    if record.kind == "sweep":
        return f"{record.done_trials}/{record.planned_trials} trials"
    planned = record.trials[0].planned_steps if record.trials else None
    return f"{record.steps:,}/{planned:,} steps" if planned else "-"


def _best(record: RunRecord | None) -> str:
    if record is None or (best := record.best) is None or (score := record.shown_score(best)) is None:
        return "-"
    when = "" if record.shipped_scores(best) else f" at step {record.shown_scores(best)['step']}"
    mark = MARKS[exposure_of(record, record.metric)]
    if setting := _seeded(record):  # the luckiest seed would flatter it
        return f"{record.metric} {format_score(setting.mean)}{mark} (mean of {len(setting.trials)})"
    winner = f" ({best.id})" if record.kind == "sweep" else ""
    return f"{record.metric} {format_score(score)}{mark}{when}{winner}"


def _legend(records: Iterable[RunRecord | None]) -> str:
    return legend(exposure_of(record, record.metric) for record in records if record and record.best)


def follow_log(folder: StoredPath, recent: int = 10) -> Iterator[str]:
    """The last lines of the run's log, and then each new one for as long as the run goes on."""
    newest: StoredPath | None = None
    shown = 0
    while True:
        now = RunStatus.read(folder)
        places = [now.run.folder_of(name) for name in now.run.begun] if now.run else [folder]
        files = sorted((file for each in places for file in RunFolder(each).logs()), key=lambda f: f.name)
        first = files.index(newest) if newest in files else -1
        for file in files[first:]:
            *lines, _unfinished = file.read().decode(errors="replace").split("\n")
            yield from lines[shown if file == newest else 0 :] if newest else lines[-recent:]
            newest, shown = file, len(lines)
        if now.status not in LIVE:
            return
        time.sleep(_FOLLOW_SECONDS if folder.local else _REMOTE_FOLLOW_SECONDS)
