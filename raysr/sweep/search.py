"""Choosing the values of a sweep's next trial."""

from collections.abc import Collection
from typing import Any

from raysr.records.result import RunRecord
from raysr.records.trial import Summary, TrialRecord
from raysr.sweep.plan import Params


class NoMoreProposals(Exception):
    """The search has nothing left to try."""


def final_scores(record: RunRecord, trial: TrialRecord) -> tuple[Summary, bool]:
    """The scores that an ended trial is ranked by, and whether they compare with a full trial's."""
    if trial.done:
        return record.ranked_scores(trial), record.is_comparable(trial)
    # A scheduler has only just stopped it, and `best` follows a moment after `last`.
    latest, best = (trial.last or {}).get(record.metric), record.best_score(trial)
    if record.ranks_by_last(trial):
        return trial.last or {}, False
    improved = best is None or (latest is not None and record.sign * latest >= record.sign * best)
    return (trial.last if improved else trial.best) or {}, True


class Proposer:
    """Chooses a new trial's values. This base class is random search: it keeps what the plan has drawn."""

    def propose(self, trial: str, drawn: Params, running: Collection[str]) -> Params | None:
        """The values, or None to wait until a running trial has ended."""
        return drawn

    def observe(self, trial: str, result: dict[str, Any]) -> None:
        """A running trial has a new score."""

    def complete(self, trial: str, result: dict[str, Any] | None) -> None:
        """A trial has ended with this result, or has failed if it is None."""
