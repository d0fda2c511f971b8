"""The rates of a run that is made longer or forked, and `wsd`."""

import hashlib
import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch
from mlflow import MlflowClient
from safetensors.torch import load_file

import raysr
from raysr.training import loop
from raysr.training.checkpoint import restorer
from tests.harness import experiment_from, write_experiment
from tests.harness import train as train_trial
from tests.later.conftest import LR, SCHEDULE, logged
from tests.parts import ADVERSARIAL, TINY

LAST = "runs/tiny/t001/checkpoints/step-000000008.pt"
LONGER = ("train.steps=12", "--accept-changes")
WSD = (f"{SCHEDULE}={{type: wsd, warmup: 2, cooldown: 3}}", "train.validate_every=2")
PLATEAU = "{type: plateau, every: 1, patience: 0, threshold: 1}"


def torch_cosine(lr, steps):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr)
    scheduler, rates = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps), []
    for _ in range(steps):
        rates += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    return rates


def assert_same_files(first, second, *names):
    for name in names or ("best.safetensors", "last.safetensors"):
        ours, theirs = load_file(Path(first, name)), load_file(Path(second, name))
        assert ours.keys() == theirs.keys() and all(torch.equal(ours[key], theirs[key]) for key in ours), name


@pytest.mark.parametrize("given", [(), (f"{LR}=2e-3",)])
def test_a_fork_takes_its_steps_at_the_rate_of_its_file(train, given):
    train(f"{SCHEDULE}=cosine")
    said = train(f"{SCHEDULE}=cosine", "name=fork", "train.steps=12", *given, "--resume-from", LAST)
    lr = 2e-3 if given else 1e-3
    assert list(logged("runs/fork").values()) == pytest.approx(torch_cosine(lr, 4))
    assert f"'generator' is {lr} at step 9" in said and "at step 12" in said


@pytest.mark.parametrize(
    "schedule",
    [
        "linear",
        "{type: cosine, periods: [6, 4, 10]}",
        "{type: multistep, milestones: [2, 10]}",
        PLATEAU,
        "{type: ExponentialLR, gamma: 0.7}",
    ],
)
def test_a_new_rate_is_that_of_the_next_step_and_outlasts_an_interruption(tmp_path, schedule):
    def longer(name):
        return experiment_from(
            tmp_path, TINY, f"{SCHEDULE}={schedule}", f"name={name}", "train.steps=12", f"{LR}=3e-3"
        )

    first = train_trial(experiment_from(tmp_path, TINY, f"{SCHEDULE}={schedule}"))
    assert first.logged("lr/generator")[8] < 1e-3
    shutil.copytree(first.folder.local.parent, first.folder.local.parents[1] / "cut")
    whole = train_trial(longer("tiny"))
    train_trial(longer("cut"), interrupt_at=10)
    cut, rates = train_trial(longer("cut")), whole.logged("lr/generator")
    assert rates[9] == pytest.approx(3e-3) and min(rates.values()) < 3e-3 and max(rates.values()) < 3.001e-3
    assert cut.logged("lr/generator") == {step: rates[step] for step in (11, 12)}
    assert_same_files(whole.folder.local, cut.folder.local, "last.safetensors")


def test_without_a_rate_a_longer_run_says_that_it_stretches(train):
    train(f"{SCHEDULE}=cosine")
    said = train(f"{SCHEDULE}=cosine", *LONGER)
    assert list(logged("runs/tiny").values())[8:] == pytest.approx(torch_cosine(1e-3, 12)[8:])
    assert "is 0.00025 at step 9" in said and "train.restart_schedule=true" in said


@pytest.mark.parametrize("asked", [f"{LR}=1e-3", "train.restart_schedule=true"])
def test_the_rate_that_it_had_can_be_given_again(train, asked):
    train(f"{SCHEDULE}=cosine")
    train(f"{SCHEDULE}=cosine", asked, *LONGER)
    assert list(logged("runs/tiny").values())[8:] == pytest.approx(torch_cosine(1e-3, 4))


def test_a_checkpoint_without_a_plan_is_judged_by_its_history(train):
    train(f"{SCHEDULE}=cosine")
    state = torch.load(LAST)
    for updater in state["components"]["updaters"].values():
        for optimizer in updater["optimizers"].values():
            del optimizer["plan"]
    torch.save(state, LAST)
    train(f"{SCHEDULE}=cosine", f"{LR}=2e-3", *LONGER)
    assert logged("runs/tiny")[9] == 2e-3


