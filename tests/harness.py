"""Running trials without Ray: in this process, or on real gloo ranks."""

import os
import pickle
import sys
import tempfile
import traceback
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
import yaml

import raysr
from raysr.experiment.load import Experiment
from raysr.records.reports import Logged, Validated
from raysr.storage.paths import StoredPath
from raysr.training import loop
from raysr.training.checkpoint.files import read_newest_checkpoint
from raysr.training.device import polling
from raysr.training.device.world import World
from raysr.training.options import RunOptions, TrialOptions
from raysr.training.trial import run_trial
from tests.forkserver import Forked

_ranks = []


def write_experiment(folder, values, name="experiment.yml"):
    folder.mkdir(parents=True, exist_ok=True)
    defaults = {"output": str(folder / "runs"), "tracking": False}
    (folder / name).write_text(yaml.dump(defaults | values, Dumper=yaml.CSafeDumper, sort_keys=False))
    return folder / name


def experiment_from(folder, values, *overrides):
    return raysr.load(write_experiment(folder, values), overrides)


@dataclass
class Outcome:
    """Stands in for the runner while a trial runs, and holds what it said."""

    folder: StoredPath
    interrupt_at: int | None = None
    stop_at: int | None = None
    status: str | None = None
    step: int = 0
    reports: list = field(default_factory=list)

    def send(self, report):
        self.reports.append(report)

    def interrupted(self):
        return self.interrupt_at is not None and self.step >= self.interrupt_at

    def verdict(self):
        return "stop" if self.step == self.stop_at else "continue"

    def of(self, kind):
        return [report for report in self.reports if isinstance(report, kind)]

    def logged(self, key):
        return {report.step: report.values[key] for report in self.of(Logged) if key in report.values}

    def scores(self, key):
        return {report.step: report.scores[key] for report in self.of(Validated)}

    def checkpoint(self):
        return read_newest_checkpoint(self.folder)

    def weights(self):
        """Every network and moving average of the newest checkpoint, as one flat mapping."""
        saved = self.checkpoint()["components"]
        return {
            f"{group}/{name}/{key}": tensor
            for group in ("networks", "averages")
            for name, state in saved[group].items()
            for key, tensor in state.items()
        }


def train(experiment, *, interrupt_at=None, stop_at=None, resume_from=None, device="cpu"):
    """Run or continue the experiment's trial on `resources.workers` ranks."""
    outcome = Outcome(experiment.run_folder / "t001", interrupt_at, stop_at)
    arguments = (experiment.document, experiment.folder, outcome, resume_from, device)
    workers = experiment.config.resources.workers
    return _train(*arguments) if workers == 1 else on_ranks(workers, _train, *arguments)[0]


def _train(document, folder, outcome, resume_from, device):
    take_step = loop.take_step

    def counting(style, step, batches):
        take_step(style, step, batches)
        outcome.step = step

    # Several ranks then meet after every step, so that `interrupt_at` is exact.
    with mock.patch.object(loop, "take_step", counting), mock.patch.object(polling, "POLL_SECONDS", 0):
        world = World(torch.device(device))
        options = TrialOptions(RunOptions(resume_from=resume_from))
        outcome.status = run_trial(Experiment(document, folder), outcome.folder, world, outcome, options)
    return outcome


def on_ranks(size, function, *arguments):
    """Each rank's result of a module-level function, run inside a gloo process group.

    The ranks' processes stay for the next call, unless this one fails.
    """
    _ranks.extend(_start_rank() for _ in range(size - len(_ranks)))
    pipes, results = [pipe for _, pipe in _ranks[:size]], {}
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for rank, pipe in enumerate(pipes):
                pipe.send((rank, size, f"file://{scratch}/store", dict(os.environ), Path.cwd(), sys.path))
                pipe.send_bytes(pickle.dumps((function, arguments)))
            while waiting := [pipe for pipe in pipes if pipe not in results]:
                for pipe in wait(waiting):
                    results[pipe], error = pickle.loads(pipe.recv_bytes())
                    assert error is None, error
        except BaseException:
            while _ranks:
                _ranks.pop()[0].kill()
            raise
    return [results[pipe] for pipe in pipes]


def _start_rank():
    ours, theirs = Pipe()
    with theirs:
        code = "from tests.harness import _serve_as_rank; _serve_as_rank()"
        return Forked(
            ["-c", code], cwd=Path(__file__).parents[1], env=os.environ, stdin=theirs.fileno()
        ), ours


def _serve_as_rank():
    torch.set_num_threads(1)
    pipe = Connection(0)
    while True:
        try:
            rank, size, store, environment, folder, sys.path[:] = pipe.recv()
        except EOFError:  # the tests have ended
            return
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        try:
            function, arguments = pickle.loads(pipe.recv_bytes())
            dist.init_process_group("gloo", init_method=store, rank=rank, world_size=size)
            answer = pickle.dumps((function(*arguments), None))
            dist.barrier()
            dist.destroy_process_group()
        except BaseException:
            answer = pickle.dumps((None, traceback.format_exc()))
        pipe.send_bytes(answer)


def assert_same_weights(first, second, *, atol=0.0):
    """Bit for bit, unless a tolerance is given."""
    torch.testing.assert_close(first, second, atol=atol, rtol=0)
