"""Kill, freeze and cut off a sweep's processes at random, and check that nothing is lost."""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from mlflow import MlflowClient

from raysr.weights.files import read_weights
from tests.commands.processes import ROOT, Command, result_of, run, wait_until
from tests.harness import assert_same_weights

STEPS = 90
# No scheduler, since its decisions depend on the order in which trials arrive.
SWEEP = (
    "tune",
    ROOT / "experiments/gan.yml",
    "tune.scheduler=none",
    "tune.trials=12",
    "tune.max_concurrent=1",
    "resources={workers: 2, cpus_per_worker: 1, max_stall: 10}",
    "data.train.patch=32",
    "generator.num_conv=2",
    "losses.adversarial.after=20",
    f"train.steps={STEPS}",
    "train.accumulate=2",
    "train.checkpoint_every=7",
    "train.validate_every=30",
)
FAULTS = ("killed driver", "killed rank", "frozen rank", "hang-up", "closed output")


def steps_saved(folder):
    return sum(trial["steps"] for trial in result_of(folder, "gan")["trials"])


def workers_of(command):
    found = []
    for process in command.family():
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] if "RayTrainWorker" in " ".join(process.cmdline()) else []
    return found


def disturb(folder, count, chance):
    """Start the sweep again and again until that many faults have landed, equally many of each kind."""
    faults = [FAULTS[number % len(FAULTS)] for number in range(count)]
    chance.shuffle(faults)
    while faults:
        with Command(folder, *SWEEP, python=sys.executable, to=subprocess.PIPE) as command:
            while faults and command.process.poll() is None:
                fault = faults.pop()
                if fault == "killed driver" and chance.random() < 0.5:  # while starting or recovering
                    time.sleep(chance.uniform(0, 20))
                else:
                    wait_for_training(command, folder)
                    time.sleep(chance.uniform(0, 1.5))
                assert command.process.poll() is None, "the sweep ended too soon"
                print(f"{fault}, with {steps_saved(folder)} steps saved", flush=True)
                inflict(fault, command, folder, chance)
            if command.process.poll() is None:
                command.expect(0)
            wait_until(lambda: not command.family(), 90)


def wait_for_training(command, folder):
    before = steps_saved(folder)
    command.wait_for(lambda: steps_saved(folder) > before)


def inflict(fault, command, folder, chance):
    if fault == "killed driver":
        command.process.kill()
        command.process.wait()
    elif fault == "hang-up":
        command.process.stdout.close()
        os.killpg(command.process.pid, signal.SIGHUP)
        command.expect(129)
        result = result_of(folder, "gan")
        assert result["status"] == "interrupted"
        for trial in (trial for trial in result["trials"] if trial["steps"]):
            assert trial["checkpoints"]["latest"].endswith(f"{trial['steps']:09d}.pt"), trial["id"]
    elif fault == "closed output":
        command.process.stdout.close()
    else:
        victim = chance.choice(workers_of(command))
        victim.suspend() if fault == "frozen rank" else victim.kill()
        command.wait_for(lambda: victim not in command.family())


def compare(calm, stormy):
    expected, found = result_of(calm, "gan"), result_of(stormy, "gan")
    client = MlflowClient(f"sqlite:///{stormy}/runs/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("gan").experiment_id])
    assert [each.info.status for each in runs] == ["FINISHED"] * (1 + len(expected["trials"]))
    for theirs, ours in zip(expected["trials"], found["trials"], strict=True):
        for key in ("status", "params", "steps", "best", "last"):
            assert ours[key] == theirs[key], (ours["id"], key)
        for file in ours["weights"].values():
            assert_same_weights(*(read_weights(folder / "runs/gan" / file) for folder in (calm, stormy)))
        for key, interval in (("loss/pixel", 10), ("val/photos/psnr", 30)):
            steps = sorted(point.step for point in client.get_metric_history(ours["mlflow_run_id"], key))
            assert steps == list(range(interval, STEPS + 1, interval)), (ours["id"], key)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    scratch = Path(tempfile.mkdtemp(prefix="raysr-soak-"))
    print(f"runs and logs are in {scratch}", flush=True)
    calm, stormy = scratch / "calm", scratch / "stormy"
    calm.mkdir()
    stormy.mkdir()
    disturb(stormy, options.faults, random.Random(options.seed))
    run(stormy, *SWEEP)
    run(calm, *SWEEP, "tracking=false")
    compare(calm, stormy)
    print(
        f"after {options.faults} faults: weights and scores equal, each step once in MLflow, no process left"
    )


if __name__ == "__main__":
    main()
