"""How far a trial has come, and its best scores so far."""

import math
from dataclasses import dataclass, field
from typing import Any

from raysr.metrics.catalog import Direction
from raysr.records.reports import Validated
from raysr.records.scores import ScoreKey


@dataclass
class Progress:
    """A trial's counters and scores. The fields are stored in checkpoints under these names."""

    step: int = 0
    samples: int = 0
    best: Validated | None = None
    last: Validated | None = None
    best_by_score: dict[str, tuple[int, float]] = field(default_factory=dict)
    pictured: int = 0
    improved: int = 0
    """The last step at which the deciding score was strictly better than before."""
    initial: Validated | None = None
    """The scores of the weights that it started from. They are only shown."""
    unannounced: bool = False
    """Whether the callbacks' `on_checkpoint` has yet to run for this step's checkpoint."""
    forked_at: int = 0
    """The step of the other run's checkpoint that it began from."""

    def record_uncounted(self, validated: Validated) -> None:
        """Take in a validation from before `train.judge_from`, which is no best and uses up no patience."""
        self.last, self.improved = validated, validated.step

    def record(self, validated: Validated, directions: dict[str, Direction], deciding: str | None) -> bool:
        """Take in a validation, and say whether its deciding score is the best. Ties go to the later step."""
        self.last = validated
        for score, value in validated.scores.items():
            _, held = self.best_by_score.get(score, (0, math.nan))
            if _reaches(value, held, directions[score]):
                self.best_by_score[score] = (validated.step, value)
        if deciding is None:
            return False
        held = self.best.scores.get(deciding, math.nan) if self.best else math.nan
        improved = _reaches(validated.scores[deciding], held, directions[deciding])
        if improved:
            self.best = validated
            if validated.scores[deciding] != held:
                self.improved = validated.step
        return improved

    def adopt_best(self, stored: Validated | None, deciding: str | None) -> None:
        """Take the scores of the best weights file, which after a crash can be newer than the checkpoint."""
        if stored is None or deciding is None:
            self.best_by_score, self.last, self.improved = {}, None, self.step
        elif self.best is None or stored.scores[deciding] != self.best.scores.get(deciding):
            self.improved = stored.step
        self.best = stored

    def forget(self, metrics: set[str]) -> None:
        """Drop these metrics' scores, which later ones of the same name could not be compared with."""
        held = self.best_by_score.items()
        self.best_by_score = {key: best for key, best in held if ScoreKey.parse(key).metric not in metrics}
        self.last = self.last.without(metrics) if self.last else None
        self.initial = self.initial.without(metrics) if self.initial else None

    def has_stalled(self, patience: int | None) -> bool:
        return patience is not None and self.last is not None and self.last.step - self.improved >= patience

    @classmethod
    def from_state_dict(cls, saved: dict[str, Any]) -> "Progress":
        validations = {key: Validated(**saved[key]) for key in ("best", "last", "initial") if saved.get(key)}
        return cls(**{**saved, **validations})


def _reaches(value: float, held: float, direction: Direction) -> bool:
    if not (math.isfinite(value) and math.isfinite(held)):
        return math.isfinite(value)
    return value >= held if direction == "max" else value <= held
