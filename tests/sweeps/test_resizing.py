"""Trials that grow and shrink: single decisions, and whole sweeps in the simulation."""

from collections import Counter
from dataclasses import replace

import pytest

from raysr.errors import InputError
from raysr.launch.opening.folder import new_record
from raysr.records.reports import Ended, Failure, Logged, Saved, Validated
from raysr.records.result import RunRecord
from raysr.sweep import events as ev
from raysr.sweep.plan import plan_trials
from raysr.sweep.resizing import with_workers, worker_counts
from raysr.sweep.resources import Allocation, Capacity
from raysr.sweep.state import Sweep
from tests.commands.processes import ROOT
from tests.harness import experiment_from
from tests.sweeps.parts import CLIMB, LR, rates
from tests.sweeps.simulation import Gpus, Simulation, hours_of_asha
from tests.sweeps.test_state import STARTED, Machine, of

RANGE = ("resources.workers=[1, 8]", "train.batch_size=8")


class Cluster(Machine):
    """Trials of 10,000 steps with a range of workers. A group takes 10 s to start, and a trial 10 s more."""

    def __init__(self, folder, *overrides, room, most=None, trials=1, record=None):
        tune = {"space": rates(*(0.01 * n for n in range(1, trials + 1)))}
        longer = ("train.steps=10000", "train.validate_every=100")
        experiment = experiment_from(folder, CLIMB | {"tune": tune}, *RANGE, *longer, *overrides)
        plan, self.now, self.room = plan_trials(experiment, sweep=True), 0, room
        self.sweep = Sweep(experiment, record or new_record(experiment, "sweep", plan), plan)
        self.starting, self.jobs, self.told, self.asked = {}, {}, {}, 0
        self.send(ev.Start(Capacity(trials, lambda _: Allocation(1, 1, 1), room, most or room), True))
        for _ in range(trials):
            self.begin_next()

    def send(self, *events):
        actions = super().send(*events)
        assert self.sweep.error is None or self.sweep._stopping
        for action in actions:
            match action:
                case ev.StartGroup(group, allocation):
                    self.starting[group] = allocation.workers
                case ev.KillGroup(group):
                    self.starting.pop(group)
                case ev.RunTrial():
                    self.jobs[action.trial] = action
                case ev.SendVerdict(group, verdict):
                    self.told[next(n for n, job in self.jobs.items() if job.group == group)] = verdict
                case ev.AskForNodes(allocations):
                    self.asked = sum(each.workers for each in allocations)
                case ev.CheckRoom():
                    self.send(ev.Room(self.room))
        return actions

    def ready(self):
        self.wait(10)
        self.send(*(ev.GroupReady(group) for group in self.starting))
        self.starting = {}

    def start(self):
        """Those that were told to save do, and all get workers. Gives their workers and micro-batches."""
        for name in [name for name, verdict in self.told.items() if verdict == "interrupt"]:
            self.tell(name, Ended("interrupted"))
        self.told, before = {}, dict(self.jobs)
        self.ready()
        self.wait(10)
        for name, job in self.jobs.items():
            if job is not before.get(name):
                workers, step = job.experiment.config.resources.workers, self.sweep.trials[name].steps
                self.tell(name, replace(STARTED, step=step, steps=10000, workers=workers))
        configs = {name: job.experiment.config for name, job in self.jobs.items()}
        return {name: (each.resources.workers, each.train.accumulate) for name, each in configs.items()}

    def tell(self, name, *reports):
        return self.report(self.jobs[name].group, *reports)

    def train(self, seconds_a_step, step=50):
        for name in self.jobs:
            self.tell(name, *[Logged(step, {"speed/samples_per_second": 8 / seconds_a_step})] * 4)
        self.wait(6)

    def score(self, name, psnr):
        scored = Validated(100, {"grey/psnr": psnr})
        self.tell(
            name, scored, Saved(100, {"latest": "checkpoints/step-000000100.pt"}, {}, scored, scored, {}, 0)
        )

    def end(self, name):
        self.tell(name, Ended("finished"))
        del self.jobs[name]
        self.send(ev.Release(name))

    @property
    def resizes(self):
        return [(each.step, each.before, each.workers) for each in self.sweep.trials["t001"].resizes]


@pytest.mark.parametrize(
    ("changes", "counts"),
    [
        (["train.batch_size=12"], [1, 2, 3, 4, 6]),
        (["train.batch_size=4"], [1, 2, 4]),
        (["resources.workers=[2, 5]"], [2, 4]),
        (["resources.workers=4"], [4]),
    ],
)
def test_the_counts_are_those_that_divide_the_batch(tmp_path, changes, counts):
    assert worker_counts(experiment_from(tmp_path, CLIMB, *RANGE, *changes)) == counts


