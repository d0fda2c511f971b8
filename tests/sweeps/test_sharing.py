"""Sweeps that grow a cluster of up to 8 nodes of 96 CPUs and 8 GPUs, and that share it."""

import math
from dataclasses import replace

import pytest

from raysr.errors import InputError, RunError
from raysr.sweep.resources import Allocation, NodeGroup
from raysr.sweep.sharing import Claim, Holding, fair_share, rivals_of
from raysr.sweep.waiting import ClusterState, Node, explain
from tests.harness import experiment_from
from tests.sweeps.cloud import BOOT_SECONDS, IDLE_SECONDS, NODE, WORKER, Cloud
from tests.sweeps.parts import CLIMB, LR

TRIAL_SECONDS = 16 * 30


@pytest.fixture
def sweep(tmp_path):
    def make(trials, *overrides):
        tune = {"trials": trials, "scheduler": "none", "space": {LR: {"loguniform": [1e-3, 4e-2]}}}
        return experiment_from(tmp_path, CLIMB | {"tune": tune}, "train.batch_size=128", *overrides)

    return make


def statuses(job):
    return [trial["status"] for trial in job.world.stored["trials"]]


def assert_finishes(cloud, *jobs):
    cloud.run(until=lambda: not cloud.jobs)
    for job in jobs:
        assert job.world.stored["status"] == "finished" and set(statuses(job)) == {"finished"}
        for trial in job.sweep.record.trials:  # no step was lost or repeated
            assert job.world.folders[trial.id].level == pytest.approx(trial.steps * trial.params[LR])


def test_a_sweep_grows_the_cluster_from_nothing_and_lets_it_shrink(sweep):
    cloud = Cloud()
    job = cloud.submit(sweep(70))
    cloud.run(BOOT_SECONDS / 2)
    assert (len(cloud.nodes), job.world.stored["status"], statuses(job)) == (8, "queued", ["queued"])
    cloud.run(BOOT_SECONDS)
    assert (job.held, job.world.stored["status"], statuses(job)) == (64, "running", ["running"] * 64)
    cloud.run(until=lambda: statuses(job).count("finished") == 64)
    cloud.run(IDLE_SECONDS + 20)
    assert job.held == 6 and not cloud.pending and len(cloud.nodes) <= 6
    assert_finishes(cloud, job)
    cloud.run(IDLE_SECONDS + 4)
    assert cloud.nodes == []


def test_it_starts_on_the_first_node_and_asks_for_no_more_than_it_can_use(sweep):
    cloud = Cloud(most_nodes=1)
    job = cloud.submit(sweep(20))
    cloud.run(BOOT_SECONDS + 60)
    assert statuses(job) == ["running"] * 8 and len(cloud.pending) == 12
    cloud.most_nodes = 8
    cloud.run(BOOT_SECONDS + 60)
    assert statuses(job) == ["running"] * 20 and len(cloud.nodes) == 3


def test_a_range_widens_as_far_as_the_cluster_grows(sweep):
    cloud = Cloud(most_nodes=3)
    job = cloud.submit(sweep(1, "resources.workers=[1, 64]", "train.steps=2000", "train.validate_every=100"))
    cloud.run(1500)
    assert job.sweep.record.trials[0].workers == job.held == 16 and len(cloud.nodes) == 2
    assert_finishes(cloud, job)


def test_more_than_the_cluster_can_grow_to_ends_with_the_refusal(sweep):
    cloud = Cloud()
    job = cloud.submit(sweep(2, "resources.workers=128"))
    with pytest.raises(InputError, match=r"needs 128 worker.*Ray says: No available node types"):
        cloud.run(60)
    assert job.world.stored["status"] == "failed" and cloud.nodes == []


def behind(sweep, trials, first=(), second=()):
    """A second sweep comes when the first has both nodes."""
    cloud = Cloud(most_nodes=2)
    one = cloud.submit(sweep(trials, *first))
    cloud.run(BOOT_SECONDS + 60)
    assert one.held == 16
    return cloud, one, cloud.submit(sweep(12, *second))


def test_a_job_waits_behind_another_for_hours_unless_it_has_a_limit(sweep, caplog):
    long = ("train.steps=4000", "train.validate_every=400", "resources.workers=16")
    cloud, first, second = behind(sweep, 1, long)
    cloud.run(7000)
    assert (second.world.stored["status"], statuses(second)) == ("queued", ["queued"])
    assert "for 80 minutes: 12 of 12 trial(s) have no room" in caplog.text and "are in use" in caplog.text
    assert_finishes(cloud, first, second)

    cloud, *_ = behind(sweep, 16, second=["resources.max_wait=90"])
    with pytest.raises(RunError, match=r"within resources\.max_wait, 90 s: the nodes that fit are in use"):
        cloud.run(120)


def test_a_sweep_gives_up_half_as_its_trials_end_and_takes_it_back_later(sweep):
    cloud, first, second = behind(sweep, 100)
    cloud.run(TRIAL_SECONDS / 2)
    assert (first.held, second.held) == (16, 0)
    cloud.run(TRIAL_SECONDS / 2 + 60)
    assert (first.held, second.held) == (8, 8)
    cloud.run(until=lambda: second not in cloud.jobs)
    cloud.run(30)
    assert first.held == 16 and "queued" in second.seen_statuses
    assert_finishes(cloud, first, second)


