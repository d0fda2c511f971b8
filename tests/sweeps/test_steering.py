"""`raysr trials` on sweeps that are live, killed or ended, and trials that leave a drained node."""

import json
import signal
import sys
from collections import Counter

import pytest

from raysr.launch.opening.folder import new_record
from raysr.records.lock import locked
from raysr.records.reports import Ended, Failure, Saved, Started
from raysr.records.requests import Request
from raysr.storage.paths import StoredPath
from raysr.sweep import events as ev
from raysr.sweep.plan import plan_trials
from raysr.sweep.resources import Allocation, Capacity
from raysr.sweep.state import Sweep
from raysr.weights.files import read_card
from tests.commands.processes import Command, result_of
from tests.harness import experiment_from, write_experiment
from tests.parts import TINY
from tests.sweeps.parts import CLIMB, LR, outcomes, rates, sweep
from tests.sweeps.simulation import Simulation
from tests.sweeps.test_state import SAVED, SCORED, STARTED, Machine, of

RUN = "runs/tiny"
GRID = {"scheduler": "none", "space": rates(0.01, 0.02)}
RANGE = {LR: {"loguniform": [1e-3, 2e-2]}}
OWN_CODE = ("tests.sweeps.parts:Grey", "tests.sweeps.parts:Level")


@pytest.fixture
def trials(raysr_command):
    """What `raysr trials ACTION runs/tiny ...` prints."""

    def command(action, *arguments, status=0, run=RUN):
        trust = [f"--trust={name}" for name in OWN_CODE if action == "add"]
        return "".join(raysr_command("trials", action, run, *arguments, *trust, status=status))

    return command


def at_save(name, step=4):
    return lambda trial, report: trial.id == name and isinstance(report, Saved) and report.step == step


def rates_of(result):
    return [trial["params"][LR] for trial in result["trials"] if not trial["excluded"]]


def saved_times(folder):
    return {file: file.stat().st_mtime_ns for file in folder.glob("runs/tiny/t*/checkpoints/*")}


# A sweep that has ended


@pytest.mark.parametrize("scheduler", ["none", "asha", "median", "halving"])
def test_a_trial_added_to_a_finished_sweep_runs_alone_and_can_win(tmp_path, trials, scheduler):
    tune = GRID | {"scheduler": scheduler}
    sweep(tmp_path, tune)
    before = saved_times(tmp_path)
    said = trials("add", f"{LR}=0.04")
    assert "t003 is added" in said and f"{LR}: 0.04" in said and "not running" in said
    assert result_of(tmp_path)["status"] == "interrupted"
    result = sweep(tmp_path, tune)
    assert (result["status"], result["best_trial"], result["planned_trials"]) == ("finished", "t003", 3)
    assert outcomes(result)[2] == ("finished", 16) and result["trials"][2]["added"]
    assert before.items() <= saved_times(tmp_path).items()
    assert "lr: 0.04" in (tmp_path / RUN / "best.yml").read_text()
    assert sweep(tmp_path, tune)["trials"] == result["trials"]


def test_an_added_trial_stays_as_the_sweep_grows_and_counts_as_a_point_of_a_grid(tmp_path, trials):
    sweep(tmp_path, GRID)
    trials("add", f"{LR}=0.04")
    trials("add", "generator.start=0.7")
    narrowed = sweep(tmp_path, GRID | {"space": rates(0.02, 0.03)}, accept_changes=True)
    assert rates_of(narrowed) == [0.02, 0.04, 0.01, 0.03]
    assert narrowed["trials"][3]["params"] == {"generator.start": 0.7, LR: 0.01}
    assert narrowed["best_trial"] == "t004"
    widened = sweep(tmp_path, GRID | {"space": rates(0.02, 0.03, 0.04)}, accept_changes=True)
    assert widened["trials"] == narrowed["trials"] and widened["status"] == "finished"


@pytest.mark.parametrize("search", ["random", "optuna"])
def test_an_added_trial_takes_the_place_of_no_draw(tmp_path, trials, search):
    tune = {"scheduler": "none", "search": search, "trials": 3, "space": RANGE}
    undisturbed = rates_of(sweep(tmp_path / "plain", tune))
    sweep(tmp_path, tune, interrupt_when=at_save("t001"))
    assert "t004 is added" in trials("add", f"{LR}=0.015")
    first = sweep(tmp_path, tune, interrupt_when=lambda trial, report: isinstance(report, Ended))
    assert outcomes(first) == [("interrupted", first["trials"][0]["steps"]), ("finished", 16)]
    assert rates_of(sweep(tmp_path, tune)) == [*undisturbed, 0.015]
    trials("add", "generator.start=0.1", f"{LR}=0.04")
    grown = sweep(tmp_path, tune | {"trials": 5})
    assert len(set(rates_of(grown))) == 7 and (grown["status"], grown["best_trial"]) == ("finished", "t005")


