"""What a start and `raysr check` try beforehand, and how often they build a style for it."""

import os
import platform
from pathlib import Path

import psutil
import pytest
import torch

import raysr
from raysr.launch.backends.cluster.backend import RayBackend
from raysr.launch.command import Command
from raysr.system import allocator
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
            file.write("built\n")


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


def only_for_small_images(output, target):
    assert output.shape[-1] < 0, "this image is too large"


@pytest.mark.parametrize("where", [["--local"], pytest.param([], marks=pytest.mark.services)])
def test_a_start_builds_a_style_twice(raysr_command, tmp_path, monkeypatch, where):
    builds, file = tmp_path / "builds.txt", write_experiment(tmp_path, LINE)
    monkeypatch.setenv("BUILDS_FILE", str(builds))
    for changes in (["train.steps=2"], ["train.steps=4", "--accept-changes"]):
        builds.write_text("")
        raysr_command("train", file, f"style={__name__}:Counted", "tracking=false", *where, *changes)
        assert builds.read_text().count("built") == 2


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
