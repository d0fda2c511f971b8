"""What the state machine does about events that are hard to bring about for real."""

import dataclasses

import pytest

from raysr.launch.backends.cluster.early_stopping import EarlyStopper, NamedTrial
from raysr.launch.opening.folder import new_record
from raysr.records.reports import Ended, Failure, Saved, Started, Validated
from raysr.sweep import events as ev
from raysr.sweep.plan import plan_trials
from raysr.sweep.resources import Allocation, Capacity
from raysr.sweep.schedulers import TrialResults
from raysr.sweep.search import NoMoreProposals, Proposer
from raysr.sweep.state import Sweep
from raysr.sweep.waiting import Shortage
from raysr.system.heartbeat import Activity
from tests.harness import experiment_from
from tests.sweeps.parts import CLIMB, LR, rates

STARTED = Started(0, 16, 1, {}, "CPU", "fp32", "contiguous", 1, {}, {"images": "these"})
SCORED = Validated(4, {"grey/psnr": 20.0})
SAVED = Saved(4, {}, {}, SCORED, SCORED, {}, 0)
NO_ROOM = ev.Placement(Shortage(Allocation(1, 1, 0), "the nodes that fit are in use"))


class Machine:
    """A sweep of three trials, of which `at_once` have been handed to Tune and have begun."""

    def __init__(self, folder, *overrides, at_once=1, record=None, shared=False):
        experiment = experiment_from(folder, CLIMB | {"tune": {"space": rates(0.01, 0.02, 0.03)}}, *overrides)
        plan, self.now = plan_trials(experiment, sweep=True), 0
        self.sweep = Sweep(experiment, record or new_record(experiment, "sweep", plan), plan)
        self.send(
            ev.Start(Capacity(at_once, lambda asked: Allocation(asked.workers, 1, 0), shared=shared), True)
        )
        for _ in range(1 if shared else at_once):
            self.begin_next()

    def send(self, *events):
        return [action for event in events for action in self.sweep.handle(event, self.now)]

    def report(self, group, *reports):
        return self.send(*(ev.Reported(group, report) for report in reports))

    def begin_next(self):
        (added,) = self.send(ev.TrialWanted())
        return self.send(ev.Advance(added.trial))

    def wait(self, seconds, *events):
        actions = []
        for _ in range(seconds):
            self.now += 1
            actions += self.send(*events, ev.Tick())
        return actions

    @property
    def statuses(self):
        return [trial.status for trial in self.sweep.record.trials]


def of(kind, actions):
    return [action for action in actions if isinstance(action, kind)]


def test_a_trial_takes_the_group_that_is_ready_first(tmp_path):
    (job,) = of(ev.RunTrial, Machine(tmp_path, at_once=2).send(ev.GroupReady(1)))
    assert (job.group, job.trial) == (1, "t001")


def test_a_trial_that_asks_for_other_resources_gets_another_group(tmp_path):
    machine = Machine(tmp_path, "train.batch_size=2", "tune.space={resources.workers: {grid: [1, 2]}}")
    machine.send(ev.GroupReady(0), ev.Reported(0, Ended("finished")), ev.Release("t001"))
    assert machine.begin_next()[-2:] == [ev.RetireGroup(0), ev.StartGroup(1, Allocation(2, 1, 0))]


def test_groups_that_no_trial_will_need_are_retired(tmp_path):
    machine = Machine(tmp_path, at_once=3)
    machine.send(*map(ev.GroupReady, range(3)))
    assert of(ev.RetireGroup, machine.report(1, Ended("finished")) + machine.send(ev.Release("t002"))) == [
        ev.RetireGroup(1)
    ]


def test_restarts_are_bounded_and_counted_anew_after_a_checkpoint(tmp_path):
    machine = Machine(tmp_path, "resources.max_restarts=1")
    for group, reports in enumerate([[STARTED], [STARTED, SAVED], [STARTED, SAVED]]):
        assert machine.statuses == ["running"] and of(ev.RunTrial, machine.send(ev.GroupReady(group)))
        machine.report(group, *reports)
        machine.send(ev.GroupEnded(group, "killed"))
    assert machine.statuses == ["failed"] and "a worker died" in machine.sweep.trials["t001"].error


def test_the_answer_to_a_dead_workers_score_does_not_let_its_successor_go_on(tmp_path):
    machine = Machine(tmp_path)
    machine.send(ev.GroupReady(0))
    machine.report(0, STARTED, SCORED)
    assert machine.send(ev.GroupEnded(0, "killed")) == []
    assert machine.send(ev.Advance("t001")) == [ev.StartGroup(1, Allocation(1, 1, 0))]
    machine.send(ev.GroupReady(1))
    assert not of(ev.SendVerdict, machine.report(1, STARTED, SCORED))
    assert machine.send(ev.Advance("t001")) == [ev.SendVerdict(1, "continue")]


