"""Replays sweeps on recorded learning curves, and prints the steps that each search needs.

The design of raysr's default search may look at the tasks `pixel` and `metric` alone. The others are held
out, and run only where they are named or with `--all`.
"""

import argparse
import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from benchmarks.search import tables
from benchmarks.search.contenders import CONTENDERS, contender
from benchmarks.search.curves import DESIGN, HEADLINE, HELD_OUT
from benchmarks.search.seeds import replay, task_named


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=DESIGN, choices=DESIGN + HELD_OUT)
    parser.add_argument(
        "--all", action="store_const", const=DESIGN + HELD_OUT, dest="tasks", help="all four tasks"
    )
    parser.add_argument(
        "--contenders",
        nargs="+",
        default=[*CONTENDERS],
        help=f"of {', '.join(CONTENDERS)}. {contender.__doc__}",
    )
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 4, 16])
    parser.add_argument(
        "--trials", type=int, default=64, help="`tune.trials` of the sweeps whose steps are counted"
    )
    parser.add_argument("--seeds", type=int, default=100, help="for each task and number of workers")
    parser.add_argument(
        "--whole-trials", nargs="*", type=int, default=[16, 64], help="`tune.trials` of the whole sweeps"
    )
    parser.add_argument("--whole-seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args(arguments)
    if unknown := {name.split("+")[0] for name in options.contenders} - CONTENDERS.keys():
        parser.error(f"no contender is called {', '.join(unknown)}. Choose from {', '.join(CONTENDERS)}.")
    return options


def main(arguments=None):
    options = parse(arguments)
    names, cells = options.contenders, list(itertools.product(options.tasks, options.workers))
    seeds = range(options.first_seed, options.first_seed + max(options.seeds, options.whole_seeds))
    shared = options.whole_seeds if options.trials in options.whole_trials else 0
    whole = {trials: (trials, seeds[: options.whole_seeds], True) for trials in options.whole_trials}
    rest = (options.trials, seeds[shared : options.seeds], False)
    jobs = [(*cell, name, *kind) for cell in cells for name in names for kind in (*whole.values(), rest)]
    if options.processes > 1:
        with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
            found = dict(zip(jobs, pool.map(replay, *zip(*jobs, strict=True)), strict=True))
    else:
        found = {job: replay(*job) for job in jobs}

    def results(*kinds):
        return {
            cell: {name: [each for kind in kinds for each in found[*cell, name, *kind]] for name in names}
            for cell in cells
        }

    tasks = {name: task_named(name) for name in options.tasks}
    counted = results(whole[options.trials], rest) if shared else results(rest)
    groups = {name: [cell for cell in cells if cell[0] == name] for name in tasks}
    for label, members in (("Design", DESIGN), ("Held out", HELD_OUT)):
        if tasks.keys() >= set(members):
            groups[label] = [cell for cell in cells if cell[0] in members]
            groups |= {
                f"{label}, {count} worker(s)": [(name, count) for name in members]
                for count in options.workers
            }
    tables.print_tasks(list(tasks.values()))
    tables.print_steps(counted, names, HEADLINE)
    if len(names) > 1:
        tables.print_ratios(counted, names, groups)
    for trials, kind in whole.items():
        tables.print_whole(results(kind), names, tasks, trials)


if __name__ == "__main__":
    main()