@pytest.mark.parametrize(
    ("accumulate", "first", "workers", "expected"),
    [(1, 6, 1, 6), (1, 6, 4, 3), (1, 3, 2, 2), (2, 3, 2, 3), (4, 1, 2, 2), (4, 1, 6, 1), (4, None, 6, 2)],
)
def test_a_micro_batch_is_never_larger_than_at_the_first_start(
    tmp_path, accumulate, first, workers, expected
):
    file = experiment_from(tmp_path, CLIMB, *RANGE, "train.batch_size=12", f"train.accumulate={accumulate}")
    config = with_workers(file, workers, first).config
    assert (config.resources.workers, config.train.accumulate) == (workers, expected)


def test_a_metric_loss_compares_as_many_samples_on_any_number_of_workers(tmp_path):
    changes = ("resources.workers=[1, 64]", "train.batch_size=32", "data.train.per_class=4")
    file = experiment_from(tmp_path, {"extends": str(ROOT / "experiments/metric.yml")}, *changes)
    assert worker_counts(file) == [1, 2, 4, 8]
    assert with_workers(file, 2, first=8).config.compared_batch == 32


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("resources.workers=[8, 1]", r"resources.workers: give a number, or the fewest and the most"),
        ("resources.workers=[1, 2, 4]", r"such as \[1, 8\]"),
        ("resources.workers=0", r"resources.workers: .* greater than or equal to 1"),
        ("resources.workers=[3, 8]", "cannot be split evenly among 3 worker"),
        ("resources.gpus_per_worker=0.5", "a fraction of a GPU needs `workers: 1`"),
        ("tune.space={resources.cpus_per_worker: {grid: [1, 2]}}", "cannot be swept while"),
    ],
)
def test_a_range_that_cannot_work_is_refused(tmp_path, change, said):
    with pytest.raises(InputError, match=said):
        experiment_from(tmp_path, CLIMB, *RANGE, change).check_sweep()


def test_the_most_promising_survivor_takes_a_freed_place(tmp_path):
    cluster = Cluster(tmp_path, room=3, trials=3)
    assert set(cluster.start().values()) == {(1, 1)}
    for name, psnr in {"t001": 20, "t002": 30, "t003": 10}.items():
        cluster.score(name, psnr)
        cluster.send(ev.Advance(name))
    cluster.train(1.0, step=150)
    assert "interrupt" not in cluster.told.values()
    cluster.end("t003")
    cluster.wait(2)
    assert cluster.start() == {"t001": (1, 1), "t002": (2, 1)}
    assert cluster.statuses == ["running", "running", "finished"]


def test_a_run_asks_for_nodes_widens_as_they_come_and_goes_on_without_a_lost_one(tmp_path):
    cluster = Cluster(tmp_path, room=2, most=6)
    assert cluster.start() == {"t001": (2, 1)}
    cluster.train(1.0)
    assert (cluster.asked, cluster.told) == (2, {})  # 6 workers would not divide the batch
    cluster.room = 4
    cluster.wait(6)
    assert cluster.asked == 0 and cluster.start() == {"t001": (4, 1)}
    cluster.train(0.6, step=90)
    cluster.send(ev.GroupEnded(cluster.jobs["t001"].group, "its node died"))
    cluster.room = 1
    assert cluster.start() == {"t001": (1, 2)}
    assert cluster.resizes == [(50, 2, 4), (90, 4, 1)] and cluster.sweep.trials["t001"].workers == 1

    stored = RunRecord.model_validate(cluster.sweep.record.model_dump())
    assert Cluster(tmp_path, room=1, record=stored).start() == {"t001": (1, 2)}


def test_a_run_that_waits_for_its_first_node_starts_on_all_of_it(tmp_path):
    cluster = Cluster(tmp_path, room=0, most=8)
    cluster.wait(60)
    cluster.room = 8
    assert cluster.start() == {"t001": (8, 1)} and cluster.resizes == []


@pytest.mark.parametrize(
    ("step", "changes", "widens"),
    [(9870, (), True), (9890, (), False), (50, ("tune.time_budget=100",), False)],
)
def test_a_resize_must_repay_its_cost(tmp_path, step, changes, widens):
    """Twice the workers save half of what is left, and that must be three times the 20 s of a restart."""
    cluster = Cluster(tmp_path, *changes, room=1, most=2)
    cluster.start()
    cluster.room = 2
    cluster.train(1.0, step=step)
    assert (cluster.told == {"t001": "interrupt"}) == widens


