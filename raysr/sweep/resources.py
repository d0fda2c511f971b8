"""What each worker gets, and how many trials can run at once."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from raysr.errors import InputError, RunError

if TYPE_CHECKING:  # Ray's small helper processes import this module, and must not import torch
    from raysr.config.sections import ResourcesConfig
    from raysr.experiment.load import Experiment
    from raysr.sweep.plan import Plan


@dataclass(frozen=True)
class NodeGroup:
    """Nodes of one size: as many as there are, or as the autoscaler may start."""

    cpus: float
    gpus: float
    count: int = 1


@dataclass(frozen=True)
class Allocation:
    """The workers of one trial, and the CPUs and GPUs of each."""

    workers: int
    cpus: float
    gpus: float

    @property
    def bundle(self) -> dict[str, float]:
        """One worker's resources, under Ray's names."""
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})

    def __str__(self) -> str:
        return f"{self.workers} worker(s) x ({self.cpus:g} CPUs, {self.gpus:g} GPUs)"


def no_room(need: Allocation, max_wait: float) -> RunError:
    return RunError(
        f"no node had room for {need} within resources.max_wait, {max_wait:g} s. Look at `ray status` "
        "and your cloud's quota, then run the same command again to continue."
    )


@dataclass(frozen=True)
class Capacity:
    """How many trials run at once, and what a trial gets for the `resources` that it asks for."""

    trials: int
    allocation: Callable[[ResourcesConfig], Allocation]
    room: int = 0
    """With a range of workers: how many fit now."""
    most_room: int = 0
    """The same, once the cluster has grown as far as it may."""


def capacity_for(experiment: Experiment, plan: Plan, planned: int, nodes: Sequence[NodeGroup]) -> Capacity:
    """By all `planned` trials and not only those in `plan`, since the thread count affects rounding."""
    tune = experiment.config.tune
    wanted = min(planned, tune.max_concurrent or planned) if tune else planned
    swept = ({key: each[key] for key in each if key.startswith("resources")} for each in plan.values())
    asked = [experiment.for_trial(size).config.resources for size in {repr(s): s for s in swept}.values()]
    trials = min((allocate(resources, nodes, wanted)[1] for resources in asked), default=1)
    return Capacity(trials, functools.cache(lambda resources: allocate(resources, nodes, trials)[0]))


def places(nodes: Sequence[NodeGroup], cpus: float, gpus: float) -> int:
    """How many workers of this size fit. A worker cannot span nodes, nor a fraction two GPUs."""

    def on_one(node: NodeGroup) -> int:
        by_cpus = math.floor(node.cpus / cpus + 1e-9)
        return min(by_cpus, math.floor(node.gpus) * math.floor(1 / gpus + 1e-9)) if gpus else by_cpus

    return sum(node.count * on_one(node) for node in nodes)


def allocate(
    asked: ResourcesConfig, nodes: Sequence[NodeGroup], wanted_trials: int
) -> tuple[Allocation, int]:
    """A trial's fewest workers and their size, and how many of `wanted_trials` fit at once."""
    gpus = asked.gpus_per_worker
    if gpus is None:
        gpus = 1 if any(node.gpus and node.count for node in nodes) else 0
    cpus = asked.cpus_per_worker or 1
    fitting = places(nodes, cpus, gpus)
    if fitting < asked.workers:
        has = " + ".join(f"{n.count} x ({n.cpus:g} CPUs, {n.gpus:g} GPUs)" for n in nodes)
        raise InputError(
            f"a trial needs {Allocation(asked.workers, cpus, gpus)}, that is "
            f"{asked.workers * cpus:g} CPUs and {asked.workers * gpus:g} GPUs. Available are {has}, where "
            f"{fitting} such worker(s) fit. Ask for less, or use a larger cluster.",
            key="resources",
        )
    concurrent = min(wanted_trials, fitting // asked.workers)
    busy = min(fitting, concurrent * asked.most_workers) if asked.is_range else concurrent * asked.workers
    if asked.cpus_per_worker is None:
        while places(nodes, cpus + 1, gpus) >= busy:
            cpus += 1
    return Allocation(asked.workers, cpus, gpus), concurrent
