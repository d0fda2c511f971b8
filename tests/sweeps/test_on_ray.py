"""The adapters between the state machine and Ray, on one Ray that the tests share."""

import pytest
import ray.tune

import raysr
from raysr.launch.backends.cluster.backend import RayBackend
from raysr.weights.files import read_weights
from tests.commands.processes import Command, result_of, statuses
from tests.harness import assert_same_weights, experiment_from, train, write_experiment
from tests.parts import TINY
from tests.sweeps.parts import CLIMB, LR, outcomes, rates, sweep

pytestmark = pytest.mark.usefixtures("shared_ray")


def test_a_continued_tuner_replays_the_ended_trials_and_judges_by_them(tmp_path):
    tune = {"max_concurrent": 1, "space": rates(0.04, 0.01)}
    first = sweep(tmp_path, tune, interrupt_when=lambda trial, report: trial.id == "t002")
    assert [trial["status"] for trial in first["trials"]] == ["finished", "interrupted"]
    tuner = raysr.build_tuner(experiment_from(tmp_path, CLIMB | {"tune": tune}))
    grid, result = tuner.fit(), result_of(tmp_path)
    assert outcomes(result) == [("finished", 16), ("stopped", 4)]
    best = grid.get_best_result()
    assert isinstance(tuner, ray.tune.Tuner) and len(grid) == 2
    assert (best.config[LR], best.metrics["psnr"]) == (0.04, result["trials"][0]["last"]["psnr"])


def test_halving_continues_after_an_interrupt_and_gives_each_trial_once(tmp_path):
    tune = {"max_concurrent": 1, "scheduler": "halving", "space": rates(0.01, 0.02, 0.03, 0.04)}
    sweep(tmp_path, tune, interrupt_when=lambda trial, report: trial.id == "t003" and trial.steps > 4)
    grid = raysr.build_tuner(experiment_from(tmp_path, CLIMB | {"tune": tune})).fit()
    assert outcomes(result_of(tmp_path)) == [("stopped", 4), ("stopped", 4), ("stopped", 8), ("finished", 16)]
    assert [each.metrics["step"] for each in grid] == [4, 4, 8, 16]
    level = read_weights(tmp_path / "runs/tiny/t004/last.safetensors")["level"].item()
    assert level == pytest.approx(16 * 0.04, rel=1e-4)


def test_the_last_trial_of_a_sweep_takes_the_idle_core(tmp_path):
    values = {
        "generator": {"type": "tests.sweeps.parts:SlowAlone"},
        "optimizers": {"generator": {"type": "sgd", "lr": 1e-4, "momentum": 0}},
        "train": {"steps": 400, "batch_size": 2, "log_every": 1},
        "resources": {"workers": [1, 2], "cpus_per_worker": ray.cluster_resources()["CPU"] // 2},
        "tune": {"scheduler": "none", "space": {"generator.start": {"grid": [0.0, 0.2]}}},
    }
    raysr.run(experiment_from(tmp_path, CLIMB | values))
    quick, slow = result_of(tmp_path)["trials"]
    assert (quick["workers"], quick["resizes"], slow["workers"]) == (1, [], 2)
    assert [(each["before"], each["workers"]) for each in slow["resizes"]] == [(1, 2)]
    level = read_weights(tmp_path / "runs/tiny/t002/last.safetensors")["level"].item()
    assert level == pytest.approx(0.2 + 400 * 1e-4, abs=2e-5)


def test_a_request_that_cannot_fit_is_refused(tmp_path):
    with pytest.raises(
        raysr.InputError, match=r"needs 1 worker\(s\) x \(4096 CPUs, 0 GPUs\).*Available are 1 x"
    ):
        raysr.run(experiment_from(tmp_path, TINY, "resources.cpus_per_worker=4096"))


def test_a_running_cluster_is_used_and_its_bad_data_is_bad_input(tmp_path, raysr_command):
    file = write_experiment(tmp_path, TINY | {"resources": {"cpus_per_worker": 1}})
    refusal = raysr_command("train", file, "data.train.hr=absent", status=2).err
    assert "data.train" in refusal and "absent" in refusal
    with Command(tmp_path, "train", file, "--address", ray.get_runtime_context().gcs_address) as command:
        command.wait_for(lambda: statuses(tmp_path) == ["running"])
        assert len(command.family()) == 1
        command.expect(0)
    here = train(experiment_from(tmp_path / "here", TINY))
    assert_same_weights(
        *(read_weights(f"{folder}/last.safetensors") for folder in (tmp_path / "runs/tiny/t001", here.folder))
    )


def test_the_address_comes_from_the_environment_unless_it_is_given(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "head:6379")
    assert [RayBackend(given).address for given in (None, "other:1")] == [
        "head:6379",
        "other:1",
    ]
