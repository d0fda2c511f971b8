"""However a worker group ends, its processes go and its resources are free. The driver stays connected."""

import logging
import signal
import threading
import time

import psutil
import pytest
import ray
from ray.util.placement_group import PlacementGroup

from raysr.launch.backends.cluster import session, worker_group
from raysr.launch.backends.cluster.queues import DRIVER, MessageQueues
from raysr.sweep.resources import Allocation
from tests.commands.processes import Command, wait_until
from tests.harness import write_experiment
from tests.styles.toy import LINE

pytestmark = pytest.mark.services

EVERYTHING = Allocation(workers=1, cpus=2, gpus=1)


@pytest.fixture(scope="module")
def queues():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2, "GPU": 1}')
        with session.connected(None):
            yield MessageQueues.start()


@pytest.fixture
def start(queues, tmp_path, monkeypatch):
    """Starts a group whose workers each start a child, and then wait: rank 0 of two, in a collective."""

    def serve(settings):
        import os
        import subprocess

        from ray import train

        child = subprocess.Popen(["sleep", "600"])
        context = train.get_context()
        settings["queues"].put("pids", (context.get_world_rank(), os.getpid(), child.pid))
        if context.get_world_rank() < context.get_world_size() - 1:
            import torch

            torch.distributed.barrier()
        time.sleep(600)

    monkeypatch.setattr(worker_group, "_serve", serve)

    def start(allocation):
        placed = ray.util.placement_group([allocation.bundle] * allocation.workers)
        return worker_group.WorkerGroup(7, allocation, placed, queues, str(tmp_path))

    return start


def processes_of(group, queues):
    """Each rank's worker and its child."""
    ranks = []
    while len(ranks) < group.allocation.workers:
        ranks += queues.take("pids", 1)
        assert queues.take(DRIVER, 0) == []
    return [psutil.Process(pid) for _, *pids in sorted(ranks) for pid in pids]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def placement_states():
    return {each["state"] for each in ray.util.placement_group_table().values()}


def assert_ends(queues, processes):
    (ended,) = queues.take(DRIVER, 120)
    assert ended.error and ended == worker_group.GroupEnded(7, ended.error)
    wait_until(lambda: not any(map(is_alive, processes)), 60)
    wait_until(lambda: [ray.available_resources().get(name) for name in ("CPU", "GPU")] == [2, 1], 60)
    assert placement_states() == {"REMOVED"}


def test_kill_ends_frozen_processes_and_a_rank_that_waits_for_them(start, queues):
    group = start(Allocation(workers=2, cpus=1, gpus=0))
    processes = processes_of(group, queues)
    for process in processes[2:]:
        process.suspend()
    group.kill()
    assert_ends(queues, processes)


def test_the_gpu_is_freed_when_the_controller_fails_and_a_killed_group_stops_waiting_for_it(
    start, queues, monkeypatch
):
    processes = processes_of(start(EVERYTHING), queues)
    waiting = start(EVERYTHING)
    wait_until(lambda: "PENDING" in placement_states())
    waiting.kill()
    assert len(queues.take(DRIVER, 120)) == 1
    assert placement_states() - {"REMOVED"} == {"CREATED"} and all(map(is_alive, processes))
    monkeypatch.setattr(worker_group, "_POLL_SECONDS", "no number")
    assert_ends(queues, processes)


def test_a_group_has_no_process_but_its_workers_and_leaves_the_drivers_logging_alone(start, queues):
    def actors():
        family = filter(is_alive, psutil.Process().children(recursive=True))
        titles = [each.cmdline()[0].split(".")[0].strip() for each in family]
        rays_own = ("ray::IDLE", "ray::DashboardAgent", "ray::RuntimeEnvAgent")
        return sorted(title for title in titles if title.startswith("ray::") and title not in rays_own)

    handlers = list(logging.getLogger().handlers)
    group = start(EVERYTHING)
    processes = processes_of(group, queues)
    assert actors() == ["ray::RayTrainWorker", "ray::_Queues"]
    assert logging.getLogger().handlers == handlers
    processes[0].kill()
    processes[1].kill()
    assert_ends(queues, processes)


def test_a_group_can_be_killed_as_it_starts(start, queues):
    start(EVERYTHING).kill()
    assert len(queues.take(DRIVER, 120)) == 1
    assert placement_states() <= {"REMOVED"}


def test_a_group_can_be_killed_between_finding_its_room_and_asking_for_its_workers(
    start, queues, monkeypatch
):
    placed, wait = threading.Event(), PlacementGroup.wait

    def wait_until_removed(placement_group, seconds):
        wait(placement_group, seconds)
        placed.set()
        wait_until(lambda: placement_states() == {"REMOVED"})
        time.sleep(0.5)  # for the node to hear of it
        return True

    monkeypatch.setattr(PlacementGroup, "wait", wait_until_removed)
    group = start(EVERYTHING)
    assert placed.wait(60)
    group.kill()
    assert len(queues.take(DRIVER, 20)) == 1


def test_a_killed_driver_leaves_nothing_on_a_cluster_that_goes_on(queues, tmp_path):
    tune = {"space": {"slope": {"grid": [1.0, 2.0]}}, "scheduler": "none"}
    train = {"steps": 10**7, "batch_size": 8}
    values = LINE | {"tracking": False, "tune": tune, "train": train, "resources": {"gpus_per_worker": 0}}
    address = ray.get_runtime_context().gcs_address
    with Command(tmp_path, "tune", write_experiment(tmp_path, values), "--address", address) as command:
        wait_until(lambda: "parameters" in command.output or command.process.poll() is not None)
        assert "CREATED" in placement_states(), command.output
        children = psutil.Process().children(recursive=True)
        workers = [each for each in children if "ray::RayTrainWorker" in " ".join(each.cmdline())]
        assert workers
        psutil.Process(command.process.pid).kill()
        assert psutil.wait_procs(workers, 120)[1] == []
        wait_until(lambda: placement_states() == {"REMOVED"} and ray.available_resources().get("CPU") == 2)


WITH_A_FROZEN_WORKER = """
import os, subprocess, sys, psutil, ray
from raysr.launch.backends.cluster import session

@ray.remote
def pids():
    orphan = subprocess.check_output("nohup sleep 600 >/dev/null 2>&1 & echo $!", shell=True)
    return os.getpid(), int(orphan)

with session.connected(None):
    for pid in ray.get(pids.remote()):
        psutil.Process(pid).suspend()
    if sys.argv[1] == "killed":
        psutil.Process().kill()
"""


@pytest.mark.parametrize(("ending", "status"), [("returns", 0), ("killed", -signal.SIGKILL)])
def test_an_embedded_ray_leaves_no_frozen_process(tmp_path, ending, status):
    with Command(tmp_path, ending, launcher=("-c", WITH_A_FROZEN_WORKER)) as command:
        command.expect(status)
        wait_until(lambda: command.family() == [], 30)