def test_a_trial_that_tune_loses_is_not_taken_for_stopped(tmp_path):
    machine = Machine(tmp_path)
    machine.send(ev.GroupReady(0), ev.Reported(0, STARTED))
    assert machine.send(ev.Release("t001", crashed=True)) == [ev.SendVerdict(0, "interrupt")]


def test_a_trial_that_tune_loses_in_mid_round_runs_again_before_the_round_is_judged(tmp_path):
    machine = Machine(tmp_path, "tune.scheduler=halving", at_once=3)
    machine.send(*map(ev.GroupReady, range(3)), ev.Release("t001", crashed=True))
    machine.report(0, STARTED, Ended("interrupted"))
    for group, name in ((1, "t002"), (2, "t003")):
        machine.report(group, STARTED, SCORED, SAVED, Ended("interrupted"))
        machine.send(ev.Release(name))
    assert machine.send(ev.TrialWanted()) == [ev.AddTrial("t001", {LR: 0.01})]
    assert machine.statuses == ["running"] * 3 and machine.sweep.dispatched == {"t001"}


def test_workers_that_cannot_start_end_the_run(tmp_path):
    machine = Machine(tmp_path, "resources.max_restarts=1")
    machine.send(ev.GroupEnded(0, "no torch"))
    assert machine.sweep.error is None
    machine.send(ev.GroupEnded(1, "no torch"))
    assert str(machine.sweep.error) == "the workers could not start: no torch"


@pytest.mark.parametrize("one_runs", [False, True])
def test_the_wait_for_nodes_is_bounded_only_while_nothing_runs(tmp_path, caplog, one_runs):
    machine = Machine(tmp_path, "resources.max_wait=60", at_once=2)
    machine.send(*[ev.GroupReady(0)] * one_runs)
    assert len(of(ev.CheckPlacement, machine.wait(60))) == 12
    machine.send(NO_ROOM)
    assert machine.sweep.error is None and f"{2 - one_runs} of 2 trial(s) have no room" in caplog.text
    machine.wait(1)
    machine.send(NO_ROOM)
    assert ("within resources.max_wait, 60 s" in str(machine.sweep.error)) != one_runs


def test_a_node_without_the_output_stops_the_sweep_and_fails_no_trial(tmp_path):
    machine = Machine(tmp_path, at_once=2)
    machine.send(ev.GroupReady(0), ev.GroupReady(1), ev.Reported(0, STARTED))
    actions = machine.report(1, Ended("failed", Failure("not mounted", "node", "output")))
    assert ev.SendVerdict(0, "interrupt") in actions and machine.statuses == ["running", "interrupted"]
    assert "output: not mounted" in str(machine.sweep.error)


def test_a_continued_sweep_stops_when_a_worker_finds_other_validation_images(tmp_path):
    first = Machine(tmp_path)
    first.send(ev.GroupReady(0))
    first.report(0, STARTED, SCORED, SAVED, Ended("finished"))
    machine = Machine(tmp_path, at_once=2, record=first.sweep.record)
    machine.send(ev.GroupReady(0), ev.GroupReady(1), ev.Reported(0, STARTED))
    assert machine.sweep.error is None
    machine.report(1, dataclasses.replace(STARTED, facts={"images": "others"}))
    assert "have changed" in str(machine.sweep.error) and machine.sweep.record.facts == STARTED.facts


@pytest.mark.parametrize("error", [NoMoreProposals(), ArithmeticError("the searcher's own")])
def test_a_searcher_can_run_out_and_its_error_lets_the_others_save(tmp_path, error):
    class Raising(Proposer):
        def propose(self, trial, drawn, running):
            raise error

    machine = Machine(tmp_path, f"tune.space={{{LR}: {{uniform: [0.01, 0.02]}}}}", "tune.scheduler=asha")
    machine.sweep.proposer = Raising()
    machine.send(ev.GroupReady(0), ev.Reported(0, STARTED))
    actions = machine.send(ev.TrialWanted())
    assert machine.sweep.exhausted
    if isinstance(error, NoMoreProposals):
        assert (actions, machine.sweep.record.planned_trials) == ([], 1)
    else:
        assert (actions, machine.sweep.error) == ([ev.SendVerdict(0, "interrupt")], error)


def test_a_late_starters_score_never_counts_at_an_earlier_step(tmp_path):
    experiment = Machine(tmp_path).sweep.experiment
    stopper = EarlyStopper(experiment.config.tune.scheduler, experiment.config.objectives())
    results = TrialResults(experiment, experiment, 1)

    def stopped_at(name, scores):
        validations = (Validated(step, {"grey/psnr": psnr}) for step, psnr in scores)
        return stopper.recall(NamedTrial(name), map(results.of, validations))

    stopped_at("early", [(4, 25)])
    stopped_at("late", [(8, 28), (12, 29)])
    assert stopped_at("better", [(4, 26)]) is None and stopped_at("worse", [(4, 24)]) == 4


