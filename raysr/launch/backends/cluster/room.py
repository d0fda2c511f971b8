"""Asking a cluster for room, and how much of it there is."""

import statistics
from collections.abc import Collection, Sequence
from typing import Any

import ray

from raysr.launch.backends.cluster.nodes import cluster_state, node_types
from raysr.sweep.resources import Allocation, places
from raysr.sweep.waiting import Shortage, explain


class Request:
    """A placement group for a trial's workers, on as few nodes as Ray finds.

    While it is pending, the autoscaler starts nodes for it. It ends with the driver, whereas a call of
    `request_resources` would keep nodes up, and replace that of another job.
    """

    def __init__(self, allocation: Allocation) -> None:
        self.allocation = allocation
        # Ray would take the space in "in(east, west)" as part of a value.
        labels = {key: selector.replace(" ", "") for key, selector in allocation.labels}
        selectors: Any = [labels] * allocation.workers if labels else None
        self.placement_group = ray.util.placement_group(
            [allocation.bundle] * allocation.workers,
            strategy="PACK",
            bundle_label_selector=selectors,
        )

    def is_placed(self) -> bool:
        return bool(ray.util.placement_group_table(self.placement_group)["state"] == "CREATED")

    def withdraw(self) -> None:
        ray.util.remove_placement_group(self.placement_group)


def shortage_of(pending: Collection[Request]) -> Shortage | None:
    """Why these have no nodes. Of several sizes, one that can never be placed comes first."""
    cluster = cluster_state()
    refusals: dict[Allocation, list[str | None]] = {}
    for request in pending:
        refusal = cluster.refusals.get(request.placement_group.id.hex())
        refusals.setdefault(request.allocation, []).append(refusal)
    # Ray refuses all the requests beyond those that the cluster can grow to.
    found = [
        explain(need, cluster, texts[0] if all(texts) else None, node_types)
        for need, texts in refusals.items()
    ]
    return max(found, key=lambda shortage: shortage.hopeless, default=None)


class ClusterRoom:
    """The room that other jobs leave to trials with a range of workers, and their requests for more."""

    def __init__(self) -> None:
        self._requests: list[Request] = []
        self._before: tuple[int, int] | None = None
        """The last answer, and the last reading."""

    def count(self, worker: Allocation, held: int) -> int:
        """How many such workers fit, with the `held` ones that this job has."""
        nodes = cluster_state().nodes
        held += sum(request.allocation.workers for request in self._requests if request.is_placed())
        reading = held + places((node.free for node in nodes), worker)
        # Ray's count of what is free lags, so a change must be seen twice.
        answer = statistics.median_low([*(self._before or ()), reading])
        answer = min(answer, places((node.whole for node in nodes), worker))
        self._before = answer, reading
        return answer

    def ask_for(self, allocations: Sequence[Allocation]) -> None:
        """In place of the last requests."""
        for request in self._requests:
            request.withdraw()
        self._requests = [Request(allocation) for allocation in allocations]
