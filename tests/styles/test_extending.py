"""docs/extending.md: its files and commands are run, and so is a second style that uses only that page."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import raysr
import raysr.serving
from raysr.records.history import read_history
from raysr.records.reports import Logged, Started
from tests.harness import assert_same_weights, experiment_from, train
from tests.styles.energy import Energy

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text()
FILES = dict(re.findall(r"```(?:python|yaml)\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))
COMMANDS = [line for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL) for line in block.splitlines()]
SWEEPS = [line for line in COMMANDS if line.startswith("raysr tune")]


@pytest.fixture
def command(raysr_command, tmp_path):
    """Runs a line of the page, in a folder that holds its files."""
    assert len(FILES) == len(re.findall("```(?:python|yaml)", PAGE))
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    yield lambda line: raysr_command(*shlex.split(line)[1:], "tracking=false")
    for name in FILES:
        sys.modules.pop(name.removesuffix(".py"), None)


def result_of(name):
    return json.loads(Path("runs", name, "result.json").read_text())


@pytest.mark.slow
def test_the_pages_commands_and_scripts(command, capsys, caplog, mlflow_store, tmp_path):
    for line in (line for line in COMMANDS if line not in SWEEPS):
        command(line)
    assert caplog.messages == []
    digits = sys.modules["autoencoder"].DIGITS
    of_the_mean_digit = (digits[1500:] - digits[:1500].mean(0)).abs().mean()
    assert result_of("autoencoder")["trials"][0]["best"]["error"] < 0.6 * of_the_mean_digit
    (watched,) = result_of("watched")["trials"]
    assert (watched["status"], watched["steps"]) == ("stopped", 100)
    history = read_history(raysr.load("autoencoder.yml", ["name=watched"]).run_folder / "t001")
    steps = [
        each.step for each in history if isinstance(each, Logged) and "callbacks/watch/norm" in each.values
    ]
    assert steps == [50, 100]
    worst = result_of("worst")
    assert (
        worst["metric"] == "worst"
        and worst["trials"][0]["best"]["worst"] > worst["trials"][0]["best"]["error"]
    )
    repair = result_of("repair")
    assert repair["trials"][0]["best"]["psnr"] > repair["baseline"]["photos/psnr"] + 1

    mlflow_store(tmp_path / "runs")
    runpy.run_path("use.py")
    runpy.run_path("script.py")
    printed = capsys.readouterr().out
    assert "torch.Size([1, 1, 8, 8])" in printed and "finished Sequential(" in printed
    assert result_of("experiment")["trials"][0]["status"] == "stopped"


def test_the_pages_sweep_on_two_workers(command, shared_ray):
    for line in SWEEPS:
        command(line)
    result = result_of("sizes")
    (best,) = (trial for trial in result["trials"] if trial["id"] == result["best_trial"])
    assert (len(result["trials"]), best["params"], best["status"]) == (2, {"code_size": 16}, "finished")


def test_a_style_and_a_callback_from_cells_reach_the_workers_and_mlflow(
    shared_ray, mlflow_store, tmp_path, monkeypatch
):
    import mlflow

    uri, cells = mlflow_store(tmp_path / "runs"), type(sys)("__main__")
    monkeypatch.setitem(sys.modules, "__main__", cells)
    monkeypatch.chdir(tmp_path)
    exec(FILES["autoencoder.py"] + FILES["watch.py"], vars(cells))
    keys = {"style": cells.Autoencoder, "train": {"steps": 8, "batch_size": 4, "validate_every": 2}}
    watch = cells.Watch(enough=9)
    result = raysr.run(raysr.load(keys, ["resources.workers=2"]), callbacks=[watch])
    assert (result.trials[0].status, result.trials[0].steps, watch.validations) == ("stopped", 4, 0)

    expected = result.best_model()(cells.DIGITS[:2]).numpy()
    client = mlflow.MlflowClient(uri)
    assert len(client.get_metric_history(result.trials[0].mlflow_run_id, "callbacks/watch/norm")) == 2
    (logged,) = client.search_logged_models([client.get_experiment_by_name("experiment").experiment_id])
    monkeypatch.setitem(sys.modules, "__main__", type(sys)("__main__"))  # as in a server
    served = raysr.serving._load_pyfunc(
        f"{logged.artifact_location.removeprefix('file://')}/data/raysr-model"
    )
    np.testing.assert_array_equal(served.predict(cells.DIGITS[:2].numpy()), expected)


ENERGY = {
    "style": "tests.styles.energy:Energy",
    "energy": {"type": "tests.styles.energy:layers", "outputs": 1},
    "train": {"steps": 8, "batch_size": 32, "ema": 0.8, "validate_every": 300},
}


@pytest.mark.slow
def test_the_second_style_learns_and_is_exported(tmp_path, caplog):
    outcome = train(experiment_from(tmp_path, ENERGY, "train.steps=300"))
    assert caplog.messages == [] and outcome.logged("gap")
    assert outcome.scores("val/off_ring")[300] < 0.6 * outcome.of(Started)[0].baseline["val/off_ring"]
    checks = raysr.export(
        str(outcome.folder), tmp_path / "ring.onnx", trust=[Energy, ENERGY["energy"]["type"]]
    )
    assert "ONNX Runtime" in checks[0]


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_second_style_resumes_exactly(tmp_path, workers):
    settings = (ENERGY, f"resources.workers={workers}", "train.accumulate=2")
    unbroken, broken = (experiment_from(tmp_path / name, *settings) for name in ("one", "two"))
    assert train(broken, interrupt_at=3).status == "interrupted"
    whole, continued = train(unbroken), train(broken)
    assert_same_weights(continued.weights(), whole.weights())
    assert torch.equal(*(each.checkpoint()["style_state"]["buffer"] for each in (whole, continued)))
