"""Continuing, forking and loading by a run's folder alone."""

import hashlib
import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

import raysr
from raysr.weights.files import read_weights
from tests.provenance.conftest import BUILT_IN, RELEASED, same_weights
from tests.released import scenarios

TRAIN = ("train", "files/e.yml", "--local")
LONGER = ("train.steps=6", "--accept-changes", "--local")
LAST = "t001/last.safetensors"
SWEEP = "tune={space: {optimizers.generator.lr: {grid: [0.0001, 0.01]}}}"


def test_a_run_goes_on_from_any_folder_as_it_does_by_its_file(run_in, project, elsewhere):
    run_in(project, *TRAIN, "seed=3")
    run_in(project, *TRAIN, "seed=3", "train.steps=6", "name=planned")
    shutil.rmtree(project / "files")
    shutil.copytree(project / "photos/held", elsewhere / "cats")
    assert (
        "--accept-changes" in run_in(elsewhere, "train", project / "runs/mine", "train.steps=6", status=2).err
    )
    run_in(elsewhere, "train", "../project/runs/mine", "data.test.cats.hr=cats", *LONGER)
    assert same_weights(project / "runs/mine" / LAST, project / "runs/planned" / LAST)
    assert "cats/psnr" in raysr.open_run(project / "runs/mine").trials[0].test
    start = json.loads((project / "runs/mine/provenance.json").read_text())["starts"][-1]
    assert list(start["written"]) == ["files/e.yml", "base.yml"]
    assert [key for key, _ in start["overrides"]] == ["seed", "data.test.cats.hr", "train.steps"]


def test_a_moved_run_goes_on_with_its_own_copy_of_the_code(run_in, project, elsewhere):
    run_in(project, *TRAIN)
    run_in(project, *TRAIN, "train.steps=6", "name=planned")
    moved = project.rename(project.with_name("moved"))
    (moved / "mine.py").unlink()
    assert "own copy" in "".join(run_in(elsewhere, "train", moved / "runs/mine", *LONGER))
    assert same_weights(moved / "runs/mine" / LAST, moved / "runs/planned" / LAST)


def test_a_run_in_stages_begins_the_stage_that_it_had_not_reached(run_in, project, elsewhere):
    run_in(
        project, "tune", "files/e.yml", "--local", f"stages={{a: {{{SWEEP.replace('=', ': ')}}}, b: {{}}}}"
    )
    shutil.move(project / "runs/mine/b", project / "b")
    run_in(elsewhere, "tune", project / "runs/mine", "--local")
    assert same_weights(project / "runs/mine/b" / LAST, project / "b" / LAST)
    assert "is one stage of" in run_in(elsewhere, "train", project / "runs/mine/b", status=2).err
    run_in(elsewhere, "train", "--resume-from", project / "runs/mine", "train.steps=6", "--local")
    assert raysr.open_run(project / "runs/mine-fork").trials[0].steps == 6


def test_a_sweep_is_forked_at_its_winner(run_in, project, elsewhere):
    run_in(project, "tune", "files/e.yml", "--local", BUILT_IN, SWEEP)
    best = raysr.open_run(project / "runs/mine").best_trial
    rate = {"t001": 0.0001, "t002": 0.01}[best]
    run_in(project, *TRAIN, BUILT_IN, f"optimizers.generator.lr={rate}", "train.steps=6", "name=planned")
    assert "`raysr tune` can" in run_in(elsewhere, "train", project / "runs/mine", "--local", status=2).err
    for _ in range(2):  # the same command continues the fork
        run_in(elsewhere, "train", "--resume-from", project / "runs/mine", "train.steps=6", "--local")
    assert same_weights(project / "runs/mine-fork" / LAST, project / "runs/planned" / LAST)
    settings = json.loads((project / "runs/mine-fork/settings.json").read_text())
    assert settings["resume_from"].endswith(f"{best}/checkpoints/step-000000004.pt")
    run_in(project, *TRAIN, BUILT_IN, "name=other", "train.steps=5", "--resume-from", "runs/mine/t001")
    assert "name an experiment file" in run_in(elsewhere, "train", "seed=1", status=2).err


def test_nothing_in_a_folder_grants_trust(run_in, project, elsewhere):
    run_in(project, *TRAIN)
    run = project / "runs/mine"
    (project / "imported").unlink()
    commands = (
        ["train", run, "--local"],
        ["train", run, "code=saved", "--local"],
        ["tune", "--resume-from", run, "--local"],
        ["submit", run],
        ["eval", run, "code=saved"],
        ["export", run, "b.zip"],
    )
    for folder in (project, elsewhere):
        for command in commands:
            assert "--trust mine:Net" in run_in(folder, *command, user="reader", status=2).err

    # The author's own run comes back with other code, and with digests that fit it.
    before = json.loads((run / "provenance.json").read_text())["starts"][0]["code"]["helper.py"]
    (run / "code/helper.py").write_text("GAIN = 3.0\n")
    assert "is not the file that the run stored" in run_in(project, "eval", run, "code=saved", status=2).err
    after = hashlib.sha256(b"GAIN = 3.0\n").hexdigest()
    (run / "provenance.json").write_text((run / "provenance.json").read_text().replace(before, after))
    for command in (commands[1], *commands[4:]):
        assert "--trust mine:Net" in run_in(project, *command, status=2).err

    settings = json.loads((run / "settings.json").read_text())
    values = settings["whole"]["values"]
    for change, refusal in (
        ({"callbacks": {"x": {"type": "tests.parts:Gradients"}}}, "--trust tests.parts:Gradients"),
        ({"tracking": {"uri": "sqlite:///theirs.db"}}, "give it yourself, as tracking.uri="),
    ):
        settings["whole"]["values"] = values | change
        (run / "settings.json").write_text(json.dumps(settings))
        assert refusal in run_in(project, *commands[0], status=2).err
    assert not (project / "imported").exists()
    assert not (elsewhere / "imported").exists()


