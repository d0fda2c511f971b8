"""Which worker groups a sweep has, which of them are free, and which still wait for nodes."""

import itertools
import logging
import math
import statistics
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from raysr.config.sections import ResourcesConfig
from raysr.sweep import events as ev
from raysr.sweep.resources import Allocation, Capacity
from raysr.sweep.sharing import Claim, Holding, fair_share, rivals_of
from raysr.sweep.waiting import CHECK_SECONDS, MOST_REQUESTS, Shortage, Wait

log = logging.getLogger(__name__)

_SHORTEST_START_LIMIT = 600  # importing torch from a slow disk can take minutes
_SHARES_KEPT = 9


@dataclass
class _Group:
    number: int
    allocation: Allocation
    since: float
    """When it was asked for, and later when it got its nodes."""
    placed: bool = False
    ready: bool = False


class Pool:
    """The part of a sweep's state that is about workers. It starts groups, lends them and retires them.

    A trial gets only a group that is ready, so none waits for a node while another group is free. A group
    without nodes costs nothing, and is how the sweep asks the autoscaler for more.
    """

    def __init__(self, settings: ResourcesConfig, emit: Callable[[ev.Action], None]) -> None:
        self.room = math.inf
        """How many workers fit. It matters only where groups differ in size."""
        self.share = math.inf
        """How many workers it may hold while other jobs wait."""
        self.is_contested = False
        """Whether another job has asked for nodes that this one can use, and would get any that it frees."""
        self.start_seconds = math.inf
        """The shortest time that a group has taken to get ready on its nodes."""
        self.shortage: Shortage | None = None
        """Why groups lack nodes, once that has lasted for some seconds."""
        self._settings = settings
        self._emit = emit
        self._size, self.is_shared = 0, False
        self._groups: dict[int, _Group] = {}
        self._free: dict[int, _Group] = {}
        self._unplaced: dict[int, _Group] = {}
        self._wanted: Sequence[Allocation] = ()
        """What the trials that have begun and have no workers are waiting for."""
        self._usual: Allocation | None = None
        """What it asks for on behalf of trials that have not begun."""
        self._ever_placed: set[Allocation] = set()
        self._shares: deque[float] = deque(maxlen=_SHARES_KEPT)
        self._wait: Wait | None = None
        self._numbers = itertools.count()
        self._failed_starts = 0
        self._now = self._checked_at = self._any_placed_at = 0.0

    def __len__(self) -> int:
        return len(self._groups)

    @property
    def placed(self) -> int:
        """The number of groups that have their nodes."""
        return len(self._groups) - len(self._unplaced)

    @property
    def is_starting(self) -> bool:
        """Whether a free group has its nodes."""
        return len(self._free) > len(self._unplaced)

    def open(self, capacity: Capacity, now: float) -> int:
        """Gives the number of groups to start at once."""
        self._size, self.is_shared = capacity.trials, capacity.shared
        self._now = self._checked_at = self._any_placed_at = now
        if self._settings.is_range:
            self.room = capacity.room
        return min(capacity.trials, MOST_REQUESTS) if capacity.shared else capacity.trials

    def has_room_beside(self, trials: int) -> bool:
        """Whether another trial may begin. The first always may, so that it can show as queued."""
        by_room = min(self.room, self.share) // self._settings.workers if self._settings.is_range else 0
        return not self.is_shared or trials < max(1, self.placed, by_room)

    # Groups

    def start(self, allocation: Allocation) -> None:
        if len(self._groups) < self._size:
            group = _Group(next(self._numbers), allocation, self._now)
            self._groups[group.number] = self._free[group.number] = self._unplaced[group.number] = group
            self._usual = self._usual or self._fewest(allocation)
            self._emit(ev.StartGroup(group.number, allocation))

    def _fewest(self, allocation: Allocation) -> Allocation:
        return replace(allocation, workers=self._settings.workers) if self._settings.is_range else allocation

    def retire(self, number: int, *, kill: bool = False) -> None:
        if self._forget(number):
            self._emit(ev.KillGroup(number) if kill else ev.RetireGroup(number))

    def _forget(self, number: int) -> _Group | None:
        self._free.pop(number, None)
        self._unplaced.pop(number, None)
        return self._groups.pop(number, None)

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
            self._usual = self._fewest(allocation)
        for allocation in lacking:
            while free:
                # One that is not ready may be waiting for nodes, and would take them when they come.
                self.retire(free[-1].number, kill=not free.pop().ready)
                workers = sum(each.allocation.workers for each in self._groups.values())
                if workers + allocation.workers <= self.room:
                    break
            self.start(allocation)
        self._wanted = [allocation for allocation, group in zip(wanted, lent, strict=True) if group is None]
        return lent

    def give_back(self, number: int) -> None:
        if number in self._groups:
            self._free[number] = self._groups[number]

    def keep_free(self, count: int) -> None:
        """Retire the free groups beyond `count` or its share, so that their nodes can be given up."""
        for group in reversed(self._spare()):
            if len(self._free) > count or self._exceeds_share():
                self.retire(group.number)

    def _spare(self) -> list[_Group]:
        """The free groups that no trial is waiting for, the most useful first."""
        needed, spare = list(self._wanted), []
        for group in self._ready_first():
            if group.allocation in needed:
                needed.remove(group.allocation)
            else:
                spare.append(group)
        return spare

    def ask_for(self, trials: int) -> None:
        """Where nodes can come or be freed, have a group, placed or not, for each of so many trials."""
        usual = self._usual
        if not self.is_shared or usual is None or any(each != usual for each in self._wanted):
            return
        while len(self._groups) < min(trials, self._size) and len(self._unplaced) < MOST_REQUESTS:
            if self._exceeds_share(usual.workers):
                return
            self.start(usual)

    def _exceeds_share(self, more: int = 0) -> bool:
        if self.share == math.inf:
            return False
        return sum(group.allocation.workers for group in self._groups.values()) + more > self.share

    def _ready_first(self) -> list[_Group]:
        return sorted(self._free.values(), key=lambda group: (not group.ready, not group.placed))

    def mark_placed(self, number: int) -> None:
        if group := self._unplaced.pop(number, None):
            group.placed, group.since, self.shortage = True, self._now, None
            self._ever_placed.add(self._fewest(group.allocation))

    def mark_ready(self, number: int) -> None:
        self._failed_starts = 0
        if group := self._groups.get(number):
            group.ready = True
            self.start_seconds = min(self.start_seconds, self._now - group.since)
            self.mark_placed(number)

    def mark_ended(self, ended: ev.GroupEnded) -> bool:
        """Whether too many groups in a row have now failed to start."""
        group = self._forget(ended.group)
        if group is not None and not group.ready:
            self._failed_starts += 1
            if self._failed_starts > self._settings.max_restarts:
                self._failed_starts = 0
                return True
        return False

    # Waiting and sharing

    def tick(self, now: float) -> None:
        """Now and then, ask why groups lack nodes, and what other jobs wait for."""
        self._now = now
        if self.placed or not self._unplaced:
            self._any_placed_at = now
        if not self._unplaced:
            self._wait = self.shortage = None
        elif self._wait is None:
            self._wait = Wait(self._settings.max_wait, now)
        if now - self._checked_at < CHECK_SECONDS:
            return
        self._checked_at = now
        self._kill_stuck_starts()
        if self._wait is not None and now - self._wait.since >= CHECK_SECONDS / 2:
            self._emit(ev.CheckPlacement())
        if self.is_shared and (claim := self._claim()):
            self._emit(ev.PostClaim(claim))

    def _kill_stuck_starts(self) -> None:
        """End the groups that have their nodes and still do not get ready. That counts as a failed start."""
        limit = max(self._settings.max_stall, _SHORTEST_START_LIMIT)
        for group in self._free.values():
            if group.placed and not group.ready and self._now - group.since > limit:
                log.warning("workers did not start within %g s, so they are replaced", limit)
                group.since = self._now
                self._emit(ev.KillGroup(group.number))

    def wait_for_nodes(self, shortage: Shortage | None) -> None:
        """Say what holds a trial up, and raise if waiting cannot help or has passed `resources.max_wait`."""
        if shortage is None or self._wait is None or not self._unplaced:
            return
        # Workers that have run here can run again once a lost node is replaced, and a range can narrow.
        if shortage.need in self._ever_placed or shortage.need != self._fewest(shortage.need):
            shortage = replace(shortage, hopeless=False)
        self.shortage = shortage
        self._wait.check_refusal(shortage, self._now)
        self._wait.check_limit(shortage, self._now - self._any_placed_at)
        if any(group.allocation in self._wanted for group in self._unplaced.values()):
            for group in self._spare():
                if group.allocation not in self._wanted:  # it has or would take that trial's nodes
                    self.retire(group.number)
        if not self.placed or (self._wanted and not self.is_starting):
            who = f"{len(self._unplaced)} of {len(self._groups)} trial(s) have no room"
            self._wait.tell(who, shortage, self._now)

    def _claim(self) -> Claim | None:
        if self._usual is None:
            return None
        held = Holding.of([group.allocation for group in self._groups.values() if group.placed])
        waited = self._now - self._wait.since if self._wait and self._unplaced else 0
        lacking = sum(group.allocation.workers for group in self._unplaced.values())
        return Claim(self._usual, held, math.ceil(lacking / self._usual.workers), waited)

    def heed(self, others: ev.OtherClaims) -> None:
        if claim := self._claim():
            rivals = rivals_of(claim, others.claims, others.nodes)
            if (share := fair_share(claim, rivals, others.nodes)) == math.inf:
                self._shares.clear()
            else:
                self._shares.append(share)
            # Workers that are changing hands are in no claim or in two, so single readings are off.
            self.share = statistics.median_high(self._shares or [math.inf])
            self.is_contested = any(rival.waiting for rival in rivals)
            if self.share < claim.held.workers:
                log.warning("another job is waiting, so this one goes down to %d worker(s)", self.share)