def test_an_added_setting_gets_every_seed_also_those_that_come_later(tmp_path, trials):
    tune = GRID | {"space": rates(0.01), "seeds": 2}
    sweep(tmp_path, tune)
    assert "t003 is added. t004 is added." in trials("add", f"{LR}=0.04")
    result = sweep(tmp_path, tune | {"seeds": 3}, accept_changes=True)
    assert [(each["params"], len(each["trials"])) for each in result["settings"]] == [
        ({LR: 0.04}, 3),
        ({LR: 0.01}, 3),
    ]
    reseeded = sweep(tmp_path, tune | {"seeds": 1}, "seed=7", accept_changes=True)
    assert sorted(rates_of(reseeded)) == [0.01, 0.04] and reseeded["settings"] == []
    assert sweep(tmp_path, tune | {"seeds": 1}, "seed=7")["trials"] == reseeded["trials"]


def test_a_stopped_trial_keeps_its_checkpoint_and_goes_on_only_if_it_is_added_again(tmp_path, trials):
    tune = GRID | {"keep_checkpoints": 0}
    step = sweep(tmp_path, tune, interrupt_when=at_save("t001"))["trials"][0]["steps"]
    assert f"t001: its checkpoint is of step {step}" in trials("stop", "t001")
    assert "stopped already" in trials("stop", "t001")
    result = sweep(tmp_path, tune, "train.steps=20", accept_changes=True)
    assert outcomes(result) == [("stopped", step), ("finished", 20)] and result["status"] == "finished"
    assert [trial["pruned"] for trial in result["trials"]] == [False, True]
    assert "t001 has these values, and goes on" in trials("add", f"{LR}=0.01")
    assert outcomes(sweep(tmp_path, tune, "train.steps=20")) == [("finished", 20)] * 2


def test_a_trial_that_saved_after_its_driver_died_is_stopped_with_the_scores_of_that_save(tmp_path, trials):
    file = tmp_path / RUN / "result.json"
    early = sweep(tmp_path, GRID, interrupt_when=at_save("t001"))
    sweep(tmp_path, GRID, interrupt_when=at_save("t001", step=12))
    early["status"] = early["trials"][0]["status"] = "running"
    file.write_text(json.dumps(early))
    trials("stop", "t001")
    (trial,) = result_of(tmp_path)["trials"]
    best, last = (read_card(StoredPath(str(tmp_path / RUN / name))) for name in trial["weights"].values())
    assert trial["status"] == "stopped" and trial["steps"] == max(best.step, last.step) >= 12
    assert trial["best"]["step"] == min(best.step, last.step) >= 12


def test_a_trial_added_after_a_budget_waits_until_that_is_raised(tmp_path, trials):
    sweep(tmp_path, GRID | {"step_budget": 16})
    assert "tune.step_budget has ended the sweep" in trials("add", f"{LR}=0.04")
    assert outcomes(sweep(tmp_path, GRID | {"step_budget": 16}))[-1] == ("stopped", 0)
    assert outcomes(sweep(tmp_path, GRID)) == [("finished", 16)] * 3


@pytest.mark.parametrize("more", [(), ("data.test.held={hr: builtin:photos/val}",)])
def test_an_added_trial_whose_files_are_not_here_fails_alone_in_the_next_command(tmp_path, more):
    images = tmp_path / "images"
    sweep(tmp_path, GRID, *more, interrupt_when=at_save("t001"))
    added = Request(add=[{LR: 0.01, "data.train": {"hr": str(images), "patch": 8}}])
    added.write(StoredPath(str(tmp_path / RUN)))
    result = sweep(tmp_path, GRID, *more)
    assert [status for status, _ in outcomes(result)] == ["finished", "finished", "failed"]
    assert str(images) in result["trials"][2]["error"]


def test_a_request_that_nobody_answered_is_met_by_the_next_command(tmp_path, trials, monkeypatch):
    sweep(tmp_path, GRID, interrupt_when=at_save("t001"))
    monkeypatch.setattr("raysr.launch.steering._ANSWER_SECONDS", 0)
    with locked(StoredPath(str(tmp_path / RUN)), on_lost=print):
        assert "has not answered yet" in trials("add", f"{LR}=0.04") + trials("stop", "t001")
    for _ in range(2):
        result = sweep(tmp_path, GRID)
        assert [status for status, _ in outcomes(result)] == ["stopped", "finished", "finished"]


