"""Intervals, validation, and what a trial leaves in its folder."""

import logging
import statistics

import pytest
import torch
from torch import nn

from raysr.errors import InputError, RunError
from raysr.metrics.fidelity import Protocol, psnr
from raysr.models.load import load_model
from raysr.records.folder import TrialFolder, checkpoint_name
from raysr.records.reports import Logged, Pictured, Saved, Started, Validated
from raysr.styles.sr.style import SuperResolution
from raysr.weights.files import read_card, read_weights
from tests.harness import assert_same_weights, experiment_from, train
from tests.parts import ADVERSARIAL, TINY, Gradients, Upscaler


def scripted(monkeypatch, **scores):
    def evaluate(self, step, brief=False):
        return {f"own/{metric}": values[step - 1] for metric, values in scores.items()}

    monkeypatch.setattr(SuperResolution, "evaluate", evaluate)


def test_each_interval_is_its_own(tmp_path):
    intervals = ("log_every=3", "validate_every=7", "pictures_every=4", "checkpoint_every=5", "keep_every=6")
    settings = [f"train.{setting}" for setting in (*intervals, "steps=13", "save_outputs=true")]
    outcome = train(experiment_from(tmp_path, TINY, *settings))
    steps = {
        kind: sorted({report.step for report in outcome.of(kind)})
        for kind in (Logged, Validated, Pictured, Saved)
    }
    assert steps == {
        Logged: [3, 6, 9, 12, 13],
        Validated: [7, 13],
        Pictured: [4, 8, 12, 13],
        Saved: [5, 7, 10, 13],
    }
    assert (outcome.folder / "weights").names() == [
        "step-000000006.safetensors",
        "step-000000012.safetensors",
    ]
    assert (outcome.folder / "validation/step-000000007/own").names() == [
        "00000.png",
        "00001.png",
        "00002.png",
    ]


def test_a_logged_value_is_the_mean_since_the_last(tmp_path):
    each = train(experiment_from(tmp_path / "each", TINY)).logged("loss/pixel")
    means = train(experiment_from(tmp_path / "means", TINY, "train.log_every=4")).logged("loss/pixel")
    assert means[8] == pytest.approx(statistics.fmean(each[step] for step in (5, 6, 7, 8)))


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_saved_weights_give_the_score_with_each_image_counted_once(tmp_path, workers):
    settings = ("generator={type: 'tests.parts:Upscaler', norm: true}", f"resources.workers={workers}")
    outcome = train(
        experiment_from(tmp_path, TINY, *settings, "data.val.one={type: 'tests.parts:Gradients', count: 1}")
    )
    network = load_model(str(outcome.folder / "last.safetensors"), ["tests.parts:Upscaler"]).module
    pairs = [Gradients()[index] for index in range(3)]
    scores = [psnr(network(pair["lr"][None])[0], pair["hr"], Protocol(border=2)) for pair in pairs]
    assert outcome.scores("own/psnr")[8] == pytest.approx(statistics.fmean(scores), abs=1e-4)
    assert outcome.scores("one/psnr")[8] == pytest.approx(scores[0], abs=1e-4)
    assert_same_weights(network.state_dict(), outcome.checkpoint()["components"]["averages"]["generator"])


def test_the_best_and_the_last_two_checkpoints_are_kept(tmp_path, monkeypatch):
    nan = float("nan")
    scripted(monkeypatch, psnr=[nan, 5, 9, 9, 1, nan, 2, 3], ssim=[1, 7, 0, 0, 0, 0, 0, 0])
    outcome = train(experiment_from(tmp_path, TINY, "train.validate_every=1"))
    assert TrialFolder(outcome.folder).checkpoint_steps() == [4, 7, 8]
    assert outcome.of(Saved)[-1].best_by_score == {"own/psnr": (4, 9), "own/ssim": (2, 7)}
    assert read_card((outcome.folder / "best.safetensors").local).step == 4


def test_patience_counts_from_the_last_strict_improvement(tmp_path, monkeypatch):
    scripted(monkeypatch, psnr=[1, 2, 2, 1, 2, 9, 9, 9], ssim=[0] * 8)
    outcome = train(experiment_from(tmp_path, TINY, "train.validate_every=1", "train.patience=3"))
    assert (outcome.status, outcome.step) == ("stopped", 5)


def test_patience_is_not_spent_by_replaying_the_best_step(tmp_path, monkeypatch):
    scripted(monkeypatch, psnr=[1, 2, 3, 4, 5, 6, 7, 8], ssim=[0] * 8)
    experiment = experiment_from(tmp_path, TINY, "train.validate_every=1", "train.patience=1")
    # As after a crash between writing the best weights and their checkpoint.
    (train(experiment, stop_at=3).folder / checkpoint_name(3)).delete()
    assert train(experiment).status == "finished"


def test_best_weights_that_were_moved_away_come_back(tmp_path, monkeypatch):
    scripted(monkeypatch, psnr=[1, 9, 3, 4, 5, 6, 7, 8], ssim=[0] * 8)
    experiment = experiment_from(tmp_path, TINY, "train.validate_every=1")
    best = (train(experiment, stop_at=5).folder / "best.safetensors").local
    shipped = best.rename(tmp_path / "shipped.safetensors")
    assert TrialFolder(train(experiment).folder).checkpoint_steps() == [2, 7, 8]
    assert read_card(best) == read_card(shipped)
    assert_same_weights(read_weights(best), read_weights(shipped))


