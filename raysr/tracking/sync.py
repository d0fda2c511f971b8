"""Making MLflow hold what the run folder holds. A sync can be repeated, or cut short, at any point."""

import itertools
import json
import logging
import tempfile
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import yaml

from raysr.experiment.load import Experiment
from raysr.records.folder import (
    ERROR_FILE,
    EXPERIMENT_FILE,
    REPORT_FILE,
    RESULT_FILE,
    TABLE_FILE,
    WEIGHTS_FILES,
    WINNER_FILE,
    TrialFolder,
)
from raysr.records.history import read_history_file
from raysr.records.reports import LIVE, Logged, Measured, Pictured, Scores
from raysr.records.result import RunRecord
from raysr.records.started import read_started
from raysr.records.trial import Summary, TrialRecord
from raysr.redaction import redact, redact_values
from raysr.storage.paths import StoredPath
from raysr.system.machine import user_name
from raysr.tracking.connection import Connection, StartOver, is_temporary
from raysr.tracking.datasets import datasets_of
from raysr.tracking.mlflow_run import UPLOADED, MlflowRun, Points, RunStatus
from raysr.tracking.model import ShippedModel, log_model
from raysr.tracking.naming import (
    MAX_KEY,
    PARENT_TAG,
    TRIAL_TAG,
    StageOf,
    as_text,
    digest,
    flatten,
    picture_key,
    safe_key,
    trial_name,
)
from raysr.tracking.store import artifact_location

if TYPE_CHECKING:
    from mlflow.entities import Run

log = logging.getLogger(__name__)

FORMAT = 1
RUN_TAG = "raysr.run_id"
COMPLETE_TAG = "raysr.complete"
"""A digest of how the run ended, set once MLflow has all of it. Stores hold it, so its recipe must stay."""
REWINDS_TAG = "raysr.rewinds"
_SUPERSEDED = " (superseded)"
RUNS_PER_PAGE = 100
MAX_BUFFERED_REPORTS = 5000
_SETUP = ("steps", "steps_per_epoch", "parameters", "device", "precision", "memory_format", "workers")


@dataclass
class TrialState:
    """What the tracker has heard of a trial."""

    record: TrialRecord
    """A copy of its entry in `result.json`. A new copy means that its folder has changed."""
    values: dict[str, Any] | None = None
    """Its resolved file, if it ran in this command."""
    saved_step: int = 0
    """Its latest checkpoint. No history file of an earlier step will be written any more."""
    buffer: deque[tuple[Measured, int]] = field(default_factory=lambda: deque(maxlen=MAX_BUFFERED_REPORTS))
    """Reports not yet sent, with their times. Those that a long outage pushes out come from the history."""


def now() -> int:
    return int(time.time() * 1000)


