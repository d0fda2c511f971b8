"""What each worker gets, and how many trials can run at once."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from raysr.errors import InputError

if TYPE_CHECKING:  # Ray's small helper processes import this module, and must not import torch
    from raysr.config.sections import ResourcesConfig
    from raysr.experiment.load import Experiment
    from raysr.sweep.plan import Plan

ACCELERATOR_PREFIX = "accelerator_type:"
"""A node has one unit of the resource with this name and the kind of its GPUs."""
RAYS_OWN_LABELS = "ray.io/"

Labels = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Allocation:
    """The workers of one trial, what each of them gets, and which nodes will do."""

    workers: int
    cpus: float
    gpus: float
    memory: int = 0
    accelerator: str | None = None
    labels: Labels = ()

    @property
    def bundle(self) -> dict[str, float]:
        """One worker's resources, under Ray's names."""
        amounts = {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory}
        if self.accelerator:
            amounts[ACCELERATOR_PREFIX + self.accelerator] = 0.001  # as Ray's own `accelerator_type` asks
        return {name: amount for name, amount in amounts.items() if amount}

    def __str__(self) -> str:
        return f"{self.workers} worker(s) x {_describe(self, self.labels)}"


@dataclass(frozen=True)
class NodeGroup:
    """Nodes that are alike."""

    cpus: float
    gpus: float
    count: int = 1
    memory: float = 0
    accelerator: str | None = None
    labels: Labels = ()

    def has_labels(self, asked: Labels) -> bool:
        """By the rules of Ray's label selectors."""
        own = dict(self.labels)
        for key, selector in asked:
            listed = selector.removeprefix("!").removeprefix("in(").removesuffix(")")
            if (own.get(key) in listed.replace(" ", "").split(",")) == selector.startswith("!"):
                return False
        return True

    def is_of_kind(self, worker: Allocation) -> bool:
        return worker.accelerator in (None, self.accelerator) and self.has_labels(worker.labels)

    def gpu_places(self, gpus: float) -> int:
        """A fraction cannot span two GPUs."""
        return math.floor(self.gpus) * math.floor(1 / gpus + 1e-9)

    def places(self, worker: Allocation) -> int:
        """How many such workers fit on one of these nodes."""
        if not self.is_of_kind(worker):
            return 0
        limits = [math.floor(self.cpus / worker.cpus + 1e-9)]
        if worker.gpus:
            limits.append(self.gpu_places(worker.gpus))
        if worker.memory:
            limits.append(math.floor(self.memory / worker.memory))
        return min(limits)


def _describe(what: Allocation | NodeGroup, labels: Labels) -> str:
    parts = [f"{what.cpus:g} CPUs", " ".join(filter(None, [f"{what.gpus:g}", what.accelerator, "GPUs"]))]
    if what.memory:
        parts.append(f"{what.memory / 1e9:.4g} GB")
    return f"({', '.join([*parts, *(f'{key}={value}' for key, value in labels)])})"


@dataclass(frozen=True)
class Capacity:
    """How many trials may run at once, and what a trial gets for the `resources` that it asks for."""

    trials: int
    allocation: Callable[[ResourcesConfig], Allocation]
    room: int = 0
    """With a range of workers: how many fit now."""
    most_room: int = 0
    """The same, at most, once the cluster has grown and other jobs have ended."""
    shared: bool = False
    """Whether the nodes may be taken or still to come, so that only asking for them tells how many fit."""


def sizes_in(experiment: Experiment, plan: Plan) -> list[ResourcesConfig]:
    """The different `resources` of the trials."""
    swept = ({key: each[key] for key in each if key.startswith("resources")} for each in plan.values())
    return [experiment.for_trial(size).config.resources for size in {repr(s): s for s in swept}.values()]


def most_at_once(experiment: Experiment, trials: int = sys.maxsize) -> int:
    tune = experiment.config.tune
    return min(trials, tune.max_concurrent or trials) if tune else trials


