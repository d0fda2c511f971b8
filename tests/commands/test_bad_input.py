"""What the commands say about input that is wrong, too large or only wrong for a sweep."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import raysr
from raysr.data.images.problems import reporting_together
from raysr.redaction import printable
from raysr.views.wording import format_value
from tests.harness import write_experiment
from tests.parts import TINY

SWEEP = TINY | {"tune": {"metric": "ssim", "space": {"generator.num_conv": {"grid": [1, 2]}}}}
ONLY_WRONG_FOR_A_SWEEP = [
    (["generator={type: msrresnet, num_feat: 4, num_block: 1}"], "generator.num_conv: unknown key", "ssim"),
    (["tune.space.seed={randint: [9, 1]}"], "the first bound must be below", "ssim"),
    (["tune.scheduler=pbt", "tune.search=optuna"], "pbt changes the values", "ssim"),
    (["tune.metric=[ssim, feature_distance]"], "no score is called 'feature_distance'", "ssim"),
    (["train.metric=psnr"], "`tune.metric` names the score too", "psnr"),
    (["data.val=null"], "a sweep needs a score", None),
]


def write_images(folder, count, side, name="{}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        pixels = np.random.default_rng([index, side]).integers(0, 256, (side, side, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / name.format(index))


@pytest.mark.parametrize(("changes", "refusal", "score"), ONLY_WRONG_FOR_A_SWEEP)
def test_only_a_sweep_is_refused_for_its_section(raysr_command, tmp_path, changes, refusal, score):
    file = write_experiment(tmp_path, SWEEP)
    for command in ("tune", "check", "submit"):
        error = raysr_command(command, file, *changes, status=2).err
        assert error.startswith("error: ") and refusal in error
    experiment = raysr.load(file, changes)
    for start in (raysr.run, raysr.build_tuner):
        with pytest.raises(raysr.InputError, match=refusal):
            start(experiment)
    assert not (tmp_path / "runs").exists()

    assert experiment.config.deciding_score() == (score and f"own/{score}")
    assert refusal in raysr_command("train", "--local", file, *changes, "train.steps=1").err
    assert json.loads((tmp_path / "runs/tiny/result.json").read_text())["status"] == "finished"


def test_preview_and_python_take_a_file_that_cannot_be_swept(raysr_command, tmp_path):
    file = write_experiment(tmp_path, SWEEP)
    raysr_command("preview", file, "data.val=null")
    assert raysr.run(raysr.load(file, ["data.val=null", "train.steps=1"]), local=True).status == "finished"


@pytest.mark.parametrize("change", ["tune.metric=sism", "tune.metrc=ssim", "tune=3"])
def test_what_could_pick_a_single_runs_checkpoint_is_still_refused(tmp_path, change):
    with pytest.raises(raysr.InputError, match=": tune"):
        raysr.load(write_experiment(tmp_path, SWEEP), [change])


def test_a_swept_value_that_takes_the_score_away_is_refused(tmp_path):
    file = write_experiment(tmp_path, SWEEP)
    with pytest.raises(raysr.InputError, match="names the score too"):
        raysr.load(file, ["tune.space={train.metric: {grid: [psnr]}}"]).check_sweep()


@pytest.mark.parametrize("patch", [16, 64])
def test_the_problems_of_all_sets_come_in_one_message(raysr_command, tmp_path, patch):
    write_images(tmp_path / "train", 5, 32)
    write_images(tmp_path / "small", 2, 8)
    data = {"train": {"hr": "train", "patch": patch}, "val": {"a": {"hr": "small"}, "b": {"hr": "absent"}}}
    error = raysr_command("train", "--local", write_experiment(tmp_path, TINY | {"data": data}), status=2).err
    keys = [line.split(": ")[1] for line in error.removeprefix("error: ").splitlines() if ".yml:" in line]
    assert keys == [*(["data.train"] if patch == 64 else []), "data.val.a", "data.val.b"]


def test_an_error_that_is_not_about_data_opens_no_set():
    sets = {"data.val.a": pytest.fail}
    with pytest.raises(raysr.InputError, match=r"^generator: bad$"), reporting_together(sets, repr):
        raise raysr.InputError("bad", "generator")


def test_eval_leaves_out_a_nested_lr_folder_and_gives_advice_that_it_can_take(raysr_command, tmp_path):
    write_images(tmp_path / "set", 2, 32)
    write_images(tmp_path / "set/LR/X2", 2, 16, "{}x2.png")
    command = ("eval", "bicubic", "--scale", 2, "--hr", "set", "--json")
    assert list(json.loads(raysr_command(*command, "--lr", "set/LR/X2").out)["per_image"]) == ["0", "1"]
    assert list(json.loads(raysr_command(*command).out)["per_image"]) == ["0", "1"]
    write_images(tmp_path / "other", 2, 16, "small_{}.png")
    error = raysr_command(*command, "--lr", "other", status=2).err
    assert "rename them" in error and "lr_names" not in error


class Wide(torch.nn.Module):
    def __init__(self, width: int = 1):
        super().__init__()
        self.register_buffer("table", torch.empty(width))


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        (["generator.num_feat=640000"], "generator.num_feat"),
        (["generator.num_feat=1e18"], "generator.num_feat"),
        (["generator.num_conv=1e9", "generator.num_feat=64"], "generator.num_conv"),
        (
            ["discriminator={type: unet, num_feat: 9999}", "losses.d=hinge"],
            "discriminator.num_feat",
        ),
        (["losses.pixel={type: 'tests.commands.test_bad_input:Wide', width: 1e18}"], "losses.pixel.width"),
        (["train.batch_size=1e9"], "train.batch_size"),
        (["train.batch_size=1e4"], "train.batch_size"),
    ],
)
def test_what_cannot_fit_is_refused_by_its_key(raysr_command, tmp_path, monkeypatch, changes, key):
    for module in ("raysr.config.parts", "raysr.data.stream"):  # so that a failure takes little memory
        monkeypatch.setattr(f"{module}.memory_allowance", lambda: 10**7)
    error = raysr_command("check", write_experiment(tmp_path, TINY), *changes, status=2).err
    assert f": {key}: " in error and "fit in this machine's memory" in error


def test_escape_codes_are_written_out():
    assert printable("a\x1b[2J\x9b\r\u202e\udcff\té\n") == "a\\x1b[2J\\x9b\\r\\u202e\\udcff\té\n"


def test_no_escape_code_of_a_name_or_value_reaches_the_terminal(raysr_command, tmp_path):
    write_images(tmp_path / "set\x1b[2J", 1, 32, "a\x1b[2J.png")
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad/b\x1b[2J.png").touch()
    write_images(tmp_path / "bad", 1, 32)
    file = write_experiment(tmp_path, TINY | {"output": "out\x1b[2J"})
    for printed in (
        raysr_command("eval", "bicubic", "--scale", 2, "--hr", "set\x1b[2J"),
        raysr_command("eval", "bicubic", "--scale", 2, "--hr", "bad", status=2),
        raysr_command("cache", "list"),
        raysr_command("check", file),
        raysr_command("train", "--local", file, "data.train={hr: bad, patch: 16, skip_bad: true}"),
    ):
        assert "\x1b" not in "".join(printed) and "\\x1b[2J" in "".join(printed)


def test_a_swept_value_is_shown_without_its_escape_codes():
    assert format_value("\x1b]0;title\x07") == "\\x1b]0;title\\x07"
