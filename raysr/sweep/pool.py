"""Which worker groups a sweep has, and which of them are free."""

import itertools
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from raysr.config.sections import ResourcesConfig
from raysr.sweep.events import Action, CheckPlacement, GroupEnded, KillGroup, RetireGroup, StartGroup
from raysr.sweep.resources import Allocation, no_room

log = logging.getLogger(__name__)

_PLACEMENT_CHECK_SECONDS = 10
_REMINDER_MINUTES = 5
_SHORTEST_START_LIMIT = 600  # importing torch from a slow disk can take minutes


@dataclass
class _Group:
    number: int
    allocation: Allocation
    asked_at: float
    ready: bool = False
    placed_at: float | None = None


class Pool:
    """The part of a sweep's state that is about workers. It starts groups, lends them and retires them.

    A trial gets only a group that is ready, so none waits for a node while another group is free.
    """

    def __init__(self, settings: ResourcesConfig, emit: Callable[[Action], None]) -> None:
        self.size = 0
        self.room = math.inf
        """How many workers fit. It matters only where groups differ in size."""
        self.start_seconds = math.inf
        """The shortest time that a group has taken to get ready."""
        self._settings = settings
        self._emit = emit
        self._groups: dict[int, _Group] = {}
        self._free: dict[int, _Group] = {}
        self._numbers = itertools.count()
        self._failed_starts = 0
        self._now = self._checked_at = self._all_ready_at = self._any_ready_at = 0.0

    def __len__(self) -> int:
        return len(self._groups)

    def start(self, allocation: Allocation) -> None:
        if len(self._groups) < self.size:
            group = _Group(next(self._numbers), allocation, self._now)
            self._groups[group.number] = self._free[group.number] = group
            self._emit(StartGroup(group.number, allocation))

    def retire(self, number: int, *, kill: bool = False) -> None:
        self._free.pop(number, None)
        if self._groups.pop(number, None):
            self._emit(KillGroup(number) if kill else RetireGroup(number))

    def lend(self, wanted: Sequence[Allocation]) -> list[int | None]:
        """For each waiting trial a group that is ready, or None while one is on its way."""
        free, lent, lacking = self._ready_first(), [], []
        for allocation in wanted:
            group = next((group for group in free if group.allocation == allocation), None)
            if group is None:
                lacking.append(allocation)
            else:
                free.remove(group)
            lent.append(self._free.pop(group.number).number if group and group.ready else None)
        for allocation in lacking:
            while free:
                # One that is not ready may be waiting for nodes, and would take them when they come.
                self.retire(free[-1].number, kill=not free.pop().ready)
                if (
                    sum(each.allocation.workers for each in self._groups.values()) + allocation.workers
                    <= self.room
                ):
                    break
            self.start(allocation)
        return lent

    def give_back(self, number: int) -> None:
        if number in self._groups:
            self._free[number] = self._groups[number]

    def keep_free(self, count: int) -> None:
        """Retire the free groups beyond `count`, so that their nodes can be given up."""
        for group in self._ready_first()[count:]:
            self.retire(group.number)

    def _ready_first(self) -> list[_Group]:
        return sorted(self._free.values(), key=lambda group: not group.ready)

    def mark_ready(self, number: int) -> None:
        self._failed_starts = 0
        if number in self._groups:
            self._groups[number].ready = True
            self.start_seconds = min(self.start_seconds, self._now - self._groups[number].asked_at)

    def mark_ended(self, ended: GroupEnded) -> bool:
        """Whether too many groups in a row have now failed to start."""
        self._free.pop(ended.group, None)
        group = self._groups.pop(ended.group, None)
        if group is not None and not group.ready and not ended.unplaced:
            self._failed_starts += 1
            if self._failed_starts > self._settings.max_restarts:
                self._failed_starts = 0
                return True
        return False

    def tick(self, now: float) -> None:
        """Now and then, ask why groups are not ready."""
        self._now = now
        unready = sum(not group.ready for group in self._free.values())
        if not unready:
            self._all_ready_at = now
        if not unready or unready < len(self._groups):
            self._any_ready_at = now
        if now - max(self._checked_at, self._all_ready_at) >= _PLACEMENT_CHECK_SECONDS:
            self._checked_at = now
            self._emit(CheckPlacement())

    def kill_stuck_starts(self, now: float) -> None:
        """End the groups that have their nodes and still do not get ready. That counts as a failed start."""
        limit = max(self._settings.max_stall, _SHORTEST_START_LIMIT)
        for group in (group for group in self._free.values() if not group.ready):
            group.placed_at = group.placed_at or now
            if now - group.placed_at > limit:
                log.warning("workers did not start within %g s, so they are replaced", limit)
                group.placed_at = now
                self._emit(KillGroup(group.number))

    def wait_for_nodes(self, now: float) -> None:
        """Say that groups lack nodes, and give up when nothing could run for `resources.max_wait`."""
        unready = [group for group in self._free.values() if not group.ready]
        if not unready:
            return
        for group in unready:
            group.placed_at = None
        need, limit = unready[0].allocation, self._settings.max_wait
        minutes = int((now - self._all_ready_at) / 60 / _REMINDER_MINUTES) * _REMINDER_MINUTES
        log.warning(
            f"waiting for nodes{f' for {minutes} minutes' if minutes else ''}: "
            f"{len(unready)} of {len(self._groups)} trial(s) have no room for {need}"
        )
        if now - self._any_ready_at > limit:
            raise no_room(need, limit)