def capacity_for(
    experiment: Experiment, plan: Plan, planned: int, nodes: Sequence[NodeGroup], *, grows: bool = False
) -> Capacity:
    """By all `planned` trials and not only those in `plan`, since the thread count affects rounding.

    Where the cluster `grows`, `nodes` are only examples of those that it can start.
    """
    sizes, busy = sizes_in(experiment, plan), most_at_once(experiment, planned)
    if not grows:
        busy = min((allocate(resources, nodes, busy)[1] for resources in sizes), default=1)
    known: dict[str, Allocation] = {}

    def allocation(asked: ResourcesConfig) -> Allocation:
        if (key := repr(asked)) not in known:
            known[key] = allocate_to_come(asked, nodes, busy) if grows else allocate(asked, nodes, busy)[0]
        return known[key]

    # Not capped by `planned`, since trials can be added to a sweep while it runs.
    fitting = [places(nodes, each) // each.workers for each in map(allocation, sizes)]
    trials = most_at_once(experiment) if grows else most_at_once(experiment, min(fitting, default=1))
    return Capacity(trials, allocation)


def places(nodes: Iterable[NodeGroup], worker: Allocation) -> int:
    """How many workers of this size fit. A worker cannot span nodes."""
    return sum(node.count * node.places(worker) for node in nodes)


def least_allocation(asked: ResourcesConfig, nodes: Sequence[NodeGroup]) -> Allocation:
    """A trial's fewest workers, with one CPU each unless it names a number."""
    labels, gpus = tuple(sorted(asked.labels.items())), asked.gpus_per_worker
    if gpus is None:
        gpus = 1 if asked.accelerator or any(node.gpus and node.has_labels(labels) for node in nodes) else 0
    cpus, memory = asked.cpus_per_worker or 1, asked.memory or 0
    return Allocation(asked.workers, cpus, gpus, memory, asked.accelerator, labels)


def allocate(
    asked: ResourcesConfig, nodes: Sequence[NodeGroup], wanted_trials: int
) -> tuple[Allocation, int]:
    """A trial's fewest workers and their size, and how many of `wanted_trials` fit at once."""
    least = least_allocation(asked, nodes)
    fitting = places(nodes, least)
    if fitting < asked.workers:
        raise _too_large(least, nodes)
    concurrent = min(wanted_trials, fitting // asked.workers)
    if asked.cpus_per_worker is not None:
        return least, concurrent
    busy, widest = min(fitting, concurrent * asked.most_workers), min(fitting, asked.most_workers)
    span, worker = _nodes_spanned(nodes, least, widest), least
    while worker.cpus < _gpu_share(nodes, least):
        larger = replace(worker, cpus=worker.cpus + 1)
        if places(nodes, larger) < busy or _nodes_spanned(nodes, larger, widest) > span:
            break
        worker = larger
    return worker, concurrent


def allocate_to_come(asked: ResourcesConfig, examples: Sequence[NodeGroup], wanted_trials: int) -> Allocation:
    """On a cluster that grows, the workers share the smallest node that holds one, however many are up."""
    least = least_allocation(asked, examples)
    suitable = [node for node in examples if node.places(least)]
    if asked.cpus_per_worker is not None or not suitable:
        return least
    busy = wanted_trials * asked.most_workers
    cpus = min(math.floor(node.cpus / min(busy, node.places(least))) for node in suitable)
    return replace(least, cpus=min(cpus, _gpu_share(suitable, least)))


def _gpu_share(nodes: Sequence[NodeGroup], worker: Allocation) -> float:
    """The most CPUs that such a worker can have without leaving a GPU of any node too few."""
    if not worker.gpus:
        return math.inf
    shares = (node.cpus / node.gpu_places(worker.gpus) for node in nodes if node.places(worker))
    return max(1, math.floor(min(shares) + 1e-9))


def _nodes_spanned(nodes: Sequence[NodeGroup], worker: Allocation, workers: int) -> int:
    """The fewest nodes that hold this many workers."""
    spanned = 0
    for each, count in sorted(((node.places(worker), node.count) for node in nodes), reverse=True):
        if workers > 0 and each:
            taken = min(count, math.ceil(workers / each))
            spanned, workers = spanned + taken, workers - taken * each
    return spanned


def _too_large(need: Allocation, nodes: Sequence[NodeGroup]) -> InputError:
    kinds = Counter[str]()
    for node in nodes:
        labels = [(key, value) for key, value in node.labels if not key.startswith(RAYS_OWN_LABELS)]
        labels += [each for each in node.labels if each[0] in dict(need.labels) and each not in labels]
        shown = replace(node, memory=node.memory if need.memory else 0)
        kinds[_describe(shown, tuple(labels) if need.labels else ())] += node.count
    key, advice = "resources", "Ask for less, or use a larger cluster."
    if not any(node.is_of_kind(need) for node in nodes):
        key = "resources.accelerator" if any(n.has_labels(need.labels) for n in nodes) else "resources.labels"
        advice = f"To take any node, add {key}=null."
    return InputError(
        f"a trial needs {need}, that is {need.workers * need.cpus:g} CPUs and {need.workers * need.gpus:g} "
        f"GPUs. Available are {' + '.join(f'{count} x {kind}' for kind, count in kinds.items())}, where "
        f"{places(nodes, need)} such worker(s) fit. {advice}",
        key=key,
    )
