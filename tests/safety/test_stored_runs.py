"""A run that began under earlier defaults keeps them, whatever else its command changes."""

import json

import pytest
import yaml

from tests.importers.files import REDUX, write_images, write_options


def as_begun_earlier(run):
    settings = json.loads((run / "settings.json").read_text())
    (run / "settings.json").write_text(json.dumps(settings | {"defaults": 1}))


@pytest.mark.parametrize(
    ("more", "warmup"), [((), False), (("train.ema_warmup.power=2",), {"power": 2, "after": 0})]
)
def test_an_option_file_keeps_its_average_when_made_longer(raysr_command, tmp_path, more, warmup):
    write_images(tmp_path / "images")
    write_images(tmp_path / "held")
    file = write_options(tmp_path, "train.ema_decay=0.9", "train.ema_power=0.75", base=REDUX)
    command = ("train", file, "--local", "tracking=false", "name=mine")
    former = ("train.ema_warmup=false", "train.judge_from=0", "train.ship=best")
    raysr_command(*command, *former, "train.steps=1")
    as_begun_earlier(tmp_path / "runs/mine")

    raysr_command(*command, "train.steps=2", *more, "--accept-changes")

    assert (
        yaml.safe_load((tmp_path / "runs/mine/experiment.yml").read_text())["train"]["ema_warmup"] == warmup
    )


def test_check_takes_a_stored_run_as_it_would_go_on(raysr_command, tmp_path):
    photos = {"hr": "builtin:photos/val"}
    keys = {
        "scale": 4,
        "data": {"train": photos | {"patch": 16}, "val": {"photos": photos}},
        "generator": {"type": "compact", "num_feat": 4, "num_conv": 1},
        "losses": {"pixel": {"type": "l1"}},
        "train": {"steps": 1, "batch_size": 2},
        "tracking": False,
    }
    (tmp_path / "mine.yml").write_text(yaml.safe_dump(keys))
    raysr_command("train", "mine.yml", "--local", "data.allow_overlap=true")
    as_begun_earlier(tmp_path / "runs/mine")

    assert "No problems found" in raysr_command("check", "mine.yml").out
    assert "allow_overlap" in raysr_command("check", "mine.yml", "name=new", status=2).err
