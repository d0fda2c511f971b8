"""Running code on a pretend GPU, which computes on the CPU and counts launches and blocking calls.

It cannot be uninstalled, so it has a process of its own, which stays for the next call.
"""

import os
import pickle
import runpy
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

import pytest
import torch

import raysr
from raysr.storage.paths import StoredPath
from raysr.training.device.precision import configure_device
from raysr.training.device.world import World
from raysr.training.loop import take_step
from raysr.training.setup import TrialSetup
from tests.forkserver import Forked

ROOT = Path(__file__).parents[2]
TOOL = ROOT.parent / "shared/tools/pretend_gpu.py"
_process = []
_tool = {}


@dataclass
class Counts:
    """By the line of raysr that caused them, or `backward`."""

    launches: Counter
    blocking: Counter

    def __str__(self):
        files = Counter()
        for line, count in self.launches.items():
            files[line.partition(":")[0]] += count
        return f"{self.launches.total()} launches: {files.most_common()}; blocking: {dict(self.blocking)}"


def skip_without_pretend_gpu():
    if not TOOL.is_file():
        pytest.skip("the pretend GPU (../shared/tools) is not on this machine")
    if not torch.__version__.startswith("2.14.") or torch.version.cuda is None or sys.platform != "linux":
        pytest.skip("the pretend GPU needs a CUDA build of torch 2.14 on Linux")


def install():
    """From here on, this process has a `cuda:0`."""
    _tool.update(runpy.run_path(str(TOOL)))
    _tool["install"]()
    torch.cuda.mem_get_info = lambda *_: (0, 0)  # it has no memory of its own, and no driver to ask
    torch.cuda.utilization = lambda *_: 0


def on_pretend_gpu(function, *arguments):
    """The result of a module-level function. Tensors in the result must be on the CPU."""
    skip_without_pretend_gpu()
    if not _process:
        ours, theirs = Pipe()
        with theirs:
            code = "from tests.gpu.pretend import _serve; _serve()"
            _process.extend((Forked(["-c", code], cwd=ROOT, env=os.environ, stdin=theirs.fileno()), ours))
    program, pipe = _process
    try:
        pipe.send((dict(os.environ), Path.cwd(), sys.path))
        pipe.send_bytes(pickle.dumps((function, arguments)))
        result, error = pickle.loads(pipe.recv_bytes())
    except BaseException:
        program.kill()
        _process.clear()
        raise
    assert error is None, error
    return result


def count(function):
    """The `Counts` of a call. Use it inside `on_pretend_gpu`."""
    _tool["launches"].clear()
    _tool["syncs"].clear()
    function()
    return Counts(_tool["launches"].copy(), _tool["syncs"].copy())


def count_step(file, *overrides, warm_up=1):
    """The `Counts` of the last step of an experiment, with its loading, after `warm_up` others."""
    return on_pretend_gpu(_count_step, ROOT / file, overrides, warm_up)


def _count_step(file, overrides, warm_up=1):
    device = torch.device("cuda", 0)
    configure_device(device, deterministic=False)
    with tempfile.TemporaryDirectory() as folder:
        setup = TrialSetup.load(raysr.load(file, overrides), World(device), StoredPath(folder))
        style, step = setup.build(), setup.experiment.config.train.total_steps
        with closing(setup.stream(position=0, loaders=0)) as batches:
            for _ in range(warm_up):
                take_step(style, step, batches)
            return count(lambda: take_step(style, step, batches))


def _serve():
    install()
    torch.set_num_threads(1)
    pipe = Connection(0)
    while True:
        try:
            environment, folder, sys.path[:] = pipe.recv()
        except EOFError:  # the tests have ended
            return
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        try:
            function, arguments = pickle.loads(pipe.recv_bytes())
            answer = pickle.dumps((function(*arguments), None))
        except BaseException:
            answer = pickle.dumps((None, traceback.format_exc()))
        pipe.send_bytes(answer)


if __name__ == "__main__":  # `python -m tests.gpu.pretend -m MODULE ...` is `python -m MODULE ...` with a GPU
    install()
    sys.argv = sys.argv[2:]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