class Sync:
    """The MLflow runs of one run folder: one for each trial, and a parent for a sweep.

    It looks once at what MLflow holds, and then remembers what it sends. After an error, make another.
    """

    def __init__(
        self,
        connection: Connection,
        experiment: Experiment,
        record: RunRecord,
        trial_ids: Collection[str],
        code_tags: dict[str, str],
        on_run_id: Callable[[str | None, str], None],
        stage_of: StageOf | None = None,
    ) -> None:
        connection.open()
        self._connection = connection
        self._client = connection.client
        self._experiment = experiment
        self._folder = experiment.run_folder
        self._record = record
        self._code_tags = code_tags
        self._on_run_id = on_run_id
        self._name = f"{stage_of.name}/{record.name}" if stage_of else record.name
        self._stage_tags = stage_of.tags(record.name) if stage_of else {}
        self._output = StoredPath(stage_of.output if stage_of else experiment.config.output)
        self._experiment_id = self._open_experiment(
            experiment.config.tracking.experiment or (stage_of or record).first_name or record.name
        )
        self._runs: dict[str | None, MlflowRun] = {}
        """By trial id. None is the parent."""
        self._synced: dict[str, TrialState] = {}
        """For each trial, its state when its folder was last read."""
        self._deleted: set[tuple[str | None, str | None]] = set()
        """The trial id and the parent of each run that the user deleted."""
        self._find_runs(trial_ids)
        self._parent_tag: dict[str, str] = {}
        if record.kind == "sweep":
            self._parent_tag = {PARENT_TAG: self._open_run(None, self._name, record.mlflow_run_id).id}

    def send(self, trials: Iterable[TrialState], record: RunRecord | None) -> None:
        """The run as a whole, if given, goes last: it points at its trials."""
        for state in trials:
            with self._apart():
                self._send_trial(state)
        if record is not None:
            with self._apart():
                self._send_run(record)

    @contextmanager
    def _apart(self) -> Iterator[None]:
        """One run that MLflow refuses must not hold up the others."""
        try:
            yield
        except Exception as error:
            if isinstance(error, StartOver) or is_temporary(error):
                raise
            self._connection.warn_refused("a run", error)

    def _send_trial(self, state: TrialState) -> None:
        trial, parent = state.record, self._parent_tag.get(PARENT_TAG)
        deleted = parent is not None and (trial.id, parent) in self._deleted and trial.id not in self._runs
        if deleted and trial.status not in LIVE:  # an ended trial that was deleted from a sweep stays so
            return
        name = trial_name(trial.id, trial.params) if parent else self._name
        if trial.id in self._runs and int(self._runs[trial.id].tags.get(REWINDS_TAG) or 0) < trial.rewinds:
            self._retire(trial.id)
        run = self._open_run(trial.id, name, trial.mlflow_run_id, trial.rewinds)
        reports = state.buffer.copy()  # the tracker goes on appending
        with run.batching():
            self._send_identity(run, trial, name)
            self._send_reports(run, trial, reports)
            self._send_changed_folder(run, state)
        for _ in reports:
            state.buffer.popleft()
        if trial.status not in (*LIVE, "interrupted"):  # or the driver would hold every point of a sweep
            run.forget_points()

    def _send_identity(self, run: MlflowRun, trial: TrialRecord, name: str) -> None:
        run.set_tags({**self._parent_tag, "raysr.excluded": "true" if trial.excluded else None})
        swept = flatten(trial.params, "swept.")
        if not run.has_params(swept):  # the sweep has a new key, which the name should show
            run.set_tags({"mlflow.runName": name})
        run.set_params(swept)

    def _send_changed_folder(self, run: MlflowRun, state: TrialState) -> None:
        trial = state.record
        synced = self._synced.get(trial.id)
        error = trial.error and redact(trial.error)
        outcome: tuple[object, ...] = (trial.steps, _best_step(trial), error, trial.pruned)
        outcome += self._last_shipped(trial)
        outcome += tuple(trial.tested.values())
        if synced is None or synced.record is not trial:
            status: RunStatus = "paused" if trial.shown_status == "paused" else trial.status
            if not _is_complete(run, status, outcome):
                with self._updating(run, status, outcome):
                    self._send_folder(run, state, since=synced.saved_step if synced else 0)
            if "best" in trial.weights:
                run.mend(f"weights/{WEIGHTS_FILES['best']}", self._folder / trial.weights["best"])
            self._synced[trial.id] = state

    def _retire(self, trial_id: str) -> None:
        """MLflow cannot delete points, so a trial that redoes its cool-down goes on in another run."""
        run = self._runs[trial_id]
        name = (run.tags.get("mlflow.runName") or "").removesuffix(_SUPERSEDED) + _SUPERSEDED
        run.delete_checkpoints()
        run.set_status("finished")
        run.set_tags({"mlflow.runName": name, "raysr.status": "superseded", PARENT_TAG: None})
        run.set_tags({RUN_TAG: None})  # last, since no sync finds the run after this
        del self._runs[trial_id]
        self._synced.pop(trial_id, None)

    def _last_shipped(self, trial: TrialRecord) -> tuple[int, ...]:
        """Its step, if the trial gives other weights than its best. Stores hold digests that lack this."""
        other = trial.best and self._record.shipped_step(trial) != trial.best["step"]
        return (self._record.shipped_step(trial),) if other else ()

    def _send_run(self, record: RunRecord) -> None:
        parent = self._runs.get(None)
        outcome: tuple[object, ...] = (
            record.steps,
            record.best_trial,
            [trial.status for trial in record.trials],
        )
        outcome += tuple(trial.id for trial in record.trials if trial.excluded)
        outcome += self._last_shipped(record.best) if record.best else ()
        outcome += tuple(each for trial in record.trials for each in trial.tested.values())
        if parent is not None and not _is_complete(parent, record.status, outcome):
            with self._updating(parent, record.status, outcome):
                parent.set_tags({"raysr.metric": as_text(record.metric), "raysr.mode": record.mode})
                _send_settings(parent, self._experiment.values)
                if record.status not in LIVE:
                    self._send_result(parent, record)
        if record.status == "finished" and (run := parent or self._runs.get(record.best_trial)):
            if parent is None and (report := self._folder / REPORT_FILE).is_file():
                run.upload(REPORT_FILE, report.read())
            self._send_model(run, record)

    @contextmanager
    def _updating(self, run: MlflowRun, status: RunStatus, outcome: object) -> Iterator[None]:
        """The run shows as ended only after the block, and as complete only if MLflow took all of it."""
        with run.batching():
            run.set_tags({COMPLETE_TAG: None, "raysr.status": status, **self._code_tags})
            if status in LIVE:
                run.set_status(status)
            yield
        run.set_status(status)
        if status not in LIVE and not run.lacking:
            run.set_tags({COMPLETE_TAG: digest((status, outcome))})

    def _send_folder(self, run: MlflowRun, state: TrialState, since: int) -> None:
        trial, folder = state.record, TrialFolder(self._folder / state.record.id)
        with run.attempt("the settings", reading=True):
            state.values = state.values or self._experiment.for_trial(trial.params).values
            _send_settings(run, state.values)
        with run.attempt("the set-up", reading=True):
            self._send_setup(run, trial, state.values or {})
        for file in folder.history_files(since):
            with run.attempt(f"{trial.id}/history/{file.name}", reading=True):
                self._send_reports(run, trial, [(report, now()) for report in read_history_file(file)])

        lineage = [change.model_dump(exclude={"before"}) for change in trial.lineage]
        run.set_tags(
            {
                **flatten({"steps": trial.steps, "skipped_updates": trial.skipped_updates}, "raysr."),
                "raysr.best_step": _best_step(trial),
                "raysr.shipped_step": str(self._record.shipped_step(trial)) if trial.weights else None,
                "raysr.lineage": as_text(lineage) if lineage else None,
                "raysr.error": as_text(trial.error) if trial.error else None,
            }
        )
        best: Points = {}
        for key, point in trial.best_by_score.items():
            best |= _summary("best", {key: point["value"]}, int(point["step"] or 0))
        run.log_points(best, correcting=True)
        if trial.done:  # at its last step, since MLflow shows the value at the highest
            shipped = _summary("shipped", self._record.shipped_scores(trial), trial.steps)
            run.log_points(shipped | _summary("test", trial.test, trial.steps), correcting=True)

        if trial.error and folder.error.is_file():
            run.upload(ERROR_FILE, redact(folder.error.read().decode(errors="replace")).encode())
        # These are MLflow's folders of artifacts, not the run's.
        for group, files in (("checkpoints", trial.checkpoints), ("weights", trial.weights)):
            for role, path in files.items():
                # Weights are replaced under one name, so their checkpoint and step tell versions apart.
                checkpoint = trial.checkpoints.get("best" if role == "best" else "latest")
                step = (trial.best or {}).get("step") if role == "best" else trial.steps
                name = f"{group}/{role}{PurePosixPath(path).suffix}"
                run.upload(name, self._folder / path, digest((path, checkpoint, step)))
        if trial.pruned:
            run.delete_checkpoints()

    def _send_setup(self, run: MlflowRun, trial: TrialRecord, values: dict[str, Any]) -> None:
        if (started := read_started(self._folder / trial.id)) is not None:
            setup = flatten({name: getattr(started, name) for name in _SETUP}, "setup.")
            if trial.resizes:
                setup["setup.resizes"] = "; ".join(
                    map(str, trial.resizes[-100:])
                )  # a tag's length is limited
            run.set_tags({**setup, "facts.training_data": started.training_data})
            _send_scoring(run, started.facts, started.baseline)
            run.log_datasets(datasets_of(values, started))
        elif trial.steps:  # without that file, the run's record has the most of it
            _send_scoring(run, self._record.facts, self._record.baseline)

    def _send_reports(
        self, run: MlflowRun, trial: TrialRecord, reports: Collection[tuple[Measured, int]]
    ) -> None:
        points: Points = {}
        for report, timestamp in reports:
            if not isinstance(report, Pictured):
                prefix, values = (
                    ("", report.values) if isinstance(report, Logged) else ("val/", report.scores)
                )
                for key, value in values.items():
                    points.setdefault((safe_key(prefix + key), report.step), (value, timestamp))
        run.log_points(points)
        for report, timestamp in reports:
            if isinstance(report, Pictured):
                for key, file in report.files.items():
                    run.log_picture(picture_key(key), report.step, self._folder / trial.id / file, timestamp)

    def _send_result(self, parent: MlflowRun, record: RunRecord) -> None:
        run_ids = {trial_id: run.id for trial_id, run in self._runs.items()}
        record.mlflow_run_id = parent.id
        _send_scoring(parent, record.facts, record.baseline)
        best_run = run_ids.get(record.best_trial) if record.best_trial else None
        parent.set_tags({"raysr.best_trial": record.best_trial, "raysr.best_run_id": best_run})
        for trial in record.trials:
            trial.mlflow_run_id = run_ids.get(trial.id)
            if trial.id == record.best_trial:
                # A continued sweep has a new best. MLflow shows the value at the highest step.
                scores, score = record.shipped_scores(trial), record.shipped_score(trial)
                parent.log_points(_summary("best", scores, record.steps), correcting=True)
                parent.log_points(_summary("test", trial.test, record.steps), correcting=True)
                parent.set_tags(flatten({"best": record.shipped_params(trial)}))
                parent.set_tags({"raysr.best_score": None if score is None else as_text(score)})
        with tempfile.TemporaryDirectory() as scratch:  # the folder's own file may still lack those ids
            record.write(StoredPath(scratch))
            parent.upload(RESULT_FILE, (StoredPath(scratch) / RESULT_FILE).read())
        for name in (REPORT_FILE, TABLE_FILE, WINNER_FILE):
            if record.status == "finished" and (self._folder / name).is_file():
                parent.upload(name, (self._folder / name).read())

    def _send_model(self, run: MlflowRun, record: RunRecord) -> None:
        if (best := record.best) is None or (weights := record.best_weights(self._folder)) is None:
            return
        step = record.shipped_step(best)
        version = digest((record.id, best.id, step, record.best_score(best)))
        scores = _summary("model", record.shipped_scores(best), step) | _summary(
            "model/test", best.test, step
        )
        model = ShippedModel(weights, version, self._name, best.id, step, scores)
        register_as = self._experiment.config.tracking.register_as
        tag, state = f"{UPLOADED}model", digest((version, register_as, *best.tested.values()))
        if run.tags.get(tag) != state:
            with run.attempt("the model"), self._connection.slow_work():
                uri = log_model(self._connection, run.id, model, register_as)
                run.set_tags({"raysr.model_uri": uri, tag: state})

    def _open_run(self, trial_id: str | None, name: str, known_id: str | None, rewinds: int = 0) -> MlflowRun:
        if trial_id not in self._runs:
            tags = {RUN_TAG: self._record.id, "raysr.format": str(FORMAT), "raysr.style": self._record.style}
            tags |= {"mlflow.user": user_name(), **self._parent_tag} | (
                {TRIAL_TAG: trial_id} if trial_id else {}
            )
            tags |= {REWINDS_TAG: str(rewinds)} if rewinds else {}
            created = self._client.create_run(self._experiment_id, tags=tags, run_name=as_text(name, MAX_KEY))
            self._runs[trial_id] = MlflowRun(self._connection, created)
        self._runs[trial_id].set_tags(self._stage_tags)
        if self._runs[trial_id].id != known_id:
            self._on_run_id(trial_id, self._runs[trial_id].id)
        return self._runs[trial_id]

    def _open_experiment(self, wanted: str) -> str:
        # A deleted experiment keeps its name, and restoring it would bring back every run in it.
        for number in itertools.count(1):
            name = wanted if number == 1 else f"{wanted} ({number})"
            experiment = self._client.get_experiment_by_name(name)
            if experiment is None or experiment.lifecycle_stage == "active":
                break
        if name != wanted:
            log.warning("The MLflow experiment '%s' was deleted, so this run goes in '%s'.", wanted, name)
        if experiment is not None:
            return str(experiment.experiment_id)
        output = self._output.local
        tags = {"mlflow.experimentKind": "custom_model_development"}  # opens the UI on runs, not on traces
        try:
            return str(
                self._client.create_experiment(name, artifact_location(self._connection.uri, output), tags)
            )
        except Exception as error:
            if getattr(error, "error_code", None) == "RESOURCE_ALREADY_EXISTS":
                raise StartOver from error
            raise

    def _find_runs(self, trial_ids: Collection[str]) -> None:
        for found in self._search():
            run, trial_id = MlflowRun(self._connection, found), found.data.tags.get(TRIAL_TAG)
            if found.info.lifecycle_stage != "active":
                self._deleted.add((trial_id, run.tags.get(PARENT_TAG)))
                continue
            # No sync would end an older twin of a run, or a run whose trial is not in result.json.
            is_newest = self._runs.setdefault(trial_id, run) is run
            is_known = trial_id is None or trial_id in trial_ids
            if found.info.status == "RUNNING" and not (is_newest and is_known):
                run.set_tags({"raysr.status": "interrupted"})
                run.set_status("interrupted")

    def _search(self) -> Iterator["Run"]:
        """This folder's runs, deleted ones too, from the newest."""
        from mlflow.entities import ViewType

        query, order, token = f"tags.`{RUN_TAG}` = '{self._record.id}'", ["attributes.start_time DESC"], None
        while True:
            page = self._client.search_runs(
                [self._experiment_id], query, ViewType.ALL, RUNS_PER_PAGE, order, token
            )
            yield from page
            if not (token := page.token):
                return


def _is_complete(run: MlflowRun, status: RunStatus, outcome: object) -> bool:
    return run.tags.get(COMPLETE_TAG) == digest((status, outcome))


def _best_step(trial: TrialRecord) -> str | None:
    step = (trial.best or {}).get("step")
    return None if step is None else str(int(step))


def _send_settings(run: MlflowRun, values: dict[str, Any]) -> None:
    run.set_params(flatten(values))
    plain = json.loads(json.dumps(redact_values(values), default=str))
    run.upload(EXPERIMENT_FILE, yaml.safe_dump(plain, sort_keys=False, allow_unicode=True).encode())


def _send_scoring(run: MlflowRun, facts: dict[str, Any], baseline: Summary | Scores) -> None:
    run.set_tags(flatten(facts, "facts."))
    run.log_points(_summary("baseline", baseline, 0), correcting=True)


def _summary(group: str, scores: Summary | Scores, step: int) -> Points:
    """Only the scores named `<set>/<metric>`: a record repeats the first set's by their bare names."""
    named = {key: value for key, value in scores.items() if "/" in key and value is not None}
    return {(safe_key(f"{group}/{key}"), step): (value, now()) for key, value in named.items()}
