"""A stage that sweeps the points and seeds of the stage before, so that each trial goes on from itself."""

import json

import pytest
import yaml

import raysr
from tests.harness import assert_same_weights
from tests.stages.files import staged, stored, weights, written

NETWORKS = [{"type": "compact", "num_feat": 4, "num_conv": depth} for depth in (0, 1)]
ABLATION = {"seeds": 2, "space": {"generator": {"grid": NETWORKS}}}
RATES = {"scheduler": "none", "space": {"optimizers.generator.lr": {"grid": [1e-2, 1e-3, 1e-9]}}}
STAGES = {"one": {}, "two": {}}
TRAIN = {"steps": 4, "batch_size": 4, "validate_every": 2}


@pytest.fixture
def tune(raysr_command, tmp_path, monkeypatch):
    monkeypatch.setattr("raysr.views.report.charts.draw", lambda kind, study: None)
    monkeypatch.setattr("raysr.launch.run.report_stages", lambda folder: None)

    def tune(sweep, stages=STAGES, *arguments, command="tune", status=0):
        file = staged(tmp_path, stages, tune=sweep, train=TRAIN)
        local = [] if command == "check" else ["--local"]
        printed = raysr_command(command, file, *local, *arguments, status=status)
        return " ".join((printed.out + printed.err).split())

    return tune


@pytest.fixture
def run(tmp_path):
    return tmp_path / "runs/tiny"


def origins(run):
    """For each trial of the second stage, the trial of the first whose score it had at step 0."""
    first, second = (stored(run / stage / "result.json")["trials"] for stage in STAGES)
    by_score = {round(trial["score"], 5): trial["id"] for trial in first if trial["score"]}
    return {trial["id"]: by_score[round(trial["initial"]["psnr"], 5)] for trial in second}


def test_each_trial_has_the_weights_of_two_runs_chained_by_hand(tune, run, tmp_path):
    checked = tune(ABLATION, command="check")
    assert "Each trial goes on from its own earlier self in 'one'" in checked
    assert checked.count("sweep: 4 trials (2 settings x 2 seeds)") == 2
    assert "one, each trial from itself" in tune(ABLATION)
    record = stored(run / "two/result.json")
    assert origins(run) == {trial: trial for trial in ("t001", "t002", "t003", "t004")}
    for trial in record["trials"]:
        generator = trial["params"]["generator"] | {"weights": str(run / "one" / trial["id"])}
        keys = {"generator": generator, "seed": trial["params"]["seed"], "name": trial["id"], "train": TRAIN}
        raysr.run(raysr.load(staged(tmp_path, None, **keys)), local=True)
        assert_same_weights(weights(run / "two" / trial["id"]), weights(run.parent / trial["id"] / "t001"))
    best = yaml.safe_load((run / "two/best.yml").read_text())
    assert best["generator"]["weights"] == str(run / "one" / record["best_trial"])
    before = written(run / "two")
    tune(ABLATION)
    assert written(run / "two") == before
    more = STAGES | {"two": {"tune": {"seeds": 3, "space": {"generator": None}}}}
    assert "began from each trial's own earlier self" in tune(ABLATION, more, "--accept-changes", status=2)


def test_a_part_of_the_grid_goes_on_from_itself(tune, run):
    tune(ABLATION, STAGES | {"two": {"tune": {"space": {"generator": {"grid": NETWORKS[1:]}}}}})
    assert origins(run) == {"t003": "t003", "t004": "t004"}


@pytest.mark.parametrize("search", ["random", "optuna"])
def test_drawn_points_are_not_drawn_again(tune, run, search):
    space = {"optimizers.generator.lr": {"loguniform": [1e-4, 1e-2]}}
    stages = STAGES | {"two": {"optimizers": {"generator": {"lr": 5e-4}}}}
    tune({"trials": 3, "search": search, "scheduler": "none", "space": space}, stages)
    first, second = ([t["params"] for t in stored(run / s / "result.json")["trials"]] for s in STAGES)
    assert first == second and all(ours == theirs for ours, theirs in origins(run).items())


@pytest.mark.parametrize(
    "second", [{"from_winner": True}, {"tune": {"space": {"losses.pixel.weight": {"grid": [2]}}}}]
)
def test_another_sweep_starts_from_the_winner(tune, run, second):
    assert "All its trials start from the winner of 'one'" in tune(RATES, STAGES | {"two": second})
    assert set(origins(run).values()) == {stored(run / "one/result.json")["best_trial"]}


def test_trials_that_were_stopped_early_or_failed_are_left_out(tune, run):
    tune(RATES, {"one": {}})
    record = stored(run / "one/result.json")
    best = record["best_trial"]
    stopped, failed = (trial for trial in record["trials"] if trial["id"] != best)
    stopped |= {"status": "stopped", "stopped_by_scheduler": True}
    failed |= {"status": "failed"}
    (run / "one/result.json").write_text(json.dumps(record))
    assert f"are left out: {stopped['id']}, {failed['id']}" in tune(RATES)
    assert origins(run) == {best: best}
    assert raysr.open_run(run).status == "finished"


def test_best_of_such_a_stage_starts_where_its_winner_did(tune, run):
    second = {"tune": {"metric": "ssim"}}
    tune(ABLATION | {"metric": "psnr"}, {"one": {}, "two": second, "long": {"best_of": "two", "tune": None}})
    winner = stored(run / "two/result.json")["best_trial"]
    assert stored(run / "long/settings.json")["values"]["generator"]["weights"] == str(run / "one" / winner)


def test_a_run_that_an_earlier_release_listed_goes_on_from_the_winner(tune, run):
    run.mkdir(parents=True)
    listed = {"format": 1, "name": "tiny", "first_name": "tiny", "stages": list(STAGES)}
    (run / "stages.json").write_text(json.dumps(listed))
    tune(RATES)
    assert set(origins(run).values()) == {stored(run / "one/result.json")["best_trial"]}
