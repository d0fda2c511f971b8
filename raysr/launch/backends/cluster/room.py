"""How many workers a cluster has room for now, and asking its autoscaler for more."""

import logging
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import ray
from ray.util.placement_group import PlacementGroup

from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.launch.backends.cluster import ray_internals
from raysr.sweep.resources import Allocation, NodeGroup, places
from raysr.system.gpus import why_no_gpu

log = logging.getLogger(__name__)

_UNLIMITED_NODES = 10_000


def _node(resources: Mapping[str, float], count: int = 1) -> NodeGroup:
    return NodeGroup(resources.get("CPU", 0), resources.get("GPU", 0), count)


def _present_nodes() -> list[NodeGroup]:
    return [_node(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def _node_groups() -> list[NodeGroup]:
    """What the cluster can grow to if it has an autoscaler, else what it has."""
    return [
        _node(each.resources, each.max_count if each.max_count >= 0 else _UNLIMITED_NODES)
        for each in ray_internals.autoscaler_node_types()
    ] or _present_nodes()


def usable_nodes(experiment: Experiment, *, embedded: bool) -> list[NodeGroup]:
    """Without the GPUs that Ray counts and torch cannot use, where this machine is the whole cluster."""
    nodes, asked = _node_groups(), experiment.config.resources.gpus_per_worker
    if asked == 0 or not any(node.gpus for node in nodes) or not (embedded or _sees_all_gpus(nodes)):
        return nodes
    if (cause := why_no_gpu()) is None:
        return nodes
    if asked:
        raise InputError(f"needs a GPU, but {cause}. Set this to 0 for the CPU.", "resources.gpus_per_worker")
    log.warning(f"Training on the CPU, although Ray counts a GPU: {cause}.")
    return [replace(node, gpus=0) for node in nodes]


def _sees_all_gpus(nodes: list[NodeGroup]) -> bool:
    """Whether this process is on the cluster's only node, and no GPU is hidden from it."""
    alive = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    alone = alive == [ray.get_runtime_context().get_node_id()] and sum(node.count for node in nodes) == 1
    return alone and "CUDA_VISIBLE_DEVICES" not in os.environ


class ClusterRoom:
    """The room that other jobs leave to this one."""

    def __init__(self) -> None:
        self._left_before: NodeGroup | None = None
        self._request: PlacementGroup | None = None

    def count(self, worker: Allocation) -> int:
        left = _node(Counter(ray.available_resources()) + ray_internals.resources_held_by_this_job())
        before, self._left_before = self._left_before or left, left
        # Ray's count of what is free lags, so another job must be seen twice.
        left = replace(left, cpus=max(left.cpus, before.cpus), gpus=max(left.gpus, before.gpus))
        return min(places(nodes, worker.cpus, worker.gpus) for nodes in ([left], _present_nodes()))

    def ask_for(self, allocation: Allocation) -> None:
        """A placement group asks, since it ends with the driver. `request_resources` would keep nodes up."""
        self.withdraw()
        if allocation.workers:
            self._request = ray.util.placement_group([allocation.bundle] * allocation.workers)

    def withdraw(self) -> None:
        if self._request is not None:
            ray.util.remove_placement_group(self._request)
        self._request = None
