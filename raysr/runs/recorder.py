"""Keeps `result.json` true as reports arrive, and passes them on to listeners."""

import threading
from collections.abc import Sequence
from typing import Any

from raysr.config.composition import under_any
from raysr.errors import InputError
from raysr.experiment import Experiment
from raysr.redaction import redact
from raysr.runs.budget import Budget
from raysr.runs.folder import changed_scoring
from raysr.runs.listener import Listener
from raysr.runs.plan import Plan
from raysr.runs.record import Inheritance, RunRecord, Summary, TrialRecord
from raysr.storage.paths import StoredPath
from raysr.training.reports import Ended, Failure, Logged, Notice, Report, Saved, Scores, Started, Validated


def summarise(scores: Scores, step: int | None = None) -> Summary:
    summary: Summary = {} if step is None else {"step": step}
    for score, value in scores.items():
        summary.setdefault(score.rpartition("/")[2], value)
    return summary | scores


class Recorder:
    """Safe to call from any thread."""

    def __init__(
        self, experiment: Experiment, record: RunRecord, plan: Plan, resume_from: StoredPath | None = None
    ) -> None:
        self.experiment = experiment
        self.resume_from = resume_from
        self.record = record
        self.folder = experiment.run_folder
        self.listeners: Sequence[Listener] = ()
        self.input_error: InputError | None = None
        """Set when a trial finds a fault in the input that every other trial would find too."""
        self._trials = {trial.id: trial for trial in record.trials}
        self._first_trial = next(iter(plan))
        varying = (*experiment.config.scoring_keys, "data")
        self._facts_must_hold = any(trial.best for trial in record.trials) and not any(
            under_any(key, varying) for key in plan[self._first_trial]
        )
        self._said: set[str] = set()
        self._lock = threading.RLock()
        self._budget = Budget(record, experiment.config.tune)
        done = {trial.id for trial in record.trials if trial.done}
        planned = {} if record.ended_by else plan | {trial.id: trial.params for trial in record.trials}
        self.remaining: Plan = {trial: params for trial, params in planned.items() if trial not in done}
        """What this command has to run."""

    def trial(self, trial_id: str) -> TrialRecord | None:
        """None until it has begun."""
        return self._trials.get(trial_id)

    def check_budget(self) -> None:
        with self._lock:
            if limit := self._budget.check():
                self.notice(f"tune.{limit} is reached, so the sweep ends")

    def close_round(
        self, step: int, *, heirs: dict[str, Inheritance] | None = None, stopped: Sequence[str] = ()
    ) -> None:
        """In one write, so that a crash never leaves half a decision."""
        with self._lock:
            self.record.round_step = step
            for trial_id in stopped:
                self._tell(self._trials[trial_id], Ended("stopped"))
            for trial_id, change in (heirs or {}).items():
                self._trials[trial_id].lineage.append(change)
                self._trials[trial_id].params = change.params
                self.notice(f"{trial_id} goes on from {change.parent}'s checkpoint of step {step}")
            self._write()

    def begin(self, listeners: Sequence[Listener]) -> None:
        with self._lock:
            self.listeners = listeners
            if self.remaining:
                self.record.status = "running"
            self._write()
            for listener in listeners:
                listener.run_began(self.record)

    def begin_trial(self, trial_id: str, values: dict[str, Any]) -> None:
        with self._lock:
            if trial_id not in self._trials:
                self._trials[trial_id] = TrialRecord(id=trial_id, params=self.remaining[trial_id])
                self.record.trials.append(self._trials[trial_id])
                self.record.trials.sort(key=lambda trial: (len(trial.id), trial.id))
            trial = self._trials[trial_id]
            trial.status, trial.error = "running", None
            self._write()
            for listener in self.listeners:
                listener.trial_began(trial, values)

    def report(self, trial_id: str, report: Report) -> None:
        if isinstance(report, Notice):
            return self.notice(report.text)
        with self._lock:
            self._tell(self._trials[trial_id], report)
            if isinstance(report, Started | Saved | Ended):
                self._write()

    def _tell(self, trial: TrialRecord, report: Report) -> None:
        if report == Ended("interrupted") and self.record.ended_by:
            report, trial.stopped_by = Ended("stopped"), self.record.ended_by
        self._apply(trial, report)
        for listener in self.listeners:
            listener.trial_reported(trial, report)

    def _apply(self, trial: TrialRecord, report: Report) -> None:
        match report:
            case Started():
                self._budget.start_clock()
                trial.steps, trial.planned_steps = report.step, report.steps
                trial.steps_per_epoch = report.steps_per_epoch
                if self.record.kind == "sweep" and self.record.scored_otherwise(report.facts):
                    if self._facts_must_hold:  # on a cluster, only a worker can tell
                        self.input_error = changed_scoring(self.record, report.facts, self.folder)
                        return
                    self.notice("trials were scored on different data or by different rules: rank with care")
                if not self.record.baseline or trial.id == self._first_trial:
                    self.record.baseline, self.record.facts = summarise(report.baseline), report.facts
            case Logged():
                trial.steps = report.step
            case Validated():
                trial.steps, trial.last = report.step, summarise(report.scores, report.step)
                self._budget.see(trial.last.get(self.record.metric))
            case Saved():
                trial.steps = max(trial.steps, report.step)  # training goes on during a save
                trial.skipped_updates = report.skipped_updates
                trial.best = summarise(report.best.scores, report.best.step) if report.best else None
                trial.last = summarise(report.last.scores, report.last.step) if report.last else None
                trial.best_by_score = {
                    score: {"step": step, "value": value}
                    for score, (step, value) in report.best_by_score.items()
                }
                trial.weights = {role: f"{trial.id}/{file}" for role, file in report.weights.items()}
                trial.checkpoints = {role: f"{trial.id}/{file}" for role, file in report.checkpoints.items()}
            case Ended():
                blameless = report.failure is not None and report.failure.kind == "node"
                trial.status = "interrupted" if blameless else report.status
                if report.failure is not None:
                    self._fail(trial, report.failure)

    def _fail(self, trial: TrialRecord, failure: Failure) -> None:
        error = self.experiment.locate(InputError(failure.message, failure.key))
        trial.error = str(error)
        if failure.kind == "node" or (failure.kind == "input" and trial.id == self._first_trial):
            self.input_error = error
        if failure.traceback:
            try:
                (self.folder / trial.id / "error.txt").write(failure.traceback.encode())
            except RuntimeError as unwritten:  # a full disk must not hide the failure itself
                self.notice(str(unwritten))

    def notice(self, text: str) -> None:
        """Every trial and rank would say the same things, so each is said once."""
        with self._lock:
            if text not in self._said:
                self._said.add(text)
                for listener in self.listeners:
                    listener.notice(redact(text))

    def set_mlflow_run_id(self, trial_id: str | None, run_id: str) -> None:
        with self._lock:
            (self.record if trial_id is None else self._trials[trial_id]).mlflow_run_id = run_id

    def end(self, *, broken: bool) -> None:
        """`broken`: the command itself failed, whatever its trials did."""
        with self._lock:
            record = self.record
            for trial in record.trials:
                if trial.status == "running":
                    self._tell(trial, Ended("interrupted"))
            self._budget.stop_clock()
            statuses = [trial.status for trial in record.trials]
            expected = len(statuses) if record.ended_by else record.planned_trials
            if broken or statuses.count("failed") == expected:
                record.status = "failed"
            elif "interrupted" in statuses or len(statuses) < expected:
                record.status = "interrupted"
            else:
                record.status = "finished"
            record.choose_best()
            self._mark_losers()
            self._write()
            for listener in self.listeners:
                listener.run_ended(record)

    def _mark_losers(self) -> None:
        """Their checkpoints are deleted later, when MLflow has stopped reading them."""
        record, tune = self.record, self.experiment.config.tune
        if record.status != "finished" or record.kind != "sweep" or not tune or tune.keep_checkpoints is None:
            return
        ranked = sorted(record.ranking(), key=lambda trial: trial.id != record.best_trial)
        front = {candidate.trial for candidate in record.pareto}
        for trial in ranked[tune.keep_checkpoints :]:
            if trial.done and not trial.stopped_by and trial.id not in front:
                trial.pruned, trial.checkpoints = True, {}

    def save(self) -> None:
        with self._lock:
            self._write()

    def _write(self) -> None:
        self.record.choose_best()
        self.record.write(self.folder)
