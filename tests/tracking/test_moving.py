"""Folders that are copied, moved or renamed, and the files that MLflow shares with them."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient, pyfunc

import raysr
from raysr.launch.opening.identity import settle_identity
from raysr.records.result import RunRecord
from raysr.tracking.store import default_uri
from tests.harness import experiment_from
from tests.parts import TINY
from tests.tracking.command import Command

pytestmark = pytest.mark.services


def go_on(output, name, step, psnr=25.0, kind="single", **values):
    """Start or continue a run, train it to `step`, and interrupt it."""
    command = Command(output, name, kind, **values)
    command.train(command.begin(), step, psnr)
    command.finish()
    return command


def as_released(folder):
    """The release's result.json did not say where it was."""
    record = json.loads((folder / "result.json").read_text())
    del record["output"], record["first_name"]
    (folder / "result.json").write_text(json.dumps(record))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_apart(original, copy, first):
    """Both began as `first` at step 10. Then the original went to step 20, and the copy to step 30."""
    assert (original.run.id, original.run_id()) == (first.run.id, first.ids["t001"])
    assert copy.run.id != first.run.id and not set(copy.ids.values()) & set(first.ids.values())
    assert (original.steps(), original.artifact("t001", "weights/best.safetensors")) == (
        [10, 20],
        "weights 20",
    )
    assert (copy.steps(), copy.artifact("t001", "weights/best.safetensors")) == ([10, 30], "weights 30")
    stored = RunRecord.read(copy.folder)
    assert (stored.name, stored.id) == (copy.folder.name, copy.run.id)
    assert stored.trials[0].mlflow_run_id == copy.run_id()


@pytest.mark.parametrize(("kind", "released"), [("single", True), ("sweep", False)])
def test_a_copy_becomes_a_run_of_its_own(output, notes, kind, released):
    first = go_on(output, "a", 10, kind=kind)
    if released:
        as_released(output / "a")
    shutil.copytree(output / "a", output / "b")
    copy, original = go_on(output, "b", 30, 30.0, kind), go_on(output, "a", 20, 30.0, kind)
    assert_apart(original, copy, first)
    assert notes == [f"{output}/b is a copy of the run 'a', and goes on as a run of its own"]
    assert copy.client.get_experiment(copy.runs()["t001"].info.experiment_id).name == "b"


def test_so_does_a_copy_in_another_output_folder_that_shares_the_store(output, tmp_path):
    shared = {"tracking": {"uri": default_uri(str(output))}}
    first = go_on(tmp_path / "one", "a", 10, **shared)
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    copy = go_on(tmp_path / "two", "a", 30, 30.0, **shared)
    assert_apart(go_on(tmp_path / "one", "a", 20, 30.0, **shared), copy, first)


def test_a_record_without_its_id_is_a_run_of_its_own(output):
    """The way out where raysr cannot see the original."""
    first = go_on(output, "a", 10)
    record = json.loads((output / "a/result.json").read_text())
    del record["id"]
    (output / "a/result.json").write_text(json.dumps(record))
    again = go_on(output, "a", 20)
    assert (first.steps(), again.steps()) == ([10], [10, 20])


def test_a_renamed_run_keeps_its_mlflow_run(output, notes):
    first = go_on(output, "a", 10)
    for old, new, step in (("a", "b", 20), ("b", "c", 30)):
        (output / old).rename(output / new)
        renamed = go_on(output, new, step)
    assert (renamed.run.name, renamed.run.id, renamed.ids) == ("c", first.run.id, {})
    assert (renamed.run_id(), renamed.steps(), notes) == (first.ids["t001"], [10, 20, 30], [])


@pytest.mark.parametrize(
    ("steps", "opened", "shared_store", "is_copy"),
    [
        ("mv one two", "two/a", True, False),
        ("ln one two", "two/a", True, False),
        ("cp one two", "two/a", False, False),
        ("cp one two", "two/a", True, True),
        ("cp one two; open two/a", "two/a", True, True),  # it leaves the store that it had to itself
        ("cp one/a two/b", "two/b", False, True),
        ("cp one/a one/b", "one/a", False, False),
        ("cp one/a one/b; mv one two", "two/a", False, False),
        ("cp one/a one/b; mv one two", "two/b", False, True),
        ("cp one/a one/b; mv one/a one/c", "one/b", False, True),
        ("cp one/a one/b; mv one/a one/c; open one/b", "one/c", False, False),
        ("mv one/a one/b; open one/a", "one/b", False, False),  # another run has taken its name
        ("mv one/a one/b; open one/b; cp one/b one/a", "one/a", False, True),
        ("mv one two; open two/a; cp two one", "one/a", True, True),
    ],
)
@pytest.mark.parametrize("released", [False, True])
def test_which_folder_is_a_copy(tmp_path, monkeypatch, steps, opened, shared_store, is_copy, released):
    def open_run(path):
        return Command(tmp_path / Path(path).parent, Path(path).name, "single").run

    monkeypatch.chdir(tmp_path)
    first = open_run("one/a").id
    if released:
        as_released(tmp_path / "one/a")
    commands = {"cp": shutil.copytree, "mv": shutil.move, "open": open_run}
    commands["ln"] = lambda target, link: Path(link).symlink_to(target)
    for name, *arguments in map(str.split, steps.split(";")):
        commands[name](*arguments)
    output, name = opened.split("/")
    experiment = experiment_from(tmp_path, TINY | {"name": name, "output": output})
    record = RunRecord.read(experiment.run_folder)
    settle_identity(record, experiment, shared_store=shared_store)
    assert (record.name, record.id != first) == (name, is_copy)


