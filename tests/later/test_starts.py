"""A run that starts from another one, which then goes on, is cleaned or is deleted."""

import hashlib
import json
import shutil
import zipfile
from pathlib import Path
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

import raysr
from raysr.training import loop
from tests.later.conftest import SCHEDULE, logged
from tests.parts import ADVERSARIAL

LAST = "runs/tiny/t001/checkpoints/step-000000008.pt"


@pytest.fixture
def sweep(train):
    """Its trials differ only in a key that changes no weights, so equal starts give equal ends."""

    def run(trials, *arguments):
        tune = {
            "space": {"optimizers.generator.clip": {"uniform": [1e8, 1e9]}},
            "trials": trials,
            "scheduler": "none",
        }
        return train("name=next", *arguments, command="tune", values={"tune": tune})

    return run


def assert_trials_alike(run="runs/next"):
    first, second = (load_file(f"{run}/{trial}/last.safetensors") for trial in ("t001", "t002"))
    assert all(torch.equal(first[key], second[key]) for key in first)
    starts = json.loads(Path(run, "provenance.json").read_text())["starts"]
    first, second = (group["weights"] for start in starts for group in start["trials"])
    assert first and first == second


@pytest.mark.parametrize("remote", [False, True])
def test_a_forks_later_trial_starts_before_the_same_cool_down(train, sweep, raysr_command, tmp_path, remote):
    wsd = f"{SCHEDULE}={{type: wsd, warmup: 2, cooldown: 3}}"
    train(wsd)
    constant = hashlib.sha256(Path(LAST.replace("8.pt", "5.pt")).read_bytes()).hexdigest()
    keys = (wsd, "train.steps=10", f"output={'file://' * remote}{tmp_path}/runs")
    sweep(1, *keys, "--resume-from", "runs/tiny")
    raysr_command("clean", "runs/next", "-y")
    shutil.rmtree("runs/tiny")
    sweep(2, *keys)
    assert_trials_alike()
    assert constant in Path("runs/next/provenance.json").read_text()
    assert json.loads(Path("runs/next/settings.json").read_text())["resume_from"] == str(tmp_path / LAST)
    if not remote:
        raysr_command("export", "runs/next", "out.zip")
        assert "start/resume_from.pt" in zipfile.ZipFile("out.zip").namelist()


@pytest.mark.parametrize("place", ["runs/tiny", "runs/tiny/t001/last.safetensors", LAST])
def test_a_later_trial_has_the_same_weights_though_their_run_has_gone_on(train, sweep, place):
    train(*ADVERSARIAL)
    keys = [*ADVERSARIAL, f"generator.weights={place}", "train.steps=2"]
    keys += [f"discriminator.weights={place}"] * (place == "runs/tiny")
    sweep(1, *keys)
    train(*ADVERSARIAL, "train.steps=11", "train.checkpoint_every=1", "--accept-changes")
    Path(LAST).unlink(missing_ok=True)  # it may be the best
    sweep(2, *keys)
    assert_trials_alike()


@pytest.mark.parametrize("start", [["--resume-from", LAST], [f"generator.weights={LAST}"]])
def test_a_run_that_has_saved_nothing_goes_on_after_its_origin_is_cleaned(train, raysr_command, start):
    train()
    with mock.patch.object(loop.Loop, "run", side_effect=ArithmeticError):
        train("name=next", "train.steps=9", *start, status=1)
    raysr_command("clean", "runs/tiny", "-y")
    assert not Path(LAST).exists()
    raysr_command("train", "runs/next", "--local")
    forked = start[0] == "--resume-from"
    assert min(logged("runs/next")) == (9 if forked else 1)
    raysr_command("clean", "runs/next", "-y")
    assert len([*Path("runs/next").rglob("*.pt")]) == (0 if forked else 1)


def test_a_run_that_has_saved_nothing_takes_the_weights_of_today(train):
    train()
    keys = ("name=next", "generator.weights=runs/tiny/t001/last.safetensors", "train.steps=1")
    with mock.patch.object(loop.Loop, "run", side_effect=ArithmeticError):
        train(*keys, status=1)
    train("train.steps=10", "--accept-changes")
    train(*keys)
    today = hashlib.sha256(Path("runs/tiny/t001/last.safetensors").read_bytes()).hexdigest()
    assert today in Path("runs/next/provenance.json").read_text()
    assert raysr.open_run("runs/next").status == "finished"
