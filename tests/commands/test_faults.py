"""Real processes are interrupted, killed and starved of disk; the weights must not show it."""

import os
import re
import resource
import signal
import socket
import sys

import psutil
import pytest
import requests
from mlflow import MlflowClient

from raysr.networks.weights.files import read_weights
from raysr.storage.paths import StoredPath
from raysr.training.checkpoint.files import checkpoint_steps, read_newest_checkpoint
from tests.commands.processes import Command, killed_at_rename, result_of, run, statuses, wait_until
from tests.harness import assert_same_weights, experiment_from, train, write_experiment
from tests.parts import TINY

pytestmark = pytest.mark.services

STEPS = 60
LONG = TINY | {
    "train": TINY["train"] | {"steps": STEPS, "validate_every": 20, "checkpoint_every": 4, "accumulate": 2},
    "resources": {"cpus_per_worker": 1},
}


def held(folder, at=12):
    """An experiment that crawls from about step 6 on, until the file `hold` is removed."""
    (folder / "hold").touch()
    return LONG | {"generator": {"type": "tests.parts:Held", "hold": str(folder / "hold"), "at": at}}


def wait_until_held(command, folder):
    command.wait_for((folder / "hold.reached").exists)
    (folder / "hold.reached").unlink()


def assert_as_if_unbroken(folder, values):
    for trial in result_of(folder)["trials"]:
        if trial["status"] == "finished":
            experiment = experiment_from(folder / f"unbroken-{trial['id']}", values | {"tracking": False})
            unbroken = train(experiment.for_trial(trial["params"]))
            ours = read_weights(folder / "runs/tiny" / trial["weights"]["last"])
            assert_same_weights(ours, read_weights((unbroken.folder / "last.safetensors").local))


def assert_mlflow_is_whole(folder, uri):
    client, result = MlflowClient(uri), result_of(folder)
    runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * (
        len(result["trials"]) + (result["kind"] == "sweep")
    )
    for trial in result["trials"]:
        for key, interval in (("loss/pixel", 1), ("val/own/psnr", 20)):
            steps = sorted(point.step for point in client.get_metric_history(trial["mlflow_run_id"], key))
            assert steps == list(range(interval, STEPS + 1, interval))


def test_a_sweep_survives_ctrl_c_a_second_start_and_a_driver_killed_while_saving(tmp_path):
    space = {"optimizers.generator.lr": {"loguniform": [1e-4, 1e-2]}}
    tune = {"trials": 3, "scheduler": "none", "max_concurrent": 1, "space": space}
    values = held(tmp_path) | {"tracking": True, "tune": tune}
    file = write_experiment(tmp_path, values)
    with Command(tmp_path, "tune", file) as first:
        wait_until_held(first, tmp_path)
        assert "in use by another command" in run(tmp_path, "tune", file, status=2)
        os.killpg(first.process.pid, signal.SIGINT)
        assert "Run the same command again" in first.expect(130)
        assert first.family() == []
    result = result_of(tmp_path)
    assert (result["status"], statuses(tmp_path)) == ("interrupted", ["interrupted"])
    assert checkpoint_steps(StoredPath(f"{tmp_path}/runs/tiny/t001"))[-1] == result["trials"][0]["steps"] > 5

    (tmp_path / "hold").unlink()
    launcher = killed_at_rename("result.json", after="runs/tiny/t002/best.safetensors")
    with Command(tmp_path, "tune", file, launcher=launcher) as second:
        second.expect(-signal.SIGKILL)
        wait_until(lambda: not second.family(), 30)
    before = result_of(tmp_path)["trials"]
    assert [trial["status"] for trial in before] == ["finished", "running"]

    output = run(tmp_path, "tune", file)
    assert "t001 begins" not in output and "t002 continues from" in output
    assert statuses(tmp_path) == ["finished"] * 3
    assert result_of(tmp_path)["trials"][1]["params"] == before[1]["params"]
    assert_as_if_unbroken(tmp_path, values)
    assert_mlflow_is_whole(tmp_path, f"sqlite:///{tmp_path}/runs/mlflow.db")


def test_a_continued_sweep_judges_by_the_trials_before_the_sigterm(tmp_path):
    values = held(tmp_path) | {"optimizers": {"generator": {"lr": 1e-2}}}
    # The second trial is held, and drops nearly all of its output.
    networks = [{"type": "tests.parts:Upscaler"}, values["generator"] | {"dropout": 0.99}]
    tune = {"max_concurrent": 1, "space": {"generator": {"grid": networks}}}
    file = write_experiment(tmp_path, values | {"tune": tune})
    with Command(tmp_path, "tune", file) as first:
        wait_until_held(first, tmp_path)
        os.killpg(first.process.pid, signal.SIGTERM)
        first.expect(143)
    assert "latest" in result_of(tmp_path)["trials"][1]["checkpoints"]
    assert result_of(tmp_path)["trials"][1]["steps"] > 5
    assert statuses(tmp_path) == ["finished", "interrupted"]
    (tmp_path / "hold").unlink()
    run(tmp_path, "tune", file)
    assert [(trial["status"], trial["steps"]) for trial in result_of(tmp_path)["trials"]] == [
        ("finished", STEPS),
        ("stopped", 20),
    ]