WORKING, WAITING, STUCK = (
    Activity(True, "loop.py:1", False),
    Activity(False, "world.py:2", True),
    Activity(False, "mine.py:3", False),
)


def two_ranks(folder, *overrides):
    machine = Machine(folder, "resources={workers: 2, max_stall: 60}", "train.batch_size=2", *overrides)
    machine.send(ev.GroupReady(0), ev.Reported(0, STARTED))
    return machine


def beats(*activities):
    return [ev.Heartbeat(0, rank, each) for rank, each in enumerate(activities) if each]


@pytest.mark.parametrize(
    ("activities", "named"),
    [
        ((WAITING, None), "rank 1 does not answer;"),
        ((STUCK, WAITING), "rank 0 is stuck at mine.py:3;"),
        ((WAITING, WAITING), "rank 0 is stuck at world.py:2, rank 1 is stuck at world.py:2;"),
    ],
)
def test_a_stall_names_the_rank_and_replaces_the_workers(tmp_path, caplog, activities, named):
    machine = two_ranks(tmp_path)
    assert machine.wait(60, *beats(*activities)) == []
    assert machine.wait(1, *beats(*activities)) == [ev.KillGroup(0), ev.StartGroup(1, Allocation(2, 1, 0))]
    assert f"(resources.max_stall): {named} restart 1 of 3" in caplog.text
    assert machine.send(ev.GroupEnded(0, "killed")) == []


def test_one_ranks_long_work_a_wait_for_tune_and_a_suspended_driver_are_no_stall(tmp_path):
    machine = two_ranks(tmp_path)
    assert machine.wait(200, *beats(WORKING, WAITING)) == []
    machine.now += 3600
    assert machine.wait(1) == []
    machine.report(0, SCORED)
    assert machine.wait(200, *beats(STUCK, WAITING)) == []


def test_an_interrupt_ends_a_stalled_trial_without_a_restart(tmp_path):
    machine = two_ranks(tmp_path)
    machine.send(ev.Reported(0, SCORED), ev.Stop())
    actions = machine.wait(61)
    assert ev.KillGroup(0) in actions and not of(ev.StartGroup, actions)
    assert machine.statuses == ["interrupted"] and machine.sweep.idle


def test_workers_that_have_their_nodes_and_never_start_are_replaced(tmp_path):
    machine = Machine(tmp_path)
    assert not of(ev.KillGroup, machine.wait(1000, NO_ROOM))
    machine.send(ev.GroupPlaced(0))
    assert not of(ev.KillGroup, machine.wait(600))
    assert of(ev.KillGroup, machine.wait(5)) == [ev.KillGroup(0)]


def test_a_trial_that_has_lost_its_node_is_queued_for_another_whatever_ray_says(tmp_path):
    machine = Machine(tmp_path)
    machine.send(ev.GroupReady(0), ev.Reported(0, STARTED), ev.GroupEnded(0, "its node died"))
    machine.wait(600, ev.Placement(Shortage(Allocation(1, 1, 0), "no node type", hopeless=True)))
    assert (machine.sweep.error, machine.sweep.record.status, machine.statuses) == (
        None,
        "queued",
        ["queued"],
    )
    assert ev.ShowStatus() in machine.send(ev.GroupPlaced(1))
    assert (machine.sweep.record.status, machine.statuses) == ("running", ["running"])


def test_a_queued_run_that_is_stopped_or_killed_counts_as_interrupted(tmp_path):
    machine = Machine(tmp_path)
    machine.wait(10, NO_ROOM)
    killed = machine.sweep.record.model_copy(deep=True)
    machine.send(ev.Stop(), ev.End(failed=False))
    assert (killed.status, machine.sweep.record.status) == ("queued", "interrupted")
    experiment = machine.sweep.experiment
    Sweep(experiment, killed, plan_trials(experiment, sweep=True))
    assert machine.statuses == [killed.trials[0].status] == ["interrupted"]


def test_idle_workers_of_another_size_make_way_for_a_trial_that_waits(tmp_path):
    sizes = ("train.batch_size=2", "tune.space={resources.workers: {grid: [2, 1]}}")
    machine = Machine(tmp_path, *sizes, at_once=2, shared=True)
    machine.send(ev.GroupReady(1))
    assert machine.statuses == ["running"] and machine.send(ev.TrialWanted()) == []
    actions = machine.wait(20, ev.Placement(Shortage(Allocation(2, 1, 0), "in use")))
    assert of(ev.RetireGroup, actions) == [ev.RetireGroup(1)]
