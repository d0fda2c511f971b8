"""The listener that records a run in MLflow."""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from raysr.runs.listener import Listener
from raysr.runs.record import RunRecord, TrialRecord
from raysr.storage.paths import StoredPath
from raysr.tracking.courier import Courier
from raysr.tracking.drafts import SweepDraft, TrialDraft, now
from raysr.tracking.failures import Warnings
from raysr.tracking.model import ModelDraft, ModelOptions
from raysr.tracking.naming import digest
from raysr.tracking.provenance import git_tags
from raysr.tracking.store import artifact_location
from raysr.training.reports import Ended, Logged, Notice, Pictured, Report, Saved, Started, Validated


class Tracker(Listener):
    """Listener calls copy and enqueue. The `_apply` methods and all callbacks run on a background thread.

    `folder` is the run folder and `values` its resolved file. `trial_values` gives the resolved file of
    an earlier command's trial. `on_run_id` gets a trial's id (None for a sweep) and its MLflow run's.
    """

    def __init__(
        self,
        *,
        uri: str,
        folder: StoredPath,
        values: dict,
        source_folder: Path,
        trial_values: Callable[[TrialRecord], dict],
        on_run_id: Callable[[str | None, str], None],
        warn: Callable[[str], None],
        model: ModelOptions | None = None,
        source_tags: dict[str, str] | None = None,
    ) -> None:
        self._folder = folder
        self._values = copy.deepcopy(values)
        self._trial_values = trial_values
        self._model = model
        self._trials: dict[str, TrialDraft] = {}
        self._sweep: SweepDraft | None = None
        artifacts = artifact_location(uri, folder.local.parent if folder.local else None)
        source = partial(git_tags, source_folder) if source_tags is None else source_tags.copy
        self._courier = Courier(uri, artifacts, source, on_run_id, Warnings(uri, warn))

    def run_began(self, run: RunRecord) -> None:
        self._courier.post(partial(self._apply_run_began, run.model_copy(deep=True)))

    def trial_began(self, trial: TrialRecord, values: dict[str, Any]) -> None:
        trial, values = trial.model_copy(deep=True), copy.deepcopy(values)
        self._courier.post(lambda: self._draft(trial).begin(values))

    def trial_reported(self, trial: TrialRecord, report: Report) -> None:
        if isinstance(report, Saved | Ended):  # the others need only the id and params, which stay
            trial = trial.model_copy(deep=True)
        if not isinstance(report, Notice):
            self._courier.post(partial(self._apply_report, trial, report, now()))

    def run_ended(self, run: RunRecord) -> None:
        self._courier.post(partial(self._apply_run_ended, run.model_copy(deep=True)))

    def close(self, timeout: float) -> bool:
        """Wait for the backlog, at most `timeout` seconds without progress. True if all of it arrived."""
        return self._courier.close(timeout)

    def _apply_run_began(self, run: RunRecord) -> None:
        self._courier.run = run
        if run.kind == "sweep":
            self._sweep = self._courier.drafts[None] = SweepDraft(run, self._values, self._folder)
        for trial in run.trials:
            self._draft(trial).recall(trial, run, self._trial_values)

    def _apply_report(self, trial: TrialRecord, report: Report, timestamp: int) -> None:
        draft = self._draft(trial)
        match report:
            case Started():
                draft.start(report)
            case Logged() | Validated() | Pictured():
                draft.measure(report, timestamp)
            case Saved():
                draft.save(trial, report.step)
            case Ended():
                draft.end(trial, report)

    def _apply_run_ended(self, run: RunRecord) -> None:
        for trial in run.trials:
            if trial.id in self._trials:
                self._draft(trial).settle(trial, trial.status)
            else:
                self._draft(trial).recall(trial, run, self._trial_values)
        if self._sweep is not None:
            self._sweep.end(run, self._courier.run_ids)
            self._sweep.changed = True
        best = next((trial for trial in run.trials if trial.id == run.best_trial), None)
        weights = run.best_weights(self._folder)
        if self._model and best and weights and run.status == "finished":
            version = digest(
                (run.id, best.id, (best.best or {}).get("step", best.steps), run.best_score(best))
            )
            (self._sweep or self._draft(best)).model = ModelDraft(weights, version, self._model.register_as)

    def _draft(self, trial: TrialRecord) -> TrialDraft:
        """The trial's draft, marked as changed."""
        if trial.id not in self._trials:
            if self._courier.run is None:
                raise RuntimeError("a trial was reported before `run_began`")
            draft = TrialDraft(trial, self._courier.run, self._folder)
            self._trials[trial.id] = self._courier.drafts[trial.id] = draft
        self._trials[trial.id].changed = True
        return self._trials[trial.id]
