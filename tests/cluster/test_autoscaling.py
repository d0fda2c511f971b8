"""A cluster that Ray's real autoscaler grows from a head without CPUs, and that two jobs share."""

import getpass
import json
import secrets
import signal
from contextlib import ExitStack

import pytest
import ray
import torch

from raysr.errors import RunError
from raysr.launch.backends.cluster import session
from raysr.launch.backends.cluster.scouting import Scout
from raysr.sweep.resources import Allocation
from raysr.sweep.waiting import Refused
from tests.cluster.autoscaler import autoscaling_cluster
from tests.commands.processes import Command, result_of, statuses, wait_until
from tests.harness import experiment_from, write_experiment
from tests.parts import TINY

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]

NODE_TYPES = {
    "small": {"resources": {"CPU": 1}, "labels": {"market": "spot"}, "max_workers": 2},
    # Ray only counts these GPUs.
    "large": {"resources": {"CPU": 4, "GPU": 2, "accelerator_type:H100": 1}, "max_workers": 2},
}
ON_SMALL_NODES = TINY | {
    "data": {"train": {"type": "tests.parts:Gradients", "count": 1}, "val": TINY["data"]["val"]},
    "resources": {"labels": {"market": "spot"}},
}
LR = "optimizers.generator.lr"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        folder = tmp_path_factory.mktemp("head")
        started = stack.enter_context(autoscaling_cluster(folder, NODE_TYPES, max_workers=2))
        stack.enter_context(session.connected(started.address))
        yield started


def worker_nodes():
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def running(folder, name):
    return statuses(folder, name).count("running")


def test_a_sweep_grows_the_cluster_shares_it_with_a_second_and_lets_it_shrink(
    cluster, tmp_path, raysr_command, mlflow_store
):
    from mlflow import MlflowClient

    def jobs():
        printed = raysr_command("jobs", "list", "--json", "--address", cluster.dashboard).out
        return {job["name"]: job for job in json.loads(printed)}

    def in_mlflow():
        experiment = mlflow.get_experiment_by_name("second")
        return experiment and {run.info.status for run in mlflow.search_runs([experiment.experiment_id])}

    hold = tmp_path / "hold"
    hold.touch()
    mlflow = MlflowClient(mlflow_store(tmp_path / "runs"))
    slow = {"generator": {"type": "tests.parts:Held", "hold": str(hold)}}
    slow["train"] = {"steps": 36, "batch_size": 2, "validate_every": 36}
    slow["tune"] = {"trials": 30, "scheduler": "none", "space": {LR: {"loguniform": [1e-4, 1e-2]}}}
    file = write_experiment(tmp_path, ON_SMALL_NODES | slow)
    tune = ("tune", file, "--address", cluster.address)
    assert worker_nodes() == []

    with Command(tmp_path, *tune, "name=first") as first:
        first.wait_for(lambda: running(tmp_path, "first") == 2)
        assert len(worker_nodes()) == 2 and "can start no node with a GPU" in first.output
        changes = ("name=second", "tune.trials=3", "tracking=true", "resources.gpus_per_worker=0")
        with Command(tmp_path, *tune, *changes) as second:
            second.wait_for(lambda: statuses(tmp_path, "second") == ["queued"])
            assert result_of(tmp_path, "second")["status"] == "queued"
            assert "second: queued" in raysr_command("status", tmp_path / "runs/second").out
            second.wait_for(lambda: in_mlflow() == {"SCHEDULED"})
            assert "the nodes that fit are in use" in second.output

            second.wait_for(lambda: len(jobs()) == 2)
            ours, theirs = jobs()["second"], jobs()["first"]
            assert (ours["status"], ours["holds"], ours["progress"]) == ("queued", "", "0/3 trials")
            assert ours["waits_for"] == "3 trial(s) of 1 worker(s) x (1 CPUs, 0 GPUs, market=spot)"
            assert (theirs["status"], theirs["holds"]) == ("running", "2 worker(s), 2 CPUs")
            assert ours["owner"] == theirs["owner"] == getpass.getuser()
            assert ours["waits_for"] in raysr_command("jobs", "--address", cluster.dashboard).out

            second.wait_for(lambda: running(tmp_path, "second") == running(tmp_path, "first") == 1)
            assert "another job is waiting" in first.output and len(statuses(tmp_path, "first")) < 30
            second.wait_for(lambda: in_mlflow() == {"RUNNING"})
            hold.unlink()
            second.expect(0)
        assert "infeasible" not in first.expect(0)
    assert (
        statuses(tmp_path, "first") == ["finished"] * 30 and statuses(tmp_path, "second") == ["finished"] * 3
    )
    assert "restart" not in first.output and in_mlflow() == {"FINISHED"}
    wait_until(lambda: worker_nodes() == [])


