"""Workers, accumulation and interruptions change speed, not what is learned."""

import random

import pytest
import torch

from raysr.experiment import Experiment
from raysr.runs.trial import TrialSetup
from raysr.training.checkpoint.history import read_history
from raysr.training.loop import take_step
from raysr.training.reports import Logged, Started, Validated
from raysr.training.world import World
from tests.harness import assert_same_weights, experiment_from, on_ranks, train
from tests.parts import ADVERSARIAL, TINY

# Unlike Adam, plain SGD shows a gradient of the wrong size.
SGD = ("optimizers.generator={type: sgd, lr: 0.5}", "optimizers.discriminator={type: sgd, lr: 0.1}")


@pytest.mark.parametrize(
    "split", [["resources.workers=2"], ["train.accumulate=2"], ["resources.workers=2", "train.accumulate=2"]]
)
def test_a_split_batch_gives_the_weights_of_a_whole_one(tmp_path, split):
    whole = train(experiment_from(tmp_path / "whole", TINY, *ADVERSARIAL, *SGD))
    parts = train(experiment_from(tmp_path / "parts", TINY, *ADVERSARIAL, *SGD, *split))
    assert_same_weights(parts.weights(), whole.weights(), atol=1e-6)
    assert parts.logged("loss/pixel") == pytest.approx(whole.logged("loss/pixel"), abs=1e-6)
    assert parts.scores("own/psnr") == pytest.approx(whole.scores("own/psnr"), abs=1e-2)
    assert whole.weights()["networks/generator/body.4.weight"].abs().max() > 1e-3  # it began at zero


def parameters_before_and_after(document, folder):
    experiment = Experiment(document, folder)
    setup = TrialSetup.load(experiment, World(torch.device("cpu")), experiment.run_folder)
    style, batches = setup.build(), setup.stream(0, 0)
    networks = torch.nn.ModuleDict(style.components.networks)
    before = {key: value.detach().clone() for key, value in networks.named_parameters()}
    for step in range(1, 6):
        take_step(style, step, batches)
    return before, {key: value.detach() for key, value in networks.named_parameters()}


def test_ranks_hold_equal_weights_with_a_discriminator_and_an_unused_layer(tmp_path):
    overrides = (
        "generator={type: 'tests.parts:Upscaler'}",
        "discriminator={type: vgg, num_feat: 2}",
        "data.train.patch=32",
        "losses.adversarial={type: relativistic}",
        "resources.workers=2",
    )
    experiment = experiment_from(tmp_path, TINY, *overrides)
    (before, first), (_, second) = on_ranks(
        2, parameters_before_and_after, experiment.document, experiment.folder
    )
    assert_same_weights(first, second)
    moved = {key for key in before if not torch.equal(before[key], first[key])}
    assert {"generator.body.0.weight", "discriminator.conv0_0.weight"} <= moved
    assert "generator.unused.weight" not in moved


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_fp32_closely_but_not_exactly(tmp_path, precision, device):
    settings = (
        *ADVERSARIAL,
        "generator={type: 'tests.parts:Upscaler'}",
        "train.steps=24",
        "train.validate_every=24",
    )
    settings += ("optimizers.generator.lr=0.01",)
    full = train(experiment_from(tmp_path / "full", TINY, *settings, "train.precision=fp32"), device=device)
    mixed = train(
        experiment_from(tmp_path / "mixed", TINY, *settings, f"train.precision={precision}"), device=device
    )
    losses = mixed.logged("loss/pixel")
    assert mixed.of(Started)[0].precision == precision
    assert losses[24] < losses[1] / 4
    assert losses[1] != full.logged("loss/pixel")[1]
    assert losses[1] == pytest.approx(full.logged("loss/pixel")[1], rel=0.02)
    assert bool(mixed.checkpoint()["workbench"]["updaters"]["generator"]["scaler"]) == (precision == "fp16")


def measurements(outcome):
    return [
        (report.step, {k: v for k, v in report.values.items() if not k.startswith(("speed/", "system/"))})
        if isinstance(report, Logged)
        else report
        for report in read_history(outcome.folder)
    ]


@pytest.mark.parametrize(
    ("step", "extra"),
    [
        (random.Random(1).randint(1, 7), "train.loaders=1"),
        (4, "train.precision=fp16"),  # a validation step: the interrupt cuts it short
        (5, "resources.workers=2"),
        (6, "optimizers.discriminator=muon"),
    ],
)
def test_an_interrupted_run_equals_an_unbroken_one(tmp_path, step, extra):
    settings = (*ADVERSARIAL, "generator={type: 'tests.parts:Upscaler', dropout: 0.2, norm: true}", extra)
    settings += ("train.accumulate=2", "train.log_every=3")
    unbroken = train(experiment_from(tmp_path / "unbroken", TINY, *settings))
    experiment = experiment_from(tmp_path / "broken", TINY, *settings)
    first = train(experiment, interrupt_at=step)
    assert (first.status, first.checkpoint()["progress"]["step"]) == ("interrupted", step)
    second = train(experiment)
    assert (second.status, second.of(Started)[0].step) == ("finished", step)
    assert_same_weights(second.weights(), unbroken.weights())
    assert first.of(Validated) + second.of(Validated) == unbroken.of(Validated)
    for (_, ours), (_, theirs) in zip(
        *([row for row in measurements(run) if isinstance(row, tuple)] for run in (second, unbroken)),
        strict=True,
    ):
        assert ours == pytest.approx(theirs, rel=1e-9, nan_ok=True)


def test_a_run_saved_on_two_workers_continues_on_one(tmp_path):
    unbroken = train(experiment_from(tmp_path / "unbroken", TINY, *ADVERSARIAL, *SGD))
    train(
        experiment_from(tmp_path / "moved", TINY, *ADVERSARIAL, *SGD, "resources.workers=2"), interrupt_at=5
    )
    moved = train(experiment_from(tmp_path / "moved", TINY, *ADVERSARIAL, *SGD))
    assert moved.of(Started)[0].step == 5
    assert_same_weights(moved.weights(), unbroken.weights(), atol=1e-6)


def test_a_run_continues_in_another_memory_format(tmp_path):
    unbroken = train(experiment_from(tmp_path / "unbroken", TINY))
    train(experiment_from(tmp_path / "moved", TINY, "train.memory_format=contiguous"), interrupt_at=5)
    moved = train(experiment_from(tmp_path / "moved", TINY, "train.memory_format=channels_last"))
    assert_same_weights(moved.weights(), unbroken.weights(), atol=1e-5)


class GrowingLoss(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, output, target):
        self.calls += 1
        return self.calls.item() * (output - target).abs().mean()


def test_the_state_of_a_users_loss_is_saved(tmp_path):
    loss = f"losses.pixel={{type: '{__name__}:GrowingLoss'}}"
    unbroken = train(experiment_from(tmp_path / "unbroken", TINY, loss))
    train(experiment_from(tmp_path / "broken", TINY, loss), interrupt_at=5)
    assert_same_weights(train(experiment_from(tmp_path / "broken", TINY, loss)).weights(), unbroken.weights())
