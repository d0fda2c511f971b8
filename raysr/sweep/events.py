"""What a sweep is told (events), and what it asks for in return (actions).

It talks to two parties. The workers train. The dispatcher asks for trials when there is room, and judges
their results: that is Tune for a sweep on Ray, and otherwise `launch/backends/in_turn.py`.

Ray's small helper processes import this module, so it must not import torch.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, dataclass_transform

if TYPE_CHECKING:
    from collections.abc import Sequence

    from raysr.experiment.load import Experiment
    from raysr.records.reports import Report
    from raysr.records.requests import Request
    from raysr.records.trial import TrialRecord
    from raysr.sweep.plan import Params
    from raysr.sweep.resources import Allocation, Capacity
    from raysr.sweep.sharing import Claim
    from raysr.sweep.waiting import Node, Shortage
    from raysr.system.heartbeat import Activity
    from raysr.training.loop import Verdict


@dataclass_transform(frozen_default=True)
class _Message:
    """Every subclass is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


class Event(_Message):
    """Something that has happened."""


class Start(Event):
    """Workers can be had from now on."""

    capacity: Capacity
    early_stopping: bool
    """Whether a trial must wait for a scheduler's verdict after each validation."""


class Tick(Event):
    """Time has passed."""


class Stop(Event):
    """Let the running trials save, and start no more."""

    error: Exception | None = None


class End(Event):
    """The command is over, so the record gets its final status."""

    failed: bool


class Requests(Event):
    """What `raysr trials` has left in the run folder, by name. Those that have an answer are None."""

    requests: dict[str, Request | None]


class TrialWanted(Event):
    """The dispatcher has room for another trial."""


class Advance(Event):
    """The dispatcher lets a trial begin, or go on to its next result."""

    trial: str


class StoppedEarlier(Event):
    """The scheduler would stop a trial at this step, by the scores that earlier commands stored."""

    trial: str
    step: int


class Release(Event):
    """The dispatcher wants no more results of a trial. If it still runs, it has been stopped early."""

    trial: str
    crashed: bool = False
    """The dispatcher has lost the trial to an error, which is no verdict on it."""


class GroupPlaced(Event):
    """A group has its nodes, and its workers are starting."""

    group: int


class GroupReady(Event):
    group: int
    nodes: frozenset[str] = frozenset()
    """Ray's ids of the nodes that its workers are on."""


class Draining(Event):
    """A node of this group is about to be taken away."""

    group: int


class GroupEnded(Event):
    group: int
    error: str | None


class Reported(Event):
    """A report on the trial that a group is running."""

    group: int
    report: Report
    group_survives: bool = True


class Heartbeat(Event):
    """What one rank of a group is doing. It sends this every few seconds while it has a trial."""

    group: int
    rank: int
    activity: Activity


class Placement(Event):
    """The answer to `CheckPlacement`."""

    shortage: Shortage | None


class Queued(Event):
    """Before the start, the command begins or ceases to wait for a first node."""

    waiting: bool


class OtherClaims(Event):
    """The answer to `PostClaim`: those of the cluster's other jobs, and its nodes if one waits."""

    claims: Sequence[Claim]
    nodes: Sequence[Node]


class Room(Event):
    """The answer to `CheckRoom`. It counts the sweep's own workers too."""

    workers: int


class CheckpointsCopied(Event):
    """The answer to `CopyCheckpoints`."""


class Action(_Message):
    """Something to be done."""


class SaveRecord(Action):
    """Write the record, before any other action that has not been carried out yet."""

    required: bool = True
    """False where the checkpoints say the same, so that storage that is away need not hold anything up."""
    trials: tuple[str, ...] | None = None
    """Those whose entries have changed. None means any, which takes long in a large sweep."""


class ShowBegin(Action):
    """Tell the listeners that a trial begins."""

    trial: TrialRecord
    experiment: Experiment


class ShowReport(Action):
    """Pass a report on to the listeners."""

    trial: TrialRecord
    report: Report


class ShowStatus(Action):
    """Tell the listeners that the run or a trial has become queued, or has ceased to be."""


class CopyCheckpoints(Action):
    """Give each of these trials its parent's checkpoint of that step."""

    step: int
    parents: dict[str, str]


class AddTrial(Action):
    """Hand a trial to the dispatcher."""

    trial: str
    params: Params


class NoMoreTrials(Action):
    """Tell the dispatcher that the search is over."""


class SendResult(Action):
    """Give the dispatcher a trial's scores, or the message of its failure."""

    trial: str
    result: dict[str, Any] | str


class StartGroup(Action):
    group: int
    allocation: Allocation


class RetireGroup(Action):
    """Let the workers exit once they have nothing to do."""

    group: int


class KillGroup(Action):
    """End the workers now, whatever they are doing."""

    group: int


class CheckPlacement(Action):
    """Find out why groups have no nodes."""


class PostClaim(Action):
    """Tell the cluster's other jobs what this one holds and waits for."""

    claim: Claim


class CheckRoom(Action):
    """Find out how many workers of this size the cluster has room for now."""

    worker: Allocation


class AskForNodes(Action):
    """Have the autoscaler make room for each of these, in place of the last requests."""

    allocations: tuple[Allocation, ...]


class RunTrial(Action):
    """Have a group train a trial, from its last checkpoint if it has one."""

    group: int
    trial: str
    experiment: Experiment
    waits_for_verdicts: bool
    round_after: int | None
    """Under a scheduler that pauses trials: pause at the first comparison after this step."""
    at_once: int | None = None
    """The most trials that run until this one pauses, itself included, where the plan alone settles that."""


class SendVerdict(Action):
    group: int
    verdict: Verdict
