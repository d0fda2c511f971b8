"""Kill workers and the driver at random during a sweep, and check that nothing is lost."""

import argparse
import contextlib
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from mlflow import MlflowClient

from raysr.networks.weights.files import read_weights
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
    "resources.cpus_per_worker=1",
    "data.train.patch=32",
    "generator.num_conv=2",
    "losses.adversarial.after=20",
    f"train.steps={STEPS}",
    "train.accumulate=2",
    "train.checkpoint_every=7",
    "train.validate_every=30",
)


def steps_saved(folder):
    return sum(trial["steps"] for trial in result_of(folder, "gan")["trials"])


def workers_of(command):
    found = []
    for process in command.family():
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] if "RayTrainWorker" in " ".join(process.cmdline()) else []
    return found


def disturb(folder, kills, chance):
    """Start the sweep again and again until that many kills have landed."""
    landed = Counter()
    while landed.total() < kills:
        with Command(folder, *SWEEP) as command:
            while landed.total() < kills:
                # Mostly while training and saving, sometimes while starting or recovering.
                if chance.random() < 0.8:
                    before = steps_saved(folder)
                    command.wait_for(lambda before=before: steps_saved(folder) > before)
                    time.sleep(chance.uniform(0, 1.5))
                else:
                    time.sleep(chance.uniform(0, 20))
                assert command.process.poll() is None, f"the sweep ended too soon:\n{command.output}"
                workers = workers_of(command)
                victim = "worker" if workers and chance.random() < 0.5 else "driver"
                (chance.choice(workers) if victim == "worker" else command.process).kill()
                landed[victim] += 1
                print(
                    f"kill {landed.total()}: the {victim}, with {steps_saved(folder)} steps saved", flush=True
                )
                if victim == "driver":
                    wait_until(lambda: not command.family(), 90)
                    break
            else:
                command.expect(0)
                assert not command.family()
    return landed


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
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    scratch = Path(tempfile.mkdtemp(prefix="raysr-soak-"))
    print(f"runs and logs are in {scratch}", flush=True)
    calm, stormy = scratch / "calm", scratch / "stormy"
    calm.mkdir()
    stormy.mkdir()
    landed = disturb(stormy, options.kills, random.Random(options.seed))
    run(stormy, *SWEEP)
    run(calm, *SWEEP, "tracking=false")
    compare(calm, stormy)
    print(f"killed {dict(landed)}: weights and scores equal, each step once in MLflow, no process left")


if __name__ == "__main__":
    main()
