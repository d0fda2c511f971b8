"""What a start and `raysr check` try beforehand, and how often they build a style for it."""

import os
import platform
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

import raysr
from raysr.launch.backends.cluster.backend import RayBackend
from raysr.launch.command import Command, open_driver
from raysr.system import allocator
from raysr.training import past_rehearsals
from raysr.training.device.precision import restoring_settings
from tests.harness import experiment_from, write_experiment
from tests.importers.files import write_images
from tests.parts import TINY
from tests.styles.metric.parts import TINY as METRIC
from tests.styles.toy import LINE, Line

THREE_STAGES = TINY | {
    "stages": {
        "arch": {"tune": {"space": {"generator.num_feat": {"grid": [4, 6]}}}},
        "rate": {"tune": {"space": {"optimizers.generator.lr": {"grid": [1e-3, 2e-3]}}}},
        "long": {"best_of": "rate"},
    }
}


class Counted(Line):
    def __init__(self, config, components, data):
        super().__init__(config, components, data)
        with Path(os.environ["BUILDS_FILE"]).open("a") as file:
            file.write(f"{'loaded' if data is None else components.folder.name} {components.world.rank}\n")


class Hanging(Line):
    def step(self, step, batches):
        time.sleep(600)


class WithOwnMomentum(Line):
    class Config(Line.Config):
        momentum: float = 0.5

    def pictures(self, step):
        if self.config.momentum > 1:
            raise ValueError(f"too much momentum at step {step}")
        return {}


class WithoutBatches(Line):
    def step(self, step, batches): ...


class WrongBaseline(Line):
    def baseline(self):
        return {"eror": 1.0}


class Forgetful(Line):
    def state_dict(self):
        return {}

    def load_state_dict(self, saved):
        self.count = saved["count"]


class OwnLoss(torch.nn.L1Loss):
    def __init__(self, momentum=0.5):
        super().__init__()


def only_for_small_images(output, target):
    assert output.shape[-1] < 0, "this image is too large"


@pytest.fixture
def builds(raysr_command, tmp_path, monkeypatch):
    """Runs a command, and counts by `<trial> <rank>` how often the style is built. Loading has no trial."""
    counted = tmp_path / "builds.txt"
    monkeypatch.setenv("BUILDS_FILE", str(counted))

    def run(command, values, *arguments):
        counted.write_text("")
        file = write_experiment(tmp_path, LINE | values | {"style": f"{__name__}:Counted"})
        raysr_command(command, file, "tracking=false", *arguments)
        return Counter(counted.read_text().splitlines())

    return run


@pytest.mark.parametrize("where", [["--local"], pytest.param([], marks=pytest.mark.services)])
def test_a_start_builds_a_style_twice(builds, where):
    for changes in (["train.steps=2"], ["train.steps=4", "--accept-changes"]):
        assert builds("train", {}, *where, *changes) == {"t001 0": 2, "loaded 0": 1}


@pytest.mark.parametrize("where", [["--local"], pytest.param([], marks=pytest.mark.services)])
def test_a_sweeps_worker_rehearses_once_for_trials_that_differ_only_in_their_rate(builds, where):
    space = {"train.batch_size": {"grid": [4, 8]}, "optimizer.lr": {"grid": [0.1, 0.2]}}
    tune = {"space": space, "scheduler": "none", "max_concurrent": 1}
    # The command builds the first of each kind, to refuse bad input, and takes no step with it.
    expected = {"t001 0": 3, "t002 0": 1, "t003 0": 3, "t004 0": 1, "loaded 0": 2}
    for changes in (["train.steps=2"], ["train.steps=4", "--accept-changes"]):
        assert builds("tune", {"tune": tune}, *where, *changes) == expected


def test_a_trial_that_comes_back_after_a_pause_is_not_rehearsed_again(builds):
    space = {"optimizer.lr": {"grid": [0.1, 0.2]}}
    tune = {"space": space, "scheduler": {"type": "halving", "grace": 2}}
    counts = builds("tune", {"tune": tune}, "--local", "train.steps=4", "train.validate_every=2")
    # The command's check, one rehearsal, both trials, and the one that goes on.
    assert (counts["t001 0"] + counts["t002 0"], counts["loaded 0"]) == (5, 1)


