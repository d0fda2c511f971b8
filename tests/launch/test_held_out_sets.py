"""`data.test`: scored once on the weights that a trial gives, and without a say in anything."""

import csv
import json
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import raysr
from raysr.config.user_code import references_in
from raysr.styles.catalog import STYLES
from tests import parts as sr
from tests.commands.processes import Command
from tests.harness import assert_same_weights, write_experiment
from tests.stages.files import stored, written
from tests.styles.burst import parts as burst
from tests.styles.generative import parts as generative
from tests.styles.graph import parts as graph
from tests.styles.metric import layouts
from tests.styles.metric import parts as metric
from tests.styles.toy import LINE, Line

SWEEP = {"scheduler": "none", "keep_checkpoints": 0, "space": {"seed": {"grid": [0, 1]}}}


def photos(folder, seed, count=2):
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    for number in range(count):
        coarse = Image.fromarray(random.integers(0, 256, (12, 12, 3), dtype=np.uint8))
        coarse.resize((64, 64), Image.BICUBIC).save(folder / f"{seed}-{number}.png")
    return str(folder)


def pairs(folder, seed):
    return {"hr": photos(folder, seed)}


def classes(folder, seed):
    return {"images": str(metric.write_classes(folder, "uvw", seed=seed))}


# For each style: its file, and what makes a test set in a folder from a seed.
EXAMPLES = {
    "sr": (sr.TINY, pairs),
    "graph": (graph.GRAPH, pairs),
    "burst": (burst.TINY, lambda folder, seed: pairs(folder, seed) | {"patch": 32}),
    "generative": (generative.TINY, classes),
    "metric": (metric.TINY, classes),
    "own": (LINE, lambda folder, seed: {"slope": seed}),
}


def with_data(values, **sets):
    return values | {"data": values.get("data", {}) | sets}


def file_of(folder, values, name="tiny", **changes):
    return write_experiment(folder, values | {"name": name, "output": "runs"} | changes)


def decisions(run):
    """All of `result.json` but the test scores, and what differs between any two runs."""
    record = stored(run / "result.json")
    for key in ("id", "name", "seconds", "test_sets"):
        del record[key]
    for trial in record["trials"]:
        del trial["test"], trial["tested"]
    return record


def weights(run):
    return {str(file.relative_to(run)): load_file(file) for file in sorted(run.glob("t*/**/*.safetensors"))}


def scores(run):
    return {trial["id"]: trial["test"] for trial in stored(run / "result.json")["trials"]}


@pytest.fixture(autouse=True)
def without_charts(monkeypatch):
    monkeypatch.setattr("raysr.views.report.charts.draw", lambda kind, study: None)
    monkeypatch.setattr("raysr.views.report.charts.draw_stages", lambda studies, offsets: None)


def test_every_style_has_an_example():
    assert EXAMPLES.keys() == {*STYLES, "own"}


@pytest.mark.parametrize("style", EXAMPLES)
def test_adding_or_changing_a_test_set_changes_no_weight_and_no_decision(style, tmp_path, raysr_command):
    values, make = EXAMPLES[style]
    first, second = (with_data(values, test={"held": make(tmp_path / f"{n}", n)}) for n in (7, 8))
    plain, tested = tmp_path / "runs/plain", tmp_path / "runs/tested"

    def tune(values, name):
        return raysr_command("tune", file_of(tmp_path, values, name, tune=SWEEP), "--local").out

    tune(values, "plain")
    assert "Test: t00" in tune(first, "tested")
    assert_same_weights(weights(tested), weights(plain))
    assert decisions(tested) == decisions(plain)
    assert not list(plain.glob("t*/checkpoints/*.pt"))

    # Added to the run that had none, it gives the same scores.
    before, found = (written(plain), decisions(plain)), scores(tested)
    tune(first, "plain")
    assert scores(plain) == found and found["t001"] != found["t002"]
    tune(second, "plain")
    changed = scores(plain)
    assert changed["t001"].keys() == found["t001"].keys() and changed["t001"] != found["t001"]
    trust = [f"--trust={name}" for name in references_in(values)]
    reports = json.loads(raysr_command("eval", plain / "t002", "--json", *trust).out)
    for key, value in changed["t002"].items():
        assert reports[-1][key.removeprefix("held/")] == pytest.approx(value)
    assert "exposure" in reports[0] and "exposure" not in reports[-1]
    tune(values, "plain")
    assert scores(plain) == {"t001": {}, "t002": {}}
    assert (written(plain), decisions(plain)) == before


