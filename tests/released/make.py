"""How `project/` and `expected.*` were made, once, by the release. It is a record: do not run it again.

It runs only on that commit's code, whose internals it uses to interrupt runs at chosen steps.
"""

# isort: skip_file

import gzip
import hashlib
import json
import shutil
import signal
import tempfile
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
from skimage import data

import raysr
from raysr.runner.cluster import connected
from raysr.runner.launch import Launch
from raysr.runner.tuner import ExperimentTuner
from raysr.runs.listener import Listener
from raysr.training import loop
from raysr.training.reports import Validated
from tests.released import scenarios
from tests.released.scenarios import HERE, command, copy_project, inside, run_script


def write_photos():
    """Crops of scikit-image's photographs, which docs/data.md credits."""

    def write(name, photo, top, left, side, size):
        crop = cv2.resize(
            photo[top : top + side, left : left + side], (size, size), interpolation=cv2.INTER_AREA
        )
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"photos/{name}.png", crop[..., ::-1] if crop.ndim == 3 else crop)

    for index in range(3):
        write(f"train/{index}", data.astronaut(), 40 + 100 * index, 150, 160, 40)
    for name, photo in {"cat": data.chelsea(), "coffee": data.coffee()}.items():
        write(f"hr/{name}", photo, 80, 130, 128, 32)
        write(f"lr/{name}", photo, 80, 130, 128, 16)
    classes = {"train/brick": data.brick(), "train/rocket": data.rocket()}
    for name, photo in (classes | {"val/cat": data.chelsea(), "val/coffee": data.coffee()}).items():
        for index in range(4):
            write(f"classes/{name}/{index}", photo, 50 * index, 100 + 60 * index, 96, 8)
    Path("photos/burst").mkdir()
    for frame in range(3):
        crop = data.astronaut()[60 + frame : 124 + frame, 180 - frame : 244 - frame]
        planes = cv2.resize(crop, (8, 8), interpolation=cv2.INTER_AREA)[..., [0, 1, 1, 2]]
        cv2.imwrite(f"photos/burst/im_raw_{frame:02d}.png", np.ascontiguousarray(planes, np.uint16) * 64)


def ctrl_c_after(last):
    take_step = loop.take_step

    def step_then_signal(style, step, batches):
        take_step(style, step, batches)
        if step == last:
            signal.raise_signal(signal.SIGINT)

    return mock.patch.object(loop, "take_step", step_then_signal)


def interrupt_sweep(name, trial_id, step):
    launch = Launch(raysr.load(f"{name}.yml"))

    class Interrupter(Listener):
        def trial_reported(self, trial, report):
            if isinstance(report, Validated) and (trial.id, report.step) == (trial_id, step):
                launch.stop.signal = signal.SIGINT

    launch.listeners = [Interrupter()]
    assert ExperimentTuner(launch).run().status == "interrupted"


def make_project():
    """From the experiment files and the programs in `project/`, which it does not write."""
    project = Path(scenarios.MADE_IN)
    project.mkdir(parents=True)
    for file in [*HERE.glob("project/*.yml"), *HERE.glob("project/*.py")]:
        shutil.copy(file, project)
    with inside(project):
        write_photos()
        command("init")
        Path("experiments/sweep.ipynb").unlink()
        with ctrl_c_after(5):
            for style in scenarios.STYLES:
                command(f"train {style}.yml --local", status=130)
            run_script("generative", "metric")
        run_script("sr")
        command("train asha.yml --local name=module train.steps=4")
        command("export runs/sr exported.safetensors")
        command("export runs/sr exported.pth")
        with connected(None):
            interrupt_sweep("asha", "t003", 4)
            interrupt_sweep("halving", "t003", 8)
            interrupt_sweep("pbt", "t001", 8)
    store = project / "runs/mlflow.db"
    store.with_suffix(".db.gz").write_bytes(gzip.compress(store.read_bytes()))  # it is mostly empty pages
    store.unlink()
    shutil.copytree(
        project, HERE / "project", dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.rmtree(project.parent)


def record():
    arrays = {}

    def set_aside(array):
        name = f"array:{hashlib.sha256(array.tobytes() + str(array.shape).encode()).hexdigest()[:8]}"
        arrays[name] = array
        return name

    lines = []
    for name, scenario in scenarios.SCENARIOS.items():
        with tempfile.TemporaryDirectory() as scratch, inside(copy_project(Path(scratch, "project"))):
            seen = json.dumps(scenario(), default=set_aside, sort_keys=True)
        lines.append(f'"{name}": {seen}')
    (HERE / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    np.savez_compressed(HERE / "expected.npz", **arrays)


if __name__ == "__main__":
    make_project()
    record()