def test_a_key_of_the_users_own_is_rehearsed_whatever_its_name(tmp_path):
    tune = {"space": {"momentum": {"grid": [0.5, 1.5, 0.7]}}, "scheduler": "none"}
    values = LINE | {"style": f"{__name__}:WithOwnMomentum", "tracking": False, "tune": tune}
    result = raysr.run(raysr.load(write_experiment(tmp_path, values)), local=True, sweep=True)
    assert [trial.status for trial in result.trials] == ["finished", "failed", "finished"]
    assert "too much momentum at step 0" in result.trials[1].error


def test_a_trial_learns_the_same_with_anothers_rehearsal_as_with_its_own(raysr_command, tmp_path):
    space = {"optimizers.generator.lr": {"grid": [1e-3, 3e-3]}}
    file = write_experiment(
        tmp_path, TINY | {"tracking": False, "tune": {"space": space, "scheduler": "none"}}
    )
    raysr_command("tune", file, "--local", "name=sweep")
    raysr_command("train", file, "--local", "name=alone", "optimizers.generator.lr=3e-3")
    second, alone = (
        load_file(tmp_path / f"runs/{each}/last.safetensors") for each in ("sweep/t002", "alone/t001")
    )
    assert second.keys() == alone.keys() and all(torch.equal(second[key], alone[key]) for key in alone)


@pytest.mark.parametrize(
    ("key", "shared"),
    [
        ("losses.pixel.weight", True),
        ("losses.own.weight", True),
        ("optimizers.generator.momentum", True),
        ("train.ema", True),
        ("losses.own.momentum", False),
    ],
)
def test_which_keys_share_a_rehearsal(raysr_command, tmp_path, monkeypatch, key, shared):
    rehearsed, rehearse = [], past_rehearsals.rehearse
    monkeypatch.setattr(past_rehearsals, "rehearse", lambda *given: rehearsed.append(1) or rehearse(*given))
    values = TINY | {
        "tracking": False,
        "losses": {"pixel": {"type": "mse"}, "own": {"type": f"{__name__}:OwnLoss"}},
        "optimizers": {"generator": {"type": "sgd"}},
        "tune": {"space": {key: {"grid": [0.3, 0.6]}}, "scheduler": "none"},
    }
    raysr_command("tune", write_experiment(tmp_path, values), "--local", "train.steps=1")
    assert len(rehearsed) == (1 if shared else 2)


@pytest.mark.parametrize("where", [["--local"], pytest.param([], marks=pytest.mark.services)])
def test_each_stage_is_built_twice(builds, where):
    search = {"tune": {"space": {"train.batch_size": {"grid": [4, 8]}}, "scheduler": "none"}}
    counts = builds("tune", {"stages": {"first": {}, "second": {}, "search": search}}, *where)
    assert counts == {"t001 0": 3 * 2, "t002 0": 2, "loaded 0": 4}


@pytest.mark.services
def test_each_of_several_workers_builds_twice(builds):
    counts = builds("train", {"resources": {"workers": 2, "cpus_per_worker": 1}})
    # The command builds one of its own, to refuse bad images and weights before it writes the folder.
    assert counts == {"t001 0": 1 + 2, "t001 1": 2, "loaded 0": 1}


def test_a_rehearsal_that_hangs_in_the_command_is_ended_and_named(tmp_path):
    keys = {"style": f"{__name__}:Hanging", "resources": {"gpus_per_worker": 0, "max_stall": 1}}
    experiment, backend = experiment_from(tmp_path, LINE | keys, "tracking=false"), RayBackend()
    backend.connection.is_embedded = backend.has_data = True  # also if another test has started Ray
    with pytest.raises(raysr.RunError, match=r"made no progress .* at .*test_rehearsal\.py"):
        open_driver(Command(experiment, backend, listeners=())).__enter__()
    assert not experiment.run_folder.local.exists()


@pytest.mark.parametrize("where", [["--local"], pytest.param([], marks=pytest.mark.services)])
def test_what_a_step_shows_to_be_wrong_leaves_no_folder(raysr_command, tmp_path, where):
    file = write_experiment(tmp_path, LINE)
    said = raysr_command("train", file, f"style={__name__}:WithoutBatches", *where, status=2).err
    assert "draws no batch" in said and not (tmp_path / "runs").exists()


