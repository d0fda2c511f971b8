"""How many workers each trial has, where `resources.workers` is a range.

The batch is global and a sample depends on its position alone, so a trial can save, and go on with another
number of workers. Ray Train's own elastic mode takes any number in a range, also one that does not divide
the batch, and so it is not used.
"""

import itertools
import logging
import math
import statistics
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace

from raysr.config.sections import ResourcesConfig
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.records.reports import Logged
from raysr.records.trial import Resize, TrialRecord
from raysr.sweep.events import Action, AskForNodes, CheckRoom
from raysr.sweep.resources import Capacity

log = logging.getLogger(__name__)

_ROOM_CHECK_SECONDS = 5
_LOGS_TIMED = 3
# More workers must take at most this share of the time, or they count as no faster.
_FASTER = 0.95
# A resize must promise this many times its cost, since workers never scale perfectly.
_MARGIN = 3


def with_workers(experiment: Experiment, workers: int, first: int | None = None) -> Experiment:
    """The trial on this many workers, with micro-batches no larger than on the `first` that it had."""
    config = experiment.config
    if not config.resources.is_range:
        return experiment
    batch, accumulate = config.train.batch_size, config.train.accumulate
    if config.accumulation_is_neutral:
        least = min((first or workers) * accumulate, batch) / workers
        accumulate = next(n for n in range(math.ceil(least), batch + 1) if not batch % (n * workers))
    return experiment.for_trial({"resources.workers": workers, "train.accumulate": accumulate})


def worker_counts(experiment: Experiment) -> list[int]:
    """The numbers of workers in the range that the batch and the style allow, in rising order."""
    config = experiment.config

    def is_valid(workers: int) -> bool:
        try:
            with_workers(experiment, workers)
        except InputError:
            return False
        return True

    fewest, most = config.resources.workers, min(config.resources.most_workers, config.train.batch_size)
    more = (n for n in range(fewest + 1, most + 1) if not config.train.batch_size % n and is_valid(n))
    return [fewest, *more]


def largest_fitting(counts: list[int], places: int) -> int:
    """The smallest count if none fits: that is what a trial then waits for."""
    return max((count for count in counts if count <= places), default=counts[0])


class TrialSize:
    """The number of workers that one trial has or waits for, and how fast it trains on them."""

    def __init__(self, experiment: Experiment, record: TrialRecord) -> None:
        self.experiment = experiment
        self.record = record
        self.counts = worker_counts(experiment)
        self.workers = self.counts[0]
        self.setup_seconds = 0.0
        """From being given workers to its first step."""
        self._step_seconds: deque[float] | None = None
        self._widened_from: tuple[int, float] | None = None
        """The workers and the seconds a step before the last widening, until that has been judged."""

    def sized_experiment(self) -> Experiment:
        return with_workers(self.experiment, self.workers, self.record.first_workers)

    def resize(self, workers: int) -> None:
        seconds = self.step_seconds
        self._widened_from = (self.workers, seconds) if seconds and workers > self.workers else None
        self.workers, self._step_seconds = workers, None

    def fit(self, places: int) -> None:
        self.resize(largest_fitting(self.counts, places))

    def limit(self, workers: int) -> None:
        self.counts = [count for count in self.counts if count <= workers] or self.counts[:1]

    def note_start(self, step: int, setup_seconds: float) -> None:
        """Call this before the record hears of the start."""
        self.setup_seconds, self._step_seconds, record = setup_seconds, None, self.record
        if self.experiment.config.resources.is_range and record.workers and record.workers != self.workers:
            accumulate = self.sized_experiment().config.train.accumulate
            change = Resize(step=step, before=record.workers, workers=self.workers, accumulate=accumulate)
            record.resizes.append(change)
            log.info("%s is resized at %s", record.id, change)

    def time(self, logged: Logged) -> None:
        if (speed := logged.values.get("speed/samples_per_second")) is None:  # a callback's own values
            return
        if self._step_seconds is None:  # the first log includes warming up
            self._step_seconds = deque(maxlen=_LOGS_TIMED)
        else:
            config = self.experiment.config
            samples = config.train.batch_size * self.experiment.style.batches_per_step(config)
            self._step_seconds.append(samples / speed)

    @property
    def step_seconds(self) -> float | None:
        timed = self._step_seconds
        return statistics.median(timed) if timed and len(timed) == _LOGS_TIMED else None

    def fall_back(self, problem: str) -> bool:
        """After a failed start, take fewer workers, if any. A network may need larger shares."""
        before, smaller = self.record.workers, [count for count in self.counts if count < self.workers]
        if not smaller:
            return False
        fewer = before if before in smaller else smaller[-1]
        log.warning(
            "%s cannot use %d workers, and takes %d: %s", self.record.id, self.workers, fewer, problem
        )
        if before is not None and before >= self.workers:  # it has trained on as many, so more may still work
            self.counts = [count for count in self.counts if count != self.workers]
        else:
            self.limit(fewer)
        self.resize(fewer)
        return True

    def judge_widening(self, seconds_left: float, cost: float) -> int | None:
        """Once the new speed is known: the count to go back to, if the new one is no faster."""
        if self._widened_from is None or (now := self.step_seconds) is None:
            return None
        (before, then), self._widened_from = self._widened_from, None
        if now <= _FASTER * then:
            return None
        speeds = f"{now:.3g} s a step against {then:.3g} s"
        log.warning(
            "%s is no faster on %d workers than on %d: %s", self.record.id, self.workers, before, speeds
        )
        self.limit(before)
        return before if seconds_left > _MARGIN * cost else None


