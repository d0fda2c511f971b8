"""Waiting for nodes before a sweep's state machine starts: to size its workers, or to run a check."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from raysr.config.sections import ResourcesConfig
from raysr.experiment.load import Experiment
from raysr.launch.backends.cluster import ray_internals
from raysr.launch.backends.cluster.jobs import board
from raysr.launch.backends.cluster.nodes import present_nodes, usable_nodes
from raysr.launch.backends.cluster.room import ClusterRoom, Request, shortage_of
from raysr.sweep.plan import Plan
from raysr.sweep.resources import (
    Allocation,
    Capacity,
    NodeGroup,
    capacity_for,
    least_allocation,
    most_at_once,
    places,
    sizes_in,
)
from raysr.sweep.sharing import Claim
from raysr.sweep.waiting import CHECK_SECONDS, MOST_REQUESTS, Refused, Wait
from raysr.system.signals import StopRequest

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


@dataclass
class Scout:
    """Asks for nodes on behalf of a command, and waits for them."""

    name: str
    max_wait: float | None = None
    stop: StopRequest = field(default_factory=StopRequest)
    embedded: bool = False
    checking: bool = False
    """Whether the nodes are for the check of the run, which takes one worker."""
    lacking: str = ""
    """For work that has no trials, how the note on waiting begins."""
    progress: str = "not begun"
    queued: Callable[[], AbstractContextManager[None]] = nullcontext
    """Gives a block in which the run shows as queued."""
    claim: Claim | None = None
    """What it last posted."""

    def capacity(self, stage: Experiment, plan: Plan, planned: int) -> Capacity:
        """It refuses workers that could never fit, where that can be told already."""
        grows = not self.embedded and ray_internals.has_autoscaler()
        if grows:
            nodes = list(present_nodes().values())
            for asked in sizes_in(stage, plan):
                nodes += self._examples(asked, nodes, most_at_once(stage, len(plan)))
        else:
            nodes = usable_nodes(stage, embedded=self.embedded)
        capacity = replace(capacity_for(stage, plan, planned, nodes, grows=grows), shared=not self.embedded)
        if not stage.config.resources.is_range:
            return capacity
        worker = capacity.allocation(stage.config.resources)
        most = sys.maxsize if grows else places(nodes, worker)
        return replace(capacity, room=ClusterRoom().count(worker, held=0), most_room=most)

    def _examples(self, asked: ResourcesConfig, known: list[NodeGroup], trials: int) -> list[NodeGroup]:
        """Nodes that tell what `auto` means. Ray names no node type, so one must be started to be seen."""
        if asked.gpus_per_worker is not None and asked.cpus_per_worker is not None:
            return []
        least = least_allocation(asked, known)
        if asked.gpus_per_worker is None and not least.gpus:
            with_gpus, any_gpu = replace(least, gpus=1), Allocation(1, 1, 1, labels=least.labels)
            try:
                return self._first_nodes(with_gpus, trials)
            except Refused:
                # Only a cluster without GPUs means the CPU, and not one whose GPU nodes are too few or small.
                if with_gpus != any_gpu and self._can_start(any_gpu):
                    raise
            log.warning("Training on the CPU, since Ray's autoscaler can start no node with a GPU.")
        if asked.cpus_per_worker is not None or places(known, least):
            return []
        return self._first_nodes(least, trials)

    def offers_gpus(self) -> bool:
        """Whether the cluster has a GPU or can start one. To find that out, it may have to start one."""
        if any(node.gpus for node in present_nodes().values()):
            return True
        return not self.embedded and ray_internals.has_autoscaler() and self._can_start(Allocation(1, 1, 1))

    def _can_start(self, worker: Allocation) -> bool:
        try:
            self._first_nodes(worker, 1)
        except Refused:
            return False
        return True

    def _first_nodes(self, need: Allocation, trials: int) -> list[NodeGroup]:
        """It asks for all the trials, so that their nodes start together. The first to come ends the wait."""
        with ExitStack() as undo:
            requests = []
            for _ in range(1 if self.checking else min(trials, MOST_REQUESTS)):
                requests.append(Request(need))
                undo.callback(requests[-1].withdraw)
            self._wait(requests, lambda: places(present_nodes().values(), need) > 0)
            return list(present_nodes().values())

    @contextmanager
    def holding(self, worker: Allocation) -> Iterator[Request]:
        """A place for this worker, for as long as the block lasts."""
        request, self.claim = Request(worker), Claim(worker, waiting=1)
        try:
            self._wait([request], request.is_placed)
            yield request
        finally:
            request.withdraw()

    def keep_claim(self, worker: Allocation) -> None:
        """Call it now and then while holding, or other jobs would take the place back before training."""
        if self.claim is not None and not self.embedded:
            board.post(self.name, self.progress, self.claim, using=worker)

    def _wait(self, requests: list[Request], is_over: Callable[[], bool]) -> None:
        wait, count = Wait(self.max_wait, time.monotonic()), len(requests)
        who = self.lacking or (
            "the check of the run needs room"
            if self.checking
            else f"{count} of {count} trial(s) have no room"
        )
        if self._ends_soon(is_over):
            return
        with self.queued():
            while shortage := shortage_of(requests):
                now = time.monotonic()
                wait.check_refusal(shortage, now)
                wait.check_limit(shortage, now - wait.since)
                wait.tell(who, shortage, now)
                self.claim = Claim(shortage.need, waiting=count, waited=now - wait.since)
                if not self.embedded:
                    board.post(self.name, self.progress, self.claim)
                if self._ends_soon(is_over):
                    return

    def _ends_soon(self, is_over: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + CHECK_SECONDS
        while not (over := is_over()) and time.monotonic() < deadline:
            if self.stop:  # the lock on the run folder was lost. A signal raises by itself
                raise KeyboardInterrupt
            time.sleep(_POLL_SECONDS)
        return over
