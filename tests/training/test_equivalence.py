"""Ranks, precision and memory formats. tests/styles/test_contract.py has what holds for every style."""

import pytest
import torch

from raysr.experiment.load import Experiment
from raysr.records.reports import Started
from raysr.training.device.world import World
from raysr.training.loop import take_step
from raysr.training.setup import TrialSetup
from tests.harness import assert_same_weights, experiment_from, on_ranks, train
from tests.parts import ADVERSARIAL, TINY


def parameters_before_and_after(document, folder):
    experiment = Experiment(document, folder)
    setup = TrialSetup.load(experiment, World(torch.device("cpu")), experiment.run_folder)
    style, batches = setup.build(), setup.stream(0, 0)
    networks = torch.nn.ModuleDict(style.components.networks)
    before = {key: value.detach().clone() for key, value in networks.named_parameters()}
    for step in range(1, 6):
        take_step(style, step, batches)
    return before, {key: value.detach() for key, value in networks.named_parameters()}


@pytest.mark.slow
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
    one_step = ("train.precision=fp32", "train.steps=1", "train.validate_every=1")
    full = train(experiment_from(tmp_path / "full", TINY, *settings, *one_step), device=device)
    mixed = train(
        experiment_from(tmp_path / "mixed", TINY, *settings, f"train.precision={precision}"), device=device
    )
    losses = mixed.logged("loss/pixel")
    assert mixed.of(Started)[0].precision == precision
    assert losses[24] < losses[1] / 4
    assert losses[1] != full.logged("loss/pixel")[1]
    assert losses[1] == pytest.approx(full.logged("loss/pixel")[1], rel=0.02)
    assert bool(mixed.checkpoint()["components"]["updaters"]["generator"]["scaler"]) == (precision == "fp16")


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