def test_a_stopped_trial_saves_where_it_stops(tmp_path):
    outcome = train(experiment_from(tmp_path, TINY, "train.log_every=3"), stop_at=4)
    assert (outcome.status, TrialFolder(outcome.folder).checkpoint_steps()) == ("stopped", [4])
    assert list(outcome.logged("loss/pixel")) == [3, 4]


@pytest.mark.parametrize("damage", ["flip", "truncate", "empty"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, caplog, damage):
    unbroken = train(experiment_from(tmp_path / "unbroken", TINY))
    experiment = experiment_from(tmp_path / "damaged", TINY)
    first = train(experiment, interrupt_at=6)
    file = (first.folder / checkpoint_name(6)).local
    content = bytearray(file.read_bytes())
    content[content.index(first.weights()["networks/generator/body.0.bias"].numpy().tobytes())] ^= 1
    file.write_bytes({"flip": content, "truncate": content[:-99], "empty": b""}[damage])
    (file.parent / "step-9.pt.backup").write_text("a stray file")
    with caplog.at_level(logging.WARNING):
        second = train(experiment)
    assert "step-000000006.pt is damaged" in caplog.text
    assert second.of(Started)[0].step == 4
    assert_same_weights(second.weights(), unbroken.weights())


def test_a_trial_does_not_silently_start_over(tmp_path):
    experiment = experiment_from(tmp_path, TINY)
    (train(experiment, interrupt_at=2).folder / checkpoint_name(2)).write(b"rubbish")
    with pytest.raises(RunError, match="every checkpoint"):
        train(experiment)


def test_a_checkpoint_of_a_later_format_is_refused_not_skipped(tmp_path):
    experiment = experiment_from(tmp_path, TINY)
    torch.save({"format": 99}, (train(experiment, interrupt_at=6).folder / checkpoint_name(6)).local)
    with pytest.raises(InputError, match="Upgrade raysr"):
        train(experiment)


def test_resume_from_branches_off_exactly(tmp_path):
    trunk = train(experiment_from(tmp_path / "trunk", TINY, *ADVERSARIAL))
    branch = train(
        experiment_from(tmp_path / "branch", TINY, *ADVERSARIAL),
        resume_from=trunk.folder / checkpoint_name(4),
    )
    assert list(branch.logged("loss/pixel")) == [5, 6, 7, 8]
    assert_same_weights(branch.weights(), trunk.weights())


def test_a_best_from_other_validation_data_is_set_aside(tmp_path):
    first = train(experiment_from(tmp_path, TINY), interrupt_at=5)
    earlier = read_weights((first.folder / "best.safetensors").local)
    second = train(experiment_from(tmp_path, TINY, "data.val.own.count=1"))
    assert second.of(Saved)[-1].best_by_score["own/psnr"][0] == 8
    assert_same_weights(read_weights((first.folder / "weights/step-000000004.safetensors").local), earlier)


class BrokenLoss(nn.Module):
    def forward(self, output, target):
        raise ArithmeticError("late")


class BrokenInValidation(Upscaler):
    def forward(self, image):
        if not self.training:
            raise ArithmeticError("late")
        return super().forward(image)


class Unsaveable(Upscaler):
    def get_extra_state(self):
        return Gradients()


@pytest.mark.parametrize(
    ("setting", "error"),
    [
        (f"losses.late={{type: '{__name__}:BrokenLoss', after: 7}}", "late"),
        (f"generator={{type: '{__name__}:BrokenInValidation'}}", "late"),
        (f"generator={{type: '{__name__}:Unsaveable'}}", "could not be read back"),
    ],
)
def test_what_would_fail_later_fails_before_the_first_step(tmp_path, setting, error):
    experiment = experiment_from(tmp_path, TINY, setting, "train.checkpoint_every=1", "train.ema=0")
    with pytest.raises((ArithmeticError, InputError), match=error):
        train(experiment)
    assert experiment.run_folder.names() == []


class Hungry(Upscaler):
    def forward(self, image):
        if image.shape[-1] * image.shape[-2] > 100**2:
            torch.empty(2**60, dtype=torch.uint8)
        return super().forward(image)


def test_validation_falls_back_to_tiles_and_says_so(tmp_path, caplog):
    settings = (
        "data.val={photos: {hr: 'builtin:photos/val'}}",
        "scale=4",
        "train.steps=2",
        "train.validate_every=1",
    )
    whole = train(
        experiment_from(tmp_path / "whole", TINY, *settings, "generator={type: 'tests.parts:Upscaler'}")
    )
    tiled = train(
        experiment_from(tmp_path / "tiled", TINY, *settings, f"generator={{type: '{__name__}:Hungry'}}")
    )
    assert tiled.scores("photos/psnr") == pytest.approx(whole.scores("photos/psnr"), abs=1e-3)
    assert (
        "tiles" in caplog.text
        and tiled.logged("train/validation_tile")
        and not whole.logged("train/validation_tile")
    )


def test_one_channel_training(tmp_path):
    settings = ("data.channels=1", "data.val={photos: {hr: 'builtin:photos/val'}}", "train.validate_every=8")
    outcome = train(experiment_from(tmp_path, TINY, *ADVERSARIAL, *settings))
    assert outcome.weights()["networks/generator/body.0.weight"].shape[1] == 1
    assert 25 < outcome.scores("photos/psnr")[8] < 40