def test_a_trial_that_is_no_faster_gives_its_workers_back_for_good(tmp_path, caplog):
    cluster = Cluster(tmp_path, room=1, most=8)
    cluster.start()
    cluster.room = 2
    cluster.train(1.0)
    assert cluster.start() == {"t001": (2, 1)}
    cluster.train(0.98, step=60)
    assert cluster.start() == {"t001": (1, 1)} and "no faster on 2 workers than on 1" in caplog.text
    cluster.room = 8
    cluster.train(1.0, step=70)
    assert (cluster.told, cluster.asked) == ({}, 0) and cluster.resizes == [(50, 1, 2), (60, 2, 1)]


@pytest.mark.parametrize("fault", ["rehearsal", "network"])
def test_a_trial_that_cannot_start_wider_goes_on_as_it_was(tmp_path, caplog, fault):
    cluster = Cluster(tmp_path, "resources.max_restarts=0", room=1, most=2)
    cluster.start()
    cluster.room = 2
    cluster.train(1.0)
    cluster.tell("t001", Ended("interrupted"))
    cluster.told = {}
    if fault == "rehearsal":
        cluster.ready()
        failure = Ended("failed", Failure("batch norm needs two samples", "input"))
        cluster.send(ev.Reported(cluster.jobs["t001"].group, failure, group_survives=False))
    else:
        cluster.send(ev.GroupEnded(cluster.starting.popitem()[0], "no route"))
    assert cluster.start() == {"t001": (1, 1)} and "cannot use 2 workers, and takes 1" in caplog.text
    cluster.train(1.0, step=60)
    assert (cluster.sweep.error, cluster.statuses, cluster.told) == (None, ["running"], {})


def test_a_first_start_that_fails_is_tried_on_fewer_workers_down_to_the_fewest(tmp_path):
    cluster = Cluster(tmp_path, room=4, most=4)
    for workers in (4, 2, 1):
        ((group, _),) = [cluster.starting.popitem()]
        cluster.send(ev.GroupReady(group))
        assert cluster.jobs["t001"].experiment.config.resources.workers == workers
        failure = Ended("failed", Failure("needs two samples at a time", "input"))
        cluster.send(ev.Reported(group, failure, group_survives=False))
        cluster.send(ev.GroupEnded(group, "it failed"))
    assert cluster.statuses == ["failed"]


def test_a_callbacks_own_values_are_not_taken_for_a_speed(tmp_path):
    cluster = Cluster(tmp_path, room=1, most=2)
    cluster.start()
    cluster.train(1.0)
    cluster.send(ev.Reported(cluster.jobs["t001"].group, Logged(40, {"mine/value": 1.0})))
    assert (cluster.sweep.error, cluster.statuses) == (None, ["running"])


@pytest.mark.parametrize("verdict_first", [True, False])
def test_a_trial_that_is_stopped_in_the_midst_of_a_resize_trains_no_further(tmp_path, verdict_first):
    cluster = Cluster(tmp_path, room=1, most=2)
    cluster.start()
    cluster.room = 2
    cluster.train(1.0)
    cluster.score("t001", 10)
    events = [ev.Release("t001"), ev.Reported(cluster.jobs["t001"].group, Ended("interrupted"))]
    assert not of(ev.StartGroup, cluster.send(*events[:: 1 if verdict_first else -1]))
    assert cluster.statuses == ["stopped"] and cluster.sweep.idle


@pytest.mark.parametrize("scheduler", ["none", "halving", "asha"])
def test_resizes_and_kills_lose_no_step_and_repeat_none(tmp_path, scheduler):
    tune = {"scheduler": scheduler, "trials": 5, "space": {LR: {"loguniform": [1e-3, 4e-2]}}}
    longer = ("train.steps=64", "train.validate_every=16", "resources.max_restarts=99")
    file = experiment_from(tmp_path, CLIMB | {"tune": tune}, *RANGE, *longer)
    calm, seen = Simulation(file, at_once=4).run(), Counter()
    for seed in range(100):
        gpus = Gpus(4, step_seconds=2, turn_seconds=1)
        world = Simulation(file, at_once=4, seed=seed, kill_chance=0.003, gpus=gpus)
        record = world.run()
        assert record.status == "finished" and record.best_trial == calm.best_trial, f"seed {seed}"
        for trial, expected in zip(record.trials, calm.trials, strict=True):
            assert world.folders[trial.id].level == pytest.approx(trial.steps * trial.params[LR])
            assert trial.steps % 16 == 0 and (trial.steps == expected.steps or scheduler == "asha")
            seen["resizes"] += len(trial.resizes)
        seen += world.kills
        if min(seen["resizes"], seen["driver"], seen["worker"]) >= 5:
            return
    pytest.fail(f"too little happened: {seen}")


@pytest.mark.slow
def test_64_trials_on_64_gpus_end_at_least_twice_as_soon_with_a_range(tmp_path):
    fixed, ranged = (hours_of_asha(tmp_path, workers, grace=50) for workers in (1, [1, 8]))
    assert 4 < fixed < 4.2 and ranged < fixed / 2
