"""`metrics:` in every style, in runs that have begun, and in `raysr eval`; inputs alone; step 0."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data
from torch import nn

import raysr
from raysr.errors import InputError
from raysr.records.history import read_history
from raysr.records.reports import Validated
from raysr.views.wording import format_difference, format_score
from tests.harness import assert_same_weights, experiment_from, train, write_experiment
from tests.parts import TINY
from tests.released.scenarios import copy_project, inside
from tests.styles.burst.parts import TINY as BURST
from tests.styles.generative.parts import TINY as GENERATIVE
from tests.styles.metric.parts import TINY as METRIC
from tests.sweeps.parts import CLIMB, outcomes, rates, sweep

HERE = "tests.styles.test_added_metrics"


def brightness(output, gain: float = 1):
    return gain * output.mean()


def error(output, target):
    return output.sub_(target).abs().mean()  # in place, which must harm no other score


def rows(first, second):
    return 1000 * len(first) + len(second)


def whole(output):
    return output


def three(output, target, mask):
    return 0


class Noisy(nn.Linear):
    """Draws from the global generator when it is made and when it is called."""

    def __init__(self):
        super().__init__(1, 1)

    def forward(self, output):
        return super().forward(output.mean()[None]) + torch.rand(())


def own(name, better="lower", key=None, more=""):
    return f"metrics.{key or name.lower()}={{type: '{HERE}:{name}', better: {better}{more}}}"


def photographs(folder):
    folder.mkdir()
    for name, pixels in {"cat": data.chelsea(), "cup": data.coffee()}.items():
        Image.fromarray(pixels[100:140, 200:232]).save(folder / f"{name}.png")
    return folder


def test_added_metrics_change_no_other_number_and_are_equal_on_two_workers(tmp_path):
    added = own("error"), own("Noisy")
    plain, one = (
        train(experiment_from(tmp_path / "a", TINY)),
        train(experiment_from(tmp_path / "b", TINY, *added)),
    )
    assert_same_weights(plain.weights(), one.weights())
    assert plain.scores("own/psnr") == one.scores("own/psnr")
    two = train(experiment_from(tmp_path / "c", TINY, *added, "resources.workers=2"))
    assert two.of(Validated)[-1].scores == pytest.approx(one.of(Validated)[-1].scores, abs=1e-3)


@pytest.mark.parametrize(("better", "best", "stopped"), [("higher", 16, 16), ("lower", 4, 8)])
def test_a_function_picks_the_best_weights_and_ends_patience(tmp_path, better, best, stopped):
    changes = own("brightness", better, more=", gain: 255"), "train.metric=brightness", "train.patience=4"
    outcome = train(experiment_from(tmp_path, CLIMB, *changes))
    # The level climbs by 0.01 a step, and is scored at 8 bits.
    expected = {step: round(2.55 * step) for step in range(4, stopped + 1, 4)}
    assert outcome.scores("grey/brightness") == pytest.approx(expected)
    assert outcome.checkpoint()["progress"]["best"]["step"] == best


def test_a_scheduler_judges_by_it_and_its_settings_are_then_fixed(tmp_path):
    tune = {
        "metric": "brightness",
        "space": rates(0.04, 0.01),
        "scheduler": {"type": "halving", "reduction": 2},
    }
    result = sweep(tmp_path, tune, own("brightness"))
    assert outcomes(result) == [("stopped", 4), ("finished", 16)] and result["mode"] == "min"
    changed = experiment_from(tmp_path, CLIMB | {"tune": tune}, own("brightness", more=", gain: 2"))
    with pytest.raises(InputError, match="could not be compared"):
        raysr.run(changed, sweep=True, local=True, accept_changes=True)


def test_what_each_style_calls_a_function_with(tmp_path):
    def last(name, values, *added):
        return (
            train(experiment_from(tmp_path / name, values, "train.steps=1", *added)).of(Validated)[-1].scores
        )

    assert last("metric", METRIC, own("rows"))["own/rows"] == 12_012  # embeddings and labels
    saving = "train.save_outputs=true"
    scores = last("generative", GENERATIVE, own("rows"), own("brightness"), "scoring.samples=20", saving)
    saved = [np.array(Image.open(file)) for file in (tmp_path / "generative").rglob("validation/*/*.png")]
    assert scores["real/rows"] == 20_020 and scores["real/brightness"] == pytest.approx(np.mean(saved) / 255)


def test_a_metric_joins_a_begun_run_freely_and_changed_settings_are_never_compared(tmp_path):
    def command(*changes, stop=None):
        outcome = train(experiment_from(tmp_path, CLIMB, "generator.start=0.76", *changes), interrupt_at=stop)
        return outcome.checkpoint()["progress"]

    plain, gained = own("brightness", "higher"), own("brightness", "higher", more=", gain: 100")
    # At step 4 the level is the target's, so nothing can beat those weights.
    command(stop=5)
    best = tmp_path / "runs/tiny/t001/best.safetensors"
    before, often = best.read_bytes(), "train.validate_every=1"
    assert command(often, gained, stop=6)["best_by_score"]["grey/brightness"][1] > 70
    assert best.read_bytes() == before
    assert command(often, plain, stop=8)["best_by_score"]["grey/brightness"][1] < 1
    decides = "train.metric=brightness"
    assert command(often, gained, decides, stop=10)["best"]["scores"]["grey/brightness"] > 70
    assert command(often, plain, decides)["best"]["scores"]["grey/brightness"] < 1


@pytest.mark.parametrize("name", ["burst", "halving"])
def test_a_run_or_sweep_of_the_release_takes_a_metric_without_a_flag(tmp_path, caplog, name):
    with inside(copy_project(tmp_path.resolve() / "project")):
        result = raysr.run(
            raysr.load(f"{name}.yml", [own("error"), "tracking=false"]), sweep=True, local=True
        )
    assert result.status == "finished" and "error" in result.baseline and "sought anew" not in caplog.text


def test_eval_gives_the_recorded_scores(tmp_path, raysr_command):
    images = photographs(tmp_path / "images")
    sets = f"data.val={{own: null, real: {{lr: {images}}}, rough: {{hr: {images}, degradation: {{}}}}}}"
    added = own("error"), own("Noisy"), "metrics.ms={type: ms_ssim, scales: 2}"
    distance = "metrics.feature_distance={type: 'torch.nn:MSELoss', better: lower}"
    experiment = experiment_from(tmp_path, TINY, sets, *added, distance, "train.save_outputs=true")
    result = raysr.run(experiment, local=True)
    run = tmp_path / "runs/tiny"
    record = json.loads((run / "result.json").read_text())
    assert result.metric == "psnr" and record["facts"]["protocol"]["lr"] == {
        "real": "given",
        "rough": "degraded",
    }
    assert Image.open(run / "t001/validation/step-000000008/real/cup.png").size == (64, 80)
    assert Image.open(run / "t001/pictures/real/step-000000008.png").width == 3 * 64 + 8
    trust = [f"--trust={name}" for name in (f"{HERE}:error", f"{HERE}:Noisy", "torch.nn:MSELoss")]
    assert "(bicubic " in raysr_command("train", "experiment.yml", sets, *added, distance, "--local").out
    found = {
        f"{report['set']}/{name}": score
        for report in json.loads(raysr_command("eval", run, "--json", *trust).out)
        for name, score in report.items()
        if isinstance(score, float)
    }
    recorded = {key: score for key, score in record["trials"][0]["best"].items() if "/" in key}
    assert len(recorded) == 7 and found == pytest.approx(recorded, rel=1e-5)

    untrusted = raysr_command("eval", run, "--hr", images, "--json", "--metric", "ms: null")
    assert f"--trust {HERE}:error" in untrusted.err and "validated on degraded images" in untrusted.err
    assert not json.loads(untrusted.out).keys() & {"error", "noisy", "feature_distance", "ms"}
    assert not raysr_command("upscale", run, images, "large").err.count("trust")


def test_eval_takes_more_metrics_and_inputs_alone(tmp_path, raysr_command):
    images = photographs(tmp_path / "images")
    bicubic, spec = ("eval", "bicubic", "--scale", 2), f"{{type: '{HERE}:brightness', better: higher}}"
    report = json.loads(raysr_command(*bicubic, "--lr", images, "--metric", spec, "--json").out)
    assert report["per_image"]["cat"] == {
        "brightness": pytest.approx(data.chelsea()[100:140, 200:232].mean() / 255, abs=1e-3)
    }
    assert report["protocol"]["lr"] == "given" and "psnr" not in report
    for arguments, message in {
        (): "--hr, --lr or both",
        ("--lr", images): "--metric niqe",
        ("--lr", images, "--metric", "ms_ssim"): "compares with a ground truth",
        ("--hr", images, "--metric", "lpip"): "Did you mean 'lpips'",
        ("--hr", images, "--metric", "ms_ssim"): "cat: a 32x40 image is too small for MS-SSIM",
        ("--hr", images, "--metric", "lpips", "--metric", "{type: lpips, net: vgg}"): "two metrics",
        ("--hr", images, "--metric", spec.replace("brightness", "whole")): "must give one number",
    }.items():
        assert message in raysr_command(*bicubic, *arguments, status=2).err


def test_eval_gives_a_burst_runs_scores(tmp_path, raysr_command):
    raysr_command("train", write_experiment(tmp_path, BURST), own("error"), "train.steps=1", "--local")
    printed = raysr_command("eval", tmp_path / "runs/tiny", "--json", "--trust", f"{HERE}:error")
    best = json.loads((tmp_path / "runs/tiny/result.json").read_text())["trials"][0]["best"]
    report = json.loads(printed.out)
    assert report["error"] < 10 ** (-report["psnr"] / 25)
    assert [report["psnr"], report["error"]] == pytest.approx([best["psnr"], best["error"]], rel=1e-5)


def test_inputs_alone_give_outputs_without_any_score(tmp_path):
    sets = f"data.val={{own: null, real: {{lr: {photographs(tmp_path / 'images')}}}}}"
    outcome = train(experiment_from(tmp_path, TINY, sets, "train.save_outputs=true"))
    assert (outcome.folder / "validation/step-000000004/real").names() == ["cat.png", "cup.png"]


def test_starting_weights_are_scored_as_step_0_and_decide_nothing(tmp_path):
    torch.save({"level": torch.tensor(0.79)}, tmp_path / "start.pth")
    # At these rates each step overshoots further, so the starting weights are never beaten.
    tune = {"space": rates(1.5, 1.2), "scheduler": "halving", "target": 35}
    result = sweep(tmp_path, tune, f"generator.weights={tmp_path / 'start.pth'}", "losses.pixel.type=mse")
    first = result["trials"][0]
    assert first["initial"]["psnr"] > 35 > first["best"]["psnr"] and result["ended_by"] is None
    steps = [
        each.step
        for each in read_history(experiment_from(tmp_path, CLIMB).run_folder / "t001")
        if isinstance(each, Validated)
    ]
    assert steps[:2] == [0, 4]


@pytest.mark.parametrize(
    ("values", "change", "message"),
    [
        (TINY, f"metrics.a={HERE}:error", "metrics.a: needs `better: higher`"),
        (TINY, "metrics.a={type: lpips, better: higher}", "metrics.a.better: lower is better"),
        (TINY, "metrics.PSNR=lpips", "the name 'PSNR' is taken"),
        (TINY, "metrics.step=lpips", "the name 'step' is taken"),
        (TINY, own("three"), r"takes \(output, target, mask\)"),
        (TINY, own("brightness", more=", gian: 2"), "Did you mean 'gain'"),
        (
            TINY | {"metrics": {"a": "lpips"}},
            "data.val.own={type: null, lr: x}",
            "no validation set has `hr`",
        ),
        (TINY | {"metrics": {"a": "niqe"}}, "data.val=null", "needs a validation set"),
        (TINY, "data.val.b={lr: x, degradation: {}}", "degradation: is for a set that has `hr`"),
        (GENERATIVE, "metrics.a=lpips", "a generated image has none"),
        (GENERATIVE | {"metrics": {"a": "niqe"}}, "scoring=false", "`scoring` is off"),
        (METRIC, "metrics.a=niqe", r"\(embeddings, labels\)"),
    ],
)
def test_mistakes_are_named_when_the_file_is_read(tmp_path, values, change, message):
    with pytest.raises(InputError, match=message):
        experiment_from(tmp_path, values, change)


def test_no_difference_is_rounded_to_zero():
    pairs = [(28.4, 28.403), (28.4, 28.4), (30.0, 28.5), (0.31, 0.3125), (0.3, 0.30001)]
    assert [format_difference(*pair, "max") for pair in pairs] == [
        "0.003 worse",
        "the same",
        "1.50 better",
        "0.0025 worse",
        "1e-05 worse",
    ]
    assert format_score(-1e-7) == "0.0000"
