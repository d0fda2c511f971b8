"""torch's schedulers against a plain torch loop, and `schedulefree`'s optimizers against their own modes."""

import copy

import pytest
import schedulefree
import torch
from safetensors.torch import load_file
from torch import nn
from torch.optim import lr_scheduler

from raysr.errors import InputError
from raysr.training.device.world import World
from raysr.training.optim.optimizers import OptimizerConfig
from raysr.training.optim.scheduled import ScheduledOptimizer
from raysr.training.setup import TrialSetup
from tests.harness import assert_same_weights, experiment_from, train
from tests.parts import ADVERSARIAL, TINY

STEPS = 12
TORCH = "torch.optim.lr_scheduler"
FREE = "optimizers.generator={type: 'schedulefree:AdamWScheduleFree', lr: 0.01, warmup_steps: 3}"


def halving(step, total_steps, floor=0.0):
    return max(floor, 0.5 ** (4 * step / total_steps))


def warm(optimizer, length):
    return lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / length))


def sequential(optimizer):
    parts = [lr_scheduler.LinearLR(optimizer, total_iters=3), lr_scheduler.CosineAnnealingLR(optimizer, 8)]
    return lr_scheduler.SequentialLR(optimizer, parts, [4])


def chained(optimizer):
    parts = [lr_scheduler.ExponentialLR(optimizer, 0.9), lr_scheduler.MultiStepLR(optimizer, [2, 7])]
    return lr_scheduler.ChainedScheduler(parts)


SCHEDULES = [
    ({"type": f"{TORCH}:OneCycleLR", "max_lr": 0.3}, lambda o: lr_scheduler.OneCycleLR(o, 0.3, STEPS)),
    ({"type": "OneCycleLR", "max_lr": 0.3, "epochs": 4}, lambda o: lr_scheduler.OneCycleLR(o, 0.3, 16)),
    (
        {"type": "CyclicLR", "base_lr": 0.01, "max_lr": 0.2, "step_size_up": 3},
        lambda o: lr_scheduler.CyclicLR(o, 0.01, 0.2, 3),
    ),
    ({"type": "StepLR", "step_size": 2, "every": 3}, lambda o: lr_scheduler.StepLR(o, 6)),
    (
        {"type": "CosineAnnealingWarmRestarts", "T_0": 5},
        lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 5),
    ),
    (
        {
            "type": f"{TORCH}:SequentialLR",
            "schedulers": [{"type": "LinearLR", "total_iters": 3}, {"type": "CosineAnnealingLR", "T_max": 8}],
            "milestones": [4],
        },
        sequential,
    ),
    (
        {
            "type": "ChainedScheduler",
            "schedulers": [
                {"type": "ExponentialLR", "gamma": 0.9},
                {"type": "MultiStepLR", "milestones": [2, 7]},
            ],
        },
        chained,
    ),
    ({"type": f"{__name__}:warm", "length": 5}, lambda o: warm(o, 5)),
    (
        {"type": f"{__name__}:halving", "floor": 0.2},
        lambda o: lr_scheduler.LambdaLR(o, lambda step: halving(step, STEPS, 0.2)),
    ),
]


def backward(network):
    network.zero_grad()
    (network(torch.eye(3)) - 1).square().sum().backward()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("schedule", "scheduler"), SCHEDULES, ids=[each["type"][-20:] for each, _ in SCHEDULES]
)
@pytest.mark.parametrize(("kind", "more"), [(torch.optim.SGD, {"momentum": 0.5}), (torch.optim.Adam, {})])
def test_a_scheduler_trains_as_in_plain_torch_though_restored_at_every_step(schedule, scheduler, kind, more):
    theirs = nn.Linear(3, 2)
    ours, optimizer = copy.deepcopy(theirs), kind(theirs.parameters(), lr=0.1, **more)
    config = OptimizerConfig(type=kind.__name__, lr=0.1, schedule=schedule, **more)
    scheduler, saved = scheduler(optimizer), None
    for step in range(1, STEPS + 1):
        scheduled = ScheduledOptimizer("net", config, ours, STEPS, 4)
        if saved:
            scheduled.load_state_dict(saved)
        scheduled.rate(STEPS)  # as a rehearsal does, which jumps ahead
        assert scheduled.rate(step) == pytest.approx(optimizer.param_groups[0]["lr"])
        backward(ours), backward(theirs)
        scheduled.apply(step, scheduled.gradient_norm(), torch.tensor(False))
        optimizer.step(), scheduler.step()
        saved = scheduled.state_dict()
    assert_same_weights(ours.state_dict(), theirs.state_dict(), atol=1e-5)


