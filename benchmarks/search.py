"""Ways to search, each with the same number of training steps, over several seeds."""

import argparse
import statistics
import tempfile
from pathlib import Path

import raysr
from raysr.launch.backends.cluster import session
from raysr.launch.backends.cluster.backend import RayBackend
from raysr.launch.run import run
from raysr.records.stages import ONLY_STAGE

FULL_TRIALS = 8
# Enough trials that the budget ends the sweep, or as many as spend it exactly.
WAYS = {
    "Random": {"search": "random", "scheduler": "none", "trials": FULL_TRIALS},
    "Random with ASHA": {"search": "random", "scheduler": "asha", "trials": 4 * FULL_TRIALS},
    "Optuna with ASHA": {"search": "optuna", "scheduler": "asha", "trials": 4 * FULL_TRIALS},
    "PBT": {"search": "random", "scheduler": "pbt", "trials": FULL_TRIALS},
    "Random with halving": {"search": "random", "scheduler": "halving", "trials": 2 * FULL_TRIALS},
}


def sweep(options, output, way, seed):
    tune = WAYS[way]
    overrides = {
        "name": f"{way.replace(' ', '-')}-{seed}",
        "output": output,
        "seed": seed,
        "data.train.hr": options.train,
        "data.val.tuned": {side: f"{options.val}/{side}" for side in ("hr", "lr")},
        **{f"tune.{key}": value for key, value in tune.items()},
    }
    experiment = raysr.load(Path(__file__).with_suffix(".yml"), overrides)
    if tune["scheduler"] == "asha":
        budget = FULL_TRIALS * experiment.values["train"]["steps"]
        experiment = experiment.with_overrides({"tune.step_budget": budget})
    record = run(experiment, RayBackend(), listeners=()).begun[ONLY_STAGE]
    best, own = record.shipped_score(record.ranking()[0]), record.trials[0].last["psnr"]
    print(f"{way}, seed {seed}: {best:.3f} dB; the file's own values {own:.3f}", flush=True)
    return best, len(record.trials), record.steps, record.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", required=True, help="a folder of images")
    parser.add_argument("--val", required=True, help="holds the folders `hr` and `lr`, at x4")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as output, session.connected(None):
        found = {way: [sweep(options, output, way, seed) for seed in range(options.seeds)] for way in WAYS}
    print("\n| Search | Mean dB | Each seed | Trials | Steps | Seconds |\n|---|---|---|---|---|---|")
    for way, runs in found.items():
        scores, *costs = zip(*runs, strict=True)
        each = ", ".join(f"{score:.2f}" for score in scores)
        means = " | ".join(f"{statistics.mean(cost):,.0f}" for cost in costs)
        print(f"| {way} | {statistics.mean(scores):.3f} | {each} | {means} |")


if __name__ == "__main__":
    main()
