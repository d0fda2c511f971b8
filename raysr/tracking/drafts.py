"""What each MLflow run should hold, worked out from reports and records. No MLflow call is made here."""

import dataclasses
import json
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import yaml

from raysr.redaction import redact, redact_values
from raysr.reporting import reporter
from raysr.runs.record import RunRecord, Summary, TrialRecord
from raysr.storage.formats import Format
from raysr.storage.paths import StoredPath
from raysr.tracking.model import ModelDraft
from raysr.tracking.naming import MAX_KEY, as_text, digest, flatten, picture_key, safe_key, trial_name
from raysr.training.checkpoint.history import read_history
from raysr.training.reports import Ended, Logged, Measured, Pictured, Started, Status, Validated

START = Format("start file", 1)
START_FILE = "started.json"
MAX_WAITING_POINTS = 50_000

KeyAndStep = tuple[str, int]


class Point(NamedTuple):
    value: float
    timestamp: int
    """Fixed once, because MLflow drops a point that it already has only if this is equal too."""


class Picture(NamedTuple):
    file: StoredPath
    timestamp: int


class Upload(NamedTuple):
    content: StoredPath | bytes
    version: str


def differ(first: float, second: float) -> bool:
    return not (math.isclose(first, second, rel_tol=1e-6) or (math.isnan(first) and math.isnan(second)))


def now() -> int:
    return int(time.time() * 1000)


class Draft:
    """`points` and `pictures` are emptied as they arrive; the rest stays, and is compared with MLflow."""

    def __init__(self, name: str, trial_id: str | None) -> None:
        self.name = as_text(name, MAX_KEY)
        self.trial_id = trial_id
        self.status: Status = "running"
        self.seal: str | None = None
        """A digest of the final record. A run tagged with it is known to be complete."""
        self.params: dict[str, str] = {}
        self.tags: dict[str, str | None] = {}
        self.summary: dict[KeyAndStep, Point] = {}
        self.points: dict[KeyAndStep, Point] = {}
        self.pictures: dict[KeyAndStep, Picture] = {}
        self.uploads: dict[str, Upload] = {}
        self.loaders: dict[str, Callable[[], None]] = {}
        """Work put off until the run is known to be incomplete, by what it loads."""
        self.model: ModelDraft | None = None
        self.pruned = False
        self.changed = True

    def refill(self) -> None:
        """Have ready again whatever was handed over before."""

    def _describe(self, values: dict[str, Any]) -> None:
        self.params |= flatten(values)
        plain = json.loads(json.dumps(redact_values(values), default=str))
        self._attach("experiment.yml", yaml.safe_dump(plain, sort_keys=False, allow_unicode=True).encode())

    def _attach(self, name: str, content: bytes) -> None:
        self.uploads[name] = Upload(content, digest(content))

    def _summarise(self, group: str, scores: Summary | dict[str, float], step: int) -> None:
        for key, value in scores.items():
            if "/" in key and value is not None:  # a record repeats the first set's scores by bare name
                place, point = (safe_key(f"{group}/{key}"), step), _point(value, now())
                if place not in self.summary or differ(self.summary[place].value, point.value):
                    self.summary[place] = point

    def _set_status(self, status: Status, final_record: object) -> None:
        self.status = status
        self.tags["raysr.status"] = status
        self.seal = None if status == "running" else digest((status, final_record))


