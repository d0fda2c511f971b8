"""What raysr reads from a real Ray about its room, and the choice of nodes on an embedded one."""

import time

import pytest
import ray

import raysr
from raysr.launch.backends.cluster import ray_internals
from raysr.launch.backends.cluster.backend import RayBackend
from raysr.launch.backends.cluster.jobs import board
from raysr.launch.backends.cluster.jobs.posting import Posting
from raysr.launch.backends.cluster.nodes import cluster_state, present_nodes
from raysr.launch.backends.cluster.room import ClusterRoom, Request, shortage_of
from raysr.launch.backends.local import LocalBackend
from raysr.launch.run import run
from raysr.sweep.resources import Allocation
from raysr.sweep.sharing import Claim
from raysr.system.signals import StopRequest
from raysr.views.status import RunStatus
from tests.commands.processes import statuses, wait_until
from tests.harness import experiment_from
from tests.parts import TINY
from tests.sweeps.parts import Interrupter

pytestmark = [pytest.mark.services, pytest.mark.usefixtures("shared_ray")]


def wait_for_free_cpus(count):
    wait_until(lambda: [node.free.cpus for node in cluster_state().nodes] == [count])


def test_the_room_counts_this_jobs_own_places_and_not_what_others_take():
    cpus = ray.cluster_resources()["CPU"]
    room, half = ClusterRoom(), Allocation(workers=1, cpus=cpus / 2, gpus=0)
    wait_for_free_cpus(cpus)
    room.ask_for([Allocation(workers=3, cpus=cpus / 2, gpus=0), half])
    try:
        wait_for_free_cpus(cpus / 2)
        assert [room.count(half, held=0) for _ in range(2)] == [2, 2]
        other = Request(half)
        wait_for_free_cpus(0)
        assert [room.count(half, held=0) for _ in range(2)] == [2, 1]
        behind = Request(half)
        assert not behind.is_placed() and shortage_of([behind]).cause == "the nodes that fit are in use"
        other.withdraw()
        wait_until(behind.is_placed)
        behind.withdraw()
    finally:
        room.ask_for([])
    wait_for_free_cpus(cpus)
    assert not ray_internals.has_autoscaler()


def test_ray_reads_memory_and_labels_as_raysr_does():
    ((name, node),) = present_nodes().items()
    for memory, selector in ((1, name), (1, f"!in(a, {name})"), (1, "!a"), (1, "a"), (0.5, name), (2, name)):
        worker = Allocation(1, 1, 0, int(node.memory * memory * 0.9), labels=(("ray.io/node-id", selector),))
        request = Request(worker)
        try:
            fits = bool(node.places(worker))
            assert request.placement_group.wait(60 if fits else 1) == fits
        finally:
            request.withdraw()


@pytest.mark.parametrize(("ages", "error"), [((1800, 5), "5 s ago"), ((1800,), None)])
def test_only_a_recent_failure_to_launch_is_blamed(monkeypatch, ages, error):
    status = ray_internals._cluster_status()
    for age in ages:
        failures = status.autoscaling_state.failed_instance_requests
        failures.add(reason=f"{age} s ago", failed_ts=int(time.time()) - age)
    monkeypatch.setattr(ray_internals, "_cluster_status", lambda: status)
    assert cluster_state().launch_error == error


def test_a_machine_that_is_not_the_node_asked_for_is_refused(tmp_path):
    file = experiment_from(tmp_path, TINY, "resources.labels.market=spot")
    with pytest.raises(raysr.InputError, match=r"resources.labels: .*market=spot.*labels=null"):
        raysr.run(file)


def test_the_claim_of_a_job_that_has_fallen_silent_or_cannot_be_read_counts_for_nothing():
    claim = Claim(Allocation(2, 1, 1, labels=(("market", "spot"),)), waiting=3, waited=70)
    live = Posting(name="theirs", owner="someone", progress="", claim=claim)
    silent = live.model_copy(update={"posted_at": live.posted_at - 3600})
    for key, text in {
        "live": live.model_dump_json(),
        "silent": silent.model_dump_json(),
        "odd": "{}",
    }.items():
        ray_internals.put_shared(key, text.encode())
    try:
        board.post("ours", "", claim)
        assert board.others() == [claim] and "silent" not in ray_internals.all_shared()
    finally:
        board.leave("ours", "")
        for key in ("live", "odd"):
            ray_internals.delete_shared(key)


def test_a_run_is_queued_while_its_check_waits_and_stays_as_it_was_if_that_gives_up(tmp_path):
    class Watcher(Interrupter):
        def notice(self, text):
            seen.append((text, RunStatus.read(file.run_folder).status))

    file = experiment_from(tmp_path, TINY, "resources={cpus_per_worker: 1, max_wait: 20s}")
    stop, seen = StopRequest(), []
    run(file, LocalBackend(), listeners=[Interrupter(stop, lambda trial, _: trial.steps)], stop=stop)
    before = (file.run_folder / "result.json").read()
    colleague = Request(Allocation(1, ray.cluster_resources()["CPU"], 0))
    try:
        wait_until(colleague.is_placed)
        with pytest.raises(raysr.RunError, match=r"within resources\.max_wait, 20 s: the nodes .* in use"):
            run(file, RayBackend(), listeners=[Watcher(stop, None)])
    finally:
        colleague.withdraw()
        board.leave("tiny", "")
    assert [status for text, status in seen if "the check of the run needs room" in text] == ["queued"]
    assert (file.run_folder / "result.json").read() == before and b'"interrupted"' in before


def test_a_worker_trains_with_its_memory_set_aside(tmp_path):
    raysr.run(experiment_from(tmp_path, TINY, "resources={memory: 123MB, labels: {market: '!spot'}}"))
    assert statuses(tmp_path) == ["finished"]
    bundles = [each["bundles"][0] for each in ray.util.placement_group_table().values()]
    assert 123e6 in [bundle.get("memory") for bundle in bundles]
