"""`raysr preview`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import raysr
from raysr.cli import main
from raysr.training.device.world import World
from raysr.training.setup import TrialSetup
from tests.commands.processes import ROOT


def preview(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(["preview", *map(str, arguments)])
    return ended.value.code


def shows(sheet, image):
    """Whether the sheet holds this CHW image at some whole zoom."""
    pixels = (image.expand(3, -1, -1) * 255).round().byte().permute(1, 2, 0).numpy()
    lines = [line.tobytes() for line in sheet]
    for zoom in range(1, 17):
        large = pixels.repeat(zoom, 0).repeat(zoom, 1)
        rows = [row.tobytes() for row in large]
        tops = range(len(lines) - len(rows) + 1)
        if any(all(row in line for row, line in zip(rows, lines[top:], strict=False)) for top in tops):
            return True
    return False


@pytest.mark.parametrize(
    ("example", "keys"),
    [("real", ["lr", "hr"]), ("graph", ["lr", "hr"]), ("generative", ["image"]), ("metric", ["image"])],
)
def test_the_sheet_holds_the_samples_of_the_first_step(tmp_path, monkeypatch, example, keys):
    monkeypatch.chdir(tmp_path)
    file = ROOT / f"experiments/{example}.yml"
    assert preview(file, "seed=3", "--count", 3) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["preview.png"]
    sheet = np.array(Image.open("preview.png"))
    experiment = raysr.load(file, ["seed=3"])
    batch = next(TrialSetup.load(experiment, World(torch.device("cpu")), experiment.run_folder).stream(0, 0))[
        0
    ]
    for key in keys:
        assert [shows(sheet, image) for image in batch[key][:4]] == [True, True, True, False]


def test_a_bursts_ground_truth_is_shown_in_the_colours_of_its_frames(tmp_path):
    assert preview(ROOT / "experiments/burst.yml", "--count", 1, "-o", tmp_path / "new/one.png") == 0
    sheet = np.array(Image.open(tmp_path / "new/one.png"))[14:].astype(float)
    first, last, truth = np.array_split(sheet, 3, axis=1)
    assert first.mean((0, 1)) == pytest.approx(truth.mean((0, 1)), abs=12)
    assert np.abs(first - last).mean() > 1


def test_mistakes_exit_with_2(tmp_path, capsys):
    assert preview(ROOT / "experiments/sr.yml", "-o", tmp_path / "sheet.jpg") == 2
    assert preview(ROOT / "experiments/sr.yml", f"data.train.hr={tmp_path / 'absent'}") == 2
    assert "data.train" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("example", "key", "changes"),
    [
        ("sr", "hr", ["data.train.patch=32", "data.train.detail=3"]),
        ("generative", "images", []),
        ("metric", "images", ["data.train.rotate=0", "data.train.shift=0", "data.train.stretch=0"]),
    ],
)
def test_each_samples_file_is_named(raysr_command, tmp_path, example, key, changes):
    """A file's name is its brightness."""
    for level in range(20, 240, 10):
        (tmp_path / f"pile/{level % 40}").mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(level).integers(level - 3, level + 4, (64, 64), np.uint8)
        Image.fromarray(pixels).save(f"pile/{level % 40}/{level}.png")
    file, changes = ROOT / f"experiments/{example}.yml", [f"data.train.{key}={tmp_path}/pile", *changes]
    lines = raysr_command("preview", file, *changes, "--count", 6).out.splitlines()[:-1]
    experiment = raysr.load(file, changes)
    setup = TrialSetup.load(experiment, World(torch.device("cpu")), experiment.run_folder)
    images = next(setup.stream(0, 0))[0][key.removesuffix("s")][:6]
    levels = [round(255 * float(image.mean()), -1) for image in images]
    assert [int(Path(line.split()[1]).stem) for line in lines] == levels