class Resizer:
    """The part of a sweep's state that shares the cluster's room among the trials that have begun."""

    def __init__(
        self, capacity: Capacity, resources: ResourcesConfig, emit: Callable[[Action], None]
    ) -> None:
        self.room = capacity.room
        """How many workers fit now."""
        self.most = math.inf
        """How many it may hold while other jobs wait."""
        self.may_widen = True
        """False while another job waits, which would take a trial's nodes as it changes its workers."""
        self.sizes: dict[str, TrialSize] = {}
        self._capacity = capacity
        self._resources = resources
        self._emit = emit
        self._limits: dict[str, int] = {}
        """The largest useful count of each trial that has left, and may come back for another round."""
        self._asked_for: tuple[int, ...] = ()
        self._checked_at = -math.inf

    def share(self, upcoming: int) -> int:
        """The places for each trial, if those that have begun and `upcoming` others share them equally."""
        return self.room // max(1, min(self._capacity.trials, len(self.sizes) + upcoming))

    def admit(self, size: TrialSize, upcoming: int) -> None:
        name = size.record.id
        self.sizes[name] = size
        size.limit(self._limits.get(name, size.counts[-1]))
        size.fit(min(self.share(upcoming), self._spare() + size.workers))

    def remove(self, name: str) -> None:
        if size := self.sizes.pop(name, None):
            self._limits[name] = size.counts[-1]

    def set_room(self, room: int, waiting: Iterable[str], upcoming: int) -> None:
        """Fit the trials that wait for workers to the new room, unless theirs are starting and still fit."""
        lacked, self.room = self._spare() < 0, int(min(room, self.most))
        if lacked or self._spare() < 0:
            sizes = [self.sizes[name] for name in waiting]
            places = self._spare() - self._reserved(upcoming) + sum(size.workers for size in sizes)
            for size in sizes:
                size.fit(places // len(sizes))

    def check_room(self, now: float) -> None:
        if now - self._checked_at >= _ROOM_CHECK_SECONDS:
            self._checked_at = now
            self._emit(CheckRoom(self._capacity.allocation(self._resources)))

    def plan(self, seconds_left: dict[str, float], start_seconds: float, upcoming: int) -> dict[str, int]:
        """The trials to resize now, with their new counts.

        `seconds_left` has the trials that train at a known speed, the most promising first.
        """
        costs = {name: start_seconds + self.sizes[name].setup_seconds for name in seconds_left}
        back = {name: self.sizes[name].judge_widening(seconds_left[name], costs[name]) for name in costs}
        changes = {name: count for name, count in back.items() if count}
        spare = self._spare() - self._reserved(upcoming)
        changes = (
            changes or self._narrowings(seconds_left, costs) or self._widenings(spare, seconds_left, costs)
        )
        # While groups start or are asked for, a request for nodes could take the very places that they need.
        steady = not changes and len(seconds_left) == len(self.sizes) and not self._reserved(upcoming)
        missing = int(min(self._capacity.most_room, self.most)) - self.room if steady else 0
        self._ask_for_nodes(self._widenings(spare + missing, seconds_left, costs) if missing > 0 else {})
        return changes

    def _ask_for_nodes(self, wished: dict[str, int]) -> None:
        """One request for each widening, since Ray meets a request whole or not at all."""
        steps: list[int] = []
        for name, most in wished.items():
            counts = [count for count in self.sizes[name].counts if self.sizes[name].workers <= count <= most]
            steps += [wider - narrower for narrower, wider in itertools.pairwise(counts)]
        if (asked := tuple(sorted(steps))) != self._asked_for:
            self._asked_for, worker = asked, self._capacity.allocation(self._resources)
            self._emit(AskForNodes(tuple(replace(worker, workers=workers) for workers in asked)))

    def _narrowings(self, seconds_left: dict[str, float], costs: dict[str, float]) -> dict[str, int]:
        """Above the sweep's share, the widest trials move down, unless they are about to end anyway."""
        excess = sum(size.workers for size in self.sizes.values()) - self.most
        lasting = [name for name in reversed(seconds_left) if seconds_left[name] > _MARGIN * costs[name]]
        counts = {name: self.sizes[name].workers for name in lasting}
        while excess > 0 and (wide := [name for name in counts if counts[name] > self.sizes[name].counts[0]]):
            name = max(wide, key=counts.__getitem__)
            fewer = largest_fitting(self.sizes[name].counts, counts[name] - 1)
            counts[name], excess = fewer, excess - (counts[name] - fewer)
        return {name: count for name, count in counts.items() if count != self.sizes[name].workers}

    def _widenings(
        self, spare: int, seconds_left: dict[str, float], costs: dict[str, float]
    ) -> dict[str, int]:
        """Each trial in turn moves up one count, for as long as there are places and that repays the cost."""
        counts = {name: self.sizes[name].workers for name in seconds_left}
        while spare > 0 and self.may_widen:
            before = spare
            for name, count in counts.items():
                size = self.sizes[name]
                saved = {n: seconds_left[name] * (1 - size.workers / n) for n in size.counts if n > count}
                wider = next((n for n in saved if saved[n] > _MARGIN * costs[name]), None)
                if wider is not None and wider - count <= spare:
                    counts[name], spare = wider, spare - (wider - count)
            if spare == before:
                break
        return {name: count for name, count in counts.items() if count != self.sizes[name].workers}

    def _spare(self) -> int:
        return self.room - sum(size.workers for size in self.sizes.values())

    def _reserved(self, upcoming: int) -> int:
        """The places of the trials that are about to begin."""
        return min(upcoming, self._capacity.trials - len(self.sizes)) * self._resources.workers
