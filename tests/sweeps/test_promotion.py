"""The default search and scheduler. A trial's level climbs by its rate, so the highest rate is the best."""

import math
import random
from collections import Counter

import pytest
import torch

import raysr
from raysr.config.search import TuneConfig
from raysr.errors import InputError
from raysr.records.reports import Saved
from raysr.records.requests import Request
from raysr.records.result import RunRecord
from raysr.records.trial import Rung, TrialRecord
from raysr.sweep.bayes import BayesProposer
from raysr.sweep.promotion import Ladder
from raysr.sweep.score_model import ScoreModel
from raysr.weights.files import read_weights
from tests.harness import experiment_from, write_experiment
from tests.sweeps.parts import CLIMB, LR, outcomes, rates, sweep
from tests.sweeps.simulation import Simulation
from tests.sweeps.test_simulated import summary

RANGE = {LR: {"loguniform": [1e-3, 1.5e-2]}}
LONG = ("train.steps=48", "train.validate_every=16")
"""Its rungs are at steps 12 and 32. The first has a validation of its own."""
THREE_RUNGS = ("train.steps=40", "train.validate_every=10", "tune.scheduler={type: promotion, grace: 4}")


@pytest.fixture(autouse=True)
def no_charts(monkeypatch):
    monkeypatch.setattr("raysr.views.report.reporter.report_html", lambda study: None)


def experiment(folder, tune, *overrides):
    return experiment_from(folder, CLIMB | {"tune": tune, "resources": {"max_restarts": 99}}, *overrides)


@pytest.mark.parametrize(
    ("tune", "search", "scheduler"),
    [
        ({}, "bayes", "promotion"),
        ({"search": "bayes"}, "bayes", "promotion"),
        ({"scheduler": "promotion"}, "bayes", "promotion"),
        ({"space": RANGE | {"generator.start": {"grid": [0, 0.1]}}}, "bayes", "promotion"),
        ({"search": "random"}, "random", "asha"),
        ({"search": "optuna"}, "optuna", "asha"),
        ({"scheduler": "halving"}, "random", "halving"),
        ({"scheduler": {"grace": 4}}, "random", "asha"),
        ({"seeds": 2}, "random", "none"),
        ({"metric": ["psnr", "ssim"]}, "random", "asha"),
        ({"space": rates(0.01, 0.02)}, "random", "asha"),
        ({"space": {"optimizers.generator.schedule.warmup": {"randint": [1, 9]}}}, "random", "asha"),
        ({"space": {"losses.late": {"choice": [None, {"type": "l1", "after": 8}]}}}, "random", "asha"),
    ],
)
def test_what_a_file_gets_by_default(tmp_path, tune, search, scheduler):
    chosen = experiment(tmp_path, {"space": RANGE} | tune).config.tune
    assert (chosen.search, chosen.scheduler.type) == (search, scheduler)


@pytest.mark.parametrize("clash", [{"seeds": 2}, {"metric": ["psnr", "ssim"]}])
def test_it_is_refused_where_no_single_trial_wins(tmp_path, clash):
    with pytest.raises(InputError, match="promotion picks the single trials that go on"):
        experiment(tmp_path, {"scheduler": "promotion", "space": RANGE} | clash).check_sweep()


@pytest.mark.parametrize(
    ("overrides", "rungs"),
    [
        ([], [400, 1000, 2000]),
        (["train.steps=500"], [20, 50, 100]),
        (["train.validate_every=10000"], [400, 1000, 2000]),
        (["optimizers.generator.schedule={type: cosine, warmup: 800}"], [800, 2000, 3000]),
        (["losses.late={type: l1, after: 5000}", "train.validate_every=100"], [5200, 5500, 6000]),
        (["tune.scheduler={type: promotion, grace: 3000}"], [3000, 5000, 8000]),
    ],
)
def test_the_rungs_wait_for_warm_ups_and_late_losses(tmp_path, overrides, rungs):
    file = experiment(
        tmp_path, {"space": RANGE}, "train.steps=10000", "train.validate_every=null", *overrides
    )
    assert list(file.config.round_ends()) == rungs


def test_sixteen_trials_end_with_one_at_full_length_and_each_further_eight_with_another(tmp_path):
    for trials, ends in {16: {4: 12, 6: 2, 9: 1, 40: 1}, 32: {4: 20, 6: 6, 9: 3, 40: 3}}.items():
        record = Simulation(
            experiment(tmp_path, {"trials": trials, "space": RANGE}, *THREE_RUNGS), at_once=3
        ).run()
        assert Counter(trial.steps for trial in record.trials) == ends
        assert all(trial.stopped_by_scheduler == (trial.steps < 40) and trial.done for trial in record.trials)
        assert record.status == "finished" and record.best.steps == 40
        assert record.best.params[LR] > 0.8 * max(trial.params[LR] for trial in record.trials)