def test_mistakes_are_refused_at_the_command_and_change_nothing(tmp_path, trials):
    sweep(tmp_path, GRID | {"space": GRID["space"] | {"train.ema": {"grid": [0]}}})
    (tmp_path / "late.py").write_text("from tests.sweeps.parts import Level as Net\n")
    stored = (tmp_path / RUN / "result.json").read_bytes()
    for values, said in {
        "optimizers.generator.rl=0.1": "rl: unknown key",
        f"{LR}=fast": "fast",
        f"{LR}=-1": LR,
        LR: "expected key.path=value",
        f"{LR}=0.02 train.ema=0": "t002 has these values already",
        "name=other": "the same for all trials",
        "train={steps: 4, ship: last}": "the same for all trials",
        "tune.trials=9": "the same for all trials",
        "seed=3": "raise `tune.seeds`",
        "scoring.crop_border=3": "scoring",
        "data.val.more={hr: builtin:photos/val}": "could not be ranked",
        "resources.cpus_per_worker=64": "sweep the key",
        "data.train={hr: nowhere, patch: 8}": f"there is no file or folder {tmp_path / 'nowhere'}",
        "data.train={hr: builtin:photos/train, patch: 100000}": "patch",
        "generator.type=late:Net": "late.py is not among the code",
        "callbacks.x={type: a, api_key: abcdefghijk}": "a secret is not recorded",
    }.items():
        arguments = [values] if "{" in values else values.split()
        assert said in trials("add", *arguments, status=2), values
    assert "has no trial 't009'" in trials("stop", "t001", "t009", status=2)
    assert "is not a run's folder" in trials("stop", "t001", run="runs", status=2)
    assert (tmp_path / RUN / "result.json").read_bytes() == stored
    assert not (tmp_path / RUN / "requests").exists()


def test_added_values_are_spelled_as_the_space_spells_them(tmp_path, trials):
    space = RANGE | {"losses.pixel": {"choice": ["l1", "mse"]}}
    sweep(tmp_path, {"scheduler": "none", "trials": 1, "space": space})
    trials("add", "generator.start=0.1", "losses.pixel.type=mse")
    assert result_of(tmp_path)["trials"][1]["params"] == {
        "generator.start": 0.1,
        LR: 0.01,
        "losses.pixel": "mse",
    }


def test_a_trial_that_pbt_could_not_vary_is_refused(tmp_path, trials):
    tune = {"scheduler": "pbt", "trials": 2, "space": {"losses.pixel.weight": {"uniform": [0.1, 1]}}}
    sweep(tmp_path, tune, interrupt_when=at_save("t001"))
    assert "`pbt` varies losses.pixel.weight" in trials("add", "losses={other: mse}", status=2)


def test_a_strangers_code_is_not_imported_to_check_the_values(tmp_path, raysr_command):
    sweep(tmp_path, GRID)
    settings = tmp_path / RUN / "settings.json"
    settings.write_text(settings.read_text().replace("tests.sweeps.parts:Level", "stranger:Level"))
    (tmp_path / "stranger.py").write_text("from tests.sweeps.parts import Level\n")
    said = raysr_command("trials", "add", RUN, f"{LR}=0.04", f"--trust={OWN_CODE[0]}", status=2).err
    assert "add --trust stranger:Level" in said and "stranger" not in sys.modules


@pytest.mark.parametrize(
    ("scheduler", "said"), [("halving", "middle of its rounds"), ("pbt", "have been compared")]
)
def test_a_trial_joins_a_sweep_in_rounds_only_before_the_first_comparison(tmp_path, trials, scheduler, said):
    tune = {"scheduler": scheduler, "trials": 2, "space": RANGE}
    sweep(tmp_path, tune, interrupt_when=at_save("t001"))
    assert "meet at the same steps" in trials("add", "train.steps=32", status=2)
    trials("add", f"{LR}=0.04")
    sweep(tmp_path, tune, interrupt_when=at_save("t003", step=8))
    assert said in trials("add", f"{LR}=0.03", status=2)
    result = sweep(tmp_path, tune)
    assert result["status"] == "finished" and outcomes(result)[2] == ("finished", 16)


