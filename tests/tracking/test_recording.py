import json
import math
import subprocess

import pytest
import yaml

from raysr.records.reports import Failure, Logged, Validated
from raysr.records.trial import Inheritance
from tests.tracking.command import Command, eventually

pytestmark = pytest.mark.services


def test_a_sweep_is_a_parent_with_a_child_for_each_trial(output, notes, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    command = Command(output, "gan")
    trial = command.begin("t001", **{"optimizers.generator.lr": 0.00200001, "generator.num_feat": 16})
    command.train(trial, 10, psnr=27.0)
    command.sync()
    command.train(trial, 20, psnr=26.0)
    command.end(trial)
    command.whole_trial("t002", status="stopped")
    command.end(command.begin("t003"), "failed", Failure("out of memory", traceback="line 3"))
    command.begin("t004")
    command.finish()
    assert notes == []
    assert capfd.readouterr() == ("", "")

    runs = command.runs()
    assert command.ids == {trial_id: run.info.run_id for trial_id, run in runs.items()}
    assert command.statuses() == {
        None: "KILLED",
        "t001": "FINISHED",
        "t002": "FINISHED",
        "t003": "FAILED",
        "t004": "KILLED",
    }
    assert runs["t002"].data.tags["raysr.status"] == "stopped"
    assert runs["t003"].data.tags["raysr.error"] == "out of memory"
    assert command.artifact("t003", "error.txt") == "line 3"

    best = runs["t001"]
    assert command.client.get_experiment(best.info.experiment_id).name == "gan"
    assert best.info.run_name == "t001 lr=0.002 num_feat=16"
    assert best.data.params["swept.generator.num_feat"] == "16"
    assert best.data.params["resources.workers"] == "1"
    assert best.data.metrics == {
        "loss/pixel": 0.05,
        "val/own/psnr": 26.0,
        "best/own/psnr": 27.0,
        "shipped/own/psnr": 27.0,
        "baseline/own/psnr": 20.0,
    }
    tags = {
        "mlflow.parentRunId": command.ids[None],
        "mlflow.loggedImages": "True",
        "setup.parameters.generator": "99",
        "facts.protocol.channel": "y",
        "raysr.format": "1",
    }
    assert tags.items() <= best.data.tags.items()
    assert best.data.tags["version.torch"].startswith("2.")
    assert command.steps() == command.picture_steps() == [10, 20]
    assert yaml.safe_load(command.artifact("t001", "experiment.yml")) == command.experiment.values
    assert command.artifact("t001", "checkpoints/best.pt") == "checkpoint 10"
    assert command.artifact("t001", "checkpoints/latest.pt") == "checkpoint 20"
    assert command.artifact("t001", "weights/best.safetensors") == "weights 10"
    assert command.artifact("t001", "weights/last.safetensors") == "weights 20"
    assert (output / "mlflow-artifacts" / command.ids["t001"]).is_dir()
    assert not (tmp_path / "mlruns").exists()

    assert runs[None].data.metrics == {"best/own/psnr": 27.0, "baseline/own/psnr": 20.0}
    tags = {
        "raysr.best_run_id": best.info.run_id,
        "raysr.best_score": "27.0",
        "best.generator.num_feat": "16",
    }
    assert tags.items() <= runs[None].data.tags.items()
    assert json.loads(command.artifact(None, "result.json"))["trials"][0]["mlflow_run_id"] == best.info.run_id


def test_a_single_run_has_no_parent_and_names_its_commit(output, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@b"]
    (tmp_path / "net.py").write_text("1")
    for arguments in (["init"], ["add", "net.py"], ["commit", "-m", "first"]):
        subprocess.run(git + arguments, check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    for name, code, dirty in (("clean", "1", "false"), ("edited", "22", "true")):
        (tmp_path / "net.py").write_text(code)
        command = Command(output, name, "single")
        command.begin()
        command.sync()
        (run,) = command.runs().values()
        assert run.info.run_name == name
        assert "mlflow.parentRunId" not in run.data.tags
        assert run.data.tags["mlflow.source.git.commit"] == commit
        assert run.data.tags["mlflow.source.git.dirty"] == dirty


def test_the_thread_sends_points_before_they_are_saved(output):
    command = Command(output, kind="single")
    trial = command.begin()
    command.start_thread()
    for step in (1, 2):
        command.tracker.trial_reported(trial, Logged(step, {"loss/pixel": 0.5}))
        eventually(lambda step=step: command.ids and step in command.steps())
    command.finish()


def test_awkward_keys_values_and_credentials(output):
    secret = "s3://me:hunter2@bucket/x"
    command = Command(output)
    trial = command.begin(values={"data": secret, "list": ["x" * 9000], "a[0]": 1}, data=secret)
    command.tracker.trial_reported(trial, Validated(1, {"cars/recall@1": 0.5}))
    command.tracker.trial_reported(trial, Logged(1, {"a": math.inf, "b": math.nan, "c(": 1.0, "c)": 2.0}))
    command.end(trial, "failed", Failure(f"cannot read {secret}", traceback=secret))
    command.finish("failed")
    data = command.runs()["t001"].data
    assert data.metrics["val/cars/recall_at_1"] == 0.5
    assert math.isnan(data.metrics["a"]) and math.isnan(data.metrics["b"])
    assert sorted(value for key, value in data.metrics.items() if key.startswith("c_")) == [1.0, 2.0]
    assert (data.params["data"], len(data.params["list"])) == ("s3://***@bucket/x", 6000)
    stored = [output / "mlflow.db", *(output / "mlflow-artifacts").rglob("*")]
    assert not [file for file in stored if file.is_file() and b"hunter2" in file.read_bytes()]


def test_an_unchanged_best_is_uploaded_once_and_a_pruned_file_is_passed_over(output, notes):
    command = Command(output, kind="single")
    trial = command.begin()
    command.train(trial, 10, psnr=30.0)
    command.sync()
    (command.folder / trial.weights["best"]).write(b"this would show a second upload")
    command.train(trial, 20)
    (command.folder / trial.checkpoints["latest"]).delete()
    command.sync()
    assert command.tags()["raysr.steps"] == "20"
    command.train(trial, 30)
    command.end(trial)
    command.finish()
    assert notes == []
    assert command.artifact("t001", "weights/best.safetensors") == "weights 10"
    assert command.artifact("t001", "checkpoints/latest.pt") == "checkpoint 30"


def test_a_finished_trials_missing_file_is_named(output, notes):
    command = Command(output, kind="single")
    trial = command.whole_trial()
    (command.folder / trial.weights["last"]).delete()
    command.finish()
    assert notes == [f"{command.folder}/t001/last.safetensors is gone, so MLflow has no copy of it."]


def test_a_takeover_and_a_pruning_reach_a_trial_that_was_complete(output):
    command = Command(output)
    trial = command.whole_trial(status="interrupted", seed=1)
    command.sync()
    trial.lineage.append(Inheritance(step=10, parent="t002", before={"seed": 1}, params={"seed": 2}))
    trial.params = {"seed": 2}
    command.train(command.begin(), 20)
    command.end(trial)
    command.sync()
    assert json.loads(command.tags()["raysr.lineage"]) == [
        {"step": 10, "parent": "t002", "params": {"seed": 2}}
    ]
    assert command.tags()["changed.swept.seed"] == "2"
    assert command.client.list_artifacts(command.run_id(), "checkpoints")
    trial.pruned, trial.checkpoints = True, {}
    command.finish()
    assert not command.client.list_artifacts(command.run_id(), "checkpoints")
    assert command.artifact("t001", "weights/last.safetensors") == "weights 20"


def test_runs_can_share_an_experiment_of_another_name(output):
    commands = [Command(output, name, "single", tracking={"experiment": "/Users/me/sr"}) for name in "ab"]
    for command in commands:
        command.begin()
        command.sync()
    client = commands[0].client
    assert {experiment.name for experiment in client.search_experiments()} == {"Default", "/Users/me/sr"}
    runs = client.search_runs([client.get_experiment_by_name("/Users/me/sr").experiment_id])
    assert sorted(run.info.run_name for run in runs) == ["a", "b"]
