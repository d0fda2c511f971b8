"""`raysr trials`: handing a request to the command that holds a sweep's folder, or else answering it here."""

import time
from contextlib import ExitStack
from dataclasses import dataclass

from raysr.errors import InputError
from raysr.launch.opening.folder import has_learned
from raysr.launch.opening.repair import catch_up_stopped
from raysr.launch.opening.requests import answer_requests
from raysr.records.folder import parent_of
from raysr.records.lock import is_locked, locked
from raysr.records.requests import Request
from raysr.records.result import Answer, RunRecord
from raysr.records.stages import Run, StageList
from raysr.storage.paths import StoredPath, near
from raysr.sweep.budget import hold_at_limit

_ANSWER_SECONDS = 90  # longer than a killed command's claim on an object store seems alive
_QUEUED_SECONDS = 10  # a run that waits for a worker to check its input reads no request
_SAVE_SECONDS = 120
_LOOK_SECONDS = 0.25
_REMOTE_LOOK_SECONDS = 1
_FOR_A_SINGLE_RUN = "Ctrl-C or `raysr jobs stop` ends a single run with a checkpoint."


@dataclass(frozen=True)
class Outcome:
    """How a request went."""

    answer: str | None
    """None if the live command has not got to it. It then waits in the folder."""
    record: RunRecord
    live: bool


@dataclass(frozen=True)
class SteeredSweep:
    """The sweep that a RUN argument means."""

    folder: StoredPath
    whole: StoredPath
    """The run's folder. That is another where the sweep is a stage."""

    @classmethod
    def find(cls, place: StoredPath) -> "SteeredSweep":
        """Of a run in stages, that is the stage that trains or trained last."""
        run = Run.read(place)
        if run.latest is None:
            raise InputError(f"no stage of {near(place)} has begun yet")
        if run.begun[run.latest].kind != "sweep":
            sweeps = [near(run.folder_of(name)) for name, each in run.begun.items() if each.kind == "sweep"]
            advice = f"Name the stage that is one: {', '.join(sweeps)}" if sweeps else _FOR_A_SINGLE_RUN
            raise InputError(f"{near(run.folder_of(run.latest))} is no sweep. {advice}")
        if run.has_stages:
            return cls(run.folder_of(run.latest), place)
        above = StageList.find(parent_of(place)) if parent_of(place).name else None
        return cls(place, parent_of(place) if above and place.name in above.stages else place)

    def steer(self, request: Request) -> Outcome:
        """A request that cannot be met is refused before it is written."""
        record = RunRecord.read(self.folder)
        self._check_stages(record)
        answer_requests(record, self.folder, [request])
        _text_of(record.answers[request.name])
        if not is_locked(self.whole):
            return self._answer_here(request)
        request.write(self.folder)
        try:
            outcome = self._hand_over(request)
        except InputError:
            request.delete(self.folder)
            raise
        if outcome.answer is not None:
            request.delete(self.folder)
        return outcome

    def _check_stages(self, record: RunRecord) -> None:
        """The winner of a finished stage must stay the one that later stages have taken."""
        if self.whole == self.folder or record.status != "finished":
            return
        run, name = Run.read(self.whole), self.folder.name
        for later, begun in run.begun.items():
            start, place = run.start_of(later), run.folder_of(later)
            if name in (start.source, start.best_of) and has_learned(begun, place):
                raise InputError(
                    f"the stage '{later}' has begun from '{name}', so the trials of '{name}' are fixed. "
                    f"To train '{later}' anew, move {near(place)} away first."
                )
        if not is_locked(self.folder) and is_locked(self.whole):
            raise InputError(
                f"the stage '{name}' has finished, and the run's command has gone on. Interrupt that first."
            )

    def _hand_over(self, request: Request) -> Outcome:
        began = time.monotonic()
        while True:
            live, record = is_locked(self.whole), self._look()
            if request.name in record.answers:
                text = _text_of(record.answers[request.name])
                return Outcome(text, self._when_saved(request.stop), live)
            self._check_stages(record)
            if not live:
                return self._answer_here(request)
            if time.monotonic() - began > (_QUEUED_SECONDS if record.status == "queued" else _ANSWER_SECONDS):
                return Outcome(None, record, live)

    def _look(self) -> RunRecord:
        time.sleep(_LOOK_SECONDS if self.folder.local else _REMOTE_LOOK_SECONDS)
        return RunRecord.read(self.folder)

    def _when_saved(self, names: list[str]) -> RunRecord:
        deadline, record = time.monotonic() + _SAVE_SECONDS, RunRecord.read(self.folder)
        while time.monotonic() < deadline and is_locked(self.folder):
            if all(trial.done or trial.status == "failed" for trial in record.trials if trial.id in names):
                return record
            record = self._look()
        return RunRecord.read(self.folder)

    def _answer_here(self, request: Request) -> Outcome:
        with ExitStack() as held:
            for folder in dict.fromkeys([self.whole, self.folder]):
                held.enter_context(locked(folder, on_lost=lambda: None))
            record = RunRecord.read(self.folder)
            answer_requests(record, self.folder, [request])
            text = _text_of(record.answers[request.name])
            catch_up_stopped(record.trials, self.folder)
            hold_at_limit(record)
            record.conclude(failed=record.status == "failed" and not request.add, keep_checkpoints=None)
            record.write(self.folder)
        return Outcome(text, record, live=False)


def _text_of(answer: Answer) -> str:
    if answer.refused:
        raise InputError(answer.text)
    return answer.text
