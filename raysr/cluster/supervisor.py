"""The driver's thread between Tune and the crews: it hands out jobs, records reports and restarts trials."""

import itertools
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ray import cloudpickle

from raysr.cluster.early_stopping import EarlyStopper
from raysr.cluster.messages import (
    Advance,
    Command,
    GroupEnded,
    GroupReady,
    Job,
    Overdue,
    Release,
    Reported,
    result_queue,
)
from raysr.cluster.queues import SUPERVISOR, MessageQueues
from raysr.cluster.worker_group import WorkerGroup
from raysr.cluster.worker_pool import WorkerPool
from raysr.config.user_code import definitions_in_main
from raysr.errors import InputError
from raysr.experiment import Experiment
from raysr.launch.run import RunOptions
from raysr.runs.recorder import Recorder
from raysr.sweep.resources import Allocation
from raysr.sweep.search import Search
from raysr.training.reports import Ended, Failure, Saved, Started, Validated

_POLL_SECONDS = 0.5  # to notice a signal. Each poll takes a core from training for a moment
_FAREWELL_SECONDS = 3


@dataclass
class _Trial:
    id: str
    experiment: Experiment
    crew: WorkerGroup | None = None
    serial: int = -1
    started: Started | None = None
    result: dict[str, Any] | None = None
    awaits_verdict: bool = False
    released: bool = False
    restarts: int = 0
    saved_step: int = -1


def pickled_definitions(experiment: Experiment) -> bytes:
    definitions = definitions_in_main(experiment.document.values)
    try:
        return bytes(cloudpickle.dumps(definitions))
    except Exception as error:
        raise InputError(
            f"{', '.join(definitions)} cannot be sent to the workers ({error}). "
            "Let it use no open file or connection of this process, or move it into a module."
        ) from None


