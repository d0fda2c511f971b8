"""The default search where a sweep is forked, changed, given Ray's parts, or loses trials."""

from collections import Counter

import pytest
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

import raysr
from raysr.config.search import TuneConfig
from raysr.errors import InputError
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord
from raysr.sweep.plan import plan_trials
from raysr.sweep.promotion import Ladder
from raysr.sweep.score_model import ScoreModel
from tests.harness import experiment_from
from tests.sweeps.parts import CLIMB, LR, outcomes, sweep
from tests.sweeps.test_promotion import RANGE, THREE_RUNGS, experiment, no_charts  # noqa: F401


def test_rays_parts_replace_the_default_but_not_a_named_scheduler_that_pauses(tmp_path):
    for parts in ({"search_alg": Searcher()}, {"scheduler": ASHAScheduler()}):
        raysr.build_tuner(experiment(tmp_path, {"space": RANGE}), **parts)
        with pytest.raises(InputError, match="promotion takes no searcher or scheduler"):
            raysr.build_tuner(experiment(tmp_path, {"space": RANGE, "scheduler": "promotion"}), **parts)


def test_a_forks_rungs_lie_in_the_steps_that_it_has_left(tmp_path):
    trunk = experiment_from(tmp_path, CLIMB, "name=trunk", "train.steps=20", f"{LR}=1e-3")
    raysr.run(trunk, local=True)
    file = experiment(tmp_path, {"trials": 5, "space": RANGE}, "train.steps=44", "train.validate_every=10")
    raysr.run(file, sweep=True, local=True, resume_from=str(trunk.run_folder))
    record = RunRecord.read(file.run_folder)
    assert Counter(trial.steps for trial in record.trials) == {26: 1, 29: 2, 40: 1, 44: 1}
    assert record.best.params[LR] == max(trial.params[LR] for trial in record.trials)


def test_the_runner_up_is_finished_when_the_winner_leaves_a_space_with_nothing_left_to_draw(tmp_path):
    first = sweep(tmp_path, {"space": {LR: {"choice": [0.01, 0.015]}}}, *THREE_RUNGS)
    assert outcomes(first) == [("stopped", 9), ("finished", 40)]
    second = sweep(tmp_path, {"space": {LR: {"choice": [0.01]}}}, *THREE_RUNGS, accept_changes=True)
    assert (second["best_trial"], outcomes(second)[0]) == ("t001", ("finished", 40))


def test_trials_that_reach_no_rung_leave_their_room_in_the_wave_to_others():
    """Or their replacements would run one at a time, in this wave and every later one."""
    trials = [TrialRecord(id=f"t{n:03d}", status="failed", rungs=[]) for n in range(1, 7)]
    trials += [TrialRecord(id="t007", status="stopped", stopped_by_scheduler=True), TrialRecord(id="t008")]
    record = RunRecord(name="r", kind="sweep", style="sr", metric="psnr", mode="max", trials=trials)
    record.planned_trials, tune = 40, TuneConfig(space={"x": {"uniform": [0, 1]}})
    ladder = Ladder(record, tune, ScoreModel(record, tune, {}))
    assert not ladder.promote() and ladder.room == 15


@pytest.mark.parametrize(
    ("overrides", "trials"),
    [([], 24), (["losses.late={type: l1, after: 8}"], 8), (["train.judge_from=1 epochs"], 8)],
)
def test_there_are_more_trials_by_default_only_where_they_are_cheap(tmp_path, overrides, trials):
    assert len(plan_trials(experiment(tmp_path, {"space": RANGE}, *overrides), sweep=True)) == trials


def test_the_log_and_mlflow_show_a_paused_trial_as_paused(tmp_path, mlflow_store):
    from mlflow import MlflowClient

    uri = mlflow_store(tmp_path / "runs")
    tune, keys = {"trials": 3, "space": RANGE}, (*THREE_RUNGS, "tracking={}")
    result = sweep(tmp_path, tune, *keys, interrupt_when=lambda trial, report: trial.id == "t002")
    assert "t001 paused at step 4" in "".join(f.read_text() for f in tmp_path.glob("runs/tiny/logs/*"))
    run = MlflowClient(uri).get_run(result["trials"][0]["mlflow_run_id"])
    assert (run.info.status, run.data.tags["raysr.status"]) == ("SCHEDULED", "paused")
