"""Optimizers whose parameter groups have rates of their own."""

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from raysr.errors import InputError
from raysr.training.optim.optimizers import OptimizerConfig
from raysr.training.optim.scheduled import ScheduledOptimizer
from tests.harness import assert_same_weights, experiment_from, train
from tests.parts import TINY


class Grouped(torch.optim.SGD):
    """The first parameter gets a hundredth of the rate."""

    def __init__(self, params, lr):
        first, *rest = params
        super().__init__([{"params": [first], "lr": lr / 100}, {"params": rest}], lr=lr)


class Fixed(Grouped):
    def __init__(self, params):
        super().__init__(params, 1e-3)


class Unaware(torch.optim.SGD):
    def __init__(self, params, **settings):
        super().__init__(params, **settings)


def build(kind, **settings):
    config = OptimizerConfig(type=f"{__name__}:{kind}", **settings)
    return ScheduledOptimizer("net", config, nn.Linear(1, 1).double(), 8, 1)


def moves(optimizer, step):
    """How far a gradient of 1 moves each parameter, which under SGD is its rate."""
    before = [parameter.item() for parameter in optimizer.parameters]
    for parameter in optimizer.parameters:
        parameter.grad = torch.ones_like(parameter)
    optimizer.apply(step, optimizer.gradient_norm(), torch.tensor(False))
    return [old - new.item() for old, new in zip(before, optimizer.parameters, strict=True)]


@pytest.mark.parametrize(
    ("schedule", "scheduler"),
    [
        ({"type": "cosine", "eta_min": 1e-6}, lambda o: lr_scheduler.CosineAnnealingLR(o, 8, eta_min=1e-6)),
        ({"type": "multistep", "milestones": [5]}, lambda o: lr_scheduler.MultiStepLR(o, [5], gamma=0.5)),
    ],
)
def test_each_group_is_warmed_up_and_scheduled_from_its_own_rate(schedule, scheduler):
    ours, theirs = (
        build("Grouped", lr=1e-3, schedule=schedule | {"warmup": 3}),
        Fixed(nn.Linear(1, 1).parameters()),
    )
    scheduler = scheduler(theirs)
    for step in range(1, 9):
        expected = [1e-5 * step / 3, 1e-3 * step / 3] if step < 3 else scheduler.get_last_lr()
        assert moves(ours, step) == pytest.approx(expected)
        theirs.step()
        scheduler.step()


def test_a_plateaus_floor_does_not_raise_a_group_that_starts_below_it():
    optimizer = build("Grouped", lr=1e-3, schedule={"type": "plateau", "patience": 0, "eta_min": 5e-4})
    for loss in (1, 1):
        optimizer.schedule.observe(loss)
    assert moves(optimizer, 1) == pytest.approx([1e-5, 5e-4])


def test_an_optimizer_without_an_lr_argument(caplog):
    assert moves(build("Unaware", lr=0.5), 1) == pytest.approx([0.5, 0.5]) and not caplog.text
    assert moves(build("Fixed"), 1) == pytest.approx([1e-5, 1e-3]) and not caplog.text
    with pytest.raises(InputError, match="takes no `lr`"):
        build("Fixed", lr=0.5)


def test_a_changed_rate_reaches_every_group_of_a_restored_optimizer():
    """As after --accept-changes, or a takeover under pbt."""
    earlier, later = build("Grouped", lr=1e-3, schedule="linear"), build("Grouped", lr=0.1, schedule="linear")
    moves(earlier, 4)
    later.load_state_dict(earlier.state_dict())
    assert moves(later, 5) == pytest.approx([5e-4, 0.05])


def test_each_groups_rate_is_logged_and_a_run_continues_exactly(tmp_path):
    setting = f"optimizers.generator={{type: '{__name__}:Grouped', lr: 0.8, schedule: linear}}"
    unbroken = train(experiment_from(tmp_path / "unbroken", TINY, setting))
    train(experiment_from(tmp_path, TINY, setting), interrupt_at=5)
    continued = train(experiment_from(tmp_path, TINY, setting))
    assert_same_weights(continued.weights(), unbroken.weights())
    rates = [continued.logged(key)[7] for key in ("lr/generator", "lr/generator/group2")]
    assert rates == pytest.approx([0.002, 0.2])


