"""Only a run that this user made or submitted loads their own code without `--trust`."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

import raysr
from raysr.models.trust import remember_submission
from tests.parts import TINY, Upscaler

PHOTOS = ("--hr", "builtin:photos/val")
EXPERIMENT = {
    "name": "mine",
    "output": "runs",
    "tracking": False,
    "scale": 2,
    "data": {"train": {"hr": "builtin:photos/train", "patch": 16}, "val": {"v": {"type": "beside:Pairs"}}},
    "generator": {"type": "beside:Net"},
    "losses": {"pixel": {"type": "l1"}},
    "train": {"steps": 2, "batch_size": 2, "keep_every": 1},
}
MODULE = """
from pathlib import Path
from torch import nn
from tests.parts import Gradients as Pairs

Path("imported").touch()

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 12, 1), nn.PixelShuffle(2))
"""


@pytest.fixture
def anew(monkeypatch):
    """Starts as a new process would, in a folder and as a user."""
    path = list(sys.path)

    def start(folder, user):
        sys.modules.pop("beside", None)
        monkeypatch.setattr(sys, "path", list(path))
        monkeypatch.chdir(folder)
        monkeypatch.setenv("XDG_STATE_HOME", str(folder.parent / user))
        (folder / "imported").unlink(missing_ok=True)

    yield start
    sys.modules.pop("beside", None)


@pytest.fixture
def project(raysr_command, tmp_path, anew):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "beside.py").write_text(MODULE)
    (folder / "e.yml").write_text(yaml.safe_dump(EXPERIMENT))
    anew(folder, "author")
    raysr_command("train", "e.yml", "--local")
    anew(folder, "author")
    return folder


def test_an_own_run_needs_no_trust_even_when_moved(raysr_command, project):
    shutil.move("runs/mine", "kept")
    raysr_command("eval", "kept")
    raysr_command("eval", "kept/t001", "--weights", 1, *PHOTOS)
    assert type(raysr.open_run("kept").best_model()).__name__ == "Net"


def test_no_way_in_imports_the_module_beside_a_strangers_run(raysr_command, project, anew):
    anew(project, "reader")
    for command in (
        ["eval", "runs/mine"],
        ["eval", "runs/mine/t001", *PHOTOS],
        ["eval", "runs/mine", "--weights", 1],
        ["compare", "runs/mine", "bicubic", "--set", "builtin:photos/val"],
        ["upscale", "runs/mine", "runs/mine/t001/pictures", "large"],
        ["export", "runs/mine", "a.pth"],
        ["blend", "runs/mine", "runs/mine", "a.pth"],
        ["sample", "runs/mine", "a.png"],
        ["embed", "runs/mine", "runs/mine/t001/pictures", "a.npz"],
    ):
        assert "--trust beside:Net" in raysr_command(*command, status=2).err
    for load in (lambda: raysr.load_model("runs/mine"), raysr.open_run("runs/mine").best_model):
        with pytest.raises(raysr.InputError, match="--trust beside:Net"):
            load()
    starting = ("name=next", "generator={weights: runs/mine, type: auto}", "data.val=null")
    assert "class of your own" in raysr_command("check", "e.yml", *starting, status=2).err
    raysr_command("status", "runs/mine")
    raysr_command("report", "runs/mine")
    assert not Path("imported").exists()
    raysr_command("eval", "runs/mine", "--trust", "beside:Net", "--trust", "beside:Pairs")
    assert Path("imported").exists()


def test_an_own_runs_id_does_not_vouch_for_another_module(raysr_command, project, anew):
    returned = shutil.copytree(project, project.with_name("returned"))
    anew(returned, "author")
    assert "--trust" in raysr_command("eval", "runs/mine", status=2).err
    assert not Path("imported").exists()


def test_another_run_in_the_place_of_an_own_one_needs_trust(raysr_command, project):
    result = Path("runs/mine/result.json")
    result.write_text(json.dumps(json.loads(result.read_text()) | {"id": "0" * 32}))
    assert "--trust" in raysr_command("eval", "runs/mine", status=2).err


def test_running_its_command_again_makes_a_run_ones_own(raysr_command, project, anew):
    anew(project, "upgraded")
    raysr_command("train", "e.yml", "--local")
    raysr_command("eval", "runs/mine")


def test_a_submitted_run_needs_no_trust(raysr_command, project, anew):
    anew(project, "submitter")
    remember_submission(raysr.load("e.yml"))  # all that `raysr submit` leaves on this machine
    raysr_command("eval", "runs/mine")


def test_a_strangers_run_cannot_call_what_a_script_defines(raysr_command, tmp_path, monkeypatch, anew):
    class Scripted(Upscaler):
        __module__ = "__main__"

    monkeypatch.setattr(sys.modules["__main__"], "Scripted", Scripted, raising=False)
    values = TINY | {"output": "runs", "tracking": False, "generator": {"type": "__main__:Scripted"}}
    (folder := tmp_path / "project").mkdir()
    (folder / "e.yml").write_text(yaml.safe_dump(values | {"data": {"train": TINY["data"]["train"]}}))
    anew(folder, "author")
    raysr.run(raysr.load("e.yml"), local=True)
    assert isinstance(raysr.open_run("runs/tiny").best_model(), Scripted)
    anew(folder, "reader")
    with pytest.raises(raysr.InputError, match="trust=Scripted"):
        raysr.open_run("runs/tiny").best_model()
