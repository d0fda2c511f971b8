"""Options that bring their own ranges."""

import math
import random
import statistics

import pytest
from ray import tune as ray_tune

from raysr.config.search import TuneConfig
from raysr.errors import InputError
from raysr.launch.backends.cluster.ray_search import with_space
from raysr.sweep.optuna_search import OptunaProposer
from raysr.sweep.plan import plan_trials, representative_trials
from raysr.tracking.naming import trial_name
from raysr.views.report import charts
from raysr.views.report.exports import trial_rows
from raysr.views.report.importance import importances, varied
from raysr.views.report.study import Study
from raysr.views.trial_table import trial_text
from tests.harness import experiment_from
from tests.parts import TINY
from tests.sweeps.test_standings import record, trial

OPTIMIZER = "optimizers.generator"
ADAM = {"type": "adam", "lr": {"loguniform": [1e-4, 1e-2]}, "betas": [{"uniform": [0.5, 0.9]}, 0.99]}
SGD = {"type": "sgd", "lr": {"loguniform": [0.1, 1]}, "momentum": {"choice": [0, 0.9]}}


def planned(folder, space, **tune):
    return plan_trials(experiment_from(folder, TINY | {"tune": {"space": space} | tune}), sweep=True)


def test_each_option_draws_from_its_own_ranges(tmp_path):
    plan = planned(tmp_path, {OPTIMIZER: {"choice": [ADAM, SGD]}}, trials=400)
    own, *drawn = (params[OPTIMIZER] for params in plan.values())
    adam, sgd = ([each for each in drawn if each["type"] == name] for name in ("adam", "sgd"))
    assert own == TINY["optimizers"]["generator"] and 160 < len(adam) < 240
    assert statistics.fmean(math.log10(each["lr"]) for each in adam) == pytest.approx(-3, abs=0.15)
    assert all(0.5 <= each["betas"][0] <= 0.9 and each["betas"][1] == 0.99 for each in adam)
    assert {each["momentum"] for each in sgd} == {0, 0.9} and min(each["lr"] for each in sgd) >= 0.1
    assert len(representative_trials(plan)) <= 4  # a fraction that differs is no reason to build another


def test_inner_grids_multiply_only_their_own_option(tmp_path):
    compact = {"type": "compact", "num_feat": {"grid": [4, 8]}, "num_conv": {"grid": [1, 2]}}
    plan = planned(tmp_path, {"generator": {"grid": [compact, {"type": "edsr", "num_block": 1}]}})
    assert [tuple(params["generator"].values()) for params in plan.values()] == [
        *(("compact", width, depth) for width in (4, 8) for depth in (1, 2)),
        ("edsr", 1),
    ]


def test_a_grid_shares_its_trials_and_runs_an_option_without_ranges_once(tmp_path):
    plan = planned(tmp_path, {OPTIMIZER: {"grid": [ADAM, "rprop", SGD]}}, trials=7)
    names = [
        value if isinstance(value := params[OPTIMIZER], str) else value["type"] for params in plan.values()
    ]
    assert names == ["adam", "rprop", "sgd", "adam", "sgd", "adam", "sgd"]


@pytest.mark.parametrize(
    ("domain", "said"),
    [
        ({"choice": [ADAM | {"lr": {"uniform": [2, 1]}}]}, r"yml:\d+: \S+choice.0.lr: the first bound"),
        ({"grid": [SGD, ADAM | {"lr": {"uniform": 3}}]}, r"yml:\d+: \S+grid.1.lr.uniform: "),
        ({"choice": [ADAM | {"lr": {"grid": [1, 2]}}]}, "a `grid` inside a `choice`"),
        ({"choice": [ADAM, SGD | {"momentum": {"uniform": [0, 2]}}]}, r"momentum: .*less than 1"),
        ({"choice": [ADAM | {"momentum": {"uniform": [0, 1]}}]}, "unknown key for 'adam'"),
        ({"grid": [{"type": "adam", **{n: {"grid": [*range(99)]} for n in "abcd"}}]}, "96,059,601 combin"),
    ],
)
def test_a_mistake_inside_an_option_is_refused(tmp_path, domain, said):
    with pytest.raises(InputError, match=said):
        planned(tmp_path, {OPTIMIZER: domain})


@pytest.mark.parametrize("kind", ["choice", "grid"])
def test_optuna_learns_each_option_apart(kind):
    best = {"low": 0.15, "high": 0.85}
    options = [{"type": name, "x": {"uniform": [0, 1]}} for name in best]
    tune, run = TuneConfig.model_validate({"space": {"net": {kind: options}}}), record([])
    for index in range(50):
        domain, draws = tune.space["net"], random.Random(index)
        drawn = (domain if kind == "choice" else domain.branches[index % 2]).draw(draws)
        net = OptunaProposer(run, tune, seed=0).propose(f"t{index}", {"net": drawn}, ())["net"]
        assert kind == "choice" or net["type"] == drawn["type"]
        run.trials.append(trial(f"t{index}", {"net": net}, {"psnr": -abs(net["x"] - best[net["type"]])}))
    assert statistics.median(-each.best["psnr"] for each in run.trials[-24:]) < 0.18  # random draws give 0.35


def test_rays_own_ranges_can_lie_inside_its_choice(tmp_path):
    options = [{"type": "sgd", "lr": ray_tune.loguniform(0.1, 1), "momentum": ray_tune.choice([0, 0.9])}]
    experiment = with_space(experiment_from(tmp_path, TINY), {OPTIMIZER: ray_tune.choice(options)})
    assert experiment.config.tune.space[OPTIMIZER].choice == [SGD]


def test_an_option_is_shown_as_its_type_and_its_arguments():
    options = [{"type": "adam", "lr": n / 700} for n in range(1, 7)] + [
        {"type": "sgd", "lr": 0.5, "momentum": momentum} for momentum in (0, 0.9)
    ]
    run = record(
        [
            trial(f"t{n}", {OPTIMIZER: each}, {"psnr": 20 + n % 6 * 0.1 + n // 6})
            for n, each in enumerate(options)
        ]
    )
    assert "adam(lr=0.00143)" in trial_text(run) and "sgd(lr=0.5, momentum=0.9)" in trial_text(run)
    assert trial_name("t001", {OPTIMIZER: options[0]}) == "t001 generator=adam(lr=0.00143)"
    assert trial_rows(run)[0][f"{OPTIMIZER}.momentum"] == 0.9
    study = Study(None, run)
    names = {OPTIMIZER: 8, f"{OPTIMIZER}.lr (adam)": 6, f"{OPTIMIZER}.momentum (sgd)": 2}
    assert {key: len(values) for key, values in varied(study).items()} == names
    panels = {axes.get_xlabel(): axes for axes in charts.draw("parameters", study).axes}
    assert [label.get_text() for label in panels[OPTIMIZER].get_xticklabels()] == ["adam", "sgd"]
    shares = importances(study)
    assert shares.keys() == names.keys() and min(shares, key=shares.get) == f"{OPTIMIZER}.momentum (sgd)"
