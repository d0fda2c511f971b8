"""What each kind of report costs the driver, and from that how many trials it can serve at once."""

import argparse
import tempfile
import time
from pathlib import Path

import torch

import raysr
from raysr.launch.backends.cluster import session
from raysr.launch.backends.cluster.backend import RayBackend
from raysr.launch.run import run
from raysr.records.stages import ONLY_STAGE
from raysr.storage.paths import StoredPath

STEPS, TRIALS, LARGE_SWEEP = 150, 2, 200
SECONDS_BETWEEN = {"log_every": 10, "checkpoint_every": 300, "validate_every": 300}


class Idle(torch.nn.Module):
    """Slow enough that reports arrive one at a time, as they do from real trials."""

    def __init__(self, upscale: int):
        super().__init__()
        self.upscale, self.gain = upscale, torch.nn.Parameter(torch.ones(()))

    def forward(self, image):
        time.sleep(0.03)
        return torch.nn.functional.interpolate(image, scale_factor=self.upscale) * self.gain


def sweep(output, name, *frequent):
    """The processor time of this process, with Tune and MLflow in it, and the sweep's record."""
    train = dict.fromkeys((*SECONDS_BETWEEN, "pictures_every"), STEPS) | dict.fromkeys(frequent, 1)
    overrides = {
        "name": name,
        "output": output,
        "generator": {"type": Idle},
        "data.train.patch": 16,
        "train": {"steps": STEPS, "batch_size": 1, **train},
        "tune": {"trials": TRIALS, "space": {"train.ema": {"uniform": [0.5, 0.9]}}},
        "tune.scheduler": {"grace": STEPS - 1},
    }
    experiment = raysr.load(Path(__file__).parents[1] / "experiments/sr.yml", overrides)
    began = time.process_time()
    record = run(experiment, RayBackend(), listeners=()).begun[ONLY_STAGE]
    return time.process_time() - began, record


def seconds_to_write(record, output):
    record = record.model_copy(update={"trials": record.trials * (LARGE_SWEEP // TRIALS)})
    began = time.process_time()
    for _ in range(20):
        record.choose_best()
        record.write(StoredPath(output))
    return (time.process_time() - began) / 20


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as output, session.connected(None):
        sweep(output, "warm-up")
        quiet, record = sweep(output, "quiet")
        costs = {
            key: (sweep(output, key, key)[0] - quiet) / (TRIALS * (STEPS - 1)) for key in SECONDS_BETWEEN
        }
        rewrite = seconds_to_write(record, output)
    for key, seconds in costs.items():
        print(f"Each report of train.{key}: {1000 * seconds:.1f} ms")
    print(f"Writing result.json with {LARGE_SWEEP} trials, at each checkpoint: {1000 * rewrite:.1f} ms")
    costs["checkpoint_every"] += rewrite
    share = sum(costs[key] / seconds for key, seconds in SECONDS_BETWEEN.items())
    print(
        f"With these seconds between reports, {SECONDS_BETWEEN}, half a core serves {0.5 / share:.0f} trials"
    )


if __name__ == "__main__":
    main()
