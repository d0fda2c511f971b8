"""What a sweep gives as it goes on, and what that has cost."""

import math
from dataclasses import dataclass, field

from benchmarks.search.curves import Task
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord


@dataclass
class Outcome:
    steps: int = 0
    """Those of all trials together."""
    time: int = 0
    """In steps of one worker."""
    starts: int = 0
    """How often a worker built a trial, which a pause adds to."""
    validations: int = 0
    score: float = -math.inf
    """That of the weights that the sweep would give if it ended now."""
    reached: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each of the task's goals, the steps and the time from which `score` has stayed at or above it."""


class Watch:
    """Keeps an `Outcome`'s score, by the record's own ranking."""

    def __init__(self, task: Task, record: RunRecord, outcome: Outcome) -> None:
        self._task, self._record, self._outcome = task, record, outcome
        self._leader: TrialRecord | None = None
        self._merit: tuple[float, ...] = ()

    def note(self, changed: TrialRecord) -> None:
        record, outcome, merit = self._record, self._outcome, self._record.merit(changed)
        if changed is self._leader and merit < self._merit:
            self._leader = record.ranking()[0]
        elif merit >= self._merit:
            self._leader = changed
        else:
            return
        self._merit, score = record.merit(self._leader), record.shipped_score(self._leader)
        outcome.score = -math.inf if score is None else record.sign * score
        for number, goal in enumerate(self._task.goals):
            if outcome.score >= goal:
                outcome.reached.setdefault(number, (outcome.steps, outcome.time))
            else:
                outcome.reached.pop(number, None)

    @property
    def is_settled(self) -> bool:
        """Whether every goal is reached for good, since only a better score can displace the leader."""
        return len(self._outcome.reached) == len(self._task.goals) and self._record.is_comparable(
            self._leader
        )
