"""Runs that used a key that is gone go on."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

import raysr
from raysr.records.migrate import former_defaults
from tests.harness import write_experiment
from tests.parts import TINY
from tests.released.scenarios import command, copy_project, inside


def as_top_level(values):
    """The metric `feature_distance`, wherever it is, as the releases stored the key of that name."""
    if not isinstance(values, dict):
        return values
    values = {key: as_top_level(each) for key, each in values.items()} | (
        {"format": 1} if "format" in values else {}
    )
    if metric := values.get("metrics", {}).pop("feature_distance", None):
        section = {key: each for key, each in metric.get("settings", metric).items() if key != "better"}
        values["feature_distance"] = section | {"type": "perceptual"}
    return values


def test_the_top_level_feature_distance_gives_its_step_and_its_run_goes_on(raysr_command, tmp_path):
    layers = {"features.0.weight": torch.rand(64, 3, 3, 3), "features.0.bias": torch.zeros(64)}
    safetensors.torch.save_file(layers, "vgg.safetensors")
    keys = f"layers: {{conv1_1: 1}}, weights: {tmp_path}/vgg.safetensors"
    file = write_experiment(tmp_path, TINY | {"train": TINY["train"] | {"metric": "feature_distance"}})
    said = raysr_command("train", file, "--local", f"feature_distance={{{keys}}}", status=2).err
    assert "Move it under `metrics`" in said
    again = ("train", file, "--local", f"metrics.feature_distance={{type: feature_distance, {keys}}}")
    former = former_defaults(1, raysr.load(file, again[-1:]).values)
    raysr_command(*again, *(f"{key}={json.dumps(value)}" for key, value in former.items()))
    for stored in (Path("runs/tiny/result.json"), Path("runs/tiny/settings.json")):
        stored.write_text(json.dumps(as_top_level(json.loads(stored.read_text()))))
    best = raysr.open_run("runs/tiny").trials[0].best
    assert "starts again" not in raysr_command(*again).err
    assert raysr.open_run("runs/tiny").trials[0].best == best


@pytest.mark.parametrize("stored", [{}, {"stretch": None}], ids=["first release", "continued by the second"])
def test_a_run_that_began_stretched_goes_on_so(tmp_path, stored):
    with inside(copy_project(tmp_path.resolve() / "project")):
        file = Path("runs/generative/settings.json")
        settings = json.loads(file.read_text())
        settings["values"]["scoring"] |= stored
        file.write_text(json.dumps(settings))
        command("train generative.yml --local tracking=false scoring.stretch=false", status=2)
        for _ in range(2):
            command("train generative.yml --local tracking=false")
        assert json.loads(Path("runs/generative/result.json").read_text())["facts"]["protocol"]["stretch"]
        assert not Path("runs/generative/t001/weights/step-000000004.safetensors").exists()
