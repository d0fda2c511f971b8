"""The figures of many replayed sweeps, with 95% intervals from resampling the seeds."""

from collections.abc import Mapping, Sequence

import numpy as np

from benchmarks.search.curves import HEADLINE, SHARES, Task
from benchmarks.search.outcome import Outcome

_RESAMPLES = 2000

Cell = tuple[str, int]
"""A task and a number of workers."""
Results = Mapping[Cell, Mapping[str, Sequence[Outcome]]]
"""For each contender, the outcome under each seed."""


def expected_cost(outcomes: Sequence[Outcome], goal: int, clock: str = "steps") -> np.ndarray:
    """The expected cost of a goal for someone who, when a sweep ends short of it, runs one with a new seed.

    That is the cost of all sweeps, each until the goal or its end, over the number that reached the goal.
    The first number is for the seeds as they are, and the others for resampled seeds.
    """
    at = ("steps", "time").index(clock)
    reached = np.array([goal in each.reached for each in outcomes])
    spent = np.array(
        [each.reached[goal][at] if goal in each.reached else getattr(each, clock) for each in outcomes]
    )
    drawn = np.random.default_rng(0).integers(len(outcomes), size=(_RESAMPLES, len(outcomes)))
    drawn[0] = np.arange(len(outcomes))
    with np.errstate(divide="ignore"):
        return spent[drawn].sum(axis=1) / reached[drawn].sum(axis=1)


def _with_interval(values: np.ndarray, digits: int) -> str:
    low, high = np.quantile(values[1:], [0.025, 0.975], method="nearest")
    return f"{values[0]:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")


def print_tasks(tasks: Sequence[Task]) -> None:
    header = [
        "Task",
        "Score",
        "Best",
        *(f"Gap of the top {share:.0%}" for share in SHARES),
        "The file's own",
        "Its rank",
    ]
    rows = [
        [
            task.name,
            task.score,
            f"{task.sign * task.best:.5g}",
            *(f"{task.best - goal:.3g}" for goal in task.goals),
            f"{task.sign * task.finals[0]:.5g}",
            f"{1 + (task.finals > task.finals[0]).sum()} of {len(task.finals)}",
        ]
        for task in tasks
    ]
    print_table("The tasks", header, rows)


def print_steps(results: Results, names: Sequence[str], goal: int) -> None:
    rows = [
        [
            *cell,
            *(
                f"{_with_interval(expected_cost(found[name], goal), 0)}, "
                f"{np.mean([goal in each.reached for each in found[name]]):.0%}"
                for name in names
            ),
        ]
        for cell, found in results.items()
    ]
    title = f"Expected steps to the top {SHARES[goal]:.0%}, and the share of sweeps that got there"
    print_table(title, ["Task", "Workers", *names], rows)


def print_ratios(results: Results, names: Sequence[str], groups: Mapping[str, Sequence[Cell]]) -> None:
    """Geometric means over each group's cells."""
    first, *others = names
    rows = []
    for clock, goal in [*(("steps", goal) for goal in range(len(SHARES))), ("time", HEADLINE)]:
        logs = {
            (cell, name): np.log(expected_cost(found[name], goal, clock))
            for cell, found in results.items()
            for name in names
        }
        for group, cells in groups.items():
            with np.errstate(invalid="ignore"):
                means = [
                    np.mean([logs[cell, name] - logs[cell, first] for cell in cells], axis=0)
                    for name in others
                ]
            rows.append(
                [
                    f"{clock.capitalize()} to the top {SHARES[goal]:.0%}",
                    group,
                    *(_with_interval(np.exp(each), 2) for each in means),
                ]
            )
    print_table(f"Each one's cost over that of `{first}`", ["Cost", "Tasks", *others], rows)


def print_whole(results: Results, names: Sequence[str], tasks: Mapping[str, Task], trials: int) -> None:
    def summary(task: Task, outcomes: Sequence[Outcome]) -> str:
        steps, time, starts, validations = np.mean(
            [(e.steps, e.time, e.starts, e.validations) for e in outcomes], axis=0
        )
        regrets = task.best - np.array([each.score for each in outcomes])
        margin = 1.96 * regrets.std() / np.sqrt(max(1, len(regrets) - 1))
        return (
            f"{regrets.mean():.4f} ± {margin:.4f}; {steps:,.0f}; {time:,.0f}; {starts:.0f}; {validations:.0f}"
        )

    rows = [
        [*cell, *(summary(tasks[cell[0]], found[name]) for name in names)] for cell, found in results.items()
    ]
    title = f"Whole sweeps of {trials} trials: distance from the best score; steps; time; starts; validations"
    print_table(title, ["Task", "Workers", *names], rows)