def test_a_stage_takes_trials_until_a_later_one_has_begun_from_it(tmp_path, trials, raysr_command):
    def tune(**later):
        write_experiment(tmp_path, CLIMB | {"stages": {"search": {"tune": GRID}, **later}})
        return raysr_command("tune", "experiment.yml", "--local").out

    tune()
    assert "t003 is added" in trials("add", f"{LR}=0.04")
    assert "The winner of 'search' is t003" in tune(long={"best_of": "search"})
    assert "Name the stage that is one: runs/tiny/search" in trials("add", f"{LR}=0.03", status=2)
    assert "'long' has begun from 'search'" in trials("add", f"{LR}=0.03", run=f"{RUN}/search", status=2)
    assert "is no sweep" in trials("stop", "t001", run=f"{RUN}/long", status=2)


def test_a_stage_whose_trials_go_on_from_themselves_takes_no_other(tmp_path, trials, raysr_command):
    write_experiment(tmp_path, CLIMB | {"stages": {"one": {"tune": GRID}, "two": {"tune": GRID}}})
    raysr_command("tune", "experiment.yml", "--local")
    assert "from its own self" in trials("add", f"{LR}=0.04", status=2)


# A live sweep


@pytest.mark.slow
def test_a_live_sweep_obeys_and_remembers_it_after_a_kill(tmp_path, trials):
    hold = tmp_path / "hold"
    hold.touch()
    changes = {
        "generator": {"type": "tests.parts:Held", "hold": str(hold)},
        "train": TINY["train"] | {"steps": 400, "validate_every": 400, "log_every": 400},
        "tune": {"scheduler": "none", "space": rates(1e-5, 1e-4)},
    }
    write_experiment(tmp_path, TINY | changes)
    trust = ("--trust=tests.parts:Held", "--trust=tests.parts:Gradients")
    with Command(tmp_path, "tune", "experiment.yml", "--local") as command:
        command.wait_for(lambda: "t001 begins" in command.output and "parameters" in command.output)
        said = trials("add", f"{LR}=3e-3", *trust)
        assert "t003 is added" in said and "not running" not in said
        hold.with_suffix(".reached").unlink(missing_ok=True)
        command.wait_for(hold.with_suffix(".reached").exists)
        said = trials("stop", "t001")
        step = result_of(tmp_path)["trials"][0]["steps"]
        assert f"its checkpoint is of step {step}" in said and 0 < step < 400
        command.wait_for(lambda: "t003 begins" in command.output)
        assert "t002 begins" not in command.output and not list((tmp_path / RUN / "requests").iterdir())
        command.process.send_signal(signal.SIGKILL)
    hold.unlink()
    with Command(tmp_path, "tune", "experiment.yml", "--local") as command:
        command.expect(0)
    result = result_of(tmp_path)
    assert outcomes(result) == [("stopped", step), ("finished", 400), ("finished", 400)]
    assert result["best_trial"] == "t003" and result["answers"] == {}
    assert (tmp_path / RUN / f"t001/checkpoints/step-{step:09d}.pt").is_file()


def simulated(folder, scheduler, restarts=99):
    tune = {"scheduler": scheduler, "trials": 6, "space": RANGE}
    return experiment_from(folder, CLIMB | {"tune": tune, "resources": {"max_restarts": restarts}})


@pytest.mark.parametrize("scheduler", ["none", "promotion", "asha", "halving", "pbt"])
def test_what_was_answered_holds_at_any_moment_and_through_kills(tmp_path, scheduler):
    file, seen = simulated(tmp_path, scheduler), Counter()
    for seed in range(30):
        world = Simulation(file, at_once=1 + seed % 4, seed=seed, kill_chance=0.01)
        name = f"t00{1 + seed % 3}"
        add, stop = Request(add=[{LR: 0.04}]), Request(stop=[name])
        world.requests = [(world.chance.uniform(0, 0.5), request) for request in (add, stop)]
        record = world.run()
        trials, answers = {trial.id: trial for trial in record.trials}, record.answers
        assert record.status == "finished" and all(trial.done for trial in record.trials), f"seed {seed}"
        is_added = add.name in answers and not answers[add.name].refused
        assert len(trials) == 6 + is_added, f"seed {seed}"
        if is_added and scheduler != "pbt":
            assert (record.best_trial, trials["t007"].steps) == ("t007", 16), f"seed {seed}"
        is_stopped = answers[stop.name].text == f"{name} is stopped." and trials[name].status != "finished"
        assert [trial.id for trial in record.trials if trial.stopped_by_user] == [name] * is_stopped
        seen.update(added=is_added, stopped=is_stopped, kills=world.kills.total())
    assert min(seen.values()) >= 5


def request(**what):
    asked = Request(**what)
    return ev.Requests({asked.name: asked})


