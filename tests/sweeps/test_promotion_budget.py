"""The default scheduler under a budget that is too small for its first wave. A run is 100 steps."""

import pytest

from raysr.records.requests import Request
from tests.harness import experiment_from
from tests.sweeps.parts import CLIMB, LR, sweep
from tests.sweeps.simulation import Gpus, Simulation, Unvaried
from tests.sweeps.test_simulated import summary

FILE = CLIMB | {
    "tune": {"trials": 16, "space": {LR: {"loguniform": [1e-3, 1.5e-2]}}},
    "resources": {"max_restarts": 99},
}
RUN = ("train.steps=100", "train.validate_every=10", "tune.scheduler={type: promotion, grace: 4}")


@pytest.fixture(autouse=True)
def no_charts(monkeypatch):
    monkeypatch.setattr("raysr.views.report.reporter.report_html", lambda study: None)


def simulation(folder, *overrides, **options):
    return Simulation(experiment_from(folder, FILE, *RUN, *overrides), **options)


def run_again(world, folder, *overrides):
    file = experiment_from(folder, FILE, *RUN, *overrides)
    world.experiment = Unvaried(file.document, file.folder)
    return world.run()


@pytest.mark.parametrize("at_once", [1, 4, 16])
@pytest.mark.parametrize("budget", [101, 125, 150, 165, 175])
def test_a_budget_of_steps_tries_what_it_can_and_finishes_one(tmp_path, budget, at_once):
    record = simulation(tmp_path, f"tune.step_budget={budget}", at_once=at_once).run()
    assert record.status == "finished" and record.best.ran_in_full and record.best.steps == 100
    tried = [trial for trial in record.trials if trial.rungs]
    assert len(tried) == min(1 + (budget - 101) // 4, 16)
    assert record.best.params[LR] > 0.8 * max(trial.params[LR] for trial in tried)


@pytest.mark.parametrize("at_once", [1, 8])
def test_less_than_one_run_goes_to_one_trial(tmp_path, at_once):
    record = simulation(tmp_path, "tune.step_budget=60", at_once=at_once).run()
    assert [(trial.steps, trial.stopped_by) for trial in record.trials] == [(60, "step_budget")]


@pytest.mark.parametrize(("at_once", "seconds", "tried"), [(1, 180, 5), (4, 160, 8), (4, 110, 4)])
def test_a_budget_of_time_finishes_one(tmp_path, at_once, seconds, tried):
    gpus = Gpus(at_once, step_seconds=1, setup_seconds=0.3, turn_seconds=0.05)
    record = simulation(tmp_path, f"tune.time_budget={seconds + 10}", at_once=at_once, gpus=gpus).run()
    assert record.best.ran_in_full and sum(bool(trial.rungs) for trial in record.trials) >= tried


@pytest.mark.parametrize("budget", [60, 130, 170])
def test_one_worker_decides_the_same_through_kills(tmp_path, budget):
    calm = simulation(tmp_path, f"tune.step_budget={budget}")
    expected, kills = calm.run(), 0
    for seed in range(3):
        world = simulation(tmp_path, f"tune.step_budget={budget}", seed=seed, kill_chance=0.02)
        record = world.run()
        assert [(t.params, t.rungs) for t in record.trials if t.rungs] == [
            (t.params, t.rungs) for t in expected.trials if t.rungs
        ]
        assert (record.best_trial, record.best.ran_in_full) == (expected.best_trial, budget > 100)
        kills += world.kills["driver"]
    assert kills > 5


def test_several_workers_finish_one_through_kills(tmp_path):
    for seed in range(6):
        world = simulation(
            tmp_path, f"tune.step_budget={110 + 13 * seed}", at_once=5, seed=seed, kill_chance=0.02
        )
        assert world.run().best.ran_in_full and world.kills["driver"], f"seed {seed}"


@pytest.mark.parametrize("budget", [60, 120])
def test_a_raised_budget_still_finishes_the_best_of_all(tmp_path, budget):
    world = simulation(tmp_path, f"tune.step_budget={budget}", at_once=3)
    assert sum(bool(trial.rungs) for trial in world.run().trials) < 8
    record = run_again(world, tmp_path, "tune.step_budget=1000")
    assert (record.status, record.ended_by, len(record.trials)) == ("finished", None, 16)
    assert record.best.ran_in_full and record.steps < 300
    assert record.best.params[LR] > 0.8 * max(trial.params[LR] for trial in record.trials)


def test_a_budget_that_is_added_later_holds_back_trials_that_were_promoted(tmp_path):
    world = simulation(tmp_path, at_once=4)
    before = world.run(interrupt_when=lambda trial, report: trial.steps > 4)
    left = 100 - max(trial.steps for trial in before.trials)
    assert run_again(world, tmp_path, f"tune.step_budget={before.steps + left}").best.ran_in_full


def test_the_next_goes_on_when_the_leader_is_stopped_by_hand(tmp_path):
    world = simulation(tmp_path, "tune.step_budget=120")
    leader = world.run(interrupt_when=lambda trial, report: trial.steps >= 20).best_trial
    world.requests.append((0, Request(stop=[leader])))
    record = world.run()
    assert len(record.trials) == 5 and record.best_trial != leader and record.best.steps > 75


@pytest.mark.parametrize(("budget", "tried"), [(49, 1), (72, 2), (73, 3)])
def test_a_real_trial_gets_its_last_validation(tmp_path, budget, tried):
    tune = FILE["tune"] | {"step_budget": budget}
    result = sweep(tmp_path, tune, "train.steps=48", "train.validate_every=16")  # the first rung is at 12
    (winner,) = (trial for trial in result["trials"] if trial["id"] == result["best_trial"])
    assert (winner["status"], winner["last"]["step"]) == ("finished", 48)
    assert sum(bool(trial["rungs"]) for trial in result["trials"]) == tried


def test_an_ample_budget_changes_nothing(tmp_path):
    free, ample = simulation(tmp_path), simulation(tmp_path, "tune.step_budget=200", "tune.time_budget=1h")
    assert summary(ample, ample.run()) == summary(free, free.run())
