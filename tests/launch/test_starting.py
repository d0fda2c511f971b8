"""What a command imports, and which device it takes."""

import json
import subprocess
import sys

import pytest
import torch

from raysr.system.gpus import why_no_gpu
from tests.commands.processes import Command
from tests.harness import write_experiment
from tests.parts import TINY

UNTRACKED = TINY | {"tracking": {"enabled": False}}
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that has no GPU")


@pytest.mark.slow
def test_training_does_not_import_the_compiler(tmp_path):
    values = UNTRACKED | {"data": {"train": TINY["data"]["train"]}, "output": str(tmp_path)}
    program = f"""
import sys, raysr
for name in ("adam", "adamw", "muon"):
    for steps in (2, 4):
        changes = [f"name={{name}}", f"optimizers.generator.type={{name}}", f"train.steps={{steps}}"]
        result = raysr.run(raysr.load({values!r}, changes), local=True, accept_changes=True)
        assert result.status == "finished"
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@without_gpu
@pytest.mark.parametrize(
    ("platform", "built", "cause"),
    [
        ("darwin", False, "Apple"),
        ("linux", False, "built without CUDA"),
        ("linux", True, "driver is too old"),
    ],
)
def test_the_cause_of_an_unusable_gpu_is_named(monkeypatch, platform, built, cause):
    def fail():
        raise RuntimeError("The NVIDIA driver\nis too old.")

    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "init", fail)
    assert cause in why_no_gpu()


@without_gpu
@pytest.mark.services
def test_a_gpu_that_only_ray_counts_is_refused_when_asked_for_and_otherwise_left_out(tmp_path):
    file, env = write_experiment(tmp_path, UNTRACKED), {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'}
    with Command(tmp_path, "train", file, "name=asked", "resources.gpus_per_worker=1", env=env) as command:
        assert "needs a GPU, but torch" in " ".join(command.expect(2).split())
    with Command(tmp_path, "train", file, env=env) as command:
        assert "Training on the CPU, although Ray counts a GPU: torch" in " ".join(command.expect(0).split())
    assert json.loads((tmp_path / "runs/tiny/result.json").read_text())["status"] == "finished"
