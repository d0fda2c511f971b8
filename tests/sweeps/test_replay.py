"""The benchmark of searches, which replays recorded learning curves."""

import pytest

from benchmarks.search import images
from benchmarks.search.__main__ import main
from benchmarks.search.contenders import CONTENDERS, contender
from benchmarks.search.curves import DESIGN, HELD_OUT, Task
from benchmarks.search.outcome import Outcome
from benchmarks.search.real import real_sweep
from benchmarks.search.replay import Replay, Unvaried
from benchmarks.search.tables import expected_cost


def replayed(task, name, trials, workers=1):
    search = contender(name)
    replay = Replay(task, search, Unvaried(task, search, trials), workers)
    replay.run()
    return replay


def test_every_contender_runs_on_every_task(capsys):
    main(
        [
            "--all",
            "--workers",
            "4",
            "--trials",
            "12",
            "--seeds",
            "2",
            "--whole-trials",
            "12",
            "--whole-seeds",
            "1",
        ]
    )
    printed = capsys.readouterr().out
    assert f"| Task | Workers | {' | '.join(CONTENDERS)} |" in printed
    assert all(printed.count(f"| {task} | 4 |") == 2 for task in DESIGN + HELD_OUT)


def test_without_a_scheduler_a_goal_costs_the_trials_up_to_the_first_that_reaches_it():
    task = Task("gan")  # which gives its last weights, so a trial that has not finished cannot lead
    replay = replayed(task, "asha+tune.scheduler=none", trials=64)
    finals = [task.finals[task.nearest(trial.params)] for trial in replay.sweep.record.trials]
    first = next(number for number, final in enumerate(finals, 1) if final >= task.goals[0])
    assert first > 1
    assert replay.outcome.reached[0] == (320 * first, 320 * first)
    assert (replay.outcome.steps, replay.outcome.score) == (320 * 64, max(finals))


def test_workers_share_the_time_and_not_the_steps():
    outcome = replayed(Task("pixel"), "asha+tune.scheduler=none", trials=6, workers=4).outcome
    assert (outcome.steps, outcome.time) == (6 * 320, 2 * 320)


def test_a_sweep_that_misses_the_goal_adds_its_steps_and_no_success():
    outcomes = [Outcome(900, reached={0: (100, 0)}), Outcome(900, reached={0: (300, 0)}), Outcome(1000)]
    assert expected_cost(outcomes, 0)[0] == (100 + 300 + 1000) / 2


@pytest.mark.slow
def test_a_real_sweep_of_recorded_settings_goes_as_its_replay(shared, tmp_path):
    task = Task("pixel")
    images.prepare(shared / "data", tmp_path)
    real = real_sweep(task, contender("default"), tmp_path, trials=5, seed=0, nearest=True).record
    replay = replayed(task, "default", trials=5).sweep.record
    assert [trial.steps for trial in real.trials] == [trial.steps for trial in replay.trials]
    assert real.steps < 5 * 320
    assert real.best_trial == replay.best_trial
    assert real.best.score == pytest.approx(replay.best.score, abs=0.05)  # processors round differently