class Supervisor:
    def __init__(
        self,
        launch: RunOptions,
        recorder: Recorder,
        queues: MessageQueues,
        pool: WorkerPool,
        *,
        search: Search,
        judge: EarlyStopper,
        allocation_of: Callable[[Experiment], Allocation],
        marker: bytes | None,
    ) -> None:
        self._launch = launch
        self._recorder = recorder
        self._queues = queues
        self._pool = pool
        self._search = search
        self._judge = judge
        self._allocation_of = allocation_of
        self._marker = marker
        self._definitions = pickled_definitions(launch.experiment)
        self._trials: dict[str, _Trial] = {}
        self._serials = itertools.count()
        self._interrupting = False
        self._closing = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._serve, daemon=True)

    @property
    def stopping(self) -> bool:
        ended = self._recorder.input_error or self._recorder.record.ended_by
        return bool(self._launch.stop or self._closing or self._error or ended)

    def start(self, crews: int) -> None:
        """Crews start while Tune does."""
        for params in itertools.islice(self._recorder.remaining.values(), crews):
            self._pool.hire(self._allocation_of(self._launch.experiment.for_trial(params)))
        self._thread.start()

    def finish(self, *, wait: bool) -> None:
        """Interrupt what still runs and let the workers go. `wait` lets the trials save first."""
        self._closing = True
        try:
            if wait:
                self._thread.join()
        finally:
            self._pool.abandon(_FAREWELL_SECONDS if wait else 0)
        if self._error is not None:
            raise self._error

    def _serve(self) -> None:
        while not (self._closing and not self._trials and not self._pool.crews):
            try:
                messages = self._queues.take(SUPERVISOR, _POLL_SECONDS)
            except Exception as error:  # Ray itself is gone, which Tune notices too
                self._error = self._error or error
                return
            for message in (*messages, None):
                try:
                    self._handle(message)
                except Exception as error:  # go on serving, so that the other trials can save
                    self._error = self._error or error

    def _handle(self, message: object) -> None:
        match message:
            case Advance(trial_id):
                self._advance(trial_id)
            case Overdue(trial_id) if not self.stopping:
                self._advance(trial_id)
                if trial_id in self._trials:
                    self._end(self._trials[trial_id], Ended("stopped"))
            case Release(trial_id) if trial_id in self._trials:
                self._trials[trial_id].released = True
                self._command(self._trials[trial_id], "stop")
            case Reported(serial):
                for trial in [trial for trial in self._trials.values() if trial.serial == serial]:
                    self._take_report(trial, message)
            case GroupReady(number):
                self._pool.welcome(number)
            case GroupEnded():
                self._bury(message)
            case None:
                self._recorder.check_budget()
                self._interrupt() if self.stopping else self._dispatch()
                wanted = 0 if self.stopping else self._search.upcoming + len(self._waiting())
                self._pool.keep_idle(wanted, self._busy())
                self._pool.watch_placement()

    def _advance(self, trial_id: str) -> None:
        if trial_id in self._trials:
            if self._trials[trial_id].awaits_verdict:
                self._command(self._trials[trial_id], "continue")
        elif self._search.claim(trial_id):
            if self.stopping:
                return self._queues.put(result_queue(trial_id), {"done": True})
            trial = self._trials[trial_id] = _Trial(trial_id, self._launch.experiment)
            try:
                trial.experiment = self._launch.experiment.for_trial(self._recorder.remaining[trial_id])
            except InputError as error:  # values that are each valid can still clash
                self._recorder.begin_trial(trial_id, trial.experiment.values)
                return self._end(trial, Ended("failed", Failure(str(error))))
            self._recorder.begin_trial(trial_id, trial.experiment.values)

    def _command(self, trial: _Trial, verdict: Any) -> None:
        trial.awaits_verdict = False
        if trial.crew is not None:
            trial.crew.tell(Command(trial.serial, verdict))

    def _busy(self) -> set[WorkerGroup | None]:
        return {trial.crew for trial in self._trials.values()}

    def _waiting(self) -> list[_Trial]:
        return [trial for trial in self._trials.values() if trial.crew is None]

    def _dispatch(self) -> None:
        waiting, recorder = self._waiting(), self._recorder
        wanted = [self._allocation_of(trial.experiment) for trial in waiting]
        for trial, crew in zip(waiting, self._pool.match(wanted, self._busy()), strict=True):
            if crew is None:
                continue
            trial.crew, trial.serial, trial.started = crew, next(self._serials), None
            job = Job(
                serial=trial.serial,
                document=trial.experiment.document,
                source_folder=trial.experiment.folder,
                definitions=self._definitions,
                run_folder=recorder.folder,
                marker=self._marker,
                trial_id=trial.id,
                resume_from=recorder.resume_from,
                waits_for_verdicts=self._judge.may_stop_trials,
                round_after=recorder.record.round_step if self._search.in_rounds else None,
            )
            crew.tell(job)
            if trial.released:
                self._command(trial, "stop")

    def _interrupt(self) -> None:
        if not self._interrupting and self._launch.stop:
            self._recorder.notice("Saving and stopping. Another Ctrl-C stops at once, without saving.")
        for trial in list(self._trials.values()):
            if not self._interrupting:
                self._command(trial, "interrupt")
            if trial.started is None:  # it has nothing to save, and its workers may be long in coming
                self._end(trial, Ended("interrupted"))
        self._interrupting = True

    def _take_report(self, trial: _Trial, message: Reported) -> None:
        report = message.report
        if isinstance(report, Ended):
            if not message.crew_survives and trial.crew is not None:
                self._pool.retire(trial.crew)
            lost = report.failure is not None and report.failure.kind == "lost"
            round_over = report.status == "interrupted" and self._search.in_rounds and not self.stopping
            return self._restart(trial, report) if lost else self._end(trial, None if round_over else report)
        self._recorder.report(trial.id, report)  # first, since Tune may at once ask for the next values
        if isinstance(report, Started):
            trial.started = report
            self._search.see_start(trial.id, trial.experiment.in_steps(report.steps_per_epoch))
        elif isinstance(report, Saved) and report.step > trial.saved_step:
            trial.saved_step, trial.restarts = report.step, 0
        elif isinstance(report, Validated) and trial.started is not None:
            trial.result = self._judge.result(trial.experiment, report, trial.started.steps_per_epoch)
            if report.step < trial.started.steps and not trial.released:
                trial.awaits_verdict = self._judge.may_stop_trials
                self._queues.put(result_queue(trial.id), trial.result)

    def _bury(self, ended: GroupEnded) -> None:
        self._pool.bury(ended)
        for trial in list(self._trials.values()):
            if trial.crew is not None and trial.crew.number == ended.crew:
                cause = (
                    "a worker died; its node may be gone, or the system may have killed it for lack of memory"
                )
                self._restart(trial, Ended("failed", Failure(cause, "lost", traceback=ended.error or "")))

    def _restart(self, trial: _Trial, ended: Ended) -> None:
        limit = trial.experiment.config.resources.max_restarts
        if self.stopping:
            return self._end(trial, Ended("interrupted"))
        if trial.restarts >= limit:
            return self._end(trial, ended)
        trial.restarts += 1
        trial.crew, trial.serial, trial.started, trial.awaits_verdict = None, -1, None, False
        since = f"step {trial.saved_step}" if trial.saved_step >= 0 else "its last checkpoint"
        self._recorder.notice(f"{trial.id} lost a worker; restart {trial.restarts} of {limit} from {since}")

    def _end(self, trial: _Trial, ended: Ended | None) -> None:
        """None ends only this round of the trial."""
        del self._trials[trial.id]
        last = {**(trial.result or {self._recorder.record.metric: math.nan}), "done": True}
        failure = ended.failure if ended else None
        try:
            if ended is not None:
                self._recorder.report(trial.id, ended)
        finally:
            if not trial.released:
                self._queues.put(result_queue(trial.id), failure.message if failure else last)
