"""Real processes are interrupted, killed and starved of disk; the weights must not show it."""

import os
import re
import resource
import signal
import subprocess
import sys
import time
from functools import partialmethod

import psutil
import pytest
from mlflow import MlflowClient

from raysr.records.folder import TrialFolder
from raysr.storage.paths import StoredPath
from raysr.tracking.tracker import Tracker
from raysr.training.checkpoint.files import read_newest_checkpoint
from raysr.weights.files import read_weights
from tests.cluster.servers import free_port
from tests.commands.processes import Command, killed_at_rename, result_of, statuses, wait_until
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


def held_rank(command, folder, rank):
    file = folder / f"hold.rank{rank}"
    return psutil.Process(int(command.wait_for(lambda: file.exists() and file.read_text())))


def logs(folder):
    return "".join(file.read_text() for file in sorted(folder.glob("runs/tiny/logs/*.log")))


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


def test_a_sweep_survives_ctrl_c_a_second_start_and_a_driver_killed_while_saving(
    tmp_path, raysr_command, mlflow_store
):
    uri = mlflow_store(tmp_path / "runs")
    space = {"optimizers.generator.lr": {"loguniform": [1e-4, 1e-2]}}
    tune = {"trials": 3, "scheduler": "none", "max_concurrent": 1, "space": space}
    values = held(tmp_path) | {"tracking": True, "tune": tune}
    file = write_experiment(tmp_path, values)
    with Command(tmp_path, "tune", file, to=subprocess.PIPE) as first:
        wait_until_held(first, tmp_path)
        assert "in use by another command" in raysr_command("tune", file, status=2).err
        first.process.stdout.close()  # as `tee` does, which gets the Ctrl-C too
        os.killpg(first.process.pid, signal.SIGINT)
        first.expect(130)
        assert "Saving and stopping" in logs(tmp_path) and "Run the same command again" in logs(tmp_path)
        assert first.family() == []
    result = result_of(tmp_path)
    assert (result["status"], statuses(tmp_path)) == ("interrupted", ["interrupted"])
    assert (
        TrialFolder(StoredPath(f"{tmp_path}/runs/tiny/t001")).checkpoint_steps()[-1]
        == result["trials"][0]["steps"]
        > 5
    )

    (tmp_path / "hold").unlink()
    launcher = killed_at_rename("result.json", after="runs/tiny/t002/best.safetensors")
    with Command(tmp_path, "tune", file, launcher=launcher) as second:
        second.expect(-signal.SIGKILL)
        wait_until(lambda: not second.family(), 30)
    before = result_of(tmp_path)["trials"]
    assert [trial["status"] for trial in before] == ["finished", "running"]

    output = raysr_command("tune", file).out
    assert "t001 begins" not in output and "t002 continues from" in output
    assert statuses(tmp_path) == ["finished"] * 3
    assert result_of(tmp_path)["trials"][1]["params"] == before[1]["params"]
    assert_as_if_unbroken(tmp_path, values)
    assert_mlflow_is_whole(tmp_path, uri)


def test_a_killed_rank_is_restarted_and_one_that_raises_shows_its_error(tmp_path, mlflow_store):
    uri = mlflow_store(tmp_path / "runs")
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
    points = MlflowClient(uri).get_metric_history(run_id, "loss/pixel")
    assert sorted(point.step for point in points) == list(range(1, STEPS + 1))


def test_a_frozen_rank_is_named_and_replaced_and_sigterm_to_the_whole_group_saves(tmp_path):
    values = held(tmp_path, at=24) | {"resources": {"workers": 2, "cpus_per_worker": 1, "max_stall": 10}}
    with Command(tmp_path, "train", write_experiment(tmp_path, values)) as command:
        wait_until_held(command, tmp_path)
        frozen = held_rank(command, tmp_path, 1)
        frozen.suspend()
        command.wait_for(lambda: "continues from step" in command.output)
        assert frozen not in command.family()
        os.killpg(command.process.pid, signal.SIGTERM)
        output = command.expect(143)
        assert command.family() == []
    assert (
        "no progress for 10 s (resources.max_stall): rank 1 does not answer; restart 1 of 3 from step"
        in output
    )
    (trial,) = result_of(tmp_path)["trials"]
    assert trial["status"] == "interrupted" and trial["steps"] > 8
    assert trial["checkpoints"]["latest"].endswith(f"{trial['steps']:09d}.pt")


