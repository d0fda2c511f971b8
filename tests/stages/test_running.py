"""Stages with `--local`, against runs that are chained by hand, and through everyday mishaps."""

import csv
import json
import shutil
import signal

import pytest
import torch
from PIL import Image

import raysr
from raysr.records.lock import locked
from raysr.storage.paths import StoredPath
from raysr.weights.files import read_weights
from tests.commands.processes import Command, killed_at_rename
from tests.harness import assert_same_weights, write_experiment
from tests.parts import TINY
from tests.stages.files import GAN, TWO, staged, stored, weights, written


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A folder with the two stages as the run `tiny`, and as the plain runs `first` and `second`."""
    folder = tmp_path_factory.mktemp("stages")
    second = TINY | {"name": "second", "discriminator": GAN["discriminator"]}
    second["generator"] = TINY["generator"] | {"weights": "runs/first/t001/best.safetensors"}
    second["losses"] = TINY["losses"] | GAN["losses"]
    second["optimizers"] = {"generator": {"type": "adam", "lr": 5e-4}}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("raysr.launch.run.report_stages", lambda folder: None)
        for values in (TINY | {"name": "first"}, second):
            raysr.run(raysr.load(write_experiment(folder, values)), local=True)
        raysr.run(raysr.load(staged(folder)), local=True)
    return folder


@pytest.fixture
def run(finished, tmp_path):
    """A copy of the finished run, which has thereby also moved."""
    return shutil.copytree(finished / "runs/tiny", tmp_path / "runs/tiny")


@pytest.fixture
def train(raysr_command, tmp_path):
    def train(stages=TWO, *arguments, status=0, **changes):
        printed = raysr_command(
            "train", staged(tmp_path, stages, **changes), "--local", *arguments, status=status
        )
        return printed.out + printed.err

    return train


def assert_as_by_hand(run, finished):
    for stage, name in (("psnr", "first"), ("gan", "second")):
        assert_same_weights(weights(run / stage / "t001"), weights(finished / f"runs/{name}/t001"))


def test_two_stages_give_the_weights_of_two_runs_chained_by_hand(finished):
    assert_as_by_hand(finished / "runs/tiny", finished)
    psnr, gan = (weights(finished / f"runs/tiny/{stage}/t001") for stage in TWO)
    assert len(gan) == 2 and not any(torch.equal(psnr[0][key], gan[0][key]) for key in psnr[0])


@pytest.mark.slow
def test_so_they_do_when_killed_in_each_stage_and_between_them(finished, tmp_path, raysr_command, train):
    run, file = tmp_path / "runs/tiny", staged(tmp_path)
    for ending, stages in (
        ("psnr/t001/checkpoints/step-000000008.pt", ["died", "waiting"]),
        ("gan/stage.json", ["finished", "waiting"]),
        ("gan/t001/checkpoints/step-000000008.pt", ["finished", "died"]),
    ):
        with Command(tmp_path, "train", file, "--local", launcher=killed_at_rename(ending)) as command:
            command.expect(-signal.SIGKILL)
        status = json.loads(raysr_command("status", run, "--json").out)
        assert [stage["status"] for stage in status["stages"]] == stages
        assert status["status"] == ("died" if "died" in stages else "interrupted")
    before = written(run / "psnr")
    assert "continues from step 4/8" in train()
    assert_as_by_hand(run, finished)
    assert written(run / "psnr") == before


def test_a_failed_stage_ends_the_command_and_the_folder_stands_for_the_one_before(tmp_path, train):
    faulty = {"type": "tests.parts:Faulty"}
    stages = {
        "a": {},
        "b": {"generator": {"fault": "raise", "at": 6, "once": str(tmp_path / "once")}},
        "c": {},
    }
    assert "the network's own complaint" in train(stages, generator=faulty, status=1)
    result = raysr.open_run("runs/tiny")
    assert (result.status, list(result.stages)) == ("failed", ["a", "b"])
    assert result.best_weights == str(tmp_path / "runs/tiny/a/t001/best.safetensors")
    assert "continues from step 4/8" in train(stages, generator=faulty)
    assert raysr.open_run("runs/tiny").best_weights == str(tmp_path / "runs/tiny/c/t001/best.safetensors")


@pytest.mark.parametrize(
    ("stage", "status", "expected"),
    [
        ({"data": {"train": {"hr": "absent"}}}, 2, "absent"),
        ({"generator": {"num_feat": 6}}, 2, "runs/tiny/psnr/t001/last.safetensors do not fit the network"),
        ({"resources": {"workers": 2}}, 2, "--local is one process"),
        ({"tracking": {"uri": "mlruns"}}, 2, "file store"),
        ({"losses": {"own": {"type": "torch.nn:NLLLoss"}}}, 1, "the trial step failed"),
    ],
)
def test_a_later_stages_mistake_is_found_before_anything_trains(tmp_path, train, stage, status, expected):
    said = train({"psnr": {}, "late": stage}, status=status)
    assert "error: stage 'late': " in said and expected in said
    assert not (tmp_path / "runs").exists()


def test_check_tries_every_winner_that_a_sweep_can_have(tmp_path, raysr_command):
    search = {"tune": {"space": {"generator.num_feat": {"grid": [4, 6]}}}}
    printed = raysr_command("check", staged(tmp_path, {"search": search, "gan": GAN}))
    assert (
        "stage 'gan': It takes its generator from 'search'" in printed.out
        and "discriminator: " in printed.out
    )
    assert "raysr-" not in printed.out + printed.err and not (tmp_path / "runs").exists()
    said = raysr_command("check", "tiny.yml", "stages.gan.generator.num_feat=4", status=2).err
    assert "search/t002/last.safetensors do not fit" in said


def test_a_change_of_scale_keeps_the_layers_that_fit(tmp_path, train):
    still = {"scale": 4, "optimizers": {"generator": {"type": "sgd", "lr": 1e-30}}}
    said = train({"x2": {}, "x4": still}, "data.val=null")
    assert "The scale changes from 2 to 4" in said and "of another shape: body.4.weight" in said
    (x2,), (x4,) = (weights(tmp_path / f"runs/tiny/{name}/t001") for name in ("x2", "x4"))
    assert {key for key in x2 if not torch.equal(x2[key], x4[key])} == {"body.4.bias", "body.4.weight"}


def test_adding_or_editing_a_later_stage_trains_no_earlier_one(run, train):
    before = [written(run / name) for name in TWO]
    train(TWO | {"more": GAN})
    assert (
        stored(run / "more/result.json")["trials"][0]["initial"]["psnr"]
        == (stored(run / "gan/result.json")["trials"][0]["last"]["psnr"])
    )
    said = train(TWO | {"more": GAN}, "stages.more.train.steps=10", status=2)
    assert "train.steps: 8 -> 10" in said and "name=tiny-2" in said
    assert "continues from step 8/10" in train(
        TWO | {"more": GAN}, "stages.more.train.steps=10", "--accept-changes"
    )
    assert [written(run / name) for name in TWO] == before


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ({"psnr": {"train": {"steps": 9}}, "gan": GAN}, "train.steps: 8 -> 9\n'gan' has begun from it"),
        ({"psnr": {}, "middle": {}, "gan": GAN}, "would now start from 'middle', which has not finished"),
        ({"before": {}, **TWO}, "stage 'psnr': it began from no other stage's weights"),
        ({"gan": GAN, "psnr": {}}, "stage 'gan': it began from step 8 of psnr/t001"),
        ({"gan": GAN}, "would now start from no other stage's weights"),
        ({"renamed": {}, "gan": GAN}, "would now start from 'renamed'"),
    ],
)
def test_what_a_later_stage_stands_on_cannot_change(run, train, stages, expected):
    before = [written(run / name) for name in TWO], (run / "stages.json").read_text()
    assert expected in train(stages, "--accept-changes", status=2)
    assert ([written(run / name) for name in TWO], (run / "stages.json").read_text()) == before


def test_a_stage_that_was_left_out_notices_that_its_source_has_trained_on(run, train):
    longer = ("stages.psnr.train.steps=12", "--accept-changes")
    assert "no longer has the stage 'gan'" in train(TWO, "stages.gan=null", *longer)
    assert raysr.open_run(run).best_weights == str(run / "psnr/t001/best.safetensors")
    assert "would now start from step 12 of psnr/t001" in train(TWO, *longer, status=2)
    shutil.rmtree(run / "gan")
    assert "psnr, step 12" in train(TWO, *longer)


def test_a_renamed_stage_goes_on_once_its_folder_is_renamed_too(run, train):
    stages = {"pixel": {}, "gan": GAN}
    assert "rename its folder to runs/tiny/pixel too" in train(stages, status=2)
    (run / "psnr").rename(run / "pixel")
    before = written(run / "pixel")
    said = train(stages, "stages.gan.train.steps=10", "--accept-changes")
    assert "continues from step 8/10" in said and written(run / "pixel") == before


def test_a_plain_run_goes_on_from_its_own_file_when_the_first_has_got_stages(tmp_path, train, raysr_command):
    train(None)
    own = tmp_path / "runs/tiny/experiment.yml"
    assert f"To continue it as it is, run {own}" in train(status=2)
    before = written(own.parent)
    raysr_command("train", own, "--local")
    assert written(own.parent) == before


def test_a_plain_run_can_become_the_first_stage(finished, tmp_path, train):
    run = shutil.copytree(finished / "runs/first", tmp_path / "runs/tiny")
    assert f"move all that it holds into {run / 'psnr'}" in train(status=2)
    run.rename(tmp_path / "psnr")
    run.mkdir()
    before = written((tmp_path / "psnr").rename(run / "psnr"))
    train()
    assert_as_by_hand(run, finished)
    assert written(run / "psnr") == before
    assert "holds a run in stages" in train(None, status=2)


def test_a_second_command_is_refused_also_between_stages(run, train, raysr_command):
    shutil.rmtree(run / "gan")
    with locked(StoredPath(str(run)), lambda: None):
        assert "in use by another command" in train(status=2)
        assert "running" in raysr_command("status").out
    assert "interrupted" in raysr_command("status").out


def test_on_remote_storage(finished, tmp_path, train, monkeypatch):
    monkeypatch.setattr("raysr.records.lock.RENEW_SECONDS", 0.04)
    train(output=f"file://{tmp_path}/bucket")
    assert_as_by_hand(tmp_path / "bucket/tiny", finished)
    assert "'gan' has finished already" in train(output=f"file://{tmp_path}/bucket")


def test_the_folder_stands_for_its_last_finished_stage(run, raysr_command, tmp_path):
    def psnr(model):
        scores = raysr_command("eval", model, "--hr", "builtin:photos/val", "--json").out
        return json.loads(scores)["psnr"]

    assert psnr(run) == psnr(run / "gan/t001/last.safetensors") != psnr(run / "psnr")
    model = raysr.open_run(run).best_model()
    assert_same_weights(dict(model.state_dict()), read_weights(run / "gan/t001/last.safetensors"))
    shutil.rmtree(run / "gan")
    said = raysr_command("export", run, "model.safetensors").err
    assert "'gan' has not finished, so runs/tiny gives its stage 'psnr'" in said


def test_so_it_does_for_blend_compare_upscale_and_the_python_functions(run, raysr_command, tmp_path):
    psnr, gan = read_weights(run / "psnr/t001/best.safetensors"), weights(run / "gan/t001")[0]
    raysr_command("blend", run / "psnr", run, "blend.safetensors", "--weight", "0.25")
    mixed = {key: 0.75 * psnr[key] + 0.25 * gan[key] for key in psnr}
    assert_same_weights(read_weights("blend.safetensors"), mixed, atol=1e-6)
    raysr.export(run, "out.safetensors")
    for found in (read_weights("out.safetensors"), dict(raysr.load_model(run).state_dict())):
        assert_same_weights(found, gan)

    (tmp_path / "photos").mkdir()
    Image.effect_noise((24, 24), 60).convert("RGB").save("photos/noise.png")
    last = run / "gan/t001/last.safetensors"
    scores = [raysr.evaluate(model, hr="photos")["psnr"] for model in (run, last, run / "psnr")]
    assert scores[0] == scores[1] != scores[2]
    raysr_command("compare", run / "psnr", run, "--set", "photos", "-o", "table.csv")
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    column = next(name for name in rows[0] if "psnr" in name.lower())
    assert [float(row[column]) for row in rows] == pytest.approx([scores[2], scores[0]], abs=0.006)
    assert "gan/t001/last.safetensors" in raysr_command("upscale", run, "photos", "large").err
    said = raysr_command("export", run, "earlier.pth", "--weights", 4).err
    assert "runs/tiny/gan/t001/" in said and "step 4" in said


def test_status_and_the_report_show_the_stages_together(run, raysr_command):
    def rows(*arguments):
        return [" ".join(line.split()) for line in raysr_command("status", *arguments).out.splitlines()]

    best = {name: f"{stored(run / name / 'result.json')['trials'][0]['best']['psnr']:.2f}" for name in TWO}
    assert rows()[2].startswith(f"tiny finished sr compact x2 stage 2/2 (gan), 8/8 steps psnr {best['gan']}")
    psnr, gan = (row for row in rows(run) if row.startswith(("psnr ", "gan ")))
    assert psnr.startswith(f"psnr finished 8/8 steps psnr {best['psnr']}") and gan.endswith("psnr, step 8")
    assert "gan: finished" in raysr_command("status", run, "--follow").out
    raysr_command("report", run)
    page = (run / "report.html").read_text()
    assert 'href="gan/report.html"' in page and (run / "gan/report.html").is_file()
    assert all(score in page for score in best.values()) and "image/svg+xml" in page
    (run / "stages.json").write_text('{"format": 99}')
    assert "Upgrade raysr" in raysr_command("status", run, status=2).err


def test_preview_shows_one_stage(tmp_path, raysr_command):
    file = staged(tmp_path, {"small": {}, "large": {"data": {"train": {"patch": 96}}}})
    assert "of the stage 'small'" in raysr_command("preview", file, "-o", "small.png").err
    raysr_command("preview", file, "-o", "large.png", "--stage", "large")
    with Image.open("small.png") as small, Image.open("large.png") as large:
        assert small.height < large.height
    assert "Did you mean 'large'" in raysr_command("preview", file, "--stage", "larg", status=2).err
