"""The listener that records a run in MLflow."""

import copy
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from raysr.experiment.load import Experiment
from raysr.records.listener import Listener
from raysr.records.reports import LIVE, Ended, Measured, Report, Saved, Started
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord
from raysr.redaction import redact
from raysr.tracking.connection import Connection, StartOver, is_temporary, reason, set_mlflow_defaults
from raysr.tracking.naming import StageOf
from raysr.tracking.provenance import code_tags
from raysr.tracking.sync import Sync, TrialState, now

log = logging.getLogger(__name__)


class Tracker(Listener):
    """Notes which trials have changed, and syncs those to MLflow from a thread, every `interval` seconds.

    The listener's methods only take notes, so training never waits for MLflow. `on_run_id` is called on
    the thread with a trial's id (None for a sweep's parent) and the id of its MLflow run. `git_tags`
    replaces the commit of the experiment's folder.
    """

    def __init__(
        self,
        experiment: Experiment,
        uri: str,
        on_run_id: Callable[[str | None, str], None],
        git_tags: dict[str, str] | None = None,
        interval: float = 5.0,
        stage_of: StageOf | None = None,
    ) -> None:
        set_mlflow_defaults()
        self._experiment = experiment
        self._connection = Connection(uri)
        self._on_run_id = on_run_id
        self._git_tags = git_tags
        self._stage_of = stage_of
        self._code_tags: dict[str, str] = {}
        self._interval = interval
        self._record: RunRecord | None = None
        self._trials: dict[str, TrialState] = {}
        self._changed: set[str | None] = set()
        """The trials to sync. None is the run as a whole."""
        self._lock = threading.Lock()
        """Guards the three above."""
        self._sync: Sync | None = None
        self._down_since: float | None = None
        self._thread = threading.Thread(target=self._keep_syncing, name="raysr-mlflow", daemon=True)
        self._closing = threading.Event()
        self._given_up = False

    def run_began(self, run: RunRecord) -> None:
        if run.status == "running":  # otherwise there is nothing to train, and `run_ended` follows at once
            self._note_run(run)

    def status_changed(self, run: RunRecord) -> None:
        self._note_run(run)

    def run_ended(self, run: RunRecord) -> None:
        self._note_run(run)

    def trial_began(self, trial: TrialRecord, values: dict[str, Any]) -> None:
        with self._lock:
            self._note_trial(trial.model_copy(deep=True)).values = copy.deepcopy(values)

    def trial_reported(self, trial: TrialRecord, report: Report) -> None:
        with self._lock:
            if isinstance(report, Measured):
                self._trials[trial.id].buffer.append((report, now()))
                self._changed.add(trial.id)
            elif isinstance(report, Started | Saved):
                self._note_trial(trial.model_copy(deep=True)).saved_step = report.step
            elif isinstance(report, Ended):
                self._note_trial(trial.model_copy(deep=True))

    def _note_run(self, run: RunRecord) -> None:
        with self._lock:
            self._record = run.model_copy(deep=True)
            self._changed.add(None)
            for trial in self._record.trials:
                self._note_trial(trial)

    def _note_trial(self, trial: TrialRecord) -> TrialState:
        state = self._trials.setdefault(trial.id, TrialState(trial))
        state.record = trial
        self._changed.add(trial.id)
        return state

    def start(self) -> None:
        self._thread.start()

    def close(self, patience: float = 30.0) -> None:
        """Wait for the last sync, but no longer than `patience` seconds without progress."""
        began = time.monotonic()
        self._closing.set()
        while self._thread.is_alive() and not self._given_up:
            self._thread.join(0.05)
            self._given_up = time.monotonic() - max(began, self._connection.last_progress) > patience
        if self._record is not None and (
            self._thread.is_alive() or not self._sync or self._connection.refused
        ):
            log.warning("MLflow lacks some records. They wait on disk: run the same command to send them.")

    def _keep_syncing(self) -> None:
        pause = self._interval
        while not self._given_up:
            last_round = self._closing.is_set()
            if self.sync() and last_round:
                return
            pause = self._interval if self._sync else min(2 * pause, 6 * self._interval)
            if last_round or self._record is None:
                time.sleep(self._interval / 20)
            else:
                self._closing.wait(pause)

    def sync(self) -> bool:
        """Send what has changed. False if that was cut short, and trying again soon may help."""
        try:
            self._send_changes()
        except Exception as error:
            self._sync = None
            if is_temporary(error):
                self._note_outage(error)
            elif not isinstance(error, StartOver):
                self._connection.warn_refused("this run", error)
                return True
            return False
        if self._down_since is not None:
            topic, self._down_since = {"topic": ("mlflow is back", self._down_since)}, None
            log.warning("MLflow at %s is back and has caught up.", redact(self._connection.uri), extra=topic)
        return True

    def _send_changes(self) -> None:
        with self._lock:
            if (record := self._record) is None:
                return
            if self._connection.refused and record.status not in LIVE:
                self._sync = None  # at the end, what was refused gets one more try
            changed, self._changed = self._changed if self._sync else {None, *self._trials}, set()
            trials = {key: copy.copy(self._trials[key]) for key in sorted(filter(None, changed))}
        if self._sync is None:
            self._code_tags = self._code_tags or code_tags(self._experiment.folder, self._git_tags)
            self._sync = Sync(
                self._connection,
                self._experiment,
                record,
                trials,
                self._code_tags,
                self._note_run_id,
                self._stage_of,
            )
        self._sync.send(trials.values(), record if None in changed else None)

    def _note_run_id(self, trial_id: str | None, run_id: str) -> None:
        if not self._given_up:
            self._on_run_id(trial_id, run_id)

    def _note_outage(self, error: BaseException) -> None:
        self._down_since = self._down_since or time.monotonic()
        while (cause := error.__cause__ or error.__context__) is not None:
            error = cause
        log.warning(
            f"MLflow at {redact(self._connection.uri)} is not available ({reason(error)}). Training goes on; "
            "its records will be sent when MLflow is back, or when the same command is run again.",
            extra={"topic": ("mlflow is down", self._down_since)},
        )
