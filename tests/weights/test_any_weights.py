"""Every command takes every form of a model, and a library call leaves its caller's process as it was."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import raysr
from raysr.storage.paths import StoredPath
from tests.harness import assert_same_weights, write_experiment
from tests.networks.small import save_small
from tests.parts import TINY
from tests.styles.generative.parts import TINY as GENERATIVE
from tests.styles.metric.parts import TINY as METRIC

TRUST = ("--trust", "tests.parts:Gradients")
GAN = ("discriminator={type: unet, num_feat: 2}", "losses.adversarial={type: vanilla}")


@pytest.fixture
def train(raysr_command, tmp_path):
    return lambda values, *changes: raysr_command(
        "train", write_experiment(tmp_path, values), "--local", *changes
    )


def test_eval_scores_a_run_in_stages_its_trial_and_its_checkpoint_on_their_own_sets(raysr_command, train):
    train(TINY, "train.steps=2", "stages={a: {}, b: {}}")
    recorded = raysr.open_run("runs/tiny").trials[0].best["psnr"]
    checkpoint = shutil.copy("runs/tiny/b/t001/checkpoints/step-000000002.pt", "renamed.bin")
    for model in ("runs/tiny", "runs/tiny/b/t001", checkpoint):
        assert json.loads(raysr_command("eval", model, "--json", *TRUST).out)["psnr"] == pytest.approx(
            recorded
        )


def test_flags_are_overrides(raysr_command, train):
    train(TINY, "train.steps=2")
    photos = "builtin:photos/val"
    flags = raysr_command("eval", "runs/tiny", "--hr", photos, "--border", 5, "--json").out
    keys = raysr_command(
        "eval", "runs/tiny", f"data.val={{a: {{hr: '{photos}'}}}}", "scoring.border=5", "--json"
    )
    assert json.loads(keys.out) == {"set": "a"} | json.loads(flags)
    assert "scoring.border" in raysr_command("eval", "runs/tiny", "scoring.bordr=5", status=2).err
    assert "Leave out one" in raysr_command("eval", "runs/tiny", "data.val={}", "--hr", photos, status=2).err
    typed = ("--set", "{name: typed, type: 'tests.parts:Gradients'}", "--size", "8x8")
    raysr_command("compare", "runs/tiny/t001/last.safetensors", *typed)  # what was typed needs no --trust
    assert "PSNR" in raysr_command("compare", "runs/tiny", "bicubic", "--size", "8x8", *TRUST).out


@pytest.mark.parametrize(
    ("values", "command"),
    [(GENERATIVE, ["sample", "a.png"]), (METRIC, ["embed", "builtin:digits/val", "a.npz"])],
)
def test_sample_and_embed_take_a_checkpoint(raysr_command, train, values, command):
    train(values, "train.steps=2")
    (checkpoint,) = Path("runs").rglob("step-000000002.pt")
    raysr_command(command[0], checkpoint, *command[1:])


@pytest.mark.parametrize("name", ["a.pt", "a.ckpt", "a"])
def test_a_plain_state_dict_has_any_suffix(raysr_command, tmp_path, name):
    network = save_small(tmp_path / "own.safetensors", "compact")
    torch.save(network.state_dict(), name)
    assert_same_weights(raysr.load_model(name).state_dict(), network.state_dict())


@pytest.mark.parametrize(("more", "role"), [((), "last"), (("train.ship=best",), "best")])
def test_a_gans_trial_gives_the_same_weights_without_its_run(raysr_command, train, more, role):
    train(TINY, "train.steps=2", *GAN, *more)
    shutil.copytree("runs/tiny/t001", "kept")
    assert f"kept/{role}.safetensors" in raysr_command("export", "kept", "a.pth").err


def test_a_remote_model_is_fetched_once(train, monkeypatch):
    train(TINY, "train.steps=2")
    fetched, copy_to, read = [], StoredPath.copy_to, StoredPath.read
    monkeypatch.setattr(
        StoredPath, "copy_to", lambda file, to: (fetched.append(file.name), copy_to(file, to))[1]
    )
    monkeypatch.setattr(StoredPath, "read", lambda file: (fetched.append(file.name), read(file))[1])
    for _ in range(2):
        raysr.load_model(Path("runs/tiny").absolute().as_uri())
    assert [name for name in fetched if name.endswith(".safetensors")] == ["best.safetensors"]


def test_a_model_for_the_cpu_asks_for_no_gpu(tmp_path, monkeypatch):
    save_small(tmp_path / "a.safetensors", "compact")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: pytest.fail("it touched the GPU"))
    raysr.load_model(tmp_path / "a.safetensors")


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_the_functions_leave_the_callers_settings(tmp_path, precision):
    def settings():
        cudnn = torch.backends.cudnn
        return (
            torch.get_num_threads(),
            torch.get_float32_matmul_precision(),
            cudnn.allow_tf32,
            cudnn.benchmark,
        )

    save_small(tmp_path / "a.safetensors", "compact")
    usual = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        before, model = settings(), raysr.load_model(tmp_path / "a.safetensors")
        raysr.evaluate(model, hr="builtin:photos/val")
        raysr.upscale(model, np.zeros((8, 8, 3), np.uint8))
        raysr.export(model, tmp_path / "b.safetensors")
        assert settings() == before
    finally:
        torch.set_float32_matmul_precision(usual)
