import math
import statistics

import pytest

from raysr.sweep.plan import plan_trials
from tests.harness import experiment_from
from tests.parts import TINY

LR = "optimizers.generator.lr"


def plan(folder, tune, *overrides):
    return list(plan_trials(experiment_from(folder, TINY | {"tune": tune}, *overrides), sweep=True).values())


def test_a_grid_runs_every_combination_once(tmp_path):
    trials = plan(tmp_path, {"space": {"seed": {"grid": [1, 2, 3]}, LR: {"grid": [0.1, 0.2]}}})
    assert sorted((trial["seed"], trial[LR]) for trial in trials) == [
        (s, lr) for s in (1, 2, 3) for lr in (0.1, 0.2)
    ]


def test_draws_follow_their_distributions(tmp_path):
    space = {
        LR: {"loguniform": [1e-6, 1e-2]},
        "train.ema": {"uniform": [0.2, 0.6]},
        "generator.num_conv": {"randint": [1, 4]},
        "losses.pixel.type": {"choice": ["l1", "mse"]},
    }
    own, *drawn = plan(tmp_path, {"trials": 1000, "space": space})
    assert list(own.values()) == [1e-3, 0.5, 1, "mse"]
    assert statistics.fmean(math.log10(trial[LR]) for trial in drawn) == pytest.approx(-4, abs=0.15)
    assert statistics.fmean(trial["train.ema"] for trial in drawn) == pytest.approx(0.4, abs=0.015)
    pairs = {(trial["generator.num_conv"], trial["losses.pixel.type"]) for trial in drawn}
    assert pairs == {(depth, loss) for depth in (1, 2, 3) for loss in ("l1", "mse")}


def test_more_trials_keep_the_earlier_draws_and_another_seed_does_not(tmp_path):
    tune = {"trials": 4, "space": {LR: {"uniform": [0.1, 0.2]}}}
    assert plan(tmp_path, tune, "tune.trials=9")[:4] == plan(tmp_path, tune) != plan(tmp_path, tune, "seed=1")


def test_options_that_cannot_take_effect_are_pointed_out(tmp_path, caplog):
    assert len(plan(tmp_path, {"trials": 9, "space": {LR: {"grid": [0.1, 0.2]}}})) == 2
    assert "tune.trials is 9, but 2 will run" in caplog.text
