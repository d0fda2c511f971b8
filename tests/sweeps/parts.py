"""Sweeps whose scores are known beforehand."""

import json
import signal
import time

import torch
from torch import nn

from raysr.launch.backends.local import LocalBackend
from raysr.launch.run import run
from raysr.records.listener import Listener
from raysr.system.signals import StopRequest
from raysr.training.options import RunOptions
from tests.harness import experiment_from
from tests.parts import TINY

LR = "optimizers.generator.lr"


class Grey:
    """One flat image, at 0.8."""

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return {"lr": torch.zeros(3, 10, 10), "hr": torch.full((3, 20, 20), 0.8)}


class Level(nn.Module):
    """Gives one grey level. Under L1 and plain SGD that climbs by the rate at each step, from `start`."""

    def __init__(self, start: float = 0.0, noise: float = 0.0):
        super().__init__()
        self.level = nn.Parameter(start + noise * torch.rand(()))

    def forward(self, image):
        return self.level.expand(len(image), 3, 2 * image.shape[2], 2 * image.shape[3]) * 1


class SlowAlone(Level):
    """Above a level of 0.1, a step takes seconds unless there are several workers."""

    def forward(self, image):
        alone = not torch.distributed.is_initialized() or torch.distributed.get_world_size() == 1
        if self.training and alone and self.level > 0.1:
            time.sleep(2)
        return super().forward(image)


CLIMB = TINY | {
    "data": {
        "train": {"type": "tests.sweeps.parts:Grey"},
        "val": {"grey": {"type": "tests.sweeps.parts:Grey"}},
    },
    "generator": {"type": "tests.sweeps.parts:Level"},
    "losses": {"pixel": {"type": "l1"}},
    "optimizers": {"generator": {"type": "sgd", "lr": 0.01, "momentum": 0}},
    "train": {"steps": 16, "batch_size": 1, "validate_every": 4, "log_every": 1},
    "resources": {"cpus_per_worker": 1},
}


class Interrupter(Listener):
    def __init__(self, stop, when):
        self._stop, self._when = stop, when

    def trial_reported(self, trial, report):
        if self._when(trial, report):
            self._stop.signal = signal.SIGINT


def rates(*values):
    return {LR: {"grid": list(values)}}


def sweep(folder, tune, *overrides, interrupt_when=None, accept_changes=False):
    """`result.json` after the command, which runs one trial at a time in this process."""
    experiment = experiment_from(folder, CLIMB | {"tune": {"max_concurrent": 1} | tune}, *overrides)
    stop = StopRequest()
    listeners = [Interrupter(stop, interrupt_when)] if interrupt_when else []
    run(experiment, LocalBackend(), RunOptions(accept_changes=accept_changes), listeners=listeners, stop=stop)
    return json.loads((experiment.run_folder / "result.json").read())


def outcomes(result):
    return [(trial["status"], trial["steps"]) for trial in result["trials"]]