def test_check_tries_the_baseline(raysr_command, tmp_path):
    file = write_experiment(tmp_path, LINE)
    assert (
        "baseline gave 'eror'"
        in raysr_command("check", file, f"style={__name__}:WrongBaseline", status=2).err
    )


def test_check_tries_the_metrics_of_a_later_stage(raysr_command, tmp_path):
    metric = {"type": f"{__name__}:only_for_small_images", "better": "lower"}
    file = write_experiment(tmp_path, TINY | {"stages": {"a": {}, "b": {"metrics": {"mine": metric}}}})
    said = raysr_command("check", file, status=1).err
    assert "stage 'b'" in said and "too large" in said


def test_a_stage_is_checked_only_after_winners_that_go_together(raysr_command, tmp_path):
    file = write_experiment(tmp_path, THREE_STAGES)
    assert "No problems found" in raysr_command("check", file).out
    raysr_command("tune", file, "--local", "tracking=false")
    assert raysr_command("check", file, "tracking=false").out.count("It has finished") == 3


def test_check_refuses_what_a_stored_run_would(raysr_command, tmp_path):
    file = write_experiment(tmp_path, TINY | {"tracking": False})
    raysr_command("train", file, "--local")
    stored = {each: each.read_bytes() for each in tmp_path.glob("runs/**/*") if each.is_file()}
    assert "train.steps: 8 -> 9" in raysr_command("check", file, "train.steps=9").err
    raysr_command("check", file, "train.steps=9", "--accept-changes")
    assert "needs a new `name`" in raysr_command("check", file, "generator.num_feat=5").err
    wider = raysr_command("check", file, "generator.num_feat=5", "--accept-changes", status=2).err
    assert "another network than the file describes" in wider
    assert stored == {each: each.read_bytes() for each in tmp_path.glob("runs/**/*") if each.is_file()}


def test_check_compares_a_stored_runs_images(raysr_command, tmp_path):
    write_images(tmp_path / "images")
    file = write_experiment(tmp_path, TINY | {"tracking": False})
    data = "data.train={hr: images/hr, patch: 16}"
    raysr_command("train", file, data, "--local")
    next((tmp_path / "images/hr").iterdir()).unlink()
    assert "data.train: removed" in raysr_command("check", file, data, status=2).err
    raysr_command("check", file, data, "--accept-changes")


def test_a_step_that_fails_after_a_checkpoint_is_refused_by_check(raysr_command, tmp_path):
    given = (write_experiment(tmp_path, LINE), f"style={__name__}:Forgetful", "tracking=false")
    assert "KeyError" in raysr_command("check", *given, status=1).err
    assert "may not continue" in raysr_command("train", *given, "--local").out


def test_proxies_that_are_fitted_once_in_a_period_are_no_lost_state(raysr_command, tmp_path):
    fitted = (
        "collectors.fitted={type: global_proxy, refresh_every: 1}",
        "losses.c={type: proxy, collector: fitted}",
    )
    assert not raysr_command("check", write_experiment(tmp_path, METRIC), *fitted).err


def test_a_library_call_leaves_the_callers_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(allocator, "ctypes", None)
    experiment = experiment_from(tmp_path, TINY, "tracking=false", "resources.cpus_per_worker=1")
    with restoring_settings():
        torch.backends.cuda.matmul.allow_tf32 = True
        torch.set_num_threads(3)
        assert raysr.run(experiment, local=True).status == "finished"
        assert (torch.get_num_threads(), torch.backends.cuda.matmul.allow_tf32) == (3, True)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is asked to return memory")
def test_a_ray_driver_does_not_keep_the_memory_of_its_rehearsal(tmp_path):
    experiment = experiment_from(tmp_path, TINY, "tracking=false", "resources.gpus_per_worker=0")
    backend, memory = RayBackend(), psutil.Process().memory_info
    backend.connection.is_embedded = True  # also if another test has started Ray

    def errand(*_):
        blocks = [b"x" * 50_000 for _ in range(4000)]
        return blocks[::100], memory().rss  # those that stay keep the heap from shrinking by itself

    _, most = backend.run_errand(Command(experiment, backend, listeners=()), errand)
    assert memory().rss < most - 100e6
