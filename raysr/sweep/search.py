"""Which trial runs next, and with which values."""

from collections import deque
from collections.abc import Collection
from typing import Any

from raysr.experiment import Experiment
from raysr.runs.plan import Params, trial_id, trial_index
from raysr.runs.recorder import Recorder


class NoMoreProposals(Exception):
    pass


class Proposer:
    """Chooses a new setting's values. This one is random search: it keeps the plan's draw."""

    def propose(self, trial: str, drawn: Params, running: Collection[str]) -> Params | None:
        """None to wait for a running trial."""
        return drawn

    def observe(self, trial: str, result: dict[str, Any]) -> None:
        """A score on the way."""

    def complete(self, trial: str, result: dict[str, Any] | None) -> None:
        """None if the trial failed."""


class Search:
    """Tune's thread takes trials from it and completes them; the supervisor's claims them."""

    in_rounds = False

    def __init__(self, recorder: Recorder, proposer: Proposer) -> None:
        self.proposer = proposer
        self._recorder = recorder
        self._queue = deque(recorder.remaining)
        self._running: set[str] = set()
        self._unclaimed: set[str] = set()
        tune = recorder.experiment.config.tune
        self._seeds = tune.seeds if tune and recorder.record.kind == "sweep" else 1

    @property
    def upcoming(self) -> int:
        """How many trials will still need a crew."""
        return len(self._queue) + len(self._unclaimed)

    @property
    def exhausted(self) -> bool:
        return not self._queue

    def take(self) -> str | None:
        """The next trial, whose values are then in `recorder.remaining`. None if there is none just now."""
        if not self._queue:
            return None
        trial = self._queue[0]
        try:
            params = self._params(trial)
        except NoMoreProposals:
            self._recorder.record.planned_trials -= len(self._queue)
            self._queue.clear()
            return None
        if params is None:
            return None
        self._recorder.remaining[trial] = params
        self._running.add(trial)
        self._unclaimed.add(trial)
        return self._queue.popleft()

    def claim(self, trial: str) -> bool:
        """True once for each time that the trial was taken."""
        unclaimed = trial in self._unclaimed
        self._unclaimed.discard(trial)
        return unclaimed

    def see_start(self, trial: str, experiment: Experiment) -> None:
        """Its workers have read the data, so `experiment` has its epochs in steps."""

    def complete(self, trial: str, result: dict[str, Any] | None) -> None:
        if trial in self._running:
            self._running.remove(trial)
            self.proposer.complete(trial, result)

    def _params(self, trial: str) -> Params | None:
        recorder, index = self._recorder, trial_index(trial)
        if (begun := recorder.trial(trial)) is not None:
            return begun.params
        drawn, first = recorder.remaining[trial], trial_id(index - index % self._seeds)
        if first != trial:  # a repeat of a setting
            leader = recorder.trial(first)
            return (leader.params if leader else recorder.remaining[first]) | {"seed": drawn["seed"]}
        return self.proposer.propose(trial, drawn, self._running) if index else drawn
