"""What a sweep is told (events), and what it asks for in return (actions).

Ray's small helper processes import this module, so it must not import torch.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raysr.experiment import Experiment
    from raysr.runs.plan import Params
    from raysr.runs.record import TrialRecord
    from raysr.sweep.resources import Allocation, Capacity
    from raysr.training.loop import Verdict
    from raysr.training.reports import Report


class Event:
    """Something that has happened."""


@dataclass(frozen=True)
class Start(Event):
    """Workers can be had from now on."""

    capacity: Capacity
    early_stopping: bool
    """Whether a trial must wait for a scheduler's verdict after each validation."""


class Tick(Event):
    """Time has passed."""


@dataclass(frozen=True)
class Stop(Event):
    """Let the running trials save, and start no more."""

    error: Exception | None = None


@dataclass(frozen=True)
class End(Event):
    """The command is over, so the record gets its final status."""

    failed: bool


class TrialWanted(Event):
    """Tune has room for another trial."""


@dataclass(frozen=True)
class Advance(Event):
    """Tune lets a trial begin, or go on to its next result."""

    trial: str


@dataclass(frozen=True)
class StoppedEarlier(Event):
    """The scheduler would stop a trial at this step, by the scores that earlier commands stored."""

    trial: str
    step: int


@dataclass(frozen=True)
class Release(Event):
    """Tune wants no more results of a trial. If it still runs, it has been stopped early."""

    trial: str
    crashed: bool = False
    """Tune has lost the trial to an error, which is no verdict on it."""


@dataclass(frozen=True)
class GroupReady(Event):
    group: int


@dataclass(frozen=True)
class GroupEnded(Event):
    group: int
    error: str | None
    unplaced: bool
    """It found no room on the cluster in time."""


@dataclass(frozen=True)
class Reported(Event):
    """A report on the trial that a group is running."""

    group: int
    report: Report
    group_survives: bool = True


@dataclass(frozen=True)
class Placement(Event):
    """The answer to `CheckPlacement`."""

    waiting_for_nodes: bool


class CheckpointsCopied(Event):
    """The answer to `CopyCheckpoints`."""


class Action:
    """Something to be done."""


@dataclass(frozen=True)
class SaveRecord(Action):
    """Write `result.json`, before any other action that has not been carried out yet."""


@dataclass(frozen=True)
class ShowBegin(Action):
    """Tell the listeners that a trial begins."""

    trial: TrialRecord
    experiment: Experiment


@dataclass(frozen=True)
class ShowReport(Action):
    """Pass a report on to the listeners."""

    trial: TrialRecord
    report: Report


@dataclass(frozen=True)
class CopyCheckpoints(Action):
    """Give each of these trials its parent's checkpoint of that step."""

    step: int
    parents: dict[str, str]


@dataclass(frozen=True)
class AddTrial(Action):
    """Hand a trial to Tune."""

    trial: str
    params: Params


class NoMoreTrials(Action):
    """Tell Tune that the search is over."""


@dataclass(frozen=True)
class SendResult(Action):
    """Give Tune a trial's scores, or the message of its failure."""

    trial: str
    result: dict[str, Any] | str


@dataclass(frozen=True)
class StartGroup(Action):
    group: int
    allocation: Allocation


@dataclass(frozen=True)
class RetireGroup(Action):
    """Let the workers exit once they have nothing to do."""

    group: int


class CheckPlacement(Action):
    """Find out whether any group is waiting for nodes."""


@dataclass(frozen=True)
class RunTrial(Action):
    """Have a group train a trial, from its last checkpoint if it has one."""

    group: int
    trial: str
    experiment: Experiment
    waits_for_verdicts: bool
    round_after: int | None
    """In a sweep in rounds: pause at the end of the round that follows this step."""


@dataclass(frozen=True)
class SendVerdict(Action):
    group: int
    verdict: Verdict
