"""A job's fair share of a cluster, while another raysr job waits for the same nodes.

No one schedules the jobs. Each posts its claim and reads those of the others, and all apply the same rule.
"""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass

from raysr.sweep.resources import Allocation, NodeGroup
from raysr.sweep.waiting import MOST_REQUESTS, Node

PATIENCE_SECONDS = 60
"""How long a job waits before the others make room for it."""
_RESOURCES = ("gpus", "cpus", "memory")
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Holding:
    """Workers that have their nodes, and all that they take together."""

    workers: int = 0
    cpus: float = 0
    gpus: float = 0
    memory: float = 0

    @classmethod
    def of(cls, groups: Sequence[Allocation]) -> "Holding":
        totals = {name: sum(each.workers * getattr(each, name) for each in groups) for name in _RESOURCES}
        return cls(sum(each.workers for each in groups), **totals)


@dataclass(frozen=True)
class Claim:
    """What a job holds and what it waits for."""

    need: Allocation
    """The workers of one more trial."""
    held: Holding = Holding()
    waiting: int = 0
    """For how many trials it has asked in vain."""
    waited: float = 0
    """The seconds since it last had all that it asked for."""

    @property
    def is_overdue(self) -> bool:
        return self.waited >= PATIENCE_SECONDS


def rivals_of(own: Claim, others: Sequence[Claim], nodes: Sequence[Node]) -> list[Claim]:
    """The claims whose workers fit on a node that ours fit on too."""
    usable = [node.whole for node in nodes if node.whole.places(own.need)]
    return [claim for claim in others if any(node.places(claim.need) for node in usable)]


def fair_share(own: Claim, rivals: Sequence[Claim], nodes: Sequence[Node]) -> float:
    """The most workers that this job may hold or ask for. There is no limit unless some must change hands.

    The job that is owed workers has a limit too, or it would take all of a wide trial's as that narrows.
    """
    free, limit = [node.free for node in nodes if node.whole.places(own.need)], math.inf
    for resource in (name for name in _RESOURCES if getattr(own.need, name)):
        claims = [own, *(claim for claim in rivals if getattr(claim.need, resource))]
        dealt = _deal(claims, resource, free)
        gains = [amount - getattr(claim.held, resource) for claim, amount in zip(claims, dealt, strict=True)]
        owed = [
            claim for claim, gain in zip(claims, gains, strict=True) if claim.is_overdue and gain > _ROUNDING
        ]
        if any(claim is not own for claim in owed) or (owed and min(gains) < -_ROUNDING):
            workers = round(dealt[0] / getattr(own.need, resource))
            if not any(_lacks(claim.need, resource, free) for claim in owed):
                workers = max(workers, own.held.workers)  # giving this up would help no one
            limit = min(limit, workers)
    return max(limit, own.need.workers)


def _lacks(need: Allocation, resource: str, free: Sequence[NodeGroup]) -> bool:
    amounts = (getattr(node, resource) for node in free if node.is_of_kind(need))
    return sum(math.floor(each / getattr(need, resource) + _ROUNDING) for each in amounts) < need.workers


def _deal(claims: Sequence[Claim], resource: str, free: Sequence[NodeGroup]) -> list[float]:
    """Deals out one resource in whole trials, each to the job that has least so far. The first claim is ours.

    A tie goes to the job that holds more, so that an odd place does not pass back and forth. A job whose next
    trial does not fit drops out, so nothing stands idle for a trial that could not start.
    """
    held = [getattr(claim.held, resource) for claim in claims]
    sizes = [claim.need.workers * getattr(claim.need, resource) for claim in claims]
    # Our own requests say nothing, since we withdraw them to stay within the share.
    more = [MOST_REQUESTS, *(claim.waiting for claim in claims[1:])]
    left, dealt = sum(held) + sum(getattr(node, resource) for node in free), [0.0] * len(claims)
    turns = sorted((0.0, -amount, job) for job, amount in enumerate(held))
    while turns:
        _, rank, job = heapq.heappop(turns)
        if dealt[job] < held[job] + more[job] * sizes[job] - _ROUNDING and sizes[job] <= left + _ROUNDING:
            left, dealt[job] = left - sizes[job], dealt[job] + sizes[job]
            heapq.heappush(turns, (dealt[job], rank, job))
    return dealt