class TrialDraft(Draft):
    def __init__(self, trial: TrialRecord, run: RunRecord, run_folder: StoredPath) -> None:
        super().__init__(trial_name(trial.id, trial.params) if run.kind == "sweep" else run.name, trial.id)
        self._run_folder = run_folder
        self._folder = run_folder / trial.id
        self.params |= flatten(trial.params, "swept.")

    def refill(self) -> None:
        self.loaders["the history"] = self._load_history

    def recall(self, trial: TrialRecord, run: RunRecord, values: Callable[[TrialRecord], dict]) -> None:
        """A trial of an earlier command."""
        self.loaders["the settings"] = lambda: self._describe(values(trial))
        self.loaders["the set-up"] = lambda: self._load_start(run)
        self.settle(trial, trial.status)

    def begin(self, values: dict[str, Any]) -> None:
        self.loaders["the settings"] = lambda: self._describe(values)
        self.tags["raysr.error"] = None
        self._set_status("running", None)
        self.refill()

    def start(self, report: Started) -> None:
        self.loaders.pop("the set-up", None)
        self._note_start(report)
        self.refill()
        # Neither the history nor result.json has all of this, and MLflow may be down until the next command.
        content = {"format": START.version, "report": redact_values(dataclasses.asdict(report))}
        (self._folder / START_FILE).write(json.dumps(content, default=str).encode())

    def measure(self, report: Measured, timestamp: int) -> None:
        match report:
            case Pictured():
                for key, file in report.files.items():
                    picture = Picture(self._folder / file, timestamp)
                    self.pictures.setdefault((picture_key(key), report.step), picture)
            case Logged():
                self._add_points(report.values, "", report.step, timestamp)
            case Validated():
                self._add_points(report.scores, "val/", report.step, timestamp)

    def save(self, trial: TrialRecord, step: int) -> None:
        self._note_progress(trial)
        if len(self.points) > MAX_WAITING_POINTS:  # a long outage: let them wait on disk
            self.points = {place: point for place, point in self.points.items() if place[1] > step}
            self.refill()

    def end(self, trial: TrialRecord, report: Ended) -> None:
        self.settle(trial, report.status)
        if report.failure is not None:
            self.tags["raysr.error"] = as_text(report.failure.message)
            if report.failure.traceback:
                self._attach("error.txt", redact(report.failure.traceback).encode(errors="backslashreplace"))

    def settle(self, trial: TrialRecord, status: Status) -> None:
        """The trial is not running, whatever a record left by a killed command says."""
        self._note_progress(trial)
        if trial.error or status != "failed":
            self.tags["raysr.error"] = as_text(trial.error) if trial.error else None
        outcome = (
            trial.steps,
            self.tags["raysr.best_step"],
            trial.error and redact(trial.error),
            trial.pruned,
        )
        self._set_status("interrupted" if status == "running" else status, outcome)
        self.refill()

    def _add_points(self, values: dict[str, float], prefix: str, step: int, timestamp: int) -> None:
        for key, value in values.items():
            self.points.setdefault((safe_key(prefix + key), step), _point(value, timestamp))

    def _note_start(self, report: Started) -> None:
        names = ("steps", "steps_per_epoch", "parameters", "device", "precision", "memory_format", "workers")
        self.tags |= flatten({name: getattr(report, name) for name in names}, "setup.")
        self.tags |= flatten(report.facts, "facts.") | {"facts.training_data": report.training_data}
        self._summarise("baseline", report.baseline, 0)

    def _note_progress(self, trial: TrialRecord) -> None:
        best_step = (trial.best or {}).get("step")
        self.tags |= flatten({"steps": trial.steps, "skipped_updates": trial.skipped_updates}, "raysr.")
        self.tags["raysr.best_step"] = None if best_step is None else str(int(best_step))
        lineage = [change.model_dump(exclude={"before"}) for change in trial.lineage]
        self.tags["raysr.lineage"] = as_text(lineage) if lineage else None
        if trial.pruned:
            self.pruned = True
            self.uploads = {
                name: each for name, each in self.uploads.items() if not name.startswith("checkpoints/")
            }
        for key, best in trial.best_by_score.items():
            self._summarise("best", {key: best["value"]}, int(best["step"] or 0))
        for group, files in (("checkpoints", trial.checkpoints), ("weights", trial.weights)):
            for role, path in files.items():
                # Weights are replaced under one name, so their checkpoint and step tell versions apart.
                checkpoint = trial.checkpoints.get("best" if role == "best" else "latest")
                version = digest((path, checkpoint, best_step if role == "best" else trial.steps))
                name = f"{group}/{role}{PurePosixPath(path).suffix}"
                self.uploads[name] = Upload(self._run_folder / path, version)

    def _load_history(self) -> None:
        timestamp = now()
        for report in read_history(self._folder):
            self.measure(report, timestamp)

    def _load_start(self, run: RunRecord) -> None:
        if (self._folder / START_FILE).is_file():
            self._note_start(Started(**START.read_json(self._folder / START_FILE)["report"]))
        else:
            self.tags |= flatten(run.facts, "facts.")
            self._summarise("baseline", run.baseline, 0)


class SweepDraft(Draft):
    def __init__(self, run: RunRecord, values: dict[str, Any], run_folder: StoredPath) -> None:
        super().__init__(run.name, None)
        self._folder = run_folder
        self.loaders["the settings"] = lambda: self._describe(values)
        self.tags |= {"raysr.metric": as_text(run.metric), "raysr.mode": run.mode}
        self._set_status("running", None)

    def end(self, run: RunRecord, run_ids: dict[str | None, str]) -> None:
        """`run_ids` is read late, when the trials' runs exist."""
        # A continued sweep has a new best. MLflow shows the value at the highest step.
        steps = run.steps
        self._summarise("baseline", run.baseline, 0)
        self.tags |= flatten(run.facts, "facts.")
        self.tags["raysr.best_trial"] = run.best_trial
        for trial in run.trials:
            if trial.id == run.best_trial:
                self._summarise("best", trial.best or {}, steps)
                self.tags |= flatten(trial.params, "best.")
                self.tags["raysr.best_score"] = as_text(run.best_score(trial))
        outcome = (steps, run.best_trial, [trial.status for trial in run.trials])
        self._set_status("interrupted" if run.status == "running" else run.status, outcome)
        self.loaders["result.json"] = lambda: self._attach_result(run, run_ids)
        if run.status == "finished":
            self.loaders["the report"] = self._attach_reports

    def _attach_reports(self) -> None:
        for name in reporter.FILES:
            if (self._folder / name).is_file():
                self._attach(name, (self._folder / name).read())

    def _attach_result(self, run: RunRecord, run_ids: dict[str | None, str]) -> None:
        run.mlflow_run_id = run_ids.get(None)
        for trial in run.trials:
            trial.mlflow_run_id = run_ids.get(trial.id)
        self.tags["raysr.best_run_id"] = run_ids.get(run.best_trial) if run.best_trial else None
        with tempfile.TemporaryDirectory() as scratch:
            run.write(StoredPath(scratch))
            self._attach("result.json", (StoredPath(scratch) / "result.json").read())


def _point(value: float, timestamp: int) -> Point:
    # MLflow would store infinity as 1.8e308, which reads as a measurement.
    return Point(float(value) if math.isfinite(value) else math.nan, timestamp)
