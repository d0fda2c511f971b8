"""What ends a sweep before its trials run out: its time, its steps, or a score that is good enough."""

import math

from raysr.config.search import TuneConfig
from raysr.records.result import RunRecord
from raysr.records.trial import Limit

_TIME_MARGIN = 1.25
"""The trial that is finished can be slower than the mean."""


def hold_at_limit(record: RunRecord) -> None:
    """The trials that have steps left are stopped for as long as a limit has ended the sweep."""
    for trial in record.included:
        if record.ended_by and trial.status == "interrupted":
            trial.status, trial.stopped_by = "stopped", record.ended_by
        elif not record.ended_by and trial.stopped_by and not trial.pruned:  # the limit was raised
            trial.status, trial.stopped_by = "interrupted", None


class Budget:
    """Keeps `seconds`, the pace and `ended_by` of the record. They count all commands of the sweep."""

    def __init__(self, record: RunRecord, tune: TuneConfig) -> None:
        self._record = record
        self._tune = tune
        self._steps = record.steps
        self._zero: float | None = None
        record.ended_by = None
        for trial in record.included:
            if trial.status != "failed" and trial.best:
                self.note_score(record.ranked_score(trial))
        self.check(now=0)
        hold_at_limit(record)

    @property
    def deadline(self) -> float:
        """When the time runs out, on the clock of the events."""
        return math.inf if self._zero is None else self._zero + (self._tune.time_budget or math.inf)

    def start_clock(self, now: float) -> None:
        """Called when a trial trains, so that the start of Ray and the wait for nodes are free."""
        if self._zero is None:
            self._zero = now - self._record.seconds

    def count(self, steps: int) -> None:
        self._steps += steps

    def note_pace(self, steps: int, seconds: float) -> None:
        self._record.timed_steps += steps
        self._record.timed_seconds = round(self._record.timed_seconds + seconds, 3)

    def covers(self, at_once: list[int], then: int = 0) -> bool:
        """Whether enough is left for trials that take so many steps side by side, and then for one more."""
        record, tune = self._record, self._tune
        pace = record.timed_seconds / record.timed_steps if record.timed_steps else 0
        seconds = record.seconds + _TIME_MARGIN * pace * (max(at_once) + then)
        # A step to spare, or the sweep's end would break off the last validation.
        steps = self._steps + sum(at_once) + then + 1
        return seconds <= (tune.time_budget or math.inf) and steps <= (tune.step_budget or math.inf)

    def note_score(self, score: float | None) -> None:
        target, record = self._tune.target, self._record
        if target is not None and score is not None and record.sign * score >= record.sign * target:
            record.ended_by = record.ended_by or "target"

    def check(self, now: float) -> Limit | None:
        record, tune = self._record, self._tune
        if self._zero is not None:
            record.seconds = round(now - self._zero, 2)
        if not record.ended_by and tune.time_budget and record.seconds >= tune.time_budget:
            record.ended_by = "time_budget"
        if not record.ended_by and tune.step_budget and self._steps >= tune.step_budget:
            record.ended_by = "step_budget"
        return record.ended_by
