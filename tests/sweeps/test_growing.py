"""Sweeps whose space or seeds change between commands: every point runs once."""

import itertools
import json
import random
from collections import Counter

import pytest

import raysr
from raysr.errors import InputError
from raysr.launch.opening.defaults import as_begun
from raysr.launch.opening.folder import open_record
from raysr.records.reports import Ended, Saved, Validated
from raysr.records.result import RunRecord
from raysr.sweep import events as ev
from raysr.sweep.resources import Allocation, Capacity
from raysr.sweep.schedulers import checked_plan
from raysr.sweep.state import Sweep
from raysr.views.report.exports import trial_rows
from raysr.views.trial_table import trial_text
from tests.harness import experiment_from
from tests.parts import TINY
from tests.released.scenarios import copy_project, inside
from tests.sweeps.parts import LR, outcomes, rates, sweep

WIDTH, LOSS, ACTIVATION = "generator.num_feat", "losses.pixel.type", "generator.act_type"


@pytest.fixture
def no_charts(monkeypatch):
    monkeypatch.setattr("raysr.views.report.reporter.report_html", lambda study: None)


def trained_with(experiment):
    """What a worker would train, read from its validated file and not from the trial's record."""
    config = experiment.config
    return {
        WIDTH: config.generator.arguments["num_feat"],
        ACTIVATION: config.generator.arguments.get("act_type", "prelu"),
        LOSS: config.losses["pixel"].type,
        LR: config.optimizers.generator.lr,
        "train.ema": config.train.ema,
        "seed": config.seed,
    }


class Study:
    """A real run folder and the real state machine. A trial ends as it starts, and its score is its width."""

    def __init__(self, folder):
        self.folder = folder
        self.ran = {}
        """The file of each trial that has run."""

    def run(self, space, *overrides, most=None, accept=True, **tune):
        """The ids of the trials that this command has run. It is interrupted after `most`."""
        experiment = experiment_from(self.folder, TINY | {"tune": {"space": space} | tune}, *overrides)
        plan = checked_plan(experiment, sweep=True)
        opening = open_record(experiment, "sweep", plan, accept_changes=accept, resume_from=None)
        opening.write(experiment)
        machine, begun = Sweep(experiment, opening.record, opening.plan), []

        def send(*events):
            return [action for event in events for action in machine.handle(event, 0)]

        send(ev.Start(Capacity(1, lambda _: Allocation(1, 1, 0)), False), ev.GroupReady(0))
        while not machine.exhausted and len(begun) != most:
            (added,) = send(ev.TrialWanted())
            (job,) = (each for each in send(ev.Advance(added.trial)) if isinstance(each, ev.RunTrial))
            assert job.trial not in self.ran, f"{job.trial} is run again"
            self.ran[job.trial] = job.experiment
            begun.append(job.trial)
            scored = Validated(8, {"own/psnr": job.experiment.config.generator.arguments["num_feat"]})
            saved = Saved(8, {}, {"last": "last", "best": "best"}, scored, scored, {}, 0)
            send(ev.Reported(0, saved), ev.Reported(0, Ended("finished")), ev.Release(job.trial))
        send(ev.End(False))
        assert machine.error is None
        machine.record.write(experiment.run_folder)
        self.record = RunRecord.read(experiment.run_folder)
        return begun

    def values(self, trials, *keys):
        return [tuple(trained_with(self.ran[trial])[key] for key in keys) for trial in trials]

    @property
    def included(self):
        return [trial.id for trial in self.record.included]


def grids(values):
    return {key: {"grid": list(each)} for key, each in values.items()}


POOLS = {
    WIDTH: [4, 8, 12],
    ACTIVATION: ["prelu", "relu"],  # the first is the default, which the file does not state
    LOSS: ["mse", "l1"],
    LR: [1e-3, 2e-3, 1],
    "train.ema": [0.5, 0],
}


@pytest.mark.parametrize("seed", range(12))
def test_a_grid_that_is_changed_at_random_runs_every_point_once(tmp_path, seed):
    draws, study = random.Random(seed), Study(tmp_path)
    swept, fixed, seeds = {WIDTH: [4, 8]}, {}, 1
    for command in range(8):
        key = draws.choice(list(POOLS))
        match draws.choice(["values", "values", "values", "fix", "seeds", "order"]) if command else None:
            case "values" if key in swept or len(swept) < 3:
                swept[key] = draws.sample(POOLS[key], draws.randint(1, len(POOLS[key])))
            case "fix" if key in swept and len(swept) > 1:
                fixed[key] = draws.choice(swept.pop(key))
            case "seeds":
                seeds = draws.randint(1, 3)
            case "order":
                swept = dict(draws.sample(list(swept.items()), len(swept)))
        most = draws.choice([None, None, draws.randint(1, 3)])
        before = set(study.values(study.ran, *POOLS, "seed"))
        overrides = [f"{key}={value}" for key, value in fixed.items()]
        begun = study.run(grids(swept), *overrides, seeds=seeds, most=most)

        columns = (swept.get(key, [fixed.get(key, pool[0])]) for key, pool in POOLS.items())
        wanted = set(itertools.product(*columns, range(seeds)))
        now = study.values(begun, *POOLS, "seed")
        assert len(set(now)) == len(now) == min(most or 999, len(wanted - before))
        assert set(now) <= wanted - before
        assert [trial.id for trial in study.record.trials] == sorted(study.ran)
        assert sorted(study.values(study.included, *POOLS, "seed")) == sorted(wanted & {*before, *now})
        assert study.record.planned_trials == len(wanted) and study.record.best_trial in study.included
        assert (study.record.status == "finished") == (wanted <= {*before, *now})
        for trial in study.record.included:
            assert list(trial.params) == [*swept, *["seed"] * (seeds > 1)]
            assert trial.params.items() <= trained_with(study.ran[trial.id]).items()


