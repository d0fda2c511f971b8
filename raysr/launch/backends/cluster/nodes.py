"""A cluster's nodes, as the state machine sees them."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import ray
import yaml

from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.launch.backends.cluster import ray_internals
from raysr.sweep.resources import ACCELERATOR_PREFIX, NodeGroup
from raysr.sweep.waiting import ClusterState, Node
from raysr.system.gpus import why_no_gpu

log = logging.getLogger(__name__)


def _node(resources: Mapping[str, float], labels: Mapping[str, str]) -> NodeGroup:
    kinds = (
        name.removeprefix(ACCELERATOR_PREFIX) for name in resources if name.startswith(ACCELERATOR_PREFIX)
    )
    return NodeGroup(
        cpus=resources.get("CPU", 0),
        gpus=resources.get("GPU", 0),
        memory=resources.get("memory", 0),
        # A placement group adds resources with longer names that begin in the same way.
        accelerator=min(kinds, key=len, default=None),
        labels=tuple(sorted(labels.items())),
    )


def present_nodes() -> dict[str, NodeGroup]:
    """By their ids."""
    return {node["NodeID"]: _node(node["Resources"], node["Labels"]) for node in ray.nodes() if node["Alive"]}


def cluster_state() -> ClusterState:
    """What is free lags by about a second."""
    report, nodes = ray_internals.autoscaler_report(), []
    for node in report.nodes:
        whole, left = _node(node.total_resources, node.labels), _node(node.available_resources, {})
        nodes.append(Node(whole, replace(whole, cpus=left.cpus, gpus=left.gpus, memory=left.memory)))
    return ClusterState(nodes, report.starting, report.launch_error, report.refusals)


def node_types() -> list[NodeGroup]:
    """Those in the file that `ray up` leaves on the head, each with the most that may be up at once.

    KubeRay leaves none, and needs none: its overall `max_workers` is the sum of the types' limits.
    """

    def read() -> str:  # a local function travels whole, so its process imports nothing of raysr's
        file = Path("~/ray_bootstrap_config.yaml").expanduser()
        return file.read_text() if file.is_file() else ""

    on_the_head = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})(read)
    config = yaml.safe_load(ray.get(on_the_head.remote())) or {}
    return [
        replace(
            _node(kind.get("resources", {}), kind.get("labels", {})),
            count=min(kind["max_workers"], config["max_workers"]),
        )
        for kind in config.get("available_node_types", {}).values()
    ]


def usable_nodes(experiment: Experiment, *, embedded: bool) -> list[NodeGroup]:
    """Without the GPUs that Ray counts and torch cannot use, where this machine is the whole cluster."""
    present, asked = present_nodes(), experiment.config.resources
    nodes = list(present.values())
    alone = [*present] == [ray.get_runtime_context().get_node_id()]
    sees_all_gpus = embedded or (alone and "CUDA_VISIBLE_DEVICES" not in os.environ)
    if asked.gpus_per_worker == 0 or not any(node.gpus for node in nodes) or not sees_all_gpus:
        return nodes
    if (cause := why_no_gpu()) is None:
        return nodes
    if asked.accelerator:
        raise InputError(f"needs a GPU, but {cause}. Set this to null for the CPU.", "resources.accelerator")
    if asked.gpus_per_worker:
        raise InputError(f"needs a GPU, but {cause}. Set this to 0 for the CPU.", "resources.gpus_per_worker")
    log.warning(f"Training on the CPU, although Ray counts a GPU: {cause}.")
    return [replace(node, gpus=0) for node in nodes]