def test_a_trial_can_be_added_while_the_last_one_runs(tmp_path):
    machine = Machine(tmp_path, at_once=3)
    assert machine.send(ev.TrialWanted()) == []
    machine.send(request(add=[{LR: 0.04}]))
    assert machine.send(ev.TrialWanted()) == [ev.AddTrial("t004", {LR: 0.04})]


def test_a_sweep_that_has_trained_its_last_trial_takes_no_other(tmp_path, monkeypatch):
    def adding(command, driver, sets):
        driver.send(request(add=[{LR: 0.04}]))
        return []

    monkeypatch.setattr("raysr.launch.command.score_test_sets", adding)
    result = sweep(tmp_path, GRID)
    assert (result["status"], len(result["trials"]), result["answers"]) == ("finished", 2, {})


def test_a_sweep_that_waits_for_its_first_node_answers(tmp_path, caplog):
    file = experiment_from(tmp_path, CLIMB | {"tune": GRID})
    plan = plan_trials(file, sweep=True)
    state = Sweep(file, new_record(file, "sweep", plan), plan)
    start = ev.Start(Capacity(1, lambda _: Allocation(1, 1, 0), shared=True), False)
    for event in (ev.Queued(True), request(add=[{LR: 0.04}]), request(stop=["t009"])):
        state.handle(event, 0)
    assert state.record.status == "queued" and "is refused: tiny has no trial 't009'" in caplog.text
    for event in (ev.Queued(False), start):
        state.handle(event, 0)
    assert state.handle(ev.TrialWanted(), 0) == [ev.AddTrial("t003", {LR: 0.04})]


def test_values_that_are_planned_already_are_brought_forward_and_run_once(tmp_path):
    machine = Machine(tmp_path)
    machine.send(request(add=[{LR: 0.03}]))
    offered = machine.send(*[ev.TrialWanted()] * 3)
    assert [each.trial for each in offered] == ["t003", "t002"] and machine.sweep.record.planned_trials == 3


def test_a_trial_that_is_stopped_between_its_offer_and_its_start_never_trains(tmp_path):
    machine = Machine(tmp_path)
    machine.send(request(add=[{LR: 0.04}]), ev.TrialWanted(), request(stop=["t004"]), ev.GroupReady(0))
    (ended,) = machine.send(ev.Advance("t004"))
    assert ended.result["done"] and machine.statuses == ["running", "stopped"]


@pytest.mark.parametrize(
    "reports",
    [
        [Ended("failed", Failure("this node has no /data", "node"))],
        [
            Started(0, 16, 1, {}, "CPU", "fp32", "contiguous", 1, {}, {"images": "others"}),
            Ended("interrupted"),
        ],
    ],
)
def test_an_added_trial_that_turns_out_unfit_fails_alone(tmp_path, reports):
    machine = Machine(tmp_path)
    machine.send(ev.GroupReady(0), request(add=[{LR: 0.04}]))
    machine.report(0, STARTED, Ended("finished"))
    machine.send(ev.Release("t001"))
    machine.begin_next()
    machine.report(0, *reports)
    assert machine.statuses == ["finished", "failed"] and machine.sweep.error is None
    assert [each.trial for each in machine.send(ev.Release("t004"), ev.TrialWanted())] == ["t002"]


# Drained nodes


@pytest.mark.parametrize("scheduler", ["none", "halving", "pbt"])
def test_drains_cost_no_step_and_no_restart(tmp_path, scheduler):
    file, early_saves = simulated(tmp_path, scheduler, restarts=0), 0
    expected = [(trial.status, trial.last) for trial in Simulation(file).run().trials]
    for seed in range(10):
        world = Simulation(file, at_once=1 + seed % 4, seed=seed)
        world.drain_chance = 0.05
        assert [(trial.status, trial.last) for trial in world.run().trials] == expected, f"seed {seed}"
        early_saves += sum(step % 4 > 0 for folder in world.folders.values() for step in folder.saves)
    assert early_saves > 10


def test_a_node_that_goes_before_its_trial_has_saved_costs_no_restart_either(tmp_path):
    machine = Machine(tmp_path, "resources.max_restarts=0")
    machine.send(ev.GroupReady(0))
    machine.report(0, STARTED, SCORED, SAVED)
    machine.send(ev.Advance("t001"))
    assert machine.send(ev.Draining(0))[:2] == [ev.SendVerdict(0, "interrupt"), ev.RetireGroup(0)]
    assert of(ev.RunTrial, machine.send(ev.GroupEnded(0, "node died"), ev.GroupReady(1)))
    machine.send(ev.GroupEnded(1, "killed"))
    assert machine.statuses == ["failed"]
