"""Sweeps in this process, without Ray."""

import sys

import pytest
import torch

import raysr
from raysr.launch.driver import Driver
from raysr.training.setup import TrialSetup
from raysr.weights.files import read_weights
from tests.commands.processes import result_of, run
from tests.harness import experiment_from, write_experiment
from tests.sweeps.parts import CLIMB, LR, outcomes, rates, sweep

DRAWN = {LR: {"loguniform": [1e-3, 4e-2]}}
SWEEPS = {
    "promotion": {"trials": 6, "space": DRAWN},
    "asha": {"search": "optuna", "scheduler": "asha", "trials": 7, "space": DRAWN},
    "median": {"scheduler": "median", "space": rates(0.02, 0.03, 0.04, 0.001, 0.045)},
    "halving": {"scheduler": "halving", "space": rates(0.01, 0.02, 0.03)},
    "pbt": {"scheduler": {"type": "pbt", "grace": 8, "interval": 4}, "trials": 3, "space": DRAWN},
}


def decisions(result):
    keys = ("id", "params", "status", "steps", "best", "last", "lineage", "stopped_by_scheduler")
    return result["best_trial"], [{key: trial[key] for key in keys} for trial in result["trials"]]


@pytest.mark.parametrize("scheduler", SWEEPS)
def test_it_has_the_same_trials_as_on_ray(tmp_path, raysr_command, shared_ray, scheduler):
    file = write_experiment(tmp_path, CLIMB | {"tune": SWEEPS[scheduler] | {"max_concurrent": 1}})
    raysr_command("tune", file, "--local", "name=here")
    raysr_command("tune", file)
    here = result_of(tmp_path, "here")
    assert decisions(here) == decisions(result_of(tmp_path))
    assert any(trial["stopped_by_scheduler"] or trial["lineage"] for trial in here["trials"])


def test_a_continued_sweep_judges_by_the_trials_that_have_ended(tmp_path):
    tune = {"space": rates(0.04, 0.01)}
    first = sweep(tmp_path, tune, interrupt_when=lambda trial, report: trial.id == "t002")
    assert [trial["status"] for trial in first["trials"]] == ["finished", "interrupted"]
    assert outcomes(sweep(tmp_path, tune)) == [("finished", 16), ("stopped", 4)]


def test_a_time_budget_ends_a_trial_that_reports_nothing(tmp_path):
    silent = [f"train.{key}=1000000" for key in ("steps", "validate_every", "log_every")]
    result = sweep(tmp_path, {"scheduler": "none", "time_budget": 0.3, "space": rates(1e-6, 2e-6)}, *silent)
    assert [(trial["status"], trial["stopped_by"]) for trial in result["trials"]] == [
        ("stopped", "time_budget")
    ]


def test_a_time_budget_that_ends_while_a_trial_is_starting_finishes_the_sweep(tmp_path, monkeypatch):
    now, build = [0.0], TrialSetup.build

    def slow_to_start(setup, channel=None):
        if channel is not None and setup.folder.name == "t002":
            now[0] = 100.0
        return build(setup, channel)

    monkeypatch.setattr(Driver, "clock", staticmethod(lambda: now[0]))
    monkeypatch.setattr(TrialSetup, "build", slow_to_start)
    result = sweep(tmp_path, {"scheduler": "none", "time_budget": 50, "space": rates(0.01, 0.02, 0.03)})
    assert outcomes(result) == [("finished", 16), ("stopped", 0)]
    assert (result["status"], result["ended_by"]) == ("finished", "time_budget")


def test_python_sweeps_here_only_when_told_to_and_keeps_the_callers_threads(tmp_path):
    experiment = experiment_from(tmp_path, CLIMB | {"tune": {"space": rates(0.01, 0.02)}}, "train.steps=4")
    torch.set_num_threads(2)
    assert len(raysr.run(experiment, local=True).trials) == 1
    assert len(raysr.run(experiment.with_overrides(["name=both"]), local=True, sweep=True).trials) == 2
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--address", "127.0.0.1:1"], "cannot be given an --address"),
        (["tune.search=external"], "Give `search_alg`"),
        (["train.batch_size=2", "tune.space.resources.workers={grid: [1, 2]}"], "--local is one process"),
    ],
)
def test_what_one_process_cannot_do_is_refused_at_once(tmp_path, raysr_command, arguments, said):
    file = write_experiment(tmp_path, CLIMB | {"tune": {"space": DRAWN}})
    assert said in raysr_command("tune", file, "--local", *arguments, status=2).err
    assert not (tmp_path / "runs").exists()


@pytest.mark.services
@pytest.mark.parametrize(
    ("arguments", "true"),
    [
        (
            "local=True, sweep=True",
            "not sys.modules['ray'].is_initialized() and 'ray.train.torch' not in sys.modules",
        ),
        ("sweep=False", "'ray.train.torch' in sys.modules and 'ray.tune' not in sys.modules"),
    ],
    ids=["a local sweep", "a single run on Ray"],
)
def test_each_backend_takes_only_what_it_needs_of_ray(tmp_path, arguments, true):
    write_experiment(tmp_path, CLIMB | {"tune": {"space": rates(0.04, 0.01)}})
    script = f"import raysr, sys; print(raysr.run(raysr.load('experiment.yml'), {arguments}).status, {true})"
    assert run(tmp_path, launcher=("-c", script), python=sys.executable).endswith("finished True\n")


def test_a_later_stage_trains_the_winner_of_a_sweep(tmp_path, raysr_command):
    search = {"train": {"steps": 8}, "tune": {"space": rates(0.02, 0.04, 0.01)}}
    file = write_experiment(tmp_path, CLIMB | {"stages": {"search": search, "long": {"best_of": "search"}}})
    assert "The winner of 'search' is t002" in raysr_command("tune", file, "--local").out
    assert outcomes(result_of(tmp_path, "tiny/search")) == [("finished", 8), ("finished", 8), ("stopped", 4)]
    level = read_weights(tmp_path / "runs/tiny/long/t001/last.safetensors")["level"].item()
    assert level == pytest.approx(16 * 0.04, rel=1e-4)
