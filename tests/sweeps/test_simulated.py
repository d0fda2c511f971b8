"""The state machine, with every scheduler, through kills and at a size that no test could run for real."""

import sys
from collections import Counter

import pytest

from raysr.records.reports import Saved
from tests.harness import experiment_from
from tests.sweeps.parts import CLIMB, LR, rates
from tests.sweeps.simulation import Command, Simulation

RANGE = {LR: {"loguniform": [1e-3, 4e-2]}}


def experiment(folder, tune, *overrides):
    return experiment_from(folder, CLIMB | {"tune": tune, "resources": {"max_restarts": 99}}, *overrides)


def outcomes(record):
    return [(trial.status, trial.steps) for trial in record.trials]


def at_save(name):
    return lambda trial, report: trial.id == name and isinstance(report, Saved)


def summary(world, record):
    kept = {"status", "steps", "params", "best", "last", "lineage"}
    return [(trial.model_dump(include=kept), world.folders[trial.id]) for trial in record.trials]


@pytest.mark.parametrize("scheduler", ["none", "halving", "pbt"])
def test_a_sweep_ends_as_an_undisturbed_one_through_250_kills(tmp_path, scheduler):
    file = experiment(tmp_path, {"scheduler": scheduler, "trials": 8, "space": RANGE})
    calm = Simulation(file)
    expected, kills, seed = summary(calm, calm.run()), Counter(), 0
    while kills.total() < 250:
        world = Simulation(file, at_once=1 + seed % 5, seed=seed, kill_chance=0.02)
        record = world.run()
        assert record.status == "finished" and summary(world, record) == expected, f"seed {seed}"
        kills, seed = kills + world.kills, seed + 1
    assert min(kills["driver"], kills["worker"]) > 25


def test_asha_loses_no_trial_and_never_stops_the_best_through_250_kills(tmp_path):
    file = experiment(tmp_path, {"scheduler": "asha", "trials": 8, "space": RANGE})
    kills, seed, stopped = Counter(), 0, 0
    while kills.total() < 250:
        world = Simulation(file, at_once=1 + seed % 5, seed=seed, kill_chance=0.02)
        record = world.run()
        assert record.status == "finished" and len(record.trials) == 8
        for trial in record.trials:
            assert world.folders[trial.id].saves == list(range(4, trial.steps + 1, 4)), f"seed {seed}"
            assert trial.last["psnr"] == pytest.approx(trial.steps * trial.params[LR])
            assert trial.status == ("finished" if trial.steps == 16 else "stopped")
        fastest = max(record.trials, key=lambda trial: trial.params[LR])
        assert (record.best_trial, fastest.steps) == (fastest.id, 16)
        stopped += sum(trial.status == "stopped" for trial in record.trials)
        kills, seed = kills + world.kills, seed + 1
    assert stopped > seed and min(kills["driver"], kills["worker"]) > 25


class Counted(Command):
    """Counts the lines that the state machine runs for each event, by how many trials have begun."""

    def __init__(self, world):
        super().__init__(world)
        self.lines, self.events, self.started = Counter(), Counter(), Counter()
        self.handle, self.sweep.handle = self.sweep.handle, self.counting

    def counting(self, event, now):
        window = len(self.sweep.trials) // 100
        if window not in (5, 18):
            return self.handle(event, now)

        def count(frame, kind, argument):
            self.lines[window] += 1
            return count

        self.events[window] += 1
        before = sys.gettrace()
        sys.settrace(count)
        try:
            return self.handle(event, now)
        finally:
            sys.settrace(before)

    def save(self, patience=None, trials=None):
        """Writing the record is the driver's cost, which `make bench-driver` measures."""

    def stored_params(self, name):
        self.started[name] += 1
        return self.sweep.trials[name].params


@pytest.mark.slow
def test_an_event_costs_as_little_at_trial_1800_as_at_trial_500_with_256_at_once(tmp_path):
    world = Simulation(
        experiment(tmp_path, {"scheduler": "asha", "trials": 2000, "space": RANGE}), at_once=256
    )
    command = Counted(world)
    record = command.run()
    assert record.status == "finished" and all(trial.done for trial in record.trials)
    assert len(command.started) == 2000 and set(command.started.values()) == {1}
    assert command.most_at_once == len(command.mail) == 256
    early, late = (command.lines[window] / command.events[window] for window in (5, 18))
    assert late < 1.25 * early


