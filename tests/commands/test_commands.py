"""The commands that need neither Ray nor MLflow."""

import json
import sys

import pytest
import torch
from PIL import Image

import raysr
from raysr.cli import main
from raysr.records.card import ModelCard
from raysr.weights.files import encode_weights
from tests.commands.processes import ROOT, result_of, run
from tests.harness import write_experiment
from tests.parts import TINY

PHOTOS = "data.val={photos: {hr: 'builtin:photos/val'}}"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_experiment(tmp_path, TINY, "tiny.yml")

    def command(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert ended.value.code == status, printed
        return printed.err if status else printed.out

    return command


def without(*packages):
    code = f"import sys; sys.modules.update(dict.fromkeys({packages})); from raysr.cli import main; main()"
    return {"launcher": ("-c", code), "python": sys.executable}


def test_help_needs_no_heavy_library(tmp_path):
    assert "tune" in run(tmp_path, "--help", **without("torch", "ray", "mlflow", "numpy", "pydantic"))


@pytest.mark.slow
def test_local_training_needs_neither_ray_nor_mlflow(tmp_path):
    file = write_experiment(tmp_path, TINY)
    output = run(tmp_path, "train", file, "--local", **without("ray", "mlflow", "pyarrow", "pandas"))
    assert "generator: 712 parameters" in output and "Weights: runs/tiny/t001/best.safetensors" in output


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["tune", "absent.yml"], "cannot read absent.yml"),
        (["tune", "tiny.yml", "train.step=3"], "Did you mean 'steps'?"),
        (["tune", "tiny.yml", "data.train.hr=absent"], "data.train: "),
        (["tune", "tiny.yml", "generator.weights=absent.pth"], "absent.pth"),
        (["tune", "tiny.yml", "tune.space.generator.weights={grid: [null, absent.pth]}"], "absent.pth"),
        (["check", "tiny.yml", "tune.space.generator.weights={grid: [null, absent.pth]}"], "absent.pth"),
        (
            [
                "tune",
                "tiny.yml",
                "tune.space={train.batch_size: {grid: [4, 6]}, train.accumulate: {grid: [1, 4]}}",
            ],
            "trial t004",
        ),
        (["tune", "tiny.yml", "output=tiny.yml/runs"], "cannot write to"),
        (["tune", "tiny.yml", "output=s3://bucket/runs", "tracking=true"], "tracking: false"),
        (["train", "tiny.yml", "--local", "resources.workers=2"], "--local is one process"),
        (["check", "tiny.yml", "generator.num_out_ch=1"], "generator"),
        (["check", "tiny.yml", "output=tiny.yml/runs"], "not a writable folder"),
        (["check", "tiny.yml", "output=bogus://x"], "output: cannot write to"),
        (["check", "tiny.yml", "tracking={uri: 'sqlite:///tiny.yml/a/b.db'}"], "tracking.uri: cannot write"),
        (["check", "tiny.yml", "tracking={uri: 'me:secret@host'}"], "'***@host'"),
        (["check", "tiny.yml", f"tracking=https://me:{'secret' * 20}@host"], "https://***@host"),
        (["check", "tiny.yml", "tune.space.data.train.patch={grid: [16, 4096]}"], "smaller than"),
        (
            ["check", "tiny.yml", "optimizers.generator.schedule={type: linear, total_steps: 2}"],
            "Leave it out",
        ),
        (["check", "tiny.yml", "optimizers.generator={type: sgd, nesterov: true}"], "Nesterov momentum"),
        (["check", "tiny.yml", "data.train.hr=~nobody-at-all/a"], "~nobody-at-all/a"),
        (["check", "tiny.yml", "data.train.hr=photos #2"], "photos #2"),
        (["check", "tiny.yml", "train.steps=1e999 epochs"], "train.steps"),
        (["train", "tiny.yml", "--local", "resources.cpus_per_worker=4096"], "needs 4096 CPUs"),
        (["eval", "bicubic", "--hr", "", "--scale", "2"], "need a folder"),
        (["eval", "bicubic", "--hr", "builtin:photos/val"], "needs a --scale"),
        (["eval", "absent", "--hr", "builtin:photos/val"], "not a weights file"),
        (["ui"], "no MLflow store"),
    ],
)
def test_bad_input_exits_2_without_needing_ray_and_leaves_nothing(
    command, tmp_path, monkeypatch, arguments, expected
):
    monkeypatch.setattr("ray.init", None)
    message = command(*arguments, status=2)
    assert expected in message and "Traceback" not in message
    assert not (tmp_path / "runs").exists()


def test_check_reports_and_writes_nothing(command, tmp_path):
    # (3 x 9 + 1) x 4, + 4 slopes, + (4 x 9 + 1) x 4, + 4 slopes, + (4 x 9 + 1) x 12
    assert "generator: 712 parameters" in command("check", "tiny.yml", "resources.workers=2")
    assert not (tmp_path / "runs").exists()