def test_a_second_sigterm_ends_a_command_whose_worker_is_frozen(tmp_path):
    file = write_experiment(tmp_path, held(tmp_path))
    with Command(tmp_path, "train", file) as command:
        wait_until_held(command, tmp_path)
        held_rank(command, tmp_path, 0).suspend()
        command.process.terminate()
        command.wait_for(lambda: "Saving and stopping" in command.output)
        time.sleep(0.5)
        command.process.terminate()
        command.expect(143)
        wait_until(lambda: not command.family(), 30)
    assert statuses(tmp_path) == ["interrupted"] and result_of(tmp_path)["status"] == "interrupted"


@pytest.mark.parametrize(
    ("fault", "said"),
    [("loader", "a loading process died"), ("accelerator", "AcceleratorError: CUDA error: unspecified")],
)
def test_a_local_run_restarts_after_a_passing_fault(tmp_path, raysr_command, fault, said):
    network = {"type": "tests.parts:Faulty", "fault": fault, "at": 21, "once": str(tmp_path / "once")}
    values = LONG | {"generator": network}
    output = raysr_command("train", write_experiment(tmp_path, values), "--local", "train.loaders=1").out
    assert re.search(f"t001: {said}.*; restart 1 of 3 from step", output) and statuses(tmp_path) == [
        "finished"
    ]
    assert_as_if_unbroken(tmp_path, values)


def test_a_fault_that_does_not_pass_uses_up_the_restarts(tmp_path, raysr_command):
    failing = (
        "generator={type: 'tests.parts:Faulty', fault: accelerator, at: 4}",
        "resources.max_restarts=1",
    )
    output = raysr_command("train", write_experiment(tmp_path, LONG), "--local", *failing, status=1).out
    assert output.count("restart") == 1 and "t001 failed: AcceleratorError" in output


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file size")
def test_a_local_run_survives_a_hang_up_a_full_disk_and_a_kill_while_saving(tmp_path, raysr_command):
    values = held(tmp_path)
    arguments = ("train", write_experiment(tmp_path, values), "--local", "train.loaders=1")
    trial = StoredPath(f"{tmp_path}/runs/tiny/t001")
    with Command(tmp_path, *arguments) as command:
        wait_until_held(command, tmp_path)
        for _ in range(2):  # from the shell, and from the terminal as the shell ends
            os.killpg(command.process.pid, signal.SIGHUP)
        command.expect(129)
    (interrupted,) = result_of(tmp_path)["trials"]
    assert (
        interrupted["status"] == "interrupted"
        and TrialFolder(trial).checkpoint_steps()[-1] == interrupted["steps"] > 5
    )

    impatient = "import raysr.cli, raysr.storage.patience as p; p._OUTAGE_SECONDS = 2; raysr.cli.main()"
    with Command(tmp_path, *arguments, "train.loaders=0", launcher=("-c", impatient)) as command:
        command.wait_for(lambda: "continues from step" in command.output)  # the rehearsal is held too
        wait_until_held(command, tmp_path)
        psutil.Process(command.process.pid).rlimit(resource.RLIMIT_FSIZE, (8000, 8000))
        output = command.expect(1)
    assert "trying again" in output and "could not write" in output and "Traceback" not in output
    reached = read_newest_checkpoint(trial)["progress"]["step"]
    assert reached == TrialFolder(trial).checkpoint_steps()[-1] and statuses(tmp_path) == ["failed"]
    assert (result_of(tmp_path)["status"], result_of(tmp_path)["best_trial"]) == ("failed", None)

    (tmp_path / "hold").unlink()
    with Command(tmp_path, *arguments, launcher=killed_at_rename("step-000000040.pt")) as command:
        command.expect(-signal.SIGKILL)
    assert "continues from step 36/" in raysr_command(*arguments).out
    assert all(name.startswith("step-") for name in (trial / "checkpoints").names())
    assert_as_if_unbroken(tmp_path, values)


def test_records_wait_for_an_mlflow_server_that_is_down(tmp_path, raysr_command, mlflow_store, monkeypatch):
    file = write_experiment(
        tmp_path, LONG | {"tracking": {"uri": f"http://me:hunter2@127.0.0.1:{free_port()}"}}
    )
    with monkeypatch.context() as impatient:
        impatient.setattr(Tracker, "close", partialmethod(Tracker.close, patience=0.5))
        output = raysr_command("train", file, "--local").out
    assert statuses(tmp_path) == ["finished"] and "run the same command to send them" in output
    assert "hunter2" not in output
    uri = mlflow_store(tmp_path / "runs")
    raysr_command("train", file, "--local", f"tracking.uri={uri}")
    assert_mlflow_is_whole(tmp_path, uri)
