"""What each kind of report costs the driver, and from that how many trials it can serve at once."""

import argparse
import io
import itertools
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
from rich.console import Console

import raysr
from raysr.launch.backends.cluster import session
from raysr.launch.backends.cluster.backend import RayBackend
from raysr.launch.driver import Driver
from raysr.launch.opening.folder import new_record
from raysr.launch.run import run
from raysr.records.folder import WEIGHTS_FILES, checkpoint_name
from raysr.records.reports import Ended, Logged, Saved, Started, Validated
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord
from raysr.sweep import events as ev
from raysr.sweep.plan import plan_trials
from raysr.sweep.resources import Allocation, Capacity
from raysr.sweep.state import Sweep
from raysr.system.heartbeat import ThreadWatch
from raysr.system.signals import StopRequest
from raysr.tracking.store import default_uri
from raysr.tracking.tracker import Tracker
from raysr.training.options import TrialOptions
from raysr.views.live.run_log import RunLog
from raysr.views.live.terminal import LiveTable
from raysr.views.report.reporter import Reporter

EXPERIMENT = Path(__file__).parents[1] / "experiments/sr.yml"
TRIALS = 2
SECONDS_BETWEEN = {"log_every": 10, "checkpoint_every": 300, "validate_every": 300}
SCORES = [f"{name}/{metric}" for name in ("photos", "set14") for metric in ("psnr", "ssim")]
SPACE = {"optimizers.generator.lr": {"loguniform": [1e-4, 1e-2]}, "train.ema": {"uniform": [0.5, 0.9]}}


class Idle(torch.nn.Module):
    """Slow enough that reports arrive one at a time, as they do from real trials."""

    def __init__(self, upscale: int):
        super().__init__()
        self.upscale, self.gain = upscale, torch.nn.Parameter(torch.ones(()))

    def forward(self, image):
        time.sleep(0.03)
        return torch.nn.functional.interpolate(image, scale_factor=self.upscale) * self.gain


def real_sweep(output, steps, name, *frequent):
    """The processor time of this process, with Tune and MLflow in it, for a sweep of two trials on Ray."""
    train = dict.fromkeys((*SECONDS_BETWEEN, "pictures_every"), steps) | dict.fromkeys(frequent, 1)
    overrides = {
        "name": name,
        "output": output,
        "generator": {"type": Idle},
        "data.train.patch": 16,
        "train": {"steps": steps, "batch_size": 1, **train},
        "tune": {"trials": TRIALS, "space": {"train.ema": {"uniform": [0.5, 0.9]}}},
        "tune.scheduler": {"grace": steps - 1},
    }
    experiment = raysr.load(EXPERIMENT, overrides)
    began = time.process_time()
    run(experiment, RayBackend(), listeners=())
    return time.process_time() - began


def costs_on_ray(output, steps):
    with session.connected(None):
        real_sweep(output, steps, "warm-up")
        quiet = real_sweep(output, steps, "quiet")
        extra = {key: real_sweep(output, steps, key, key) - quiet for key in SECONDS_BETWEEN}
    return {key: seconds / (TRIALS * (steps - 1)) for key, seconds in extra.items()}


def validation(step):
    return Validated(step, {score: random.uniform(20, 30) for score in SCORES})


def save_of(validated):
    files = dict.fromkeys(("latest", "best"), checkpoint_name(validated.step))
    bests = {score: (validated.step, value) for score, value in validated.scores.items()}
    return Saved(validated.step, files, WEIGHTS_FILES, validated, validated, bests, 0)