def test_a_forked_sweep_gives_each_trial_its_rate(train):
    train(f"{SCHEDULE}=cosine", "train.checkpoint_every=4")
    tune = {"tune": {"space": {LR: {"grid": [1e-3, 4e-3]}}, "scheduler": "none"}}
    middle = ("--resume-from", LAST.replace("8.pt", "4.pt"))
    train(f"{SCHEDULE}=cosine", "name=fork", *middle, command="tune", values=tune)
    assert [logged("runs/fork", trial=each)[5] for each in ("t001", "t002")] == [1e-3, 4e-3]


def test_a_longer_wsd_run_is_the_one_that_was_planned_so(train, tmp_path, mlflow_store):
    uri = mlflow_store(tmp_path / "runs")
    keys = (*WSD, *ADVERSARIAL, "train.keep_every=7", "data.test={held: {hr: 'builtin:photos/val'}}")
    train(*keys, "name=planned", "train.steps=12")
    train(*keys, "tracking=true")
    assert list(logged("runs/tiny").values()) == pytest.approx([5e-4, *[1e-3] * 5, 2e-3 / 3, 1e-3 / 3])
    cooled = Path("runs/tiny/t001/last.safetensors").read_bytes()
    rival = Path("runs/tiny/t001/discriminators/last.safetensors").read_bytes()
    train(*keys, "name=fork", "train.steps=12", "--resume-from", LAST)
    start = hashlib.sha256(Path(LAST.replace("8.pt", "5.pt")).read_bytes()).hexdigest()
    assert start in Path("runs/fork/provenance.json").read_text()
    said = train(*keys, "tracking=true", *LONGER)

    assert "Back at step 5" in said and "0.001 at step 6" in said
    assert Path("runs/tiny/t001/cooled/1-step-000000008/last.safetensors").read_bytes() == cooled
    assert (
        Path("runs/tiny/t001/cooled/1-step-000000008/discriminators/last.safetensors").read_bytes() == rival
    )
    more = ("discriminators/last.safetensors", "weights/step-000000007.safetensors")
    assert_same_files("runs/tiny/t001", "runs/planned/t001", "best.safetensors", "last.safetensors", *more)
    assert_same_files("runs/fork/t001", "runs/planned/t001", "last.safetensors")
    ours, theirs = (raysr.open_run(f"runs/{name}").trials[0] for name in ("tiny", "planned"))
    assert ours.test and (ours.best, ours.last, ours.test) == (theirs.best, theirs.last, theirs.test)
    client = MlflowClient(uri)
    for key in ("lr/generator", "val/own/psnr"):
        points = client.get_metric_history(ours.mlflow_run_id, key)
        assert logged("runs/tiny", key) == logged("runs/planned", key)
        assert sorted((each.step, each.value) for each in points) == [*logged("runs/planned", key).items()]
    runs = client.search_runs([client.get_run(ours.mlflow_run_id).info.experiment_id])
    assert {(run.info.run_name, run.info.status) for run in runs} == {
        ("tiny", "FINISHED"),
        ("tiny (superseded)", "FINISHED"),
    }


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_rewind_restores_the_best_weights_of_that_step(tmp_path, monkeypatch, workers):
    def run(*changes, **stops):
        return train_trial(
            experiment_from(tmp_path, TINY, *WSD, f"resources.workers={workers}", *changes), **stops
        )

    def killed(trial, rewind):
        trial.checkpoint(8).delete()
        raise KeyboardInterrupt

    planned = run("name=planned", "train.steps=12", "train.validate_every=2", interrupt_at=5)
    assert run().checkpoint()["progress"]["best"]["step"] == 8
    if workers == 1:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(restorer, "remove_later_steps", killed)
            run("train.steps=12")
    back = run("train.steps=12", interrupt_at=0)
    assert back.checkpoint()["progress"]["step"] == 5
    assert_same_files(back.folder.local, planned.folder.local)


def test_a_sweep_is_made_longer(train):
    tune = {"tune": {"space": {LR: {"grid": [1e-3, 4e-3]}}, "scheduler": "none"}}
    for arguments in (("name=planned", "train.steps=12"), (), LONGER):
        train(*WSD, *arguments, command="tune", values=tune)
    for trial in ("t001", "t002"):
        assert_same_files(f"runs/tiny/{trial}", f"runs/planned/{trial}")
        assert logged("runs/tiny", trial=trial) == logged("runs/planned", trial=trial)


