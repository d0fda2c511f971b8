"""Why workers have no nodes yet, and whether to go on waiting for them."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from raysr.errors import InputError, RunError
from raysr.sweep.resources import Allocation, NodeGroup, places

log = logging.getLogger(__name__)

CHECK_SECONDS = 5
MOST_REQUESTS = 64
"""A job asks for this many trials' workers at a time, and for more as they come."""
_FIRST_REMINDER_MINUTES = 5
# Two rounds of the autoscaler, since it may have judged the cluster just as another job's work ended.
_REFUSAL_SECONDS = 10


@dataclass(frozen=True)
class Node:
    """A node that is up and takes work."""

    whole: NodeGroup
    free: NodeGroup


@dataclass(frozen=True)
class ClusterState:
    """What Ray says about its nodes at one moment."""

    nodes: Sequence[Node]
    starting: bool = False
    """Whether the autoscaler is starting any."""
    launch_error: str | None = None
    refusals: Mapping[str, str] = field(default_factory=dict)
    """Why the autoscaler can start no nodes for a request, by the request's id."""


@dataclass(frozen=True)
class Shortage:
    """Why there is no room for some workers."""

    need: Allocation
    cause: str
    hopeless: bool = False
    """Neither a new node nor the end of other work would help. The cause is then in Ray's words."""


def explain(
    need: Allocation,
    cluster: ClusterState,
    refusal: str | None,
    node_types: Callable[[], Sequence[NodeGroup]] = tuple,
) -> Shortage:
    """`refusal` is the autoscaler's, which says the same of a cluster that is merely full.

    `node_types` gives those that are known, each with the most that may be up. It can take a second.
    """
    in_use = any(node.whole.places(need) and node.free != node.whole for node in cluster.nodes)
    if cluster.launch_error is not None:
        return Shortage(need, f"Ray cannot start a node: {cluster.launch_error}")
    if cluster.starting:
        return Shortage(need, "nodes are starting")
    if in_use:
        return Shortage(need, "the nodes that fit are in use")
    if refusal is not None:
        if len(cluster.nodes) > 1 and places(node_types(), need) >= need.workers:  # one node is the head
            return Shortage(need, "nodes of other types fill the cluster's `max_workers`")
        return Shortage(need, refusal, hopeless=True)
    return Shortage(need, "too few of the nodes that are up fit")


class Refused(InputError):
    """No kind of node that the cluster can start has room for the workers."""

    @classmethod
    def of(cls, shortage: Shortage) -> "Refused":
        return cls(
            f"a trial needs {shortage.need}, which this cluster cannot start. Ray says: {shortage.cause} "
            "Or ask for less.",
            "resources",
        )


class Wait:
    """One stretch of time in which workers lack nodes. It tells the user why, and ends a wait in vain."""

    def __init__(self, max_wait: float | None, now: float) -> None:
        self.since = now
        self._max_wait = max_wait
        self._refused_since: float | None = None

    def check_refusal(self, shortage: Shortage, now: float) -> None:
        if not shortage.hopeless:
            self._refused_since = None
        elif self._refused_since is None:
            self._refused_since = now
        elif now - self._refused_since >= _REFUSAL_SECONDS:
            raise Refused.of(shortage)

    def check_limit(self, shortage: Shortage, seconds: float) -> None:
        """`seconds` have passed since anything could run."""
        if self._max_wait is not None and seconds > self._max_wait:
            raise RunError(
                f"no node had room for {shortage.need} within resources.max_wait, {self._max_wait:g} s: "
                f"{shortage.cause.rstrip('.')}. Run the same command again to continue."
            )

    def tell(self, who_lacks: str, shortage: Shortage, now: float) -> None:
        """Notes are shown once, so this one repeats when its cause changes or its time has doubled."""
        if shortage.hopeless:  # within seconds it ends the wait, or turns out to have another cause
            return
        reminders = (now - self.since) / 60 / _FIRST_REMINDER_MINUTES
        minutes = _FIRST_REMINDER_MINUTES * 2 ** math.floor(math.log2(reminders)) if reminders >= 1 else 0
        how_long = f" for {minutes} minutes" if minutes else ""
        log.warning("waiting for nodes%s: %s for %s; %s", how_long, who_lacks, shortage.need, shortage.cause)