@pytest.mark.parametrize("seed", range(6))
def test_a_search_that_is_changed_at_random_keeps_what_lies_in_its_space(tmp_path, seed):
    draws, study = random.Random(seed), Study(tmp_path)
    search = ("random", "optuna")[seed % 2]
    high, widths, losses, trials, seeds = 2e-3, [4, 8], ["mse"], 3, 1
    for command in range(6):
        match draws.choice(["range", "choice", "grid", "trials", "trials", "seeds"]) if command else None:
            case "range":
                high = draws.choice([1.2e-3, 2e-3, 8e-3])
            case "choice":
                widths = [4, *draws.sample([8, 12], draws.randint(0, 2))]
            case "grid":
                losses = draws.sample(["mse", "l1"], draws.randint(1, 2))
            case "trials":
                trials += draws.randint(1, 2)
            case "seeds":
                seeds = draws.randint(1, 2)
        space = {LR: {"loguniform": [5e-4, high]}, WIDTH: {"choice": widths}, LOSS: {"grid": losses}}
        options = {"trials": trials, "seeds": seeds, "search": search}
        earlier = set(study.ran)
        study.run(space, most=draws.randint(1, 4), **options)
        study.run(space, accept=False, **options)

        points = dict(zip(study.ran, study.values(study.ran, LR, WIDTH, LOSS, "seed"), strict=True))
        assert len(set(points.values())) == len(points)
        inside_now = {
            trial: (rate, width, loss)
            for trial, (rate, width, loss, own_seed) in points.items()
            if rate <= high and width in widths and loss in losses and own_seed < seeds
        }
        assert sorted(inside_now) == study.included and points.keys() - earlier <= inside_now.keys()
        assert set(Counter(inside_now.values()).values()) == {seeds}
        # Each loss has its share of the trials, and nothing was added beyond that and their number.
        kept = Counter(loss for _, _, loss in {inside_now[t] for t in earlier & inside_now.keys()})
        needed = max(trials, sum(max(kept[loss], trials // len(losses), 1) for loss in losses))
        assert len(set(inside_now.values())) == needed
        assert study.run(space, accept=False, **options) == []


def test_the_winner_comes_from_the_space_as_it_is_and_a_value_can_return(tmp_path, caplog):
    study = Study(tmp_path)
    study.run(grids({WIDTH: [4, 8, 12]}))
    with pytest.raises(InputError, match=r"\[4, 8, 12\] -> \[4, 8\]"):
        study.run(grids({WIDTH: [4, 8]}), accept=False)
    with caplog.at_level("INFO", "raysr"):
        assert study.run(grids({WIDTH: [4, 8]}), keep_checkpoints=0) == []
    assert "2 trial(s) still count, and 0 are added" in caplog.text and "ranked: t003" in caplog.text
    assert study.record.best_trial == "t002" and study.record.status == "finished"
    assert [(t.status, t.pruned) for t in study.record.trials][1:] == [
        ("finished", True),
        ("finished", False),
    ]
    assert trial_text(study.record).splitlines()[-2].split()[:2] == ["t003", "excluded"]
    assert [row["excluded"] for row in trial_rows(study.record)] == [False, False, True]
    assert study.run(grids({WIDTH: [12, 4]})) == [] and study.record.best_trial == "t003"


def test_a_trial_is_known_however_its_values_are_written(tmp_path):
    study = Study(tmp_path)
    study.run(grids({WIDTH: [4, 8], LOSS: ["l1", "mse"]}))
    compact = {"type": "Compact", "num_conv": 1, "act_type": "prelu", "num_feat": {"grid": [8.0, 4, 12]}}
    begun = study.run(grids({"generator": [compact], "losses.pixel": ["L1", {"type": "mse", "weight": 1}]}))
    assert study.values(begun, WIDTH, LOSS) == [(12, "l1"), (12, "mse")] and len(study.included) == 6


def test_a_loss_that_was_not_there_counts_as_off_and_not_as_its_default(tmp_path):
    study = Study(tmp_path)
    study.run(grids({WIDTH: [4]}))
    added = "losses.edges={type: charbonnier}"
    assert study.run(grids({WIDTH: [4], "losses.edges.weight": [1, 2]}), added) == ["t002", "t003"]
    assert study.included == ["t002", "t003"]
    options = [None, {"type": "charbonnier", "weight": {"grid": [1, 2]}}]
    swept = f"tune.space.losses.edges={json.dumps({'grid': options})}"
    assert study.run(grids({WIDTH: [4]}), added, swept) == []
    assert study.included == ["t001", "t002", "t003"]


def test_an_excluded_trial_does_not_stand_for_a_file_that_changed_meanwhile(tmp_path):
    study = Study(tmp_path)
    study.run(grids({WIDTH: [4]}))
    assert study.run(grids({WIDTH: [8]}), "train.steps=16") == ["t002"]
    assert study.run(grids({WIDTH: [4, 8]}), "train.steps=16") == ["t003"]
    assert study.record.trials[0].params == {WIDTH: 4, "train.steps": 8}


def test_another_seed_makes_other_trials(tmp_path):
    study = Study(tmp_path)
    study.run(grids({WIDTH: [4]}))
    assert study.values(study.run(grids({WIDTH: [4]}), "seed=1"), "seed") == [(1,)]
    assert study.values(study.run(grids({WIDTH: [4]}), seeds=3), "seed") == [(2,)]


@pytest.mark.parametrize("search", ["random", "optuna"])
def test_a_small_space_is_not_run_twice(tmp_path, caplog, search):
    study, space = Study(tmp_path), {WIDTH: {"randint": [4, 8]}, LOSS: {"choice": ["l1", "mse"]}}
    begun = study.run(space, trials=10, search=search)
    assert sorted(study.values(begun, WIDTH, LOSS)) == list(itertools.product(range(4, 8), ["l1", "mse"]))
    assert "tune.trials is 10, but 8 will run" in caplog.text and study.record.status == "finished"


def test_a_point_that_an_earlier_raysr_left_out_is_run_without_a_flag(tmp_path):
    study, space = Study(tmp_path), grids({LOSS: ["l1", "mse"], WIDTH: [4, 8]})
    study.run(space)
    study.record.trials[1].params = study.record.trials[3].params
    study.record.write(study.ran["t001"].run_folder)
    assert study.values(study.run(space, accept=False), LOSS, WIDTH) == [("l1", 8)]


def test_raising_the_seeds_finishes_the_trials_that_a_scheduler_stopped(tmp_path, no_charts):
    space = {"space": rates(0.04, 0.01)}
    assert outcomes(sweep(tmp_path, space | {"scheduler": "halving"})) == [("finished", 16), ("stopped", 4)]
    result = sweep(tmp_path, space | {"seeds": 2}, accept_changes=True)
    assert outcomes(result) == [("finished", 16)] * 4
    assert [(each["params"][LR], each["deviation"]) for each in result["settings"]] == [(0.04, 0), (0.01, 0)]


def test_trials_that_join_a_halving_sweep_are_compared_among_themselves(tmp_path, no_charts):
    first, more = ({"scheduler": "halving", "space": rates(0.04, 0.03, *r)} for r in ([], [0.01, 0.02]))
    sweep(tmp_path, first, interrupt_when=lambda trial, report: trial.steps > 4)
    with pytest.raises(InputError, match="in the middle of its rounds"):
        sweep(tmp_path, more, accept_changes=True)
    sweep(tmp_path, first)
    finished, stopped = ("finished", 16), ("stopped", 4)
    assert outcomes(sweep(tmp_path, more, accept_changes=True)) == [finished, stopped, stopped, finished]


def test_the_trials_that_are_kept_are_not_touched(tmp_path, no_charts):
    sweep(tmp_path, {"scheduler": "none", "space": rates(0.01, 0.02)})
    files = {file: file.read_bytes() for file in tmp_path.glob("runs/tiny/t00?/**/*.*")}
    space = rates(0.01) | grids({"generator.start": [0.0, 0.1]})
    result = sweep(tmp_path, {"scheduler": "none", "space": space}, accept_changes=True)
    assert [(*trial["params"].values(), trial["excluded"]) for trial in result["trials"]] == [
        (0.01, 0, False),
        (0.02, 0, True),
        (0.01, 0.1, False),
    ]
    assert files and all(file.read_bytes() == content for file, content in files.items())
    assert result["best_trial"] == "t003"
    assert "start: 0.1" in (tmp_path / "runs/tiny/best.yml").read_text()


def test_a_sweep_that_the_release_stored_grows(tmp_path):
    with inside(project := copy_project(tmp_path.resolve() / "project")):
        stored = json.loads((project / "runs/asha/result.json").read_text())["trials"]
        momentum = "optimizers.generator.momentum"
        space = grids({momentum: [0.9, 0.5], LR: [0.4, 0.2]})
        experiment = as_begun(raysr.load("asha.yml", {"tune.space": space}))
        plan = checked_plan(experiment, sweep=True)
        opening = open_record(experiment, "sweep", plan, accept_changes=True, resume_from=None)
    points = {trial: (params[momentum], params[LR]) for trial, params in opening.plan.items()}
    assert sorted(points.values()) == [(0.5, 0.2), (0.5, 0.4), (0.9, 0.2), (0.9, 0.4)]
    assert len(stored) > 1
    for trial in stored:
        rate = trial["params"][LR]
        assert points.get(trial["id"]) == ((0.5, rate) if rate in (0.4, 0.2) else None)
