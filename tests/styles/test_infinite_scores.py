"""A flat image, or any exact output, has infinite PSNR. That must decide nothing."""

import json
import math
import shutil

import numpy as np
import pytest
from PIL import Image
from skimage import data

from raysr.errors import InputError
from raysr.records.reports import Started, Validated
from raysr.styles.paired.validator import PairValidator
from raysr.training.progress import Progress
from raysr.weights.files import read_card
from tests.harness import experiment_from, train
from tests.parts import TINY

PHOTO = data.astronaut()[100:148, 200:264]
WHITE = np.full_like(PHOTO, 255)
AS_GRAPH = {key: value for key, value in TINY.items() if key not in ("generator", "losses", "optimizers")} | {
    "style": "graph",
    "generators": {"up": TINY["generator"]},
    "steps": {
        "only": {
            "trains": "up",
            "injectors": {"sr": {"type": "generator", "generator": "up", "in": "lq"}},
            "losses": {"pixel": {"type": "l1", "fake": "sr"}},
        }
    },
    "evaluate": {"key": "sr"},
}


def folder(place, **images):
    place.mkdir(exist_ok=True)
    for name, pixels in images.items():
        Image.fromarray(pixels).save(place / f"{name}.png")
    return str(place)


def validated_on(tmp_path, name, sets, *overrides, values=TINY):
    sets = {key: {"hr": place} for key, place in sets.items()}
    return experiment_from(tmp_path / name, values | {"data": TINY["data"] | {"val": sets}}, *overrides)


@pytest.mark.parametrize(
    ("values", "workers"), [(TINY, 1), (AS_GRAPH, 1), pytest.param(TINY, 2, marks=pytest.mark.slow)]
)
def test_a_flat_image_is_named_and_changes_no_score(tmp_path, caplog, values, workers):
    plain, mixed = folder(tmp_path / "a", photo=PHOTO), folder(tmp_path / "b", photo=PHOTO, blank=WHITE)
    outcome = train(
        validated_on(
            tmp_path, "run", {"mixed": mixed, "plain": plain}, f"resources.workers={workers}", values=values
        )
    )
    assert workers > 1 or "'mixed' exactly: blank.png" in caplog.text
    for scores in (outcome.of(Started)[0].baseline, *(report.scores for report in outcome.of(Validated))):
        assert (scores["mixed/psnr"], scores["mixed/ssim"]) == (scores["plain/psnr"], scores["plain/ssim"])


@pytest.mark.parametrize("deciding", ["mixed", "plain"])
def test_an_earlier_best_is_set_aside_only_if_a_flat_image_chose_it(tmp_path, monkeypatch, deciding):
    sets = {
        "plain": folder(tmp_path / "a", photo=PHOTO),
        "mixed": folder(tmp_path / "b", photo=PHOTO, blank=WHITE),
    }
    experiment = validated_on(tmp_path, "run", sets, f"train.metric={deciding}/psnr")
    with monkeypatch.context() as earlier:
        earlier.setattr(PairValidator, "left_out", [])
        train(experiment, interrupt_at=5)
    shutil.rmtree(experiment.run_folder.local / "fingerprints")  # as accepting the change does
    trial = train(experiment).folder.local
    assert (trial / "weights").exists() == (deciding == "mixed")
    assert read_card(trial / "best.safetensors").scores[f"{deciding}/psnr"] < 40


def test_eval_leaves_it_out_of_the_mean(raysr_command, tmp_path):
    def bicubic(place, *more):
        return raysr_command("eval", "bicubic", "--scale", 2, "--hr", place, *more)

    plain = json.loads(bicubic(folder(tmp_path / "a", photo=PHOTO), "--json").out)
    printed = bicubic(folder(tmp_path / "b", photo=PHOTO, blank=WHITE), "--json")
    mixed = json.loads(printed.out)
    assert "blank.png" in printed.err and "left_out" not in plain
    assert (mixed["psnr"], mixed["images"], mixed["left_out"]) == (plain["psnr"], 1, ["blank"])
    assert "blank (left out)" in bicubic("b").out


def test_any_other_exact_output_counts_as_100_db(raysr_command, tmp_path):
    folder(tmp_path / "hr", exact=PHOTO, off=PHOTO // 2)
    folder(tmp_path / "lr", exact=PHOTO, off=PHOTO // 2 + 1)
    printed = raysr_command(
        "eval", "bicubic", "--scale", 1, "--hr", "hr", "--lr", "lr", "--channel", "rgb", "--json"
    )
    assert json.loads(printed.out)["psnr"] == pytest.approx((100 + 20 * math.log10(255)) / 2)
    assert "equals its target: exact" in printed.err


def test_an_infinite_score_is_never_the_best_and_a_stored_one_is_beaten():
    def record(progress, step, score):
        return progress.record(Validated(step, {"v/psnr": score}), {"v/psnr": "max"}, "v/psnr")

    progress = Progress()
    assert [record(progress, step, score) for step, score in enumerate((20, math.inf, 21))] == [
        True,
        False,
        True,
    ]
    assert record(Progress(best=Validated(1, {"v/psnr": math.inf})), 2, 20)


def test_scale_1_needs_something_to_undo(tmp_path):
    sets, degraded = {"v": folder(tmp_path / "a", photo=PHOTO)}, "data.train.degradation={}"
    noisy = (
        "steps.only.injectors={noisy: {type: add_noise, in: lq, scale: 0.1}, sr: null, "
        "up: {type: generator, generator: up, in: noisy, out: sr}}"
    )

    def load(*overrides, values=TINY):
        experiment = validated_on(tmp_path, "run", sets, "scale=1", *overrides, values=values)
        return experiment.style.training_data(experiment.config)

    for values in (TINY, AS_GRAPH):
        with pytest.raises(InputError, match=r"data\.train: at `scale: 1`.*`lr`.*`degradation`"):
            load(values=values)
    with pytest.raises(InputError, match=r"data\.val\.v: at `scale: 1`"):
        load(degraded)
    assert load(degraded, "data.val.v.degradation={}") and load(noisy, values=AS_GRAPH)
