"""`mlflow models serve` in an environment that holds a model's requirements and nothing else."""

import base64
import os
import subprocess
import sys
import venv
from importlib import metadata

import numpy as np
import pytest
import requests
from packaging.requirements import Requirement

import raysr
from tests.cluster.servers import free_port, serving
from tests.harness import write_experiment
from tests.parts import TINY
from tests.styles.burst.parts import TINY as BURST
from tests.styles.generative.parts import TINY as GENERATIVE
from tests.styles.graph.parts import GRAPH
from tests.styles.metric.parts import TINY as METRIC
from tests.tracking.test_logged_model import PHOTO, decoded, encoded

pytestmark = pytest.mark.cluster

# It imports a library that raysr's own requirements do not bring.
OWN_NETWORK = """
from torch import nn


def net(upscale: int):
    import lmdb

    return nn.Sequential(nn.Conv2d(3, 3 * upscale**2, 3, padding=1), nn.PixelShuffle(upscale))
"""
LOAD_OTHERS = """
import importlib.util, sys
import raysr
from raysr.models.load import load_model
from raysr.serving import Predictor

assert raysr.__file__.startswith(sys.prefix)
assert not any(map(importlib.util.find_spec, ["ray", "optuna", "pytest", "tests", "onnx"]))
for file in sys.argv[1:]:
    model = load_model(file)
    model.module(*model.example_inputs(1))
"""


def needed_by(requirements):
    """The installed packages that these name, and all that those require."""
    waiting, found = [Requirement(line) for line in requirements], {}
    while waiting:
        wanted = waiting.pop()
        package = metadata.distribution(wanted.name)
        for extra in ("", *wanted.extras):
            if (package.name, extra) not in found:
                found[package.name, extra] = package
                further = map(Requirement, package.requires or ())
                waiting += [
                    each for each in further if not each.marker or each.marker.evaluate({"extra": extra})
                ]
    return {name: package for (name, _), package in found.items()}.values()


def environment_for(model, folder):
    """Packages are links to the installed ones, so no index is needed. pip checks and completes them."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    lines = (model / "requirements.txt").read_text().splitlines()
    for package in needed_by(line for line in lines if not line.endswith(".whl")):
        for file in package.files:
            if file.parts[0] != ".." and not os.path.lexists(packages / file):
                (packages / file).parent.mkdir(parents=True, exist_ok=True)
                (packages / file).symlink_to(file.locate())
        for entry in package.entry_points.select(group="console_scripts"):
            (script := folder / "bin" / entry.name).write_text(
                f"#!{folder}/bin/python\nimport {entry.module} as module\nmodule.{entry.attr}()\n"
            )
            script.chmod(0o755)
    pip = [sys.executable, "-m", "pip", "--isolated", "--python", folder / "bin/python"]
    install = ["install", "--quiet", "--no-index", "--no-compile", "-r", "requirements.txt"]
    subprocess.run([*pip, *install], cwd=model, env=without_our_paths(folder), check=True)
    return folder / "bin/python"


def without_our_paths(environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return inherited | {"PATH": f"{environment}/bin:/usr/bin:/bin", "MLFLOW_DISABLE_TELEMETRY": "true"}


def test_a_model_is_served_from_its_own_requirements(tmp_path, mlflow_store, raysr_command):
    mlflow_store(tmp_path / "runs")
    (tmp_path / "served_network.py").write_text(OWN_NETWORK)
    values = TINY | {"generator": {"type": "served_network:net"}, "tracking": True}
    raysr_command("train", "--local", write_experiment(tmp_path, values))
    expected = raysr.upscale(tmp_path / "runs/tiny", PHOTO)
    (model,) = (file.parent for file in (tmp_path / "runs").rglob("MLmodel"))
    (tmp_path / "served_network.py").unlink()

    python = environment_for(model, tmp_path / "environment")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    fresh = {"cwd": elsewhere, "env": without_our_paths(tmp_path / "environment")}
    port = free_port()
    command = [python, "-m", "mlflow", "models", "serve", "-m", model, "--env-manager", "local", "-p", port]
    with serving(command, tmp_path / "server.log", port, **fresh):
        url = f"http://127.0.0.1:{port}/invocations"
        answer = requests.post(url, json={"inputs": [base64.b64encode(encoded(PHOTO)).decode()]}, timeout=300)
        refusal = requests.post(url, json={"inputs": np.full((1, 3, 4, 4), 255).tolist()}, timeout=300)
    assert answer.ok, answer.text
    np.testing.assert_array_equal(decoded(base64.b64decode(answer.json()["predictions"][0])), expected)
    assert refusal.status_code == 400 and "must lie in [0, 1]" in refusal.json()["message"]

    # The same libraries serve every built-in style.
    brief, files = ["train.steps=1", "tracking=false"], []
    for name, values, changes in [
        ("metric", METRIC, []),
        ("burst", BURST, []),
        ("graph", GRAPH, ["discriminators.critic={type: unet, num_feat: 2}", "train.steps=3"]),
        ("generative", GENERATIVE, []),
        ("span", TINY | {"generator": {"type": "span", "feature_channels": 4}}, []),
    ]:
        raysr_command(
            "train", "--local", write_experiment(tmp_path, values), f"name={name}", *brief, *changes
        )
        files.append(tmp_path / "runs" / name / "t001/best.safetensors")
    subprocess.run([python, "-c", LOAD_OTHERS, *files], check=True, **fresh)
