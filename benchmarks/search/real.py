"""Confirms the replay: runs sweeps for real, as `raysr tune --local` does, and replays the same ones.

As in the replay, the seed decides only the search's draws, and every trial trains under seed 0.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path
from unittest import mock

import raysr
from benchmarks.search import images
from benchmarks.search.contenders import Contender, contender, files_own
from benchmarks.search.curves import DESIGN, HEADLINE, HELD_OUT, SHARES, Task
from benchmarks.search.outcome import Outcome, Watch
from benchmarks.search.replay import Replay, Unvaried
from benchmarks.search.tables import print_table
from raysr.experiment.load import Experiment
from raysr.launch.backends.local import LocalBackend
from raysr.launch.run import run
from raysr.records.listener import Listener
from raysr.records.reports import Ended, Saved


class Follower(Listener):
    def __init__(self, task: Task) -> None:
        self.task, self.outcome = task, Outcome()

    def run_began(self, run) -> None:
        self.record, self.watch = run, Watch(self.task, run, self.outcome)

    def trial_reported(self, trial, report) -> None:
        if isinstance(report, Saved | Ended):
            self.outcome.steps = self.outcome.time = self.record.steps
            self.watch.note(trial)


def real_sweep(
    task: Task, search: Contender, folder: Path, trials: int, seed: int, *, nearest: bool
) -> Follower:
    """With `nearest`, each trial trains the recorded setting that the replay would read for it."""
    for_trial = Experiment.for_trial

    def as_recorded(experiment, params):
        if nearest and params.keys() == task.space.keys():
            params = task.settings[task.nearest(params)]
        return for_trial(experiment, {**params, "seed": 0})

    follower = Follower(task)
    with (
        tempfile.TemporaryDirectory() as output,
        contextlib.chdir(folder),
        mock.patch.object(Experiment, "for_trial", as_recorded),
    ):
        changes = {"tune.trials": trials, "seed": seed, "output": output, "resources.cpus_per_worker": 1}
        run(raysr.load(task.file, search.overrides | changes), LocalBackend(), listeners=[follower])
    return follower


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=DESIGN + HELD_OUT)
    parser.add_argument("--data", type=Path, required=True, help="the real images; see images.py")
    parser.add_argument("--contenders", nargs="+", default=["default", "asha"])
    parser.add_argument("--trials", type=int, default=16)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--nearest", action="store_true", help="train the recorded settings, not the proposed"
    )
    options = parser.parse_args()
    if any(contender(name).stopper is not files_own for name in options.contenders):
        parser.error("only raysr's own searches run with --local")
    task, rows = Task(options.task), []
    with tempfile.TemporaryDirectory() as folder:
        images.prepare(options.data, Path(folder))
        for name in options.contenders:
            search = contender(name)
            file = Unvaried(task, search, options.trials)
            for seed in range(options.seeds):
                real = real_sweep(task, search, Path(folder), options.trials, seed, nearest=options.nearest)
                both = real.outcome, Replay(task, search, file.seeded(seed), 1).run()
                figures = (
                    [each.steps for each in both],
                    [each.reached.get(HEADLINE, ["never"])[0] for each in both],
                    [f"{task.sign * each.score:.5g}" for each in both],
                )
                rows.append([name, seed, *("{} / {}".format(*pair) for pair in figures)])
    header = ["Search", "Seed", "Steps", f"Steps to the top {SHARES[HEADLINE]:.0%}", task.score]
    print_table(f"Real / replayed sweeps of {options.trials} trials", header, rows)


if __name__ == "__main__":
    main()