def test_a_killed_rank_is_restarted_and_one_that_raises_shows_its_error(tmp_path):
    network = {"type": "tests.parts:Faulty", "rank": 1, "at": 21}
    faults = [network | {"fault": "die", "once": str(tmp_path / "died")}, network | {"fault": "raise"}]
    tune = {"scheduler": "none", "max_concurrent": 1, "space": {"generator": {"grid": faults}}}
    values = LONG | {"tracking": True, "resources": {"workers": 2, "cpus_per_worker": 1}, "tune": tune}
    with Command(tmp_path, "tune", write_experiment(tmp_path, values)) as command:
        command.wait_for(lambda: "parameters" in command.output)
        assert command.addresses() == {"127.0.0.1"}
        output = command.expect(0)
        assert command.family() == []
    assert "t001 lost a worker; restart 1 of 3" in output
    assert re.search("t001 continues from step [48]/", output)  # the later one may still have been on its way
    assert "t002 failed: ArithmeticError: the network's own complaint" in output
    assert statuses(tmp_path) == ["finished", "failed"]
    assert_as_if_unbroken(tmp_path, values)
    run_id = result_of(tmp_path)["trials"][0]["mlflow_run_id"]
    points = MlflowClient(f"sqlite:///{tmp_path}/runs/mlflow.db").get_metric_history(run_id, "loss/pixel")
    assert sorted(point.step for point in points) == list(range(1, STEPS + 1))


def test_restarts_are_bounded_and_a_run_whose_trials_all_fail_exits_1(tmp_path):
    dying = ("generator={type: 'tests.parts:Faulty', fault: die, at: 4}", "resources.max_restarts=1")
    output = run(tmp_path, "train", write_experiment(tmp_path, LONG), *dying, status=1)
    assert output.count("lost a worker") == 1 and "t001 failed: a worker died" in output
    assert (result_of(tmp_path)["status"], result_of(tmp_path)["best_trial"]) == ("failed", None)


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file size")
def test_a_local_run_survives_sigterm_a_full_disk_and_a_kill_while_saving(tmp_path):
    values = held(tmp_path)
    arguments = ("train", write_experiment(tmp_path, values), "--local", "train.loaders=1")
    trial = StoredPath(f"{tmp_path}/runs/tiny/t001")
    with Command(tmp_path, *arguments) as command:
        wait_until_held(command, tmp_path)
        os.killpg(command.process.pid, signal.SIGTERM)
        command.expect(143)
    assert statuses(tmp_path) == ["interrupted"]

    with Command(tmp_path, *arguments, "train.loaders=0") as command:
        wait_until_held(command, tmp_path)
        psutil.Process(command.process.pid).rlimit(resource.RLIMIT_FSIZE, (8000, 8000))
        output = command.expect(1)
    assert "trying again" in output and "could not write" in output and "Traceback" not in output
    reached = read_newest_checkpoint(trial)["progress"]["step"]
    assert reached == checkpoint_steps(trial)[-1] and statuses(tmp_path) == ["failed"]

    (tmp_path / "hold").unlink()
    with Command(tmp_path, *arguments, launcher=killed_at_rename("step-000000040.pt")) as command:
        command.expect(-signal.SIGKILL)
    assert "continues from step 36/" in run(tmp_path, *arguments)
    assert all(name.startswith("step-") for name in (trial / "checkpoints").names())
    assert_as_if_unbroken(tmp_path, values)


def test_records_wait_for_an_mlflow_server_that_is_down(tmp_path, unused_port):
    uri = f"http://127.0.0.1:{unused_port}"
    arguments = (
        "train",
        write_experiment(tmp_path, LONG | {"tracking": {"uri": uri.replace("//", "//me:hunter2@")}}),
        "--local",
    )
    output = run(tmp_path, *arguments)
    assert statuses(tmp_path) == ["finished"] and "run the same command to send them" in output
    assert "hunter2" not in output
    server = ("server", "--port", unused_port, "--workers", 1, "--backend-store-uri", "sqlite:///server.db")
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    with Command(tmp_path, *server, launcher=("-m", "mlflow"), env=env) as mlflow:
        mlflow.wait_for(lambda: answers(uri))
        run(tmp_path, *arguments)
        assert_mlflow_is_whole(tmp_path, uri)


@pytest.fixture
def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        return placeholder.getsockname()[1]


def answers(uri):
    try:
        return requests.get(f"{uri}/health", timeout=5).ok
    except requests.ConnectionError:
        return False
