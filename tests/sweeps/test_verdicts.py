"""What the driver makes of reports that are hard to bring about for real."""

import dataclasses
from types import SimpleNamespace

import pytest

from raysr.cluster.early_stopping import EarlyStopper
from raysr.errors import InputError
from raysr.launch.run import RunOptions, recording
from raysr.runs.record import RunRecord
from raysr.training.reports import Ended, Failure, Started, Validated
from tests.harness import experiment_from, train
from tests.parts import TINY
from tests.sweeps.parts import LR

SWEEP = TINY | {"train": TINY["train"] | {"steps": 16}, "tune": {"space": {LR: {"grid": [1e-3, 2e-3, 3e-3]}}}}


def on_a_cluster(experiment):
    return recording(RunOptions(experiment), data_is_here=False)


def test_a_node_without_the_output_stops_the_sweep_and_fails_no_trial(tmp_path):
    experiment = experiment_from(tmp_path, SWEEP)
    with pytest.raises(InputError, match="output: not mounted"), on_a_cluster(experiment) as recorder:
        recorder.begin_trial("t002", {})
        recorder.report("t002", Ended("failed", Failure("not mounted", "node", "output")))
    assert [trial.status for trial in RunRecord.read(experiment.run_folder).trials] == ["interrupted"]


def test_a_continued_sweep_stops_when_a_worker_finds_other_validation_images(tmp_path):
    experiment = experiment_from(tmp_path, SWEEP)
    with on_a_cluster(experiment) as recorder:
        recorder.begin_trial("t001", {})
        reports = train(experiment).reports
        for report in (*reports, Ended("finished")):
            recorder.report("t001", report)
    started = next(report for report in reports if isinstance(report, Started))
    with pytest.raises(InputError, match="has changed"), on_a_cluster(experiment) as recorder:
        for trial, facts in (("t002", started.facts), ("t003", {"validation_sets": "others"})):
            assert recorder.input_error is None
            recorder.begin_trial(trial, {})
            recorder.report(trial, dataclasses.replace(started, facts=facts))
    assert "protocol" in RunRecord.read(experiment.run_folder).facts


def test_a_late_starters_score_never_counts_at_an_earlier_step(tmp_path):
    experiment = experiment_from(tmp_path, SWEEP)
    with on_a_cluster(experiment) as recorder:
        judge = EarlyStopper(recorder)

        def verdicts(name, scores):
            trial = SimpleNamespace(trial_id=name)
            judge.on_trial_add(None, trial)
            results = (
                judge.result(experiment, Validated(step, {"own/psnr": psnr}), 1) for step, psnr in scores
            )
            return {judge.on_trial_result(None, trial, result) for result in results}

        verdicts("early", [(4, 25)])
        verdicts("late", [(8, 28), (12, 29)])
        assert verdicts("better", [(4, 26)]) == {"CONTINUE"} and verdicts("worse", [(4, 24)]) == {"STOP"}