@pytest.mark.parametrize(
    ("schedule", "said"),
    [
        ("ReduceLROnPlateau", "schedule.type: ReduceLROnPlateau needs a score.*`type: plateau`"),
        (f"'{TORCH}:LambdaLR'", "schedule.type: LambdaLR takes a function"),
        ("OneCycle", "Did you mean 'OneCycleLR'"),
        ("OneCycleLR", "needs the key `max_lr`"),
        (
            "{type: OneCycleLR, max_lr: 1, total_steps: 5}",
            "the cycle ends after 5 steps, but 8 will be taken",
        ),
        (
            "{type: SequentialLR, schedulers: [LinearLR, LinearLR], milestones: []}",
            "milestones: needs rising",
        ),
        (
            "{type: SequentialLR, schedulers: [cosine], milestones: []}",
            "schedulers.0.type: unknown scheduler",
        ),
        ("{type: StepLR, step_size: 0}", "'steplr' would fail at step 2"),
        ("{type: cosine, every: 2}", "schedule.every: is for `plateau` and torch's"),
    ],
)
def test_a_scheduler_that_cannot_work_is_refused_before_step_1(tmp_path, schedule, said):
    with pytest.raises(InputError, match=said):
        train(experiment_from(tmp_path, TINY, f"optimizers.generator.schedule={schedule}"), interrupt_at=0)


def test_a_scheduler_that_is_meant_for_epochs_must_say_how_often_it_steps():
    def build(every):
        config = OptimizerConfig(schedule={"type": "StepLR", "step_size": 30, "every": every})
        return ScheduledOptimizer("net", config, nn.Linear(1, 1), 9000, 100)

    assert build(100).rate(3001) == pytest.approx(build(1).rate(31))
    with pytest.raises(InputError, match="add `every: 1 epoch`"):
        build(None)


@pytest.mark.parametrize(
    "settings",
    [
        ["optimizers.generator.schedule={type: OneCycleLR, max_lr: 0.01, every: 0.5 epochs}"],
        [FREE, *ADVERSARIAL, "optimizers.discriminator={type: 'schedulefree:SGDScheduleFree', lr: 0.1}"],
    ],
    ids=["OneCycleLR", "schedulefree"],
)
def test_a_run_is_the_same_wherever_it_is_scored_or_interrupted(tmp_path, settings):
    whole = train(experiment_from(tmp_path / "whole", TINY, *settings, "train.validate_every=8"))
    broken = experiment_from(tmp_path, TINY, *settings, "train.validate_every=2")
    train(broken, interrupt_at=5)
    assert_same_weights(train(broken).weights(), whole.weights())


@pytest.mark.parametrize("ema", [0, 0.5])
def test_schedulefree_is_scored_and_saved_in_eval_mode(tmp_path, ema):
    averaging = [f"train.ema={ema}", *(["train.ema_warmup=false"] if ema else [])]
    experiment = experiment_from(tmp_path, TINY, FREE, *averaging, "train.keep_every=8")
    setup = TrialSetup.load(experiment, World(torch.device("cpu")), experiment.run_folder)
    style, batches = setup.build(), setup.stream(0, 0)
    network, expected = style.generator, copy.deepcopy(style.generator.state_dict())
    optimizer = schedulefree.AdamWScheduleFree(network.parameters(), lr=0.01, warmup_steps=3)
    for _ in range(8):
        optimizer.train()
        (batch,) = next(batches)
        optimizer.zero_grad()
        nn.functional.mse_loss(network(batch["lr"]), batch["hr"]).backward()
        optimizer.step()
        trained = copy.deepcopy(network.state_dict())
        optimizer.eval()
        expected = {key: value.lerp(expected[key], ema) for key, value in network.state_dict().items()}
    assert max((trained[key] - expected[key]).abs().max() for key in trained) > 1e-3

    outcome = train(experiment)
    saved = outcome.checkpoint()["components"]
    assert_same_weights(dict(saved["networks"]["generator"]), dict(trained), atol=1e-5)
    assert_same_weights(dict(saved["averages"]["generator"]), expected, atol=1e-5)
    for name in ("last", "weights/step-000000008"):
        assert_same_weights(load_file(str(outcome.folder / f"{name}.safetensors")), expected, atol=1e-5)
    network.load_state_dict(expected)
    with torch.no_grad():
        score = style.validators["own"].evaluate(network)["psnr"]
    assert outcome.scores("own/psnr")[8] == pytest.approx(score, abs=0.005)