def test_a_model_loads_with_its_runs_copy_once_the_code_has_changed(run_in, project, elsewhere):
    def scores(*arguments, folder=project, **options):
        rows = json.loads(run_in(folder, "eval", *arguments, "--json", **options).out)
        return [row["psnr"] for row in (rows if isinstance(rows, list) else [rows])]

    run_in(project, *TRAIN)
    [first] = scores("runs/mine")
    (project / "helper.py").write_text("GAIN = 0.5\n")
    run_in(project, *TRAIN, "name=other")
    [second] = scores("runs/other")
    assert "code=saved" in run_in(project, "eval", "runs/mine", status=2).err
    assert scores("runs/mine", "code=saved", "runs/other") == [first, second]
    assert scores("runs/other", "code=saved", "runs/mine", "code=saved") == [second, first]
    run_in(project, "export", "runs/mine", "a.safetensors", "code=saved")
    stranger = {"folder": elsewhere, "user": "reader"}
    assert scores(project / "runs/mine", "code=saved", "--trust", "mine:Net", **stranger) == [first]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "command", "name", "file", "trust"),
    [
        ("", "train", "sr", "sr.yml", ()),
        ("", "train", "graph", "graph.yml", ()),
        ("", "tune", "asha", "asha.yml", ("--trust", "my_parts:Upscaler")),
        ("second", "train", "chain", "chain.yml", ()),
    ],
)
def test_a_releases_run_goes_on_as_by_its_file(
    run_in, tmp_path, elsewhere, release, command, name, file, trust
):
    first, second = (scenarios.copy_project(tmp_path / each, RELEASED / release) for each in "ab")
    run_in(first, command, file, "tracking=false", "--local")
    untracked = ["tracking=false"]
    if (stages := second / "runs" / name / "stages.json").exists():
        untracked = [f"stages.{stage}.tracking=false" for stage in json.loads(stages.read_text())["stages"]]
    run_in(elsewhere, command, second / "runs" / name, *untracked, "--local", *trust)
    assert raysr.open_run(second / "runs" / name).status == "finished"
    files = list((first / "runs" / name).glob("**/t00?/last.safetensors"))
    assert files
    assert all(same_weights(each, second / each.relative_to(first)) for each in files)


def test_a_releases_stage_that_has_not_begun_needs_the_file(run_in, tmp_path, elsewhere):
    run = scenarios.copy_project(tmp_path / "a", RELEASED / "second") / "runs/staged"
    assert "the stage 'gan'" in run_in(elsewhere, "tune", run, status=2).err
    run_in(elsewhere, "train", "--resume-from", run, "tracking=false", "--local")
    assert raysr.open_run(run.with_name("staged-fork")).status == "finished"


def test_a_colleague_continues_the_very_run_from_another_folder(run_in, project, elsewhere):
    run_in(project, *TRAIN)
    run_in(project, *TRAIN, "train.steps=6", "name=planned")
    run = project / "runs/mine"
    run_in(elsewhere, "check", run, "--trust", "mine:Net", user="reader")
    run_in(elsewhere, "train", run, *LONGER, "--trust", "mine:Net", user="reader")
    assert same_weights(run / LAST, project / "runs/planned" / LAST)
    run_in(elsewhere, "train", run, "--local", "name=again", "output=here", user="reader")
    assert same_weights(run / LAST, elsewhere / "here/again" / LAST)


def test_an_address_whose_credentials_were_masked_is_asked_for(run_in, project, elsewhere):
    run_in(project, *TRAIN, BUILT_IN, "tracking={enabled: false, uri: 'postgresql://me:hunter2x@db/runs'}")
    refused = run_in(elsewhere, "train", project / "runs/mine", "--local", status=2)
    assert "Give it again, as tracking.uri=" in refused.err
    run_in(elsewhere, "train", project / "runs/mine", "tracking=false", "--local")


@pytest.mark.services
def test_rays_workers_import_the_runs_copy_of_the_code(run_in, project, elsewhere):
    run_in(project, *TRAIN)
    (project / "helper.py").write_text("GAIN = 0.5\n")
    state = {"XDG_STATE_HOME": str(project.parent / "author")}
    command = [sys.executable, "-m", "raysr", "train", project / "runs/mine", "code=saved", "name=again"]
    subprocess.run(command, cwd=project, env=os.environ | state, check=True, timeout=600)
    ours, theirs = (read_weights(project / "runs" / name / LAST) for name in ("mine", "again"))
    torch.testing.assert_close(ours, theirs)
    [start] = json.loads((project / "runs/again/provenance.json").read_text())["starts"]
    assert start["trials"][0]["hardware"]["device"] == "CPU"