def test_a_remote_folder_under_other_options_is_no_copy(tmp_path):
    experiment = experiment_from(tmp_path, TINY | {"output": "s3://me:key@bucket/runs?region=new"})
    stored = "s3://bucket/runs/?region=old"
    record = RunRecord(name="tiny", kind="single", style="sr", metric="psnr", mode="max", output=stored)
    assert not settle_identity(record, experiment, shared_store=True)


def test_a_copied_output_folder_goes_on_in_its_own_store_and_leaves_the_original_alone(output, tmp_path):
    first = go_on(output, "a", 10)
    before = contents(output)
    copy = shutil.copytree(output, tmp_path / "copy")
    again = go_on(copy, "a", 20, 30.0)
    new = go_on(copy, "new", 10)
    assert contents(output) == before
    assert (again.run_id(), again.steps(), again.picture_steps()) == (first.ids["t001"], [10, 20], [10, 20])
    assert again.artifact("t001", "weights/best.safetensors") == "weights 20"
    assert (copy / "mlflow-artifacts" / new.run_id()).is_dir()


def test_a_moved_output_folder_goes_on_and_its_models_load(tmp_path, mlflow_store, monkeypatch):
    def run(output, *overrides):
        values = TINY | {"output": str(output), "tracking": {"register_as": "upscaler"}}
        return raysr.run(experiment_from(tmp_path, values, *overrides), local=True, accept_changes=True)

    mlflow_store(runs := tmp_path / "runs")
    run(runs)
    run_id = RunRecord.read(experiment_from(tmp_path, TINY).run_folder).trials[0].mlflow_run_id
    first_model = MlflowClient(default_uri(str(runs))).get_run(run_id).data.tags["raysr.model_uri"]
    as_released(runs / "tiny")
    run(moved := runs.rename(tmp_path / "else where"), "train.steps=12")
    assert not runs.exists()

    monkeypatch.setenv("MLFLOW_TRACKING_URI", default_uri(str(moved)))
    client = MlflowClient()
    assert sorted(point.step for point in client.get_metric_history(run_id, "loss/pixel")) == [*range(1, 13)]
    weights = Path(client.download_artifacts(run_id, "weights/last.safetensors", str(tmp_path)))
    assert weights.read_bytes() == (moved / "tiny/t001/last.safetensors").read_bytes()
    for address in (first_model, "models:/upscaler/1"):
        assert pyfunc.load_model(address).predict(np.ones((1, 3, 4, 4), "float32")).shape == (1, 3, 8, 8)


def test_files_that_the_release_wrote_to_the_old_place_after_a_move_are_brought_along(output, tmp_path):
    first = go_on(output, "a", 10)
    moved = output.rename(tmp_path / "moved")
    stray = output / "mlflow-artifacts" / first.ids["t001"] / "artifacts/later.txt"
    stray.parent.mkdir(parents=True)
    stray.write_text("later")
    assert go_on(moved, "a", 20).artifact("t001", "later.txt") == "later"


def test_artifacts_that_the_user_keeps_elsewhere_stay_there(output, tmp_path):
    elsewhere = tmp_path / "large disk/mlflow-artifacts"
    MlflowClient(default_uri(str(output))).create_experiment("a", elsewhere.as_uri())
    go_on(output, "a", 10)
    go_on(output, "other", 10)
    moved = go_on(output.rename(tmp_path / "moved"), "a", 20, 30.0)
    assert (elsewhere / moved.run_id() / "artifacts/weights/best.safetensors").read_text() == "weights 20"


def test_a_local_store_holds_no_second_copy_and_each_side_outlives_the_other(output):
    command = go_on(output, "a", 10)
    folder, artifacts = output / "a/t001", output / "mlflow-artifacts" / command.run_id() / "artifacts"
    own = {file.stat().st_ino for file in contents(folder)}
    shared = {file: content for file, content in contents(artifacts).items() if file.suffix != ".yml"}
    assert len(shared) == 6 and {file.stat().st_ino for file in shared} <= own

    (output / "best.safetensors").write_text("another")
    command.client.log_artifact(command.run_id(), str(output / "best.safetensors"), "weights")
    (command.folder / "t001/last.safetensors").write(b"another")
    shutil.rmtree(artifacts / "images")
    shutil.rmtree(folder / "checkpoints")
    assert (folder / "best.safetensors").read_text() == "weights 10"
    assert command.artifact("t001", "weights/last.safetensors") == "weights 10"
    assert (folder / "pictures/10.png").read_bytes().startswith(b"\x89PNG")
    assert command.artifact("t001", "checkpoints/best.pt") == "checkpoint 10"


def test_files_are_copied_where_they_cannot_be_linked(output, notes, monkeypatch):
    def refuse(link, target):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    command = go_on(output, "a", 10)
    assert (command.artifact("t001", "checkpoints/best.pt"), command.picture_steps()) == (
        "checkpoint 10",
        [10],
    )
    assert notes == []


@pytest.mark.parametrize("rewritten", [b"weights 10", b"some other and larger weights"])
def test_best_weights_that_were_cut_short_are_mended_in_mlflow_too(output, rewritten):
    best = go_on(output, "a", 10).folder / "t001/best.safetensors"
    best.local.write_bytes(b"weig")
    best.write(rewritten)
    command = Command(output, "a", "single")
    command.finish()
    expected = "weights 10" if rewritten.startswith(b"weig") else "weig"
    assert command.artifact("t001", "weights/best.safetensors") == expected