def test_places_are_kept_free_until_a_wide_trial_of_the_other_job_fits(sweep):
    cloud, first, second = behind(sweep, 100, second=["resources.workers=8"])
    cloud.run(TRIAL_SECONDS + 60)
    assert first.held == second.held == 8
    assert_finishes(cloud, first, second)


def test_a_widened_trial_narrows_for_a_job_that_waits(sweep):
    cloud = Cloud(most_nodes=1)
    wide = cloud.submit(sweep(1, "resources.workers=[1, 8]", "train.steps=2000", "train.validate_every=100"))
    cloud.run(until=lambda: wide.sweep.record.trials and wide.sweep.record.trials[0].workers == 8)
    other = cloud.submit(sweep(8))
    cloud.run(200)
    assert (wide.held, other.held) == (4, 4)
    assert_finishes(cloud, wide, other)
    assert [resize.workers for resize in wide.sweep.record.trials[0].resizes][-1] == 8


def test_a_trial_does_not_widen_where_a_waiting_job_would_take_its_nodes(sweep):
    cloud = Cloud(most_nodes=1)
    short = cloud.submit(sweep(4))
    cloud.run(until=lambda: short.held)
    wide = cloud.submit(sweep(1, "resources.workers=[4, 8]", "train.steps=400", "train.validate_every=100"))
    cloud.run(30)
    whole = cloud.submit(sweep(1, "resources.workers=8"))
    cloud.run(until=lambda: short not in cloud.jobs)
    cloud.run(200)
    assert (wide.held, whole.held) == (4, 0)
    assert_finishes(cloud, short, wide, whole)


@pytest.mark.parametrize("scheduler", ["halving", "pbt"])
def test_sweeps_in_rounds_share_too(sweep, scheduler):
    cloud, first, second = behind(sweep, 40, [f"tune.scheduler={scheduler}"], [f"tune.scheduler={scheduler}"])
    cloud.run(until=lambda: second.held)
    assert first in cloud.jobs
    cloud.run(until=lambda: not cloud.jobs)
    assert first.world.stored["status"] == second.world.stored["status"] == "finished"


def holding(workers, need=WORKER, **waiting):
    return Claim(need, Holding.of([replace(need, workers=workers)]), **waiting)


FULL = [Node(NODE, NodeGroup(0, 0))] * 8
OVERDUE = {"waiting": 64, "waited": 60}


@pytest.mark.parametrize(
    ("own", "others", "share"),
    [
        (64, [holding(0, waiting=64, waited=59)], math.inf),
        (64, [holding(0, **OVERDUE)], 32),
        (64, [holding(0, waiting=3, waited=60)], 61),
        (64, [holding(0, **OVERDUE)] * 2, 22),
        (32, [holding(32, **OVERDUE)], math.inf),
        (10, [holding(54, **OVERDUE)], math.inf),
        (60, [holding(4), holding(0, **OVERDUE)], 30),
        (64, [holding(0, replace(WORKER, workers=48), **OVERDUE)], 16),
        (64, [holding(0, replace(WORKER, workers=64), **OVERDUE)], math.inf),
        (64, [holding(0, replace(WORKER, accelerator="B200"), **OVERDUE)], math.inf),
        (64, [holding(0, Allocation(1, cpus=24, gpus=0), waiting=2, waited=60)], 60),
    ],
)
def test_shares_worked_by_hand(own, others, share):
    assert fair_share(holding(own), rivals_of(holding(own), others, FULL), FULL) == share


def test_cpus_are_not_given_up_for_a_job_that_lacks_only_gpus():
    nodes, core = [Node(NODE, NodeGroup(cpus=16, gpus=0))], Allocation(1, cpus=1, gpus=0)
    others = [holding(8, Allocation(1, cpus=1, gpus=1)), holding(0, **OVERDUE)]
    assert fair_share(holding(72, core), others, nodes) == 72


@pytest.mark.parametrize(
    ("cluster", "hopeless", "cause"),
    [
        (ClusterState([]), True, "refused"),
        (ClusterState([Node(NODE, NODE)]), True, "refused"),
        (ClusterState([Node(NodeGroup(8, 0), NodeGroup(0, 0))]), True, "refused"),
        (ClusterState(FULL), False, "the nodes that fit are in use"),
        (ClusterState([], starting=True), False, "nodes are starting"),
        (ClusterState([], launch_error="quota"), False, "Ray cannot start a node: quota"),
    ],
)
def test_a_refusal_counts_only_where_other_work_cannot_be_its_cause(cluster, hopeless, cause):
    found = explain(replace(WORKER, workers=16), cluster, "refused")
    assert (found.hopeless, found.cause) == (hopeless, cause)


@pytest.mark.parametrize(
    ("others", "node_type", "hopeless"),
    [
        (1, replace(NODE, count=2), False),
        (0, replace(NODE, count=2), True),
        (1, NODE, True),
        (1, NodeGroup(96, 0, count=9), True),
    ],
)
def test_a_job_waits_if_a_node_type_fits_and_others_fill_the_cluster(others, node_type, hopeless):
    cluster = ClusterState([Node(NodeGroup(8, 0), NodeGroup(0, 0))] * (1 + others))
    assert explain(replace(WORKER, workers=16), cluster, "refused", lambda: [node_type]).hopeless == hopeless