class LargeSweep:
    """The real driver, record and listeners of a sweep whose last trials run. Only its workers are played.

    Its clock moves as it would if each trial saved every five minutes, so what is written by time counts too.
    """

    def __init__(self, output, trials, at_once):
        tune = {"trials": trials, "scheduler": "none", "space": SPACE}
        changes = {"name": f"large-{trials}", "output": output, "tune": tune, "resources.max_stall": "9d"}
        experiment = raysr.load(EXPERIMENT, changes)
        plan = plan_trials(experiment, sweep=True)
        self.record = new_record(experiment, "sweep", plan)
        for name in list(plan)[: trials - at_once]:
            self.record.trials.append(trial := TrialRecord(id=name, params=plan[name], status="finished"))
            trial.update(save_of(validation(experiment.config.train.total_steps)))
        self.driver = Driver(Sweep(experiment, self.record, plan), StopRequest(), TrialOptions(), {})
        self.now, self.at_once, self.groups = 0.0, at_once, []
        self.driver.clock, self.driver.engine = lambda: self.now, self.perform
        self.table = LiveTable(Console(file=io.StringIO(), width=120, height=40))
        folder = experiment.run_folder
        # The tracker's thread is not started: what it sends for a report is in the figures from Ray.
        tracker = Tracker(experiment, default_uri(output), self.driver.set_mlflow_run_id)
        self.listeners = [self.table, RunLog(folder, []), Reporter(folder), tracker]
        self.seconds, self.counts = Counter(), Counter()

    def perform(self, action):
        match action:
            case ev.StartGroup(group):
                return ev.GroupReady(group)
            case ev.RunTrial(group):
                self.groups.append(group)
            case ev.AddTrial(trial) | ev.SendResult(trial, {"step": _}):
                return ev.Advance(trial)
        return None

    def timed(self, kind, call, *arguments):
        began = time.thread_time()
        call(*arguments)
        self.seconds[kind] += time.thread_time() - began
        self.counts[kind] += 1

    def redraw(self):
        self.table.console.print(self.table._render())

    def costs(self, checkpoints):
        send = self.driver.send
        with self.driver.running(self.listeners):
            self.table._live.stop()  # or its thread would draw at its own pace
            send(ev.Start(Capacity(self.at_once, lambda _: Allocation(1, 1, 0)), early_stopping=False))
            for _ in range(self.at_once):
                send(ev.TrialWanted())
            started = Started(0, 10**6, 100, {}, "CPU", "fp32", "contiguous", 1, {}, {})
            send(*(ev.Reported(group, started) for group in self.groups))
            for step, group in enumerate(itertools.islice(itertools.cycle(self.groups), checkpoints), 1):
                logged = Logged(step, {"loss/pixel": 0.1, "train/skipped_updates": 0})
                self.timed("logged values", send, ev.Reported(group, logged))
                self.timed("a validation", send, ev.Reported(group, validated := validation(step)))
                self.now += SECONDS_BETWEEN["checkpoint_every"] / self.at_once
                self.timed("a checkpoint", send, ev.Reported(group, save_of(validated)), ev.Tick())
                self.timed("a heartbeat", send, ev.Heartbeat(group, 0, ThreadWatch().look()))
            stored = RunRecord.read(self.driver.folder)
            assert [trial.checkpoints for trial in stored.trials] == [
                t.checkpoints for t in self.record.trials
            ]
            for group in self.groups[1:]:  # a sweep that does not finish spares the time of its report
                self.timed("a trial's end", send, ev.Reported(group, Ended("finished")))
            for _ in range(10):
                self.timed("redrawing the terminal's table", self.redraw)
        return {kind: self.seconds[kind] / count for kind, count in self.counts.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs="+", default=[200, 5000], help="sizes of the large sweep")
    parser.add_argument("--at-once", type=int, default=128, help="its trials that run")
    parser.add_argument("--checkpoints", type=int, default=1000, help="how many they save in all")
    parser.add_argument("--steps", type=int, default=150, help="of each trial on Ray; 0 leaves Ray out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as output:
        large = {n: LargeSweep(output, n, options.at_once).costs(options.checkpoints) for n in options.trials}
        print(f"Processor time in ms, with {options.at_once} at once, in sweeps of {options.trials} trials")
        for kind in large[options.trials[0]]:
            print(f"  {kind:32}" + "".join(f"{1000 * costs[kind]:8.2f}" for costs in large.values()))
        if not options.steps:
            return
        costs = costs_on_ray(output, options.steps)
    for key, seconds in costs.items():
        print(f"Each report of train.{key} on Ray, with Tune and MLflow: {1000 * seconds:.1f} ms")
    costs["checkpoint_every"] += max(each["a checkpoint"] for each in large.values())
    share = sum(costs[key] / seconds for key, seconds in SECONDS_BETWEEN.items())
    print(
        f"With these seconds between reports, {SECONDS_BETWEEN}, half a core serves {0.5 / share:.0f} trials"
    )


if __name__ == "__main__":
    main()