def test_awkward_validation_images_are_dealt_with_before_training(command, tmp_path):
    (tmp_path / "val").mkdir()
    for name, side in {"Set5\\1.png": 32, "tiny.png": 12}.items():
        Image.effect_noise((side, side), 20).save(tmp_path / "val" / name, exif=b"Exif\0\0rubbish!")
    settings = ("tiny.yml", "data.val={v: {hr: val}}", "train.save_outputs=true")
    assert "tiny.png" in command("check", *settings, status=2)
    command("train", *settings, "--local", "data.val.v.skip_bad=true")
    saved = (tmp_path / "runs/tiny/t001/validation/step-000000008/v").iterdir()
    assert [file.name for file in saved] == ["Set5_1.png"]


def test_profile_names_the_trace_that_it_wrote(command, tmp_path):
    assert "t001/profile/rank-0.json" in command("train", "tiny.yml", "--local", "--profile")
    assert json.loads((tmp_path / "runs/tiny/t001/profile/rank-0.json").read_text())["traceEvents"]


def test_the_cache_is_listed_and_cleared(command, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSR_CACHE", str(tmp_path / "cache"))
    command("train", "tiny.yml", "--local", PHOTOS, "train.steps=1")
    listed = command("cache", "list")
    assert "2 images  builtin:photos/val (RGB), bicubic 1/2" in listed and "1 stored baselines" in listed
    assert "Freed" in command("cache", "clear")
    assert {path.name for path in (tmp_path / "cache").rglob("*") if path.is_file()} <= {
        "lock",
        "budget.lock",
    }


def test_init_writes_the_examples_and_keeps_edits(command, tmp_path):
    command("init", "project")
    edited = tmp_path / "project/experiments/gan.yml"
    assert edited.read_text() == (ROOT / "experiments/gan.yml").read_text()
    assert raysr.load("project/experiments/recipes/esrgan_x4.yml").config.generator.type == "rrdbnet"
    edited.write_text("mine")
    assert "kept" in command("init", "project") and edited.read_text() == "mine"


def test_eval_of_bicubic_gives_the_reference(command, shared):
    folder = shared / "data/set5/x4"
    scores = json.loads(
        command("eval", "bicubic", "--hr", folder / "hr", "--lr", folder / "lr", "--scale", 4, "--json")
    )
    expected = json.loads((shared / "reference/bicubic_scores.json").read_text())["set5/x4"]["mean"]
    assert (scores["psnr"], scores["ssim"]) == pytest.approx(
        (expected["psnr_y"], expected["ssim_y"]), abs=1e-4
    )
    assert scores["images"] == 5


def test_eval_of_a_run_gives_its_recorded_score_under_its_own_protocol(command, tmp_path):
    command("train", "tiny.yml", "--local", PHOTOS, "scoring={channel: rgb, border: 7}")
    scores = json.loads(command("eval", "runs/tiny", "--hr", "builtin:photos/val", "--json"))
    result = result_of(tmp_path)
    assert scores["psnr"] == pytest.approx(result["trials"][0]["best"]["psnr"], abs=1e-4)
    assert scores["baseline"]["ssim"] == pytest.approx(result["baseline"]["ssim"], abs=1e-6)
    assert scores["protocol"] == {"channel": "rgb", "border": 7, "bits": 8, "lr": "bicubic"}


def test_a_weights_file_imports_nothing_unless_trusted(command, tmp_path):
    source = "from pathlib import Path\nfrom torch import nn\nPath('imported').touch()\n"
    source += "class Net(nn.Upsample):\n    def __init__(self):\n        super().__init__(scale_factor=2)\n"
    source += "        self.gain = nn.PReLU()\n"
    (tmp_path / "strangers_net.py").write_text(source)
    description = {"style": "sr", "scale": 2, "channels": 3, "network": {"type": "strangers_net:Net"}}
    (tmp_path / "net.safetensors").write_bytes(
        encode_weights({"gain.weight": torch.ones(1)}, ModelCard(**description))
    )
    arguments = ("eval", "net.safetensors", "--hr", "builtin:photos/val")
    assert "--trust strangers_net:Net" in command(*arguments, status=2)
    odd = description | {"network": {"type": "strangers_net:not-a-name"}}
    (tmp_path / "odd.safetensors").write_bytes(
        encode_weights({"gain.weight": torch.ones(1)}, ModelCard(**odd))
    )
    assert "unknown generator" in command("eval", "odd.safetensors", *arguments[2:], status=2)
    assert not (tmp_path / "imported").exists()
    assert "mean of 2" in command(*arguments, "--trust", "strangers_net:Net")
