"""A style is one file and one line in the catalog. Nothing else in the package knows any style."""

import ast
import json
import re
from pathlib import Path

import pytest
import torch

import raysr
from raysr.inference.load import load_model
from raysr.styles.catalog import STYLES
from tests.harness import assert_same_weights, experiment_from, train, write_experiment

TOY = {"style": "line", "slope": 3, "train": {"steps": 100, "batch_size": 8}}
PACKAGE = Path(raysr.__file__).parent


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setitem(STYLES, "line", "tests.styles.toy:Line")


def test_it_trains_and_its_model_loads(toy, raysr_command, tmp_path):
    raysr_command("train", write_experiment(tmp_path, TOY, "line.yml"), "--local")
    result = json.loads((tmp_path / "runs/line/result.json").read_text())
    assert (result["status"], result["metric"], result["mode"]) == ("finished", "error", "min")
    model = load_model("runs/line")
    assert model.module(torch.ones(1, 1, device=model.device)).item() == pytest.approx(3, abs=0.1)
    for command, refusal in (
        (("eval", "runs/line", "--hr", "."), "enlarge images"),
        (("upscale", "runs/line", ".", "out"), "enlarge images"),
        (("export", "runs/line", "out.pth"), "enlarge single images"),
        (("sample", "runs/line", "out.png"), "generate images"),
        (("embed", "runs/line", ".", "out.npz"), "give embeddings"),
    ):
        assert f"is a line model, which does not {refusal}" in raysr_command(*command, status=2).err
    assert "has no preview" in raysr_command("preview", "line.yml", status=2).err


def test_it_resumes_exactly(toy, tmp_path):
    straight, twice = (experiment_from(tmp_path / name, TOY, "train.steps=20") for name in ("one", "two"))
    assert train(twice, interrupt_at=7).status == "interrupted"
    assert_same_weights(train(twice).weights(), train(straight).weights())


def test_it_is_listed(toy, raysr_command):
    assert re.search(r"error +The mean distance", raysr_command("list", "--style", "line").out)


def test_nothing_outside_the_styles_names_one():
    """`metric` is a key of files and records too, so that word counts only where it is compared."""
    found = []
    for file in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("styles/**/*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            names = STYLES.keys() if isinstance(node, ast.Compare) else STYLES.keys() - {"metric"}
            texts = {each.value for each in ast.iter_child_nodes(node) if isinstance(each, ast.Constant)}
            found += [f"{file}: {name}" for name in texts & names]
    assert not found
