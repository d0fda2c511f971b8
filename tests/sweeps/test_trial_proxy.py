"""Tune's trials are objects in the driver. To its users they must look as actors would."""

import os
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from ray import tune
from ray.tune.schedulers import FIFOScheduler

import raysr
from tests.commands.processes import result_of
from tests.harness import experiment_from
from tests.sweeps.parts import CLIMB, Level, outcomes

pytestmark = pytest.mark.usefixtures("shared_ray")

START = "generator.start"


class Brittle(Level):
    def forward(self, image):
        if self.level > 0.5:
            raise ValueError("too bright")
        return super().forward(image)


class StopsTheThird(FIFOScheduler):
    def on_trial_result(self, tune_controller, trial, result):
        late = trial.config[START] == 0.1 and result["training_iteration"] == 2
        return self.STOP if late else self.CONTINUE


class Notes(tune.Callback):
    def __init__(self):
        self.heard = []

    def on_trial_start(self, trial, **info):
        self.heard.append(f"{trial} starts")

    def on_trial_complete(self, trial, **info):
        self.heard.append(f"{trial} ends")

    def on_trial_error(self, trial, **info):
        self.heard.append(f"{trial} fails")


def test_a_scheduler_a_callback_and_the_grid_see_ordinary_trials(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_CHDIR_TO_TRIAL_DIR", "1")
    values = CLIMB | {
        "generator": {"type": f"{__name__}:Brittle", "start": 0.0},
        "tune": {"max_concurrent": 1, "space": {START: {"grid": [0.0, 0.6, 0.1]}}},
        "tracking": False,
    }
    notes, before = Notes(), (Path.cwd(), os.environ.get("TUNE_ORIG_WORKING_DIR"))
    tuner = raysr.build_tuner(experiment_from(tmp_path, values), scheduler=StopsTheThird(), callbacks=[notes])
    finished, failed, stopped = grid = tuner.fit()

    assert outcomes(result_of(tmp_path)) == [("finished", 16), ("failed", 0), ("stopped", 8)]
    assert notes.heard == [
        "t001 starts",
        "t001 ends",
        "t002 starts",
        "t002 fails",
        "t003 starts",
        "t003 ends",
    ]
    assert isinstance(failed.error, raysr.RunError) and "too bright" in str(failed.error)
    assert [each.config[START] for each in grid] == [0.0, 0.6, 0.1] and grid.num_errors == 1
    table = finished.metrics_dataframe
    assert list(table["training_iteration"]) == [1, 2, 3, 4] and list(table["step"]) == [4, 8, 12, 16]
    assert list(table["time_total_s"]) == pytest.approx(list(table["time_this_iter_s"].cumsum()))
    assert stopped.metrics["done"] and list(grid.get_dataframe()["config/raysr_trial"]) == ["t001", "t003"]
    assert (Path.cwd(), os.environ.get("TUNE_ORIG_WORKING_DIR")) == before


class KillsTheQueues(tune.Callback):
    def on_trial_result(self, **info):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if "ray::_Queues" in " ".join(process.cmdline()):
                    process.kill()


def test_a_sweep_that_loses_its_queues_ends_and_says_how_to_go_on(tmp_path):
    tune = {"max_concurrent": 1, "space": {START: {"grid": [0.0, 0.1]}}}
    values = CLIMB | {"generator": CLIMB["generator"] | {"start": 0.0}, "tune": tune, "tracking": False}
    tuner = raysr.build_tuner(experiment_from(tmp_path, values), callbacks=[KillsTheQueues()])
    with pytest.raises(raysr.RunError, match=r"lost the connection to Ray\. Run the same command"):
        tuner.fit()
    assert [trial["status"] for trial in result_of(tmp_path)["trials"]] == ["interrupted"]
