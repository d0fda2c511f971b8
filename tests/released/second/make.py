"""How `project/` and `expected.*` were made, once, by 2223397. It is a record: do not run it again."""

import gzip
import hashlib
import json
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from raysr.training import loop
from tests.released import scenarios as first
from tests.released.scenarios import command, copy_project, inside
from tests.released.second.scenarios import HERE, SCENARIOS


def ctrl_c_after(last):
    take_step = loop.take_step

    def step_then_signal(style, step, batches):
        take_step(style, step, batches)
        if step == last:
            signal.raise_signal(signal.SIGINT)

    return mock.patch.object(loop, "take_step", step_then_signal)


def make_project():
    project = Path(first.MADE_IN)
    shutil.copytree(HERE / "project", project)
    for folder in ("train", "hr"):
        shutil.copytree(first.HERE / "project/photos" / folder, project / "photos" / folder)
    with inside(project):
        jpeg = first.cv2.imencode(".jpg", first.picture("photos/hr/cat.png")[::-1].copy())[1]
        Path("photos/upturned.jfif").write_bytes(jpeg.tobytes())
        command("train chain.yml --local")
        command("tune staged.yml stages.long=null stages.gan=null")
        earlier_space = "tune.space.optimizers.generator.lr.grid=[2e-3,5e-3]"
        command(f"tune grown.yml tune.seeds=1 tune.scheduler=none {earlier_space}")
        command("tune grown.yml --accept-changes")
        with ctrl_c_after(5):
            for name in ("staged", "scored", "nested", "denoiser"):
                command(f"train {name}.yml --local", status=130)
    for log in list(project.rglob("logs")):  # they name the machine
        shutil.rmtree(log)
    for page in project.rglob("report.html"):  # large, and `raysr report` writes them again
        page.unlink()
    store = project / "runs/mlflow.db"
    store.with_suffix(".db.gz").write_bytes(gzip.compress(store.read_bytes()))
    store.unlink()
    shutil.copytree(
        project, HERE / "project", dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.rmtree(project.parent)


def make_script_model():
    """Only the model is kept, as a user who downloaded it would have it."""
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, HERE / "project/script.py"], cwd=scratch, check=True)
        (model,) = Path(scratch).rglob("MLmodel")
        shutil.copytree(model.parent, HERE / "project/script-model")


def record():
    arrays = {}

    def set_aside(array):
        name = f"array:{hashlib.sha256(array.tobytes() + str(array.shape).encode()).hexdigest()[:8]}"
        arrays[name] = array
        return name

    lines = []
    for name, scenario in SCENARIOS.items():
        with tempfile.TemporaryDirectory() as scratch, inside(copy_project(Path(scratch, "project"), HERE)):
            lines.append(f'"{name}": {json.dumps(scenario(), default=set_aside, sort_keys=True)}')
    (HERE / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    np.savez_compressed(HERE / "expected.npz", **arrays)


if __name__ == "__main__":
    make_project()
    make_script_model()
    record()
