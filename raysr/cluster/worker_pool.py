"""The crews of one command: hiring them, waiting for their nodes, and letting them go."""

import itertools
import time
from collections.abc import Callable, Collection, Iterator, Sequence

import ray

from raysr.cluster.messages import GroupEnded
from raysr.cluster.queues import MessageQueues
from raysr.cluster.worker_group import WorkerGroup
from raysr.config.sections import ResourcesConfig
from raysr.errors import RunError
from raysr.redaction import redact
from raysr.sweep.resources import Allocation

_LOOK_SECONDS = 10
_REMINDER_MINUTES = 5


class WorkerPool:
    """A trial gets only a crew that has started, so none waits for a node while another crew is free."""

    def __init__(
        self,
        queues: MessageQueues,
        settings: ResourcesConfig,
        *,
        size: int,
        scratch: str,
        say: Callable[[str], None],
    ) -> None:
        self.crews: list[WorkerGroup] = []
        self._queues = queues
        self._settings = settings
        self._size = size
        self._scratch = scratch
        self._say = say
        self._retired: dict[int, WorkerGroup] = {}
        self._numbers = itertools.count()
        self._failed_starts = 0
        self._looked = self._complete = self._working = time.monotonic()

    def hire(self, allocation: Allocation) -> None:
        if len(self.crews) < self._size:
            self.crews.append(WorkerGroup(next(self._numbers), allocation, self._queues, self._scratch))

    def retire(self, crew: WorkerGroup) -> None:
        self.crews.remove(crew)
        self._retired[crew.number] = crew
        crew.retire()

    def _idle(self, busy: Collection[WorkerGroup | None]) -> list[WorkerGroup]:
        return sorted((crew for crew in self.crews if crew not in busy), key=lambda crew: not crew.ready)

    def match(
        self, wanted: Sequence[Allocation], busy: Collection[WorkerGroup | None]
    ) -> Iterator[WorkerGroup | None]:
        """For each waiting trial a crew that is ready, or None while one is on its way."""
        idle = self._idle(busy)
        for allocation in wanted:
            crew = next((crew for crew in idle if crew.allocation == allocation), None)
            if crew is not None:
                idle.remove(crew)
            else:
                if idle:
                    self.retire(idle.pop())
                self.hire(allocation)
            yield crew if crew and crew.ready else None

    def keep_idle(self, count: int, busy: Collection[WorkerGroup | None]) -> None:
        for crew in self._idle(busy)[count:]:
            self.retire(crew)

    def welcome(self, number: int) -> None:
        self._failed_starts = 0
        for crew in self.crews:
            crew.ready |= crew.number == number

    def bury(self, ended: GroupEnded) -> None:
        self._retired.pop(ended.crew, None)
        unstarted = any(crew.number == ended.crew and not crew.ready for crew in self.crews)
        self.crews = [crew for crew in self.crews if crew.number != ended.crew]
        if unstarted and not ended.unplaced:
            self._failed_starts += 1
            if self._failed_starts > self._settings.max_restarts:
                raise RunError(redact(f"the workers could not start: {ended.error}"))

    def watch_placement(self) -> None:
        """Say when workers lack nodes, and give up when nothing has run for `resources.max_wait`."""
        now, unready = time.monotonic(), [crew for crew in self.crews if not crew.ready]
        if not unready:
            self._complete = now
        if len(unready) < len(self.crews) or not self.crews:
            self._working = now
        if now - max(self._looked, self._complete) < _LOOK_SECONDS:
            return
        self._looked = now
        groups = ray.util.placement_group_table().values()
        if not any(group["state"] in ("PENDING", "RESCHEDULING") for group in groups):
            return
        asked, limit = unready[0].allocation, self._settings.max_wait
        need = f"{asked.workers} worker(s) x ({asked.cpus:g} CPUs, {asked.gpus:g} GPUs)"
        minutes = int((now - self._complete) / 60 / _REMINDER_MINUTES) * _REMINDER_MINUTES
        self._say(
            f"waiting for nodes{f' for {minutes} minutes' if minutes else ''}: "
            f"{len(unready)} of {len(self.crews)} trial(s) have no room for {need}"
        )
        if now - self._working > limit:
            raise RunError(
                f"no node had room for {need} within resources.max_wait, {limit:g} s. Look at `ray status` "
                "and your cloud's quota, then run the same command again to continue."
            )

    def kill(self) -> None:
        for crew in (*self.crews, *self._retired.values()):
            crew.kill()

    def abandon(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for crew in (*self.crews, *self._retired.values()):
            crew.abandon(max(0, deadline - time.monotonic()) if crew.ready else 0)