@pytest.fixture
def folders(tmp_path):
    """An `sr` file with three folders of its own."""
    train, val, test = (pairs(tmp_path / name, seed) for seed, name in enumerate(("train", "val", "test")))
    return with_data(sr.TINY, train=train | {"patch": 16}, val={"photos": val}, test={"held": test})


def test_the_scores_are_those_of_eval_and_reach_every_output(tmp_path, raysr_command, folders, mlflow_store):
    from mlflow import MlflowClient

    client, run = MlflowClient(mlflow_store(tmp_path / "runs")), tmp_path / "runs/tiny"
    changes = {"tune": {"seeds": 2}, "tracking": True}
    raysr_command("tune", file_of(tmp_path, with_data(folders, test={}), **changes), "--local")
    out = raysr_command("tune", file_of(tmp_path, folders, **changes), "--local").out
    record = stored(run / "result.json")
    best = scores(run)[record["best_trial"]]
    report = raysr.evaluate(run, hr=tmp_path / "test")
    assert best == {f"held/{name}": pytest.approx(report[name]) for name in ("psnr", "ssim")}
    word = "better" if report["psnr"] > report["baseline"]["psnr"] else "worse"
    line = next(line for line in out.splitlines() if line.startswith("Test:"))
    assert f"held/psnr {report['psnr']:.2f} (bicubic {report['baseline']['psnr']:.2f}" in line
    assert line.endswith(f" {word})")
    assert "psnr*" in out and "* scored on images that chose the model" in out and ", test held/psnr" in out
    row = next(csv.DictReader((run / "trials.csv").open(encoding="utf-8-sig")))
    assert float(row["test/held/psnr"]) == best["held/psnr"] and row["chosen_on"] == "photos"
    page = (run / "report.html").read_text()
    assert "Test scores" in page and f"{best['held/ssim']:.4f}" in page and "psnr*" in page
    assert client.get_run(record["mlflow_run_id"]).data.metrics["test/held/psnr"] == best["held/psnr"]
    for trial in record["trials"]:
        logged = client.get_run(trial["mlflow_run_id"]).data.metrics
        assert logged["test/held/psnr"] == trial["test"]["held/psnr"]


def test_it_is_scored_once_and_again_for_other_images_or_weights(tmp_path, raysr_command, folders):
    file, run = file_of(tmp_path, folders), tmp_path / "runs/tiny"

    def train(*overrides):
        printed = raysr_command("train", file, "--local", *overrides)
        return "Scoring 1 trial" in printed.out + printed.err, scores(run)["t001"]["held/psnr"]

    scored, first = train()
    assert scored and train() == (False, first)
    photos(tmp_path / "test", seed=9)
    scored, second = train()
    assert scored and second != first and f"{second:.2f}" in (run / "report.html").read_text()
    scored, third = train("train.steps=12", "--accept-changes")
    assert scored and third == pytest.approx(raysr.evaluate(run, hr=tmp_path / "test")["psnr"]) != second


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("data.test.held.hr=train", "shares 2 image(s) with `data.train`"),
        ("data.test.held.hr=val", "shares 2 image(s) with `data.val.photos`"),
        ("data.train.hr=. data.allow_overlap=true", "shares 2 image(s) with `data.train`"),
        ("data.test.held.hr=nowhere", "data.test.held"),
        ("data.test.held={lr:test}", "data.test.held"),
        ("data.test.held.hr=null data.test.held.lr=test", "no score"),
        ("train.metric=held/psnr", "no score is called"),
    ],
)
def test_a_bad_test_set_is_refused_before_step_1(tmp_path, raysr_command, folders, mistake, words):
    file = file_of(tmp_path, folders)
    assert words in raysr_command("train", file, "--local", *mistake.split(), status=2).err
    assert not (tmp_path / "runs/tiny").exists()


class Noise(list):
    def __init__(self):
        super().__init__({"lr": torch.rand(3, 8, 8), "hr": torch.rand(3, 16, 16)} for _ in range(4))


def test_a_comparison_that_cannot_be_made_is_not_passed_over(tmp_path, raysr_command, folders):
    for train, warned in ((folders["data"]["train"], False), ({"type": f"{__name__}:Noise"}, True)):
        printed = raysr_command("check", file_of(tmp_path, with_data(folders, train=train)))
        assert ("`data.test.held` cannot be compared" in printed.out + printed.err) == warned


