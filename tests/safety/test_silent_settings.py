"""A setting that would not do what it says is refused."""

import time

import pytest

import raysr
from tests.harness import write_experiment
from tests.parts import TINY

STAGES = {"short": {"train": {"steps": 2}, "tracking": {"experiment": "mine"}}, "long": {}}


@pytest.mark.parametrize(
    ("key", "way_out"),
    [("tracking", "false"), ("data.train.flip", "false"), ("losses.pixel.weight", "the default is 1.0")],
)
def test_a_null_cannot_leave_something_on(raysr_command, tmp_path, key, way_out):
    file = write_experiment(tmp_path, TINY)
    said = raysr_command("train", file, "--local", f"{key}=null", status=2).err
    assert f"{key}: null would restore the default, which is on" in said and way_out in said
    assert not (tmp_path / "runs").exists()


def test_a_null_still_takes_away_a_size_and_what_is_off_by_default():
    config = raysr.load(TINY, ["train.batch_size=null", "train.ema=null", "generator.num_feat=null"]).config
    assert (config.train.batch_size, config.train.ema) == (16, 0)
    assert "num_feat" not in config.generator.arguments


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("train.steps=5", "add stages.short.train.steps="),
        ("tracking=false", "does not reach the stage 'short'"),
        ("tracking={enabled: true, experiment: null}", "add stages.short.tracking.experiment="),
        ("stages.lnog.seed=1", "there is no stage 'lnog'. Did you mean 'long'?"),
    ],
)
def test_an_override_cannot_miss_a_stage(raysr_command, tmp_path, override, said):
    file = write_experiment(tmp_path, TINY | {"stages": STAGES})
    assert said in raysr_command("train", file, "--local", override, status=2).err


def test_an_override_that_agrees_with_the_stages_is_taken():
    experiment = raysr.load(TINY | {"stages": STAGES}, ["train.steps=2", "train.batch_size=2"])
    assert [stage.config.train.steps for stage in experiment.each_stage] == [2, 2]


def test_ten_thousand_stages_are_refused_within_seconds(raysr_command, tmp_path):
    file = write_experiment(tmp_path, TINY | {"stages": {f"s{index}": {} for index in range(10_000)}})
    began = time.process_time()
    assert "there are 10,000, and the limit is 100" in raysr_command("check", file, status=2).err
    assert time.process_time() - began < 10
