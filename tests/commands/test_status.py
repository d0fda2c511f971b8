"""`raysr status`, a single run's report, and what MLflow shows of a run's data and machine."""

import json
import os
import sys
import threading
import time

import pytest
import torch
from mlflow import MlflowClient

import raysr
from raysr.records.lock import locked
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord
from raysr.storage.paths import StoredPath
from raysr.tracking.ui import newest_charts
from raysr.training.telemetry.system_use import SystemUse
from raysr.views import status
from tests.commands.processes import run, wait_until
from tests.harness import experiment_from
from tests.parts import ADVERSARIAL, TINY


def stored(folder, status="running", kind="single", hours_ago=0):
    trial = TrialRecord(
        id="t001", status=status, steps=1200, planned_steps=5000, best={"step": 9, "psnr": 30.125}
    )
    trial.weights = {"last": "t001/last.safetensors"}
    record = RunRecord(
        name="n", kind=kind, style="sr", metric="psnr", mode="max", status=status, trials=[trial]
    )
    record.planned_trials = 4 if kind == "sweep" else 1
    record.choose_best()
    record.write(StoredPath(str(folder)))
    os.utime(folder / "result.json", (time.time() - 3600 * hours_ago,) * 2)
    return StoredPath(str(folder))


def test_the_list_tells_live_dead_finished_and_damaged_runs_apart(tmp_path, raysr_command):
    live = stored(tmp_path / "runs/live")
    stored(tmp_path / "runs/dead\x1b[2J", hours_ago=3)
    stored(tmp_path / "runs/done", "finished", "sweep", hours_ago=100)
    (stored(tmp_path / "runs/broken") / "result.json").write(b"{")
    with locked(live, lambda: None):
        rows = [" ".join(line.split()) for line in raysr_command("status").out.splitlines()[2:]]
        found = {each["name"]: each for each in json.loads(raysr_command("status", "--json").out)}
    assert sorted(row.rsplit(" ", 3)[0] for row in rows[:2]) == [
        "broken damaged - - - -",
        "live running sr 1,200/5,000 steps psnr 30.12* -",
    ]
    assert rows[2].endswith(" died sr 1,200/5,000 steps psnr 30.12* - 3 h ago") and "\x1b" not in rows[2]
    assert rows[3] == "done finished sr 1/4 trials psnr 30.12* (t001) - 4 d ago"
    assert rows[4] == "* scored on images that chose the model"
    assert (found["live"]["status"], found["live"]["best_score"], found["done"]["done_trials"]) == (
        "running",
        30.125,
        1,
    )
    assert (
        "is damaged" in found["broken"]["error"]
        and "is damaged" in raysr_command("status", "runs/broken", status=2).err
    )
    assert "live: died" in raysr_command("status", "runs/live").out


def test_a_remote_run_is_live_while_its_lease_is_renewed(tmp_path, raysr_command):
    stored(tmp_path / "bucket/far")
    (lease := tmp_path / "bucket/far/.lease").touch()

    def found():
        return json.loads(raysr_command("status", f"file://{tmp_path}/bucket/far", "--json").out)

    assert (found()["status"], found()["trials"][0]["steps"]) == ("running", 1200)
    os.utime(lease, (time.time() - 120,) * 2)
    assert found()["status"] == "died"


def test_following_shows_each_line_once_and_ends_with_the_run(tmp_path, raysr_command, monkeypatch):
    monkeypatch.setattr(status, "_FOLLOW_SECONDS", 0.01)
    folder, read, holding = stored(tmp_path / "runs/live"), status.RunStatus.read, threading.Event()
    (folder / "logs/1.log").write(b"old\n")
    (folder / "logs/2.log").write(b"first\nsec")
    looks = []
    monkeypatch.setattr(status.RunStatus, "read", lambda place: looks.append(place) or read(place))

    def train():
        with locked(folder, lambda: None):
            holding.set()
            wait_until(lambda: len(looks) > 2)
            (folder / "logs/2.log").write(b"first\nsecond\n")
            (folder / "logs/3.log").write(b"third\n")
            stored(folder.local, "finished")

    threading.Thread(target=train, daemon=True).start()
    holding.wait()
    lines = raysr_command("status", "--follow").out.splitlines()
    assert lines[:3] == ["first", "second", "third"] and lines[3].startswith("live: finished")


def test_mistakes_are_named(tmp_path, raysr_command):
    assert "there is no run in" in raysr_command("status", status=2).err
    stored(tmp_path / "runs/done", "finished")
    assert "no runs are going on there" in raysr_command("status", "--follow", status=2).err


def test_it_imports_no_torch(tmp_path):
    stored(tmp_path / "runs/done", "finished")
    script = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules))\n"
    script += "from raysr.cli import main; main()"
    for place in ("runs", "runs/done"):
        assert (
            run(tmp_path, "status", place, launcher=("-c", script), python=sys.executable).splitlines()[-1]
            == "False"
        )


@pytest.mark.services
def test_a_single_run_has_a_report_data_sets_and_system_metrics(tmp_path, mlflow_store):
    uri = mlflow_store(tmp_path / "runs")
    assert newest_charts(uri) == "experiments?workflowType=machine_learning"
    experiment = experiment_from(tmp_path, TINY | {"tracking": True}, *ADVERSARIAL)
    result = raysr.run(experiment, local=True)
    (trial,) = result.trials
    page = (tmp_path / "runs/tiny/report.html").read_text()
    assert "<h2>Losses</h2>" in page and f"<td>own/ssim*</td><td>{trial.best['own/ssim']:.4f}</td>" in page
    panels = {axes.get_title(): axes.lines[0] for axes in result.plot("losses").axes}
    assert panels.keys() == {"pixel", "adversarial", "discriminator/real", "discriminator/fake"}
    client = MlflowClient(uri)
    history = client.get_metric_history(trial.mlflow_run_id, "loss/pixel")
    assert panels["pixel"].get_xydata().tolist() == sorted([point.step, point.value] for point in history)

    raysr.run(experiment, local=True)
    assert (tmp_path / "runs/tiny/report.html").read_text() == page
    stored_run = client.get_run(trial.mlflow_run_id)
    assert "report.html" in {file.path for file in client.list_artifacts(trial.mlflow_run_id)}
    assert {(each.dataset.name, each.tags[0].value) for each in stored_run.inputs.dataset_inputs} == {
        ("train: builtin:photos/train", "training"),
        ("own: tests.parts:Gradients", "validation"),
    }
    assert stored_run.data.metrics["system/system_memory_usage_megabytes"] > 100
    assert f"runs/{trial.mlflow_run_id}/model-metrics?workflowType=machine_learning" in newest_charts(uri)


def test_a_gpu_that_gives_no_utilisation_still_gives_its_memory(monkeypatch, caplog):
    answers = iter([87])
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1e9, 3e9))
    monkeypatch.setattr(torch.cuda, "utilization", lambda device: next(answers))
    use = SystemUse(torch.device("cuda"))
    readings = [use.read() for _ in range(3)]
    assert [each.get("system/gpu_0_utilization_percentage") for each in readings] == [87, None, None]
    assert {each["system/gpu_0_memory_usage_megabytes"] for each in readings} == {2000}
    assert caplog.text.count("not recorded") == 1
