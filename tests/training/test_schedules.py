import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.optim import lr_scheduler

from raysr.config.gates import Gate, busiest_steps
from raysr.training.optim.optimizers import OptimizerConfig
from raysr.training.optim.scheduled import ScheduledOptimizer

seeded = settings(derandomize=True, deadline=None, max_examples=40)


def scheduled(schedule, steps):
    return ScheduledOptimizer(
        "x", OptimizerConfig(lr=1.0, schedule=schedule), torch.nn.Linear(1, 1), steps, 1
    )


def rates(schedule, steps):
    return list(map(scheduled(schedule, steps).rate, range(1, steps + 1)))


def torch_rates(scheduler_class, steps, **arguments):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    scheduler, seen = scheduler_class(optimizer, **arguments), []
    for _ in range(steps):
        seen.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return pytest.approx(seen, abs=1e-9)


@seeded
@given(st.integers(1, 60), st.lists(st.integers(1, 60), max_size=4))
def test_schedules_agree_with_torch(steps, milestones):
    cosine = torch_rates(lr_scheduler.CosineAnnealingLR, steps, T_max=steps, eta_min=0.1)
    assert rates({"type": "cosine", "eta_min": 0.1}, steps) == cosine
    linear = torch_rates(lr_scheduler.LinearLR, steps, start_factor=1.0, end_factor=0.0, total_iters=steps)
    assert rates("linear", steps) == linear
    multistep = torch_rates(lr_scheduler.MultiStepLR, steps, milestones=milestones, gamma=0.3)
    assert rates({"type": "multistep", "milestones": milestones, "gamma": 0.3}, steps) == multistep


@seeded
@given(st.sampled_from(["constant", "linear", "cosine"]), st.integers(1, 40), st.integers(1, 50))
def test_warm_up_is_a_ramp_that_leaves_no_trace(kind, steps, warmup):
    plain, warmed = rates(kind, steps), rates({"type": kind, "warmup": warmup}, steps)
    assert warmed == [step / warmup if step < warmup else plain[step - 1] for step in range(1, steps + 1)]


def test_multistep_restarts_by_hand():
    schedule = {"type": "multistep", "milestones": [1, 2, 4], "restarts": [3], "restart_weights": [0.8]}
    assert rates(schedule, 6) == [1, 0.5, 0.25, 0.8, 0.4, 0.4]


@seeded
@given(st.lists(st.floats(0.1, 2), min_size=1, max_size=20), st.integers(0, 3))
def test_plateau_agrees_with_torch(losses, patience):
    ours = scheduled({"type": "plateau", "patience": patience, "factor": 0.5}, 99)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    theirs = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=patience, eps=0)
    for loss in losses:
        ours.schedule.observe(loss)
        theirs.step(loss)
        assert ours.rate(1) == optimizer.param_groups[0]["lr"]


@seeded
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(4, 20), st.integers(1, 4)), min_size=1, max_size=4))
def test_a_rehearsal_opens_every_gate_that_the_run_will(spans):
    gates = [Gate(after=after, before=after + length, every=every) for after, length, every in spans]
    steps = busiest_steps(gates, 25)
    for gate in gates:
        assert any(map(gate.is_open, steps)) == any(map(gate.is_open, range(1, 26)))
