"""Choosing the values of a sweep's next trial."""

from collections.abc import Collection
from typing import Any

from raysr.runs.plan import Params


class NoMoreProposals(Exception):
    """The search has nothing left to try."""


class Proposer:
    """Chooses a new trial's values. This base class is random search: it keeps what the plan has drawn."""

    def propose(self, trial: str, drawn: Params, running: Collection[str]) -> Params | None:
        """The values, or None to wait until a running trial has ended."""
        return drawn

    def observe(self, trial: str, result: dict[str, Any]) -> None:
        """A running trial has a new score."""

    def complete(self, trial: str, result: dict[str, Any] | None) -> None:
        """A trial has ended with this result, or has failed if it is None."""