def test_one_worker_ends_as_if_undisturbed_through_150_kills(tmp_path):
    file = experiment(tmp_path, {"trials": 19, "space": RANGE}, *THREE_RUNGS)
    calm = Simulation(file)
    expected, kills, seed = summary(calm, calm.run()), Counter(), 0
    while kills.total() < 150:
        world = Simulation(file, seed=seed, kill_chance=0.02)
        assert summary(world, world.run()) == expected, f"seed {seed}"
        kills, seed = kills + world.kills, seed + 1
    assert min(kills["driver"], kills["worker"]) > 15


def test_many_workers_lose_no_trial_and_finish_the_winner_through_150_kills(tmp_path):
    file = experiment(tmp_path, {"trials": 24, "space": RANGE}, *THREE_RUNGS)
    kills, seed = Counter(), 0
    while kills.total() < 150:
        world = Simulation(file, at_once=(2, 5, 12)[seed % 3], seed=seed, kill_chance=0.02)
        record = world.run()
        assert record.status == "finished" and record.best.steps == 40, f"seed {seed}"
        assert Counter(trial.steps for trial in record.trials) == {4: 16, 6: 4, 9: 2, 40: 2}, f"seed {seed}"
        kills, seed = kills + world.kills, seed + 1


def test_the_runner_up_goes_on_when_the_leader_is_stopped_by_hand(tmp_path):
    file = experiment(tmp_path, {"trials": 8, "space": RANGE}, *THREE_RUNGS)
    leader, world = Simulation(file).run().best_trial, Simulation(file)
    assert world.run(interrupt_when=lambda trial, report: trial.steps >= 20).status == "interrupted"
    assert Counter(trial["paused"] for trial in world.stored["trials"]) == {True: 7, False: 1}
    world.requests.append((0, Request(stop=[leader])))
    record = world.run()
    assert record.status == "finished" and record.best_trial != leader and record.best.steps == 40


def ladder_of(scores, status="interrupted"):
    """Trials that have paused at the first rung with these scores."""
    trials = [
        TrialRecord(
            id=f"t{n:03d}", params={"x": n / 10}, status=status, paused=True, rungs=[Rung(step=4, score=s)]
        )
        for n, s in enumerate(scores, 1)
    ]
    record = RunRecord(name="r", kind="sweep", style="sr", metric="fid", mode="min", trials=trials)
    record.planned_trials, tune = len(trials), TuneConfig(space={"x": {"uniform": [0, 1]}})
    return record, Ladder(record, tune, ScoreModel(record, tune, {}))


def test_low_scores_go_on_where_lower_is_better_and_a_failure_frees_its_place():
    record, ladder = ladder_of([90, 60, 40, 35, 30, 32, None, 1e30])
    assert {trial.id for trial in ladder.promote()} == {"t003", "t004", "t005", "t006"}
    assert not ladder.promote()
    record.trials[4].status = "failed"
    assert [trial.id for trial in ladder.promote()] in (["t001"], ["t002"])


def test_a_late_trial_goes_on_only_if_it_beats_those_that_took_the_places():
    for score, goes_on in ((1, True), (5.5, False)):
        record, ladder = ladder_of([5, 6, 7, 8])
        assert len(ladder.promote()) == 4
        record.trials.append(
            late := TrialRecord(id="t005", steps=4, last={"fid": score}, rungs=[], added=True)
        )
        ladder.pause(late)
        assert ladder.promote() == [late] * goes_on


def test_a_paused_trial_that_leads_the_ranking_is_trained_to_its_end():
    record, ladder = ladder_of([5, 6, 7, 8, 50])
    for trial in ladder.promote():
        trial.status, trial.best = "finished", {"step": 40, "fid": 4}
    assert not ladder.promote()
    record.trials[4].best = {"step": 4, "fid": 3}
    assert [trial.id for trial in ladder.promote()] == ["t005"]


