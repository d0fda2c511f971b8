"""Sweeps on real Ray and real MLflow."""

import json
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient

from raysr.weights.files import read_weights
from tests.commands.processes import Command, result_of
from tests.harness import assert_same_weights, write_experiment
from tests.parts import ADVERSARIAL, TINY

pytestmark = pytest.mark.services

OWN_NETWORK = "from tests.parts import Faulty\n\n\nclass Net(Faulty):\n    pass\n"
GOOD, POOR = {"type": "adam", "lr": 0.02}, {"type": "adam", "lr": 1e-6}
NETWORK = {"type": "my_networks:Net"}
# One at a time on one worker group: a good trial, one that fails, the first again, and three poor ones.
SWEEP = TINY | {
    "tracking": True,
    "generator": NETWORK,
    "train": TINY["train"] | {"steps": 16},
    "resources": {"cpus_per_worker": 1},
    "tune": {
        "max_concurrent": 1,
        "space": {
            "optimizers.generator": {"grid": [GOOD, POOR]},
            "generator": {"grid": [NETWORK, NETWORK | {"fault": "memory"}, NETWORK | {"at": 6}]},
        },
    },
}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, mlflow_store):
    folder = tmp_path_factory.mktemp("sweep")
    uri = mlflow_store(folder / "runs")
    (folder / "my_networks.py").write_text(OWN_NETWORK)
    file = write_experiment(folder, SWEEP | {"output": "runs"})
    with Command(folder, file, *ADVERSARIAL, launcher=("-m", "raysr.tune")) as command:
        command.wait_for(lambda: "parameters" in command.output)
        running = [" ".join(process.cmdline()) for process in command.family()]
        sockets = command.addresses()
        output = command.expect(0)
        left = command.family()
    client = MlflowClient(uri)
    return SimpleNamespace(
        folder=folder,
        printed=output,
        running=running,
        sockets=sockets,
        left=left,
        client=client,
        **result_of(folder),
    )


def test_poor_trials_stop_early_and_failures_do_not_end_the_sweep(sweep):
    assert [(trial["status"], trial["steps"]) for trial in sweep.trials] == [
        ("finished", 16), ("failed", 4), ("finished", 16), ("stopped", 4), ("stopped", 4), ("stopped", 4),
    ]  # fmt: skip
    assert (sweep.status, sweep.best_trial) == ("finished", "t001")
    assert "can't allocate memory" in sweep.trials[1]["error"] and "train.accumulate" in sweep.printed


def test_a_trial_does_not_depend_on_those_before_it(sweep):
    first, again = (
        read_weights(sweep.folder / f"runs/tiny/{name}/last.safetensors") for name in ("t001", "t003")
    )
    assert_same_weights(first, again)


def test_the_output_is_ours_and_ends_with_what_to_do_next(sweep):
    assert sweep.printed.splitlines()[-2:] == [
        "Weights: runs/tiny/t001/last.safetensors",
        "MLflow: raysr ui runs",
    ]
    assert not any(noise in sweep.printed for noise in ("pid=", "INFO", "Traceback", "\x1b", "Warning"))


def test_embedded_ray_stays_on_this_machine_and_leaves_no_process(sweep):
    assert sum("RayTrainWorker" in line for line in sweep.running) == 1
    assert not any("dashboard.py" in line for line in sweep.running)  # the one that reports and probes
    assert sweep.sockets == {"127.0.0.1"}
    assert sweep.left == []


def test_mlflow_has_the_whole_sweep(sweep):
    client = sweep.client
    runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
    assert {run.info.run_id for run in runs} == {
        sweep.mlflow_run_id,
        *(t["mlflow_run_id"] for t in sweep.trials),
    }
    for trial in sweep.trials:
        run = client.get_run(trial["mlflow_run_id"])
        assert run.data.tags["mlflow.parentRunId"] == sweep.mlflow_run_id
        assert run.info.status == ("FAILED" if trial["status"] == "failed" else "FINISHED")
    best = sweep.trials[0]
    history = {
        key: {point.step: point.value for point in client.get_metric_history(best["mlflow_run_id"], key)}
        for key in ("loss/pixel", "loss/discriminator/real", "lr/generator", "val/own/psnr")
    }
    assert [sorted(points) for points in history.values()] == [
        list(range(1, 17)), list(range(3, 17)), list(range(1, 17)), [4, 8, 12, 16],
    ]  # fmt: skip
    assert history["val/own/psnr"][best["best"]["step"]] == best["best"]["psnr"]
    assert client.get_run(best["mlflow_run_id"]).data.params["optimizers.generator.lr"] == "0.02"
    stored = {
        file.path
        for folder in ("checkpoints", "images")
        for file in client.list_artifacts(best["mlflow_run_id"], folder)
    }
    assert {"checkpoints/best.pt", "checkpoints/latest.pt"} <= stored
    assert sum(path.endswith(".png") for path in stored) == 4


def test_a_run_folder_with_the_users_own_network_can_be_scored(sweep, raysr_command, monkeypatch):
    monkeypatch.chdir(sweep.folder)
    scores = json.loads(raysr_command("eval", "runs/tiny", "--hr", "builtin:photos/val", "--json").out)
    assert scores["model"].endswith("t001/last.safetensors") and scores["images"] == 2


def test_train_into_a_sweeps_folder_is_refused(sweep, raysr_command, monkeypatch):
    monkeypatch.chdir(sweep.folder)
    assert "new `name`" in raysr_command("train", "experiment.yml", *ADVERSARIAL, status=2).err