def test_a_shorter_run_cools_down_from_where_it_is(tmp_path):
    train_trial(experiment_from(tmp_path, TINY, *WSD, "train.steps=40"), interrupt_at=6)
    rates = train_trial(experiment_from(tmp_path, TINY, *WSD)).logged("lr/generator")
    assert rates == pytest.approx({7: 1e-3, 8: 5e-4})


def test_mistakes_with_wsd_are_refused(train):
    assert "cooldown: must be shorter" in train(f"{SCHEDULE}={{type: wsd, cooldown: 8}}", status=2)
    assert "warmup: ends at step 7" in train(f"{SCHEDULE}={{type: wsd, warmup: 7, cooldown: 4}}", status=2)
    train(*WSD)
    Path(LAST.replace("8.pt", "5.pt")).unlink()
    assert "step 5, before the cool-down, but that is gone" in train(*WSD, *LONGER, status=2)
    train(*WSD, *LONGER, "train.restart_schedule=true")
    assert logged("runs/tiny")[9] == 1e-3


def test_a_rate_that_was_given_outlasts_a_failure_before_the_next_checkpoint(train, raysr_command):
    train(f"{SCHEDULE}=cosine")
    with mock.patch.object(loop.Loop, "run", side_effect=ArithmeticError):
        train(f"{SCHEDULE}=cosine", f"{LR}=1e-3", *LONGER, status=1)
    raysr_command("train", "runs/tiny", "--local")
    assert list(logged("runs/tiny").values())[8:] == pytest.approx(torch_cosine(1e-3, 4))
    train(f"{SCHEDULE}=cosine", "train.steps=16", "--accept-changes")
    assert logged("runs/tiny")[13] == pytest.approx(torch_cosine(1e-3, 8)[4])


def test_a_restart_after_a_rewind_goes_no_further_back(tmp_path):
    def run(*changes, **stops):
        return train_trial(experiment_from(tmp_path, TINY, *WSD, *changes), **stops)

    run(interrupt_at=7)
    run(f"{LR}=2e-3")  # its cool-down begins anew after step 7
    run(f"{LR}=2e-3", "train.steps=12", interrupt_at=0)
    rates = run(f"{LR}=2e-3", "train.steps=12").logged("lr/generator")
    assert rates == pytest.approx({8: 2e-3, 9: 2e-3, 10: 2e-3, 11: 4e-3 / 3, 12: 2e-3 / 3})


def test_two_cool_downs_that_reached_one_step_are_both_kept(tmp_path):
    for steps, stop in ((8, None), (9, 8), (12, 0)):
        ended = train_trial(experiment_from(tmp_path, TINY, *WSD, f"train.steps={steps}"), interrupt_at=stop)
    assert len({file.read_bytes() for file in ended.folder.local.glob("cooled/*8/last.safetensors")}) == 2


def test_check_prints_the_rates_and_rewinds_nothing(train, raysr_command, tmp_path):
    train(*WSD)
    (file,) = tmp_path.glob("*.yml")
    assert "'generator' is 0.0005 at step 1" in raysr_command("check", file, *WSD, "name=new").out
    assert "'generator' is 0.001 at step 6" in raysr_command("check", file, *WSD, "train.steps=12").out
    assert Path(LAST).is_file()


@pytest.mark.parametrize("scheduler", ["asha", "halving"])
def test_a_sweep_with_a_scheduler_is_made_longer(train, scheduler):
    space = {LR: {"grid": [4e-3, 1e-3, 1e-9]}}
    tune = {"tune": {"space": space, "scheduler": {"type": scheduler, "grace": 2, "reduction": 2}}}
    for arguments in ((), LONGER):
        train(*WSD, *arguments, command="tune", values=tune)
    result = raysr.open_run("runs/tiny")
    lr = next(trial.params[LR] for trial in result.trials if trial.id == result.best_trial)
    train(*WSD, "name=planned", "train.steps=12", f"{LR}={lr}")
    assert_same_files(f"runs/tiny/{result.best_trial}", "runs/planned/t001")


def test_a_longer_run_on_ray(tmp_path, shared_ray):
    file = write_experiment(tmp_path, TINY | {"tracking": False, "output": str(tmp_path / "runs")})
    raysr.run(raysr.load(file, [*WSD, "name=planned", "train.steps=12"]))
    raysr.run(raysr.load(file, WSD))
    raysr.run(raysr.load(file, [*WSD, "train.steps=12"]), accept_changes=True)
    assert_same_files(tmp_path / "runs/tiny/t001", tmp_path / "runs/planned/t001")