def test_the_search_learns_each_options_own_range_and_keeps_the_grids_point():
    options = [{"type": name, "x": {"uniform": [0, 1]}} for name in ("good", "bad")]
    tune = TuneConfig(space={"net": {"choice": options}, "size": {"grid": [1, 2]}})
    record = RunRecord(name="r", kind="sweep", style="sr", metric="psnr", mode="max")
    model = ScoreModel(record, tune, {})
    proposer, draws = BayesProposer(record, tune, 0, model, {}), random.Random(0)
    for number in range(1, 41):
        drawn = {"net": tune.space["net"].draw(draws), "size": 1 + number % 2}
        params = proposer.propose(name := f"t{number:03d}", drawn, ())
        assert params["size"] == drawn["size"]
        score = (params["net"]["type"] == "good") - abs(params["net"]["x"] - 0.7)
        record.trials.append(TrialRecord(id=name, params=params, rungs=[Rung(step=4, score=score)]))
    assert sum(trial.params["net"]["type"] == "good" for trial in record.trials[10:]) >= 20  # of 30
    asked = [("good", 0.7), ("good", 0.1), ("bad", 0.7), ("bad", 0.1)]
    expected = list(model.expect_of([{"net": {"type": kind, "x": x}, "size": 1} for kind, x in asked]))
    assert expected == sorted(expected, reverse=True)


def test_a_small_space_is_tried_once_at_each_point(tmp_path):
    record = Simulation(
        experiment(tmp_path, {"space": {LR: {"choice": [0.01, 0.02, 0.03]}}}), at_once=3
    ).run()
    assert sorted(trial.params[LR] for trial in record.trials) == [0.01, 0.02, 0.03]


def test_the_winner_learns_what_a_single_run_does_and_an_interrupt_changes_nothing(tmp_path):
    tune, noisy = {"trials": 5, "space": RANGE}, (*LONG, "train.ema=0.5", "train.patience=16")
    calm = sweep(tmp_path, tune, *noisy, "name=calm")
    assert Counter(outcomes(calm)) == {("stopped", 12): 1, ("stopped", 32): 2, ("finished", 48): 2}
    early = next(trial for trial in calm["trials"] if trial["steps"] == 12)
    assert early["best"] is None and [rung["score"] for rung in early["rungs"]] == [early["last"]["psnr"]]

    def at_rung(trial, report):
        return trial.id == "t003" and isinstance(report, Saved)

    assert sweep(tmp_path, tune, *noisy, interrupt_when=at_rung)["status"] == "interrupted"
    assert sweep(tmp_path, tune, *noisy)["trials"] == calm["trials"]
    winner = next(trial for trial in calm["trials"] if trial["id"] == calm["best_trial"])
    file = experiment_from(tmp_path, CLIMB, *noisy, "name=single", f"{LR}={winner['params'][LR]!r}")
    raysr.run(file, local=True)
    runs = file.run_folder.local.parent
    alone, swept = (
        read_weights(runs / at / "best.safetensors") for at in ("single/t001", f"calm/{winner['id']}")
    )
    torch.testing.assert_close(alone, swept, rtol=0, atol=0)


def test_a_budget_ends_paused_trials_and_a_raised_one_lets_them_go_on(tmp_path):
    tune = {"trials": 5, "space": RANGE}
    cut = sweep(tmp_path, tune | {"step_budget": 30}, *LONG)
    assert cut["status"] == "finished" and {trial["stopped_by"] for trial in cut["trials"]} == {"step_budget"}
    assert outcomes(sweep(tmp_path, tune, *LONG)) == outcomes(sweep(tmp_path, tune, *LONG, "name=unlimited"))


def test_a_finished_sweep_stays_so_and_can_grow(tmp_path):
    tune = {"trials": 3, "space": RANGE}
    first = sweep(tmp_path, tune, *THREE_RUNGS)
    assert sweep(tmp_path, tune, *THREE_RUNGS)["trials"] == first["trials"]
    best = max(trial["params"][LR] for trial in first["trials"])
    narrow = {"trials": 3, "space": {LR: {"loguniform": [1e-4, math.nextafter(best, 0)]}}}
    grown = sweep(tmp_path, narrow, *THREE_RUNGS, accept_changes=True)
    winner = next(trial for trial in grown["trials"] if trial["id"] == grown["best_trial"])
    assert (grown["status"], winner["steps"], winner["excluded"]) == ("finished", 40, False)


def test_check_counts_the_steps_that_the_sweep_will_take(tmp_path, raysr_command):
    file = write_experiment(tmp_path, CLIMB | {"tune": {"space": RANGE}})
    steps = 16 * 4 + 4 * 6 + 2 * 9 + 2 * 40
    assert f"steps: about {steps}\n" in raysr_command("check", file, *THREE_RUNGS).out