def test_check_tries_it_and_a_bad_one_leaves_a_finished_run_as_it_is(tmp_path, raysr_command, folders):
    file, result = file_of(tmp_path, folders), tmp_path / "runs/tiny/result.json"
    assert "test: held; tried" in raysr_command("check", file).out
    assert "shares 2" in raysr_command("check", file, "data.test.held.hr=val", status=2).err
    raysr_command("train", file, "--local")
    before = result.read_text()
    assert "shares 2" in raysr_command("train", file, "--local", "data.test.held.hr=val", status=2).err
    assert result.read_text() == before


@pytest.mark.parametrize(
    ("sets", "words"),
    [
        ({"held": {"slope": 3}}, "the same data"),
        ({"held": {"slop": 4}}, "Did you mean 'slope'"),
        ({"held": "folder"}, "the keys that differ"),
    ],
)
def test_a_set_of_an_own_style_must_name_other_data(tmp_path, raysr_command, sets, words):
    file = file_of(tmp_path, with_data(LINE, test=sets))
    assert words in raysr_command("train", file, "--local", status=2).err
    assert not (tmp_path / "runs/tiny").exists()


def test_a_failure_to_score_loses_no_training(tmp_path, raysr_command, folders, monkeypatch):
    file, run = file_of(tmp_path, folders, stages={"one": {}, "two": {}}), tmp_path / "runs/tiny"
    with monkeypatch.context() as patch:
        patch.setattr("raysr.launch.held_out_sets._score", lambda *_: 1 / 0)
        assert "ZeroDivisionError" in raysr_command("train", file, "--local", status=1).err
    assert raysr.open_run(run).status == "finished"
    before = written(run / "one"), written(run / "two")
    raysr_command("train", file, "--local")
    for stage in ("one", "two"):
        expected = raysr.evaluate(run / stage, hr=tmp_path / "test")["psnr"]
        assert scores(run / stage)["t001"]["held/psnr"] == pytest.approx(expected)
    assert (written(run / "one"), written(run / "two")) == before
    assert "test held/psnr" in (run / "report.html").read_text()


def test_a_stage_may_not_be_tested_on_what_the_one_before_trained_on(tmp_path, raysr_command, folders):
    last = {"data": {"train": pairs(tmp_path / "more", 5), "test": {"held": {"hr": "train"}}}}
    file = file_of(tmp_path, with_data(folders, test={}), stages={"one": {}, "two": last})
    assert "were trained on" in raysr_command("train", file, "--local", status=2).err
    assert not (tmp_path / "runs/tiny").exists()


KILLED_WHILE_SCORING = """
import os, signal
from raysr.launch import held_out_sets
calls = iter([held_out_sets._score, lambda *_: os.kill(os.getpid(), signal.SIGKILL)])
held_out_sets.SECONDS_BETWEEN_SAVES = 0
held_out_sets._score = lambda *arguments: next(calls)(*arguments)
from raysr.cli import main
main()
"""


@pytest.mark.slow
def test_a_kill_after_the_last_step_loses_nothing(tmp_path, raysr_command, folders):
    space = {"optimizers.generator.lr": {"grid": [1e-2, 1e-9]}}
    file, run = file_of(tmp_path, folders, tune=SWEEP | {"space": space}), tmp_path / "runs/tiny"
    with Command(tmp_path, "tune", file, "--local", launcher=("-c", KILLED_WHILE_SCORING)) as command:
        command.expect(-signal.SIGKILL)
    before, held = weights(run), scores(run)
    best = stored(run / "result.json")["best_trial"]
    assert [trial for trial in held if held[trial]] == [best]
    printed = raysr_command("tune", file, "--local")
    assert "Scoring 1 trial" in printed.out + printed.err and "begins" not in printed.out
    assert scores(run)[best] == held[best] and all(scores(run).values())
    assert_same_weights(weights(run), before)


def test_on_ray(tmp_path, folders, shared_ray, monkeypatch):
    monkeypatch.chdir(tmp_path)
    experiment = raysr.load(file_of(tmp_path, folders, stages={"one": {}, "two": {}}, tune={"seeds": 2}))
    result = raysr.run(experiment)
    for trial in result.trials:
        expected = raysr.evaluate(tmp_path / "runs/tiny/two" / trial.id, hr=tmp_path / "test")["psnr"]
        assert trial.test["held/psnr"] == pytest.approx(expected)
        assert trial.initial["psnr"] == pytest.approx(
            next(each.score for each in result.stages["one"].trials if each.id == trial.id)
        )