def grouped(groups, kind="sgd", **settings):
    config = OptimizerConfig(type=kind, lr=0.1, parameter_groups=groups, **settings)
    return ScheduledOptimizer("net", config, nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1)).double(), 8, 1)


def test_named_groups_multiply_the_rate_under_any_schedule_and_optimizer():
    groups = {
        "first": {"match": "0.*", "lr_factor": 0.5},
        "biases": {"exclude": ["*.weight"], "lr_factor": 4},
    }
    assert moves(grouped(groups), 1) == pytest.approx([0.05, 0.2, 0.1, 0.4])
    halving = {"type": "torch.optim.lr_scheduler:ExponentialLR", "gamma": 0.5}
    assert moves(grouped(groups, schedule=halving), 2) == pytest.approx([0.025, 0.1, 0.05, 0.2])
    assert moves(grouped(groups, f"{__name__}:Grouped"), 1) == pytest.approx([5e-4, 0.2, 0.1, 0.4])
    assert moves(grouped(groups, "muon", adam_factor=1), 1) == pytest.approx([0.05, 0.2, 0.1, 0.4])


@pytest.mark.parametrize("group", [{"match": "0"}, {"exclude": "2.*"}, {"exclude": "*"}])
def test_a_pattern_that_fits_nothing_is_refused(group):
    with pytest.raises(InputError, match=r"`parameter_groups.mine` fit none.*begin with: 0, 1"):
        grouped({"mine": group})


def test_each_parameter_keeps_its_own_momentum_when_the_groups_change():
    earlier = grouped({"first": {"match": "0.weight", "lr_factor": 2}}, momentum=0.5)
    for place, parameter in enumerate(earlier.parameters):
        parameter.grad = torch.full_like(parameter, place)
    earlier.apply(1, earlier.gradient_norm(), torch.tensor(False))
    later = grouped({"second": {"match": "0.bias", "lr_factor": 2}}, momentum=0.5)
    later.load_state_dict(earlier.state_dict())
    assert moves(later, 2) == pytest.approx([0.1, 0.3, 0.2, 0.25])


GROUPS = (
    "train.ema=0",
    "generator.init=basicsr",
    "optimizers.generator={type: adamw, lr: 0.01, weight_decay: 0.1}",
    "optimizers.generator.parameter_groups={early: {match: 'body.0.*', after: 4, lr_factor: 0.5}, "
    "never: {match: 'body.2.*', lr_factor: 0}}",
)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_group_rests_until_its_step_and_the_run_continues_exactly_across_that(tmp_path, workers):
    def run(name, *changes, **options):
        experiment = experiment_from(tmp_path / name, TINY, *GROUPS, f"resources.workers={workers}", *changes)
        return train(experiment, **options).checkpoint()["components"]["networks"]["generator"]

    first, third, fourth = (run(f"short{steps}", f"train.steps={steps}") for steps in (1, 3, 4))
    assert torch.equal(first["body.0.weight"], third["body.0.weight"])
    assert not torch.equal(first["body.4.weight"], third["body.4.weight"])
    # Adam's first step moves each weight by its rate, after the decay.
    moved = fourth["body.0.weight"] - third["body.0.weight"] * (1 - 0.005 * 0.1)
    assert moved.abs().median() == pytest.approx(0.005, rel=0.01)
    unbroken = run("unbroken")
    assert torch.equal(first["body.2.weight"], unbroken["body.2.weight"])
    run("broken", interrupt_at=2)
    run("broken", interrupt_at=5)
    assert_same_weights(run("broken"), unbroken)


def test_steps_at_which_every_parameter_rests_change_nothing(tmp_path):
    setting = "optimizers.generator.parameter_groups.all={after: 7}"
    waiting = train(experiment_from(tmp_path / "groups", TINY, setting))
    assert_same_weights(
        waiting.weights(), train(experiment_from(tmp_path, TINY, "optimizers.generator.after=7")).weights()
    )
