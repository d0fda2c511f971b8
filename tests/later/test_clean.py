"""`raysr clean`, and what the other commands then make of the run."""

import io
import shutil
from pathlib import Path
from unittest import mock

import pytest

import raysr
from raysr.records.lock import locked
from raysr.storage.paths import StoredPath
from raysr.training import loop
from raysr.views.wording import format_bytes
from tests.harness import write_experiment
from tests.later.conftest import LR
from tests.parts import ADVERSARIAL, TINY

LAST = "runs/tiny/t001/checkpoints/step-000000008.pt"


def checkpoints(folder="runs"):
    return sorted(Path(folder).rglob("*.pt"))


def test_it_asks_frees_what_it_said_and_keeps_the_rest(
    train, raysr_command, tmp_path, mlflow_store, monkeypatch
):
    mlflow_store(tmp_path / "runs")
    keys = ("tracking=true", "train.save_outputs=true")
    train(*keys)
    doomed = [*checkpoints(), *Path("runs/tiny/t001/validation").rglob("*.png")]
    size = sum({file.stat().st_ino: file.stat().st_size for file in doomed}.values())
    others = {file for file in Path("runs").rglob("*") if file.is_file() and file.name != ".lock"} - {*doomed}
    assert checkpoints("runs/mlflow-artifacts")
    shutil.copytree("runs/tiny", "runs/copy")
    raysr_command("clean", "runs/copy", "--yes")
    assert checkpoints("runs/mlflow-artifacts") and not checkpoints("runs/copy")

    for answer in ("", "n\n", "y\n"):
        assert all(file.exists() for file in doomed)
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        assert f"would free {format_bytes(size)}" in raysr_command("clean", "runs/tiny").out
    assert not any(file.exists() for file in doomed)
    assert all(file.exists() for file in others if "mlflow.db-" not in file.name)

    assert "nothing to free" in raysr_command("clean", "runs/tiny").out
    assert "already complete" in train(*keys) and not checkpoints()
    assert "have been freed" in train(*keys, "train.steps=12", "--accept-changes", status=2)
    assert "no checkpoint" in train(
        "name=fork", "--resume-from", "runs/tiny/t001/checkpoints/step-000000008.pt", status=2
    )
    train(*keys, "data.test={held: {hr: 'builtin:photos/val'}}")
    train("name=tuned", "generator.weights=runs/tiny")
    raysr_command("report", "runs/tiny")
    result = raysr.open_run("runs/tiny")
    assert result.trials[0].test and result.best_model() is not None and len(result.history()) == 8


def test_a_live_run_is_refused_and_an_unfinished_one_keeps_its_checkpoints(train, raysr_command, tmp_path):
    train()
    with locked(StoredPath(str(tmp_path / "runs/tiny")), lambda: None):
        assert "in use" in raysr_command("clean", "runs/tiny", "-y", status=2).err
    record = Path("runs/tiny/result.json")
    record.write_text(record.read_text().replace('"finished"', '"interrupted"'))
    assert "have steps left" in raysr_command("clean", "runs/tiny", "-y").out and checkpoints()
    raysr_command("clean", "runs/tiny", "-y", "--unfinished")
    assert not checkpoints() and "are gone" in train(status=2)
    assert "Name one of its runs: tiny" in raysr_command("clean", "runs", status=2).err


def test_a_killed_clean_is_completed_by_the_next(train, raysr_command, monkeypatch):
    tune = {"tune": {"space": {LR: {"grid": [1e-3, 4e-3]}}, "scheduler": "none"}}
    train(command="tune", values=tune)
    winner, delete, count = raysr.open_run("runs/tiny").best_trial, StoredPath.delete, len(checkpoints())

    def delete_and_die(file):
        delete(file)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(StoredPath, "delete", delete_and_die)
        raysr_command("clean", "runs/tiny", "-y", status=130)
    assert len(checkpoints()) == count - 1 and not any(
        t.checkpoints for t in raysr.open_run("runs/tiny").trials
    )
    raysr_command("clean", "runs/tiny", "-y")
    assert not checkpoints() and raysr.open_run("runs/tiny").best_trial == winner
    tune["tune"]["space"][LR]["grid"].append(2e-3)
    train("--accept-changes", command="tune", values=tune)
    assert [trial.status for trial in raysr.open_run("runs/tiny").trials] == ["finished"] * 3


def test_what_only_a_checkpoint_holds_stays(train, raysr_command):
    train(*ADVERSARIAL, "train.checkpoint_every=1")
    weights = Path("runs/tiny/t001/last.safetensors")
    content = weights.read_bytes()
    weights.write_bytes(content[:-9])
    assert "damaged" in raysr_command("clean", "runs/tiny", "-y").out and len(checkpoints()) > 1
    weights.write_bytes(content)
    shutil.rmtree("runs/tiny/t001/discriminators")
    assert "only a checkpoint has" in raysr_command("clean", "runs/tiny", "-y").out
    assert "step-000000008.pt" in [file.name for file in checkpoints()]
    assert "step-000000007.pt" not in [file.name for file in checkpoints()]
    spared = checkpoints()
    train(*ADVERSARIAL, "train.checkpoint_every=1")
    assert checkpoints() == spared


@pytest.mark.parametrize("start", [["--resume-from", LAST], [f"generator.weights={LAST}"]])
def test_a_checkpoint_stays_until_a_run_that_has_only_its_path_has_finished(train, raysr_command, start):
    train()
    with mock.patch.object(loop.Loop, "run", side_effect=ArithmeticError):
        train("name=next", "train.steps=9", *start, status=1)
    shutil.rmtree("runs/next/started-from")  # as an earlier raysr left it
    assert "next starts from one" in raysr_command("clean", "runs/tiny", "-y").out
    train("name=next", "train.steps=9", *start)
    raysr_command("clean", "runs/tiny", "-y")
    assert not checkpoints("runs/tiny")


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_cleaned_run_in_stages_takes_another_stage(raysr_command, tmp_path, scheme):
    def train(*names):
        values = {
            "tracking": False,
            "output": f"{scheme}{tmp_path}/runs",
            "stages": {name: {} for name in names},
        }
        raysr_command("train", write_experiment(tmp_path, TINY | values), "--local")

    train("one", "two")
    said = raysr_command("clean", f"{scheme}{tmp_path}/runs/tiny", "-y").out
    assert "tiny/one:" in said and "tiny/two:" in said and not checkpoints()
    train("one", "two", "three")
    assert raysr.open_run("runs/tiny").stages["three"].status == "finished"