def test_eval_marks_any_set_that_the_model_has_met(tmp_path, raysr_command, folders):
    raysr_command("train", file_of(tmp_path, folders), "--local")
    model = shutil.copy(tmp_path / "runs/tiny/t001/best.safetensors", tmp_path)
    for name, expected in (("train", "trained"), ("val", "chosen"), ("test", None)):
        mixed = tmp_path / f"some-{name}"
        photos(mixed, seed=20)
        shutil.copy(next((tmp_path / name).iterdir()), mixed / "renamed.png")
        assert raysr.evaluate(model, hr=mixed).get("exposure") == expected
    out = raysr_command("eval", model, "bicubic", "--hr", "train").out
    assert (
        "best.safetensors!" in out
        and "bicubic!" not in out
        and "! scored on images that it was trained" in out
    )


def test_a_runs_tables_mark_a_validation_set_that_is_trained_on(tmp_path, raysr_command, folders):
    file = file_of(tmp_path, with_data(folders, allow_overlap=True, val={"photos": {"hr": "train"}}))
    assert "psnr!" in raysr_command("train", file, "--local").out
    assert "! scored on images that it was trained on" in raysr_command("status", "runs").out
    assert "photos/psnr!" in (tmp_path / "runs/tiny/report.html").read_text()


@pytest.mark.parametrize(
    ("score", "other", "mode", "words"),
    [(5.34, 4.58, "min", "0.7600 worse"), (30.5, 31, "max", "0.50 worse"), (1, 2, "min", "1.0000 better")],
)
def test_a_difference_says_which_way_is_better(score, other, mode, words):
    from raysr.views.wording import format_difference

    assert format_difference(score, other, mode) == words


class SplitLine(Line):
    class Config(Line.Config):
        class Data(raysr.Section):
            shift: float = 0.0

        data: Data = Data()

    def evaluate(self, step, brief):
        return {"error": super().evaluate(step, brief)["error"] + self.config.data.shift}


def test_an_own_style_with_a_data_section_goes_through_a_paired_ablation(tmp_path, raysr_command):
    data = {"shift": 1, "test": {"far": {"data.shift": 11}}}
    keys = {"style": f"{__name__}:SplitLine", "tune": {"seeds": 2}, "stages": {"one": {}, "two": {}}}
    raysr_command("tune", file_of(tmp_path, LINE, data=data, **keys), "--local")
    first, second = (
        stored(tmp_path / f"runs/tiny/{stage}/result.json")["trials"] for stage in keys["stages"]
    )
    assert first[0]["score"] != first[1]["score"]
    for before, after in zip(first, second, strict=True):
        assert after["initial"]["error"] == pytest.approx(before["score"])
        assert after["test"] == {"far/error": pytest.approx(after["score"] + 10)}


@pytest.mark.parametrize(
    "recipe", sorted((Path(__file__).parents[2] / "experiments").rglob("*.yml")), ids=lambda file: file.stem
)
def test_no_example_validates_on_a_test_split(recipe):
    for stage in raysr.load(recipe).each_stage:
        validated = json.dumps(stage.values.get("data", {}).get("val", {}))
        assert not re.search(r'"split": "test"|Set5|Set14|B100|Urban100|SyntheticBurstVal', validated)


@pytest.mark.parametrize("layout", [layouts.as_cub, layouts.as_sop])
def test_a_published_archive_gives_all_three_sets_despite_its_duplicates(tmp_path, raysr_command, layout):
    source = tmp_path / "source"
    metric.write_classes(source / "train", "abcdef")
    metric.write_classes(source / "test", "uvwxyz", seed=1)
    for twin in ("train/f", "test/u"):
        shutil.copy(source / "train/a/0.png", source / twin / "0.png")
    archive = {"images": str(layout(source, tmp_path / "archive")), "split": "train"}
    train, val = archive | {"classes": "1-4", "per_class": 2}, {"held_out": archive | {"classes": "5-6"}}
    values = with_data(metric.TINY, train=train, val=val, test={"final": archive | {"split": "test"}})
    file = file_of(tmp_path, values)
    assert "Test: t001, final/recall_at_1" in raysr_command("train", file, "--local").out
    assert (
        "with `data.train`"
        in raysr_command("train", file, "--local", "data.test.final.split=train", status=2).err
    )
