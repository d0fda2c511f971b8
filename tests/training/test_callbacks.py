"""Callbacks: when they run, what they record, and that they change nothing else."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist

import raysr
from raysr.records.history import read_history
from raysr.records.reports import Logged, Pictured, Started, Validated
from raysr.records.result import RunRecord
from raysr.views.report.study import Study
from tests.harness import assert_same_weights, experiment_from, train, write_experiment
from tests.parts import TINY
from tests.styles.toy import LINE

HERE = __name__
EVERY_FOUR = ("train.validate_every=4", "train.log_every=2")


def callback(kind, **arguments):
    return f"callbacks.{kind.lower()}={json.dumps({'type': f'{HERE}:{kind}', **arguments})}"


class Diary(raysr.Callback):
    def __init__(self, file: str = ""):
        self.file, self.lines = file, []

    def write(self, *words):
        self.lines.append(" ".join(map(str, words)))
        if self.file:
            with Path(self.file).open("a") as file:
                print(dist.get_rank() if dist.is_initialized() else 0, *words, file=file)

    def on_start(self, trial):
        self.write("start", trial.step, trial.steps, trial.id)

    def on_step(self, trial):
        self.write("step", trial.step, *trial.losses)

    def on_validation(self, trial, scores):
        self.write("validation", trial.step, *scores)

    def on_checkpoint(self, trial, path):
        self.write("checkpoint", Path(path).name, Path(path).is_file())

    def on_end(self, trial, status):
        self.write("end", trial.step, status, Path(trial.folder, "last.safetensors").is_file())


class Counter(raysr.Callback):
    """It logs from every hook, draws random numbers, and runs a network."""

    def __init__(self):
        self.steps, self.total = 0, torch.zeros(())

    def on_step(self, trial):
        self.steps += 1
        self.total += torch.rand(()) + next(iter(trial.losses.values()))
        trial.log("steps", self.steps)

    def on_validation(self, trial, scores):
        trial.log("total", self.total)
        scores.clear()
        if "generator" in trial.networks:
            trial.networks["generator"](torch.rand(2, 3, 4, 4))
            trial.log_picture("noise", trial.model(torch.rand(2, 3, 4, 4)))

    def on_end(self, trial, status):
        if status == "finished":
            trial.log("at_the_end", self.steps)

    def state_dict(self):
        return {"steps": self.steps, "total": self.total}

    def load_state_dict(self, saved):
        self.steps, self.total = saved["steps"], saved["total"]


class Acting(raysr.Callback):
    """At one hook and step it stops the trial, raises, or spoils its state."""

    def __init__(self, hook: str, at: int, act: str = "stop"):
        self.when, self.act, self.state = (hook, at), act, {}

    def meet(self, hook, trial):
        if (hook, trial.step) != self.when:
            return
        if self.act == "raise":
            raise ArithmeticError("the callback's own complaint")
        self.state = {"seen": np.zeros(1)} if self.act == "spoil" else trial.stop() or {}

    def on_step(self, trial):
        self.meet("on_step", trial)

    def on_validation(self, trial, scores):
        self.meet("on_validation", trial)

    def on_checkpoint(self, trial, path):
        self.meet("on_checkpoint", trial)

    def on_end(self, trial, status):
        self.meet("on_end", trial)

    def state_dict(self):
        return self.state

    def load_state_dict(self, saved):
        self.state = saved


def logged(outcome):
    reports = [report for report in read_history(outcome.folder) if isinstance(report, Logged)]
    return {
        (report.step, key.rpartition("/")[2]): value
        for report in reports
        for key, value in report.values.items()
        if key.startswith("callbacks/counter/")
    }


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_hooks_run_in_order_on_the_chief_alone(tmp_path, workers):
    diary = callback("Diary", file=str(tmp_path / "diary"))
    settings = ("train.steps=3", "train.validate_every=2", f"resources.workers={workers}")
    outcome = train(experiment_from(tmp_path, LINE, diary, callback("Counter"), *settings))
    assert (tmp_path / "diary").read_text().splitlines() == [
        "0 start 0 3 t001",
        "0 step 1 squared",
        "0 step 2 squared",
        "0 validation 2 val/error",
        "0 checkpoint step-000000002.pt True",
        "0 step 3 squared",
        "0 validation 3 val/error",
        "0 checkpoint step-000000003.pt True",
        "0 end 3 finished True",
    ]
    assert logged(outcome)[3, "at_the_end"] == 3


def test_they_change_no_number_resume_exactly_and_their_records_are_kept(tmp_path):
    noisy = "generator={type: 'tests.parts:Upscaler', dropout: 0.2, norm: true}"
    plain = train(experiment_from(tmp_path / "plain", TINY, noisy, *EVERY_FOUR))
    settings = (TINY, noisy, *EVERY_FOUR, callback("Counter"))
    unbroken = train(experiment_from(tmp_path / "unbroken", *settings))
    broken = experiment_from(tmp_path / "broken", *settings)
    assert [train(broken, interrupt_at=step).status for step in (4, 5)] == ["interrupted"] * 2
    continued = train(broken)

    assert_same_weights(unbroken.weights(), plain.weights())
    assert unbroken.of(Validated) == plain.of(Validated)
    values = logged(unbroken)
    assert logged(continued) == values
    assert [values[step, "steps"] for step in (2, 4, 6, 8)] == [1.5, 3.5, 5.5, 7.5]
    assert [key for key in values if key[1] != "steps"] == [(4, "total"), (8, "total"), (8, "at_the_end")]
    drawn = [
        (each.step, *each.files) for each in read_history(continued.folder) if isinstance(each, Pictured)
    ]
    assert drawn == [(4, "counter-noise"), (4, "own"), (8, "counter-noise"), (8, "own")]


def test_the_report_has_their_pictures_beside_the_styles(tmp_path):
    experiment = experiment_from(tmp_path, TINY)
    raysr.run(experiment, local=True, callbacks=[Counter])
    study = Study(experiment.run_folder, RunRecord.read(experiment.run_folder))
    assert set(study.pictures(study.record.best).files) == {"own", "counter-noise"}


@pytest.mark.parametrize(
    ("hook", "at", "workers"),
    [
        ("on_step", 3, 1),
        ("on_validation", 4, 1),
        ("on_checkpoint", 3, 1),
        pytest.param("on_step", 3, 2, marks=pytest.mark.slow),
    ],
)
def test_a_stopped_trial_is_scored_and_saved_at_that_step(tmp_path, hook, at, workers):
    settings = (*EVERY_FOUR, "train.checkpoint_every=3", f"resources.workers={workers}")
    outcome = train(experiment_from(tmp_path, LINE, callback("Acting", hook=hook, at=at), *settings))
    assert (outcome.status, list(outcome.scores("val/error"))) == ("stopped", [at])
    assert outcome.checkpoint()["progress"]["best"]["step"] == max(outcome.logged("loss/squared")) == at


def test_a_stop_outlasts_a_crash_but_not_a_change_of_mind(tmp_path):
    stopped = experiment_from(tmp_path, LINE, callback("Acting", hook="on_step", at=3))
    train(stopped)
    again = train(stopped)
    assert (again.status, again.of(Started)[0].step, again.of(Logged)) == ("stopped", 3, [])
    assert train(stopped.with_overrides(["callbacks.acting.at=99"])).status == "finished"


@pytest.mark.parametrize(
    ("hook", "at", "act", "said"),
    [
        ("on_step", 3, "raise", "ArithmeticError: the callback's own complaint This came from `on_step`"),
        ("on_validation", 4, "raise", "This came from `on_validation` of the callback 'acting'"),
        ("on_end", 8, "raise", "This came from `on_end`"),
        ("on_step", 4, "spoil", "`state_dict` of the callback 'acting' failed: its state holds numpy"),
    ],
)
def test_an_error_fails_the_trial_and_loses_no_step(raysr_command, tmp_path, hook, at, act, said):
    file, diary = write_experiment(tmp_path, LINE), callback("Diary", file=str(tmp_path / "diary"))
    faulty = callback("Acting", hook=hook, at=at, act=act)
    assert said in " ".join(
        raysr_command("train", file, *EVERY_FOUR, faulty, diary, "--local", status=1).out.split()
    )
    trace = (tmp_path / "runs/experiment/t001/error.txt").read_text()
    assert act == "spoil" or (
        'raise ArithmeticError("the callback' in trace and "_CallbackFailed" not in trace
    )
    assert (tmp_path / "diary").read_text().splitlines()[-1] == f"0 end {at} failed True"

    mended = raysr_command("train", file, *EVERY_FOUR, "--local").out  # with no --accept-changes
    assert f"continues from step {at}/8" in mended and "finished at step 8" in mended


def test_from_python_a_local_run_uses_the_object_itself(tmp_path):
    diary = Diary()
    raysr.run(experiment_from(tmp_path, LINE, "train.steps=1"), local=True, callbacks={"mine": diary})
    assert diary.lines[-1] == "end 1 finished True"


class Misspelt(raysr.Callback):
    def on_step_end(self, trial): ...


class Short(raysr.Callback):
    def on_validation(self, trial): ...


def make_counter():
    return Counter()


def make_nothing():
    return None


def test_a_function_can_make_one(tmp_path):
    outcome = train(experiment_from(tmp_path, LINE, f"callbacks.counter={HERE}:make_counter"))
    assert logged(outcome)[8, "at_the_end"] == 8


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        ("Misspelt", "on_step_end would never be called. Did you mean 'on_step'?"),
        ("Short", "must be written as on_validation(self, trial, scores)"),
        ("Path", "must extend raysr.Callback"),
        ("make_nothing", "must extend raysr.Callback"),
        ("Acting", "needs the key `hook`"),
    ],
)
def test_a_wrong_one_is_refused_by_check(raysr_command, tmp_path, kind, said):
    assert said in raysr_command("check", write_experiment(tmp_path, LINE), callback(kind), status=2).err


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ([Misspelt()], "never be called"),
        ([print], "must extend raysr.Callback"),
        ([Diary(), Diary()], "two are called 'diary'"),
        ({"counter": Diary()}, "two are called 'counter'"),
        ({"a/b": Diary()}, "cannot be a name"),
    ],
)
def test_a_wrong_one_is_refused_by_run(tmp_path, given, said):
    with pytest.raises(raysr.InputError, match=said):
        raysr.run(experiment_from(tmp_path, LINE, callback("Counter")), local=True, callbacks=given)
    assert not (tmp_path / "runs").exists()


def test_an_error_loses_no_state_of_the_other_callbacks(tmp_path):
    faulty = callback("Acting", hook="on_step", at=6, act="raise")
    with pytest.raises(ArithmeticError):
        train(experiment_from(tmp_path, LINE, *EVERY_FOUR, faulty, callback("Counter")))
    mended = train(experiment_from(tmp_path, LINE, *EVERY_FOUR, callback("Counter")))
    assert logged(mended)[8, "at_the_end"] == 8


def test_a_stopped_run_goes_on_when_the_callbacks_keys_change(tmp_path):
    def steps(at, stages=None, name="plain"):
        values = LINE | {"name": name, "stages": stages}
        experiment = experiment_from(tmp_path, values, callback("Acting", hook="on_step", at=at))
        assert raysr.run(experiment, local=True).status == "finished"
        folders = [experiment.run_folder / stage for stage in stages] if stages else [experiment.run_folder]
        return [(best := RunRecord.read(folder).best).done and best.steps for folder in folders]

    assert [steps(3), steps(3), steps(5)] == [[3], [3], [5]]
    two = {"a": {}, "b": {}}
    assert [steps(3, two, "staged"), steps(5, two, "staged")] == [[3, 3], [3, 5]]
