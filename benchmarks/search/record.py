"""Records a task's learning curves: a whole run of each setting, by the task's own style.

A curve is what a trial of a real sweep scores, since it takes the same steps on the same batches. Only the
rehearsal, the checkpoints and the records are left out. Run it again to go on after an interruption.
"""

import argparse
import contextlib
import copy
import csv
import itertools
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from scipy.stats import qmc

import raysr
from benchmarks.search import images
from benchmarks.search.curves import FOLDER
from raysr.config.reader import value_at
from raysr.storage.paths import StoredPath
from raysr.training.device.world import World
from raysr.training.interface.scores import as_scores, scoring
from raysr.training.loop import take_step
from raysr.training.setup import TrialSetup

SETTINGS = 200
VALIDATED = sorted({2, 4, 6, 10, 12, 20, *range(8, 321, 8)})


def settings(experiment) -> Iterator[dict]:
    """The file's own values, and then a Sobol sequence, which covers the space evenly however it is cut."""
    space = experiment.config.tune.space
    yield {key: value_at(experiment.values, tuple(key.split("."))) for key in space}
    for point in qmc.Sobol(len(space), seed=0).random(256):
        yield {key: value_of(space[key], share) for key, share in zip(space, point, strict=True)}


def value_of(domain, share):
    if domain.choice:
        return domain.choice[int(share * len(domain.choice))]
    low, high = domain.extremes()
    return float(f"{low * (high / low) ** share if domain.loguniform else low + share * (high - low):.3g}")


def curve(setup, batches) -> list[float]:
    style, scores = setup.build(), []
    key, batches = style.config.deciding_score(), iter(batches)
    for step in range(1, VALIDATED[-1] + 1):
        take_step(style, step, batches)
        if step in VALIDATED:
            with scoring(style):
                scores.append(as_scores(style, "evaluate", style.evaluate(step, brief=False))[key])
    return scores


def record(experiment, count, output):
    done = len(output.read_text().splitlines()) - 1 if output.exists() else 0
    with tempfile.TemporaryDirectory() as scratch, output.open("a", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        if not file.tell():
            table.writerow([*experiment.config.tune.space, *VALIDATED])
        first = TrialSetup.load(experiment, World(torch.device("cpu")), StoredPath(scratch))
        with contextlib.closing(first.stream(0, 0)) as stream:  # all trials of a sweep get the same batches
            batches = list(itertools.islice(stream, VALIDATED[-1]))
        for number, params in itertools.islice(enumerate(settings(experiment)), done, count):
            began = time.process_time()
            trial = experiment.for_trial(params).in_steps(first.steps_per_epoch)
            scores = curve(replace(first, experiment=trial), copy.deepcopy(batches))
            table.writerow([*params.values(), *(f"{score:.5g}" for score in scores)])
            file.flush()
            print(
                f"{experiment.name} {number}: {scores[-1]:.5g} in {time.process_time() - began:.1f} s",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--data", type=Path, required=True, help="the real images; see images.py")
    parser.add_argument("--folder", type=Path, required=True, help="where the tasks' images are put")
    parser.add_argument("--settings", type=int, default=SETTINGS)
    parser.add_argument("--output", type=Path, default=FOLDER)
    options = parser.parse_args()
    torch.set_num_threads(1)
    images.prepare(options.data, options.folder)
    for name in options.tasks:
        output = options.output.resolve() / f"{name}.csv"
        with contextlib.chdir(options.folder):
            record(raysr.load(FOLDER / f"{name}.yml"), options.settings, output)


if __name__ == "__main__":
    main()