def test_asha_judges_a_continued_sweep_by_the_trials_before_the_interrupt(tmp_path):
    world = Simulation(experiment(tmp_path, {"space": rates(0.04, 0.01)}))
    first = world.run(interrupt_when=lambda trial, report: trial.id == "t002")
    assert [trial.status for trial in first.trials] == ["finished", "interrupted"]
    assert outcomes(world.run()) == [("finished", 16), ("stopped", 4)]


def test_the_median_rule_stops_a_trial_below_the_others_also_after_an_interrupt(tmp_path):
    tune = {"scheduler": "median", "space": rates(0.02, 0.03, 0.04, 0.005, 0.045)}
    world = Simulation(experiment(tmp_path, tune))
    assert world.run(interrupt_when=at_save("t003")).status == "interrupted"
    assert outcomes(world.run()) == [("finished", 16)] * 3 + [("stopped", 4), ("finished", 16)]


def test_halving_sees_every_trial_before_it_stops_any(tmp_path):
    # In this order each trial is the best so far, so ASHA would stop none.
    world = Simulation(experiment(tmp_path, {"scheduler": "halving", "space": rates(0.01, 0.02, 0.03, 0.04)}))
    world.run(interrupt_when=lambda trial, report: trial.id == "t003" and trial.steps > 4)
    assert outcomes(world.run()) == [("stopped", 4), ("stopped", 4), ("stopped", 8), ("finished", 16)]


def test_no_trial_is_judged_before_its_late_loss_has_begun(tmp_path):
    file = experiment(tmp_path, {"space": rates(0.02, 0.001)}, "losses.late={type: l1, after: 9}")
    assert outcomes(Simulation(file).run()) == [("finished", 16), ("stopped", 12)]


def test_a_resumed_optuna_study_remembers_its_trials(tmp_path):
    tune = {"search": "optuna", "scheduler": "none", "trials": 8, "space": {LR: {"uniform": [1e-3, 4e-2]}}}
    whole, broken = (Simulation(experiment(tmp_path, tune)) for _ in range(2))
    tried = [trial.params[LR] for trial in whole.run().trials]
    assert len(broken.run(interrupt_when=at_save("t006")).trials) == 6
    assert [trial.params[LR] for trial in broken.run().trials] == tried
    # Higher is better. Its first proposal, and its first after the interrupt, pass all four that were drawn.
    assert tried[0] == 0.01 and min(tried[4], tried[6]) > max(tried[:4])


def test_a_target_ends_the_sweep_and_a_higher_one_continues_it(tmp_path):
    tune = {"target": 0.45, "space": rates(0.01, 0.04, 0.045)}
    world = Simulation(experiment(tmp_path, tune))
    record = world.run()
    assert outcomes(record) == [("finished", 16), ("stopped", 12)]
    assert (record.status, record.ended_by, record.best_trial) == ("finished", "target", "t002")
    assert world.run().trials == record.trials
    world.experiment = Simulation(experiment(tmp_path, tune | {"target": 99})).experiment
    assert outcomes(world.run()) == [("finished", 16)] * 3


def test_the_time_budget_saves_ends_and_counts_earlier_commands(tmp_path):
    tune = {"time_budget": "2s", "scheduler": "none", "space": rates(1e-7, 2e-7)}
    world = Simulation(experiment(tmp_path, tune, "train.steps=1e7", "train.validate_every=50"))
    assert 0.5 < world.run(interrupt_when=at_save("t001")).seconds < 1.5
    world.now += 1000
    record = world.run()
    (trial,) = record.trials
    assert (record.status, trial.status, trial.stopped_by) == ("finished", "stopped", "time_budget")
    assert trial.steps == world.folders["t001"].step and 2 <= record.seconds < 2.2
    assert world.run().trials == record.trials


def test_the_step_budget_counts_all_trials(tmp_path):
    tune = {"step_budget": 24, "keep_checkpoints": 0, "space": rates(0.01, 0.02, 0.03)}
    record = Simulation(experiment(tmp_path, tune)).run()
    assert [trial.pruned for trial in record.trials] == [True, False]  # the second can go on
    assert outcomes(record) == [("finished", 16), ("stopped", 8)] and record.ended_by == "step_budget"
