"""Many replays of one sweep. A spawned process can import this module, which it cannot do with `__main__`."""

import sys
import time
from functools import cache

from benchmarks.search.contenders import contender
from benchmarks.search.curves import Task
from benchmarks.search.outcome import Outcome
from benchmarks.search.replay import Replay, Unvaried

_SEEDS_APART = 100_000
task_named = cache(Task)


@cache
def experiment_for(task: str, name: str, trials: int) -> Unvaried:
    return Unvaried(task_named(task), contender(name), trials)


def replay(task: str, workers: int, name: str, trials: int, seeds: range, whole: bool) -> list[Outcome]:
    """Each number of workers has seeds of its own, which all contenders share."""
    began, file = time.process_time(), experiment_for(task, name, trials)
    seeded = (file.seeded(workers * _SEEDS_APART + seed) for seed in seeds)
    found = [Replay(task_named(task), contender(name), each, workers).run(whole=whole) for each in seeded]
    seconds = time.process_time() - began
    print(
        f"{task}, {workers} worker(s), {name}, {len(seeds)} x {trials} trials: {seconds:.1f} s",
        file=sys.stderr,
    )
    return found
