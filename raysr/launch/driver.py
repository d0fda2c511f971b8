"""The driver: it feeds events to the sweep's state machine, and carries out the actions."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from raysr.errors import InputError, RunError
from raysr.launch.opening.repair import catch_up_stopped
from raysr.launch.preflight import Tried, tried_as
from raysr.records.folder import RESULT_FILE, RunFolder
from raysr.records.history import read_history
from raysr.records.listener import Listener
from raysr.records.reports import Ended, Validated
from raysr.records.requests import read_requests
from raysr.records.trial import TrialRecord
from raysr.records.writer import RecordWriter
from raysr.storage.patience import QUICK, Patience
from raysr.sweep import events as ev
from raysr.sweep.schedulers import TrialResults
from raysr.sweep.state import Sweep
from raysr.system.signals import StopRequest
from raysr.training.options import TrialOptions

log = logging.getLogger(__name__)

_REQUEST_SECONDS = 0.5
_REMOTE_REQUEST_SECONDS = 3

Engine = Callable[[ev.Action], ev.Event | None]
"""Carries out an action that concerns the dispatcher or the workers, and gives its answer if it has one."""


class Driver:
    """Gives a `Sweep` the clock, the run folder and the listeners. Any thread may call it."""

    clock = staticmethod(time.monotonic)

    def __init__(self, sweep: Sweep, stop: StopRequest, options: TrialOptions, tried: Tried) -> None:
        self.sweep = sweep
        self.folder = sweep.experiment.run_folder
        self.options = options
        self._tried = tried
        self.engine: Engine = lambda action: None
        self._listeners: Sequence[Listener] = ()
        self.stop = stop
        self._heeds_stop = True
        self._lock = threading.RLock()
        self._writer = RecordWriter(sweep.record, self.folder)
        self._unsaved: deque[str] = deque()
        """Trials that another thread has changed, and that the next write takes along."""

    @contextmanager
    def running(self, listeners: Sequence[Listener]) -> Iterator[None]:
        """Begin the run, and end it with the block. An error that has stopped the sweep is raised then."""
        sweep, self._listeners = self.sweep, listeners
        self.save(QUICK)
        for listener in listeners:
            listener.run_began(sweep.record)
        failed = False
        try:
            with self._taking_requests():
                yield
        except Exception:
            failed = True
            raise
        finally:
            with self._lock:
                self.engine, self._heeds_stop = lambda action: None, False
                self.send(ev.End(failed or sweep.error is not None))
                for listener in listeners:
                    listener.run_ended(sweep.record)
                if sweep.error is None:
                    self._writer.tidy()
        if sweep.error is not None:
            raise sweep.error

    @contextmanager
    def _taking_requests(self) -> Iterator[None]:
        """A thread looks for those of `raysr trials`, so that no event waits for the storage's answer."""
        ended, record = threading.Event(), self.sweep.record

        def look() -> None:
            while not ended.wait(_REQUEST_SECONDS if self.folder.local else _REMOTE_REQUEST_SECONDS):
                try:
                    requests = read_requests(self.folder, record.answers)
                except (InputError, RunError, OSError) as error:
                    log.warning(
                        "`raysr trials` is not heard for now: %s", error, extra={"topic": ev.Requests}
                    )
                    continue
                if requests or record.answers:
                    self.send(ev.Requests(requests))

        if record.kind == "sweep" and self.sweep.remaining:
            threading.Thread(target=look, name="raysr-requests", daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def send(self, *events: ev.Event) -> None:
        """Events that come together share one write of the record, so a busy driver catches up."""
        with self._lock:
            pending = list(events)
            if self.stop and self._heeds_stop:
                log.warning("Saving and stopping. Another Ctrl-C or SIGTERM stops at once, without saving.")
                self._heeds_stop, pending = False, [ev.Stop(), *pending]
            while pending:
                now = self.clock()
                pending = self._perform_all([each for e in pending for each in self.sweep.handle(e, now)])
            if self.clock() >= self._writer.due_at:
                self._perform(ev.SaveRecord(required=False, trials=()))

    def _perform_all(self, actions: list[ev.Action]) -> list[ev.Event]:
        saves = [action for action in actions if isinstance(action, ev.SaveRecord)]
        answers: list[ev.Event] = []
        failed = False
        save = [_as_one(saves)] if saves else []
        for action in (*save, *(action for action in actions if not isinstance(action, ev.SaveRecord))):
            if failed and isinstance(action, ev.RunTrial):  # its values may not be on record
                continue
            try:
                answers += filter(None, [self._perform(action)])
            except Exception as error:  # go on, so that the running trials can save
                self.sweep.error, failed = self.sweep.error or error, True
        return [*answers, ev.Stop()] if failed else answers

    def _perform(self, action: ev.Action) -> ev.Event | None:
        match action:
            case ev.SaveRecord(required=True):
                self.save(trials=action.trials)
            case ev.SaveRecord():
                try:
                    self.save(Patience(0), action.trials)
                except RunError as unwritten:  # the next write makes up for it
                    log.warning("%s is behind for now: %s", RESULT_FILE, unwritten.__cause__ or unwritten)
            case ev.ShowBegin(trial, experiment):
                for listener in self._listeners:
                    listener.trial_began(trial, experiment.values)
            case ev.ShowReport(trial, report):
                if isinstance(report, Ended) and catch_up_stopped([trial], self.folder):
                    self.save(trials=[trial.id])
                if isinstance(report, Ended) and report.failure and report.failure.traceback:
                    try:
                        RunFolder(self.folder).trial(trial.id).error.write(report.failure.traceback.encode())
                    except RunError as unwritten:  # a full disk must not hide the failure itself
                        log.warning("%s", unwritten)
                for listener in self._listeners:
                    listener.trial_reported(trial, report)
            case ev.ShowStatus():
                for listener in self._listeners:
                    listener.status_changed(self.sweep.record)
            case ev.CopyCheckpoints(step, parents):
                run = RunFolder(self.folder)
                for name, parent in parents.items():
                    source, patience = run.trial(parent).checkpoint(step), self._patience()
                    checkpoint = patience.retry(f"read {source}", source.read)
                    run.trial(name).inherited_checkpoint(step).write(checkpoint, patience)
                return ev.CheckpointsCopied()
            case _:
                return self.engine(action)
        return None

    def save(self, patience: Patience | None = None, trials: Collection[str] | None = None) -> None:
        """`trials` are those that have changed, or None if any may have."""
        with self._lock:
            names = {*(trials or ()), *(self._unsaved.popleft() for _ in range(len(self._unsaved)))}
            changed = None if trials is None else [self.sweep.trials[name] for name in names]
            self._writer.write(changed, self.clock(), patience or self._patience())

    def _patience(self) -> Patience:
        """An outage is waited out, unless the run has failed already."""
        return QUICK if self.sweep.error else Patience(interrupted=lambda: bool(self.stop))

    def options_for(self, job: ev.RunTrial) -> TrialOptions:
        trial = self.sweep.experiment.for_trial(self.sweep.trials[job.trial].params)
        found = self._tried.get(tried_as(job.trial, trial))
        return replace(
            self.options, round_after=job.round_after, rehearsed=found.rehearsed if found else None
        )

    def stored_results(self, trial: TrialRecord) -> Iterator[dict[str, Any]]:
        """A trial's saved validations, as a scheduler sees them."""
        if trial.steps_per_epoch:
            experiment = self.sweep.experiment
            results = TrialResults(experiment, experiment.for_trial(trial.params), trial.steps_per_epoch)
            history = read_history(self.folder / trial.id)
            yield from (results.of(each) for each in history if isinstance(each, Validated) and each.step)

    def set_mlflow_run_id(self, trial_id: str | None, run_id: str) -> None:
        (self.sweep.trials[trial_id] if trial_id else self.sweep.record).mlflow_run_id = run_id
        if trial_id:
            self._unsaved.append(trial_id)


def _as_one(saves: list[ev.SaveRecord]) -> ev.SaveRecord:
    whole = any(save.trials is None for save in saves)
    trials = None if whole else tuple(name for save in saves for name in save.trials or ())
    return ev.SaveRecord(any(save.required for save in saves), trials)
