"""Seeds, objectives, Optuna's proposals and the file's checks, without Ray."""

import math
import random
import statistics

import pytest

from raysr.config.search import TuneConfig
from raysr.errors import InputError
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord
from raysr.sweep.optuna_search import OptunaProposer
from raysr.sweep.plan import plan_trials
from raysr.sweep.schedulers import checked_plan
from tests.harness import experiment_from
from tests.parts import TINY
from tests.sweeps.parts import LR

SPACE = {LR: {"loguniform": [1e-4, 1e-2]}}


def trial(name, params, best, last=None, status="finished"):
    weights = {role: f"{name}/{role}.safetensors" for role in ("best", "last")}
    last = {"step": 8} | last if last else {"step": 8} | best
    return TrialRecord(
        id=name, status=status, params=params, steps=8, best={"step": 4} | best, last=last, weights=weights
    )


def record(trials, **fields):
    run = RunRecord(name="n", kind="sweep", style="sr", metric="psnr", mode="max", trials=trials, **fields)
    run.choose_best()
    return run


def test_each_setting_is_repeated_under_the_same_seeds_and_in_full(tmp_path):
    experiment = experiment_from(
        tmp_path, TINY | {"seed": 5, "tune": {"trials": 2, "seeds": 3, "space": SPACE}}
    )
    plan = list(plan_trials(experiment, sweep=True).values())
    assert [each["seed"] for each in plan] == [5, 6, 7] * 2
    assert [each[LR] for each in plan] == [1e-3] * 3 + [plan[3][LR]] * 3 and plan[3][LR] != 1e-3
    assert experiment.config.tune.scheduler.type == "none"


def test_the_best_mean_wins_and_not_the_luckiest_seed():
    scores = {0.1: [30, 20, 22], 0.2: [25, 27, 26], 0.3: [40]}
    run = record(
        [
            trial(f"{lr}/{seed}", {LR: lr, "seed": seed}, {"psnr": psnr})
            for lr, each in scores.items()
            for seed, psnr in enumerate(each)
        ]
        + [trial(f"again/{seed}", {LR: 0.1, "seed": seed}, {"psnr": scores[0.1][seed]}) for seed in range(3)],
        seeds=3,
    )
    assert [(each.mean, each.deviation) for each in run.settings] == [
        (26, 1),
        (24, pytest.approx(math.sqrt(28))),
        (40, None),
    ]
    assert run.best_trial == "0.2/1"


def test_the_front_is_what_nothing_beats_by_both_objectives():
    draws = random.Random(0)
    points = [
        [{"v/psnr": draws.randrange(40), "v/distance": draws.random()} for _ in "bl"] for _ in range(30)
    ]
    trials = [trial(f"t{n}", {}, best | {"psnr": 1}, last) for n, (best, last) in enumerate(points)]
    trials.append(trial("broken", {}, {"v/psnr": 99, "v/distance": 0}, status="failed"))
    run = record(trials, objectives={"v/psnr": "max", "v/distance": "min"})
    everything = [point for pair in points for point in pair]

    def beats(one, other):
        return one != other and one["v/psnr"] >= other["v/psnr"] and one["v/distance"] <= other["v/distance"]

    unbeaten = [point for point in everything if not any(beats(other, point) for other in everything)]
    assert len(unbeaten) > 2
    assert [each.scores for each in run.pareto] == sorted(unbeaten, key=lambda point: -point["v/psnr"])


def test_optuna_closes_in_on_an_optimum_and_keeps_away_from_failures():
    space = {
        "x": {"loguniform": [1e-4, 1]},
        "net": {"choice": [{"type": "good"}, {"type": "fails"}]},
        "n": {"randint": [1, 3]},
    }
    tune, run = TuneConfig.model_validate({"space": space}), record([])
    run.trials.append(trial("own", {"x": 5.0, "net": {"type": "other"}, "n": 9}, {"psnr": 0}))
    for index in range(80):
        drawn = {key: domain.draw(random.Random(f"{index}{key}")) for key, domain in tune.space.items()}
        params = OptunaProposer(run, tune, seed=0).propose(f"t{index}", drawn, ())
        status = "failed" if params["net"]["type"] == "fails" else "finished"
        run.trials.append(
            trial(f"t{index}", params, {"psnr": -abs(math.log10(params["x"]) + 3)}, status=status)
        )
    late = run.trials[-60:]
    assert statistics.median(-each.best["psnr"] for each in late) < 0.7  # random draws give 1
    assert sum(each.status == "failed" for each in late) <= 15  # and 30
    assert {each.params["n"] for each in late} <= {1, 2}


@pytest.mark.parametrize(
    ("tune", "said"),
    [
        ({"scheduler": "pbt", "search": "optuna"}, r"yml:\d+: tune.search: pbt"),
        ({"scheduler": "pbt", "space": {"generator.num_feat": {"choice": [2, 4]}}}, "can change in mid-run"),
        ({"scheduler": "halving", "space": {"train.steps": {"grid": [8, 16]}}}, "meet at the same steps"),
        ({"scheduler": {"type": "pbt", "grace": 8}}, "would never act"),
        ({"scheduler": {"type": "median", "reduction": 3}}, "means nothing to `median`"),
        ({"time_budget": "2 fortnights"}, "tune.time_budget: .* not a length of time"),
        ({"metric": ["psnr", "own/psnr"]}, "both objectives"),
        ({"metric": ["psnr", "feature_distance"]}, "no score is called 'feature_distance'"),
        ({"seeds": 2, "space": {"seed": {"grid": [1, 2]}}}, "one or the other"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused(tmp_path, tune, said):
    with pytest.raises(InputError, match=said):
        experiment = experiment_from(tmp_path, TINY | {"tune": {"space": SPACE} | tune})
        checked_plan(experiment, sweep=True)


def test_a_single_run_names_its_score_without_a_sweep(tmp_path):
    assert experiment_from(tmp_path, TINY, "train.metric=ssim").config.deciding_score() == "own/ssim"
    with pytest.raises(InputError, match="names the score too"):
        experiment_from(tmp_path, TINY, "train.metric=ssim", "tune.metric=psnr").check_sweep()


def test_rounds_in_epochs_need_one_batch_size(tmp_path):
    tune = {"scheduler": "halving", "space": {"train.batch_size": {"grid": [4, 8]}}}
    experiment = experiment_from(tmp_path, TINY | {"tune": tune}, "train.steps=100 epochs")
    with pytest.raises(InputError, match="meet at the same steps"):
        checked_plan(experiment, sweep=True)


@pytest.mark.parametrize(
    ("written", "seconds"), [(90, 90), ("1h30m", 5400), ("1.5 days", 129600), ("45 min", 2700)]
)
def test_lengths_of_time(written, seconds):
    assert TuneConfig.model_validate({"time_budget": written}).time_budget == seconds