def test_a_range_starts_on_the_first_node_and_widens_as_far_as_the_cluster_grows(cluster, tmp_path):
    def resizes():
        return [
            (each["before"], each["workers"]) for t in result_of(tmp_path)["trials"] for each in t["resizes"]
        ]

    (tmp_path / "hold").touch()
    file = write_experiment(tmp_path, ON_SMALL_NODES)
    slow = (f"generator={{type: tests.parts:Held, hold: {tmp_path / 'hold'}, at: 1}}", "train.steps=100000")
    wide = ("resources.workers=[1, 4]", "resources.gpus_per_worker=0", "train.validate_every=50000")
    wait_until(lambda: worker_nodes() == [])
    with Command(tmp_path, "train", file, *slow, *wide, "--address", cluster.address) as command:
        assert command.wait_for(resizes)[0] == (1, 2) and len(worker_nodes()) == 2
        command.process.send_signal(signal.SIGTERM)
        command.expect(143)


@pytest.mark.parametrize(
    "asked",
    [
        "{workers: 4, cpus_per_worker: 1, gpus_per_worker: 0, labels: {market: spot}}",
        "{accelerator: B200, labels: null}",
    ],
)
def test_what_no_node_type_can_meet_ends_with_rays_reason(cluster, tmp_path, raysr_command, asked):
    file = write_experiment(tmp_path, ON_SMALL_NODES)
    said = raysr_command("train", file, f"resources={asked}", "--address", cluster.address, status=2).err
    assert "Ray says: No available node types can fulfill placement group requests" in said


def test_a_job_waits_while_nodes_of_another_type_fill_the_cluster(cluster, tmp_path):
    def capacity(*changes):
        return Scout("test", max_wait=25).capacity(experiment_from(tmp_path, TINY, *changes), {"t001": {}}, 1)

    with Scout("colleague").holding(Allocation(2, 1, 0, labels=(("market", "spot"),))):
        with pytest.raises(RunError, match="nodes of other types fill the cluster's `max_workers`"):
            capacity()
        with pytest.raises(Refused):
            capacity("resources.accelerator=B200")


def test_auto_waits_for_a_gpu_node_and_a_trial_takes_one_node_and_its_share_of_the_cpus(cluster, tmp_path):
    def allocation(*changes):
        experiment = experiment_from(tmp_path, TINY, "resources.workers=2", *changes)
        return Scout("test").capacity(experiment, {"t001": {}}, 1).allocation(experiment.config.resources)

    assert not ray.cluster_resources().get("GPU")
    assert allocation() == Allocation(workers=2, cpus=2, gpus=1)
    chosen = allocation("resources.accelerator=H100")
    with Scout("test").holding(chosen) as first, Scout("test").holding(chosen) as second:
        tables = [ray.util.placement_group_table(each.placement_group) for each in (first, second)]
        assert [len(set(table["bundles_to_node_id"].values())) for table in tables] == [1, 1]
        assert ray.cluster_resources()["GPU"] == 4


@pytest.mark.skipif(torch.cuda.is_available(), reason="the node's GPUs must be ones that Ray only counts")
def test_a_trial_reaches_the_node_with_its_accelerator(cluster, tmp_path, raysr_command):
    file = write_experiment(tmp_path, TINY | {"resources": {"accelerator": "H100"}})
    said = raysr_command("train", file, "--address", cluster.address, status=2).err
    assert "the GPU of the node" in said and "cannot be used" in said
