"""`raysr.load` of a mapping, and the functions for saved models."""

import ast
import gc
import json
import re
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import raysr
from raysr.models.interface import references
from tests.harness import experiment_from, train
from tests.models.test_exporting import IMAGE, run_onnx
from tests.models.test_upscaling import doubled, random_pixels, save_nearest
from tests.networks.small import save_small, small_network
from tests.parts import TINY, Upscaler

ROOT = Path(__file__).parents[2]
SCRIPT = """
from torch import nn

class Net(nn.Sequential):
    def __init__(self, upscale):
        super().__init__(nn.Conv2d(3, 3 * upscale**2, 3, padding=1), nn.PixelShuffle(upscale))
"""


def brightness(output):
    return output.mean()


def test_the_names_are_listed_typed_and_documented():
    tree = ast.parse((ROOT / "raysr/__init__.py").read_text())
    typed = {each.name for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for each in node.names}
    docs = (ROOT / "docs/running.md").read_text()
    assert [name for name in dir(raysr) if not name.startswith("__")] == sorted(raysr.__all__)
    for name in raysr.__all__:
        assert (
            name in typed and callable(getattr(raysr, name)) and re.search(rf"`(raysr\.)?{name}\b", docs)
        ), name
    assert (ROOT / "raysr/py.typed").is_file()


def test_importing_is_light():
    script = (
        "import raysr, sys; dir(raysr); exit(any(name in sys.modules for name in ('torch', 'numpy', 'yaml')))"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=False).returncode == 0


def test_a_mapping_is_read_as_its_file_is(raysr_command, tmp_path):
    written = experiment_from(tmp_path, TINY | {"generator": {"type": "tests.parts:Upscaler"}}, "seed=3")
    values = TINY | {"generator": {"type": Upscaler}, "output": tmp_path / "runs", "tracking": False}
    assert raysr.load(values, {"seed": 3}).values == written.values
    assert raysr.load({"extends": "experiment.yml", "seed": 3}).values == written.values
    assert values["generator"] == {"type": Upscaler} and "style" not in values
    with pytest.raises(raysr.InputError, match=r"the mapping: train\.step: .*Did you mean 'steps'"):
        raysr.load(values | {"train": {"step": 3}})


def test_evaluate_gives_the_json_of_eval(raysr_command, tmp_path):
    save_small(tmp_path / "net.safetensors", "compact")
    (tmp_path / "hr").mkdir()
    Image.fromarray(random_pixels(3, size=(32, 40))).save("hr/a.png")
    spec = f"{{type: '{__name__}:brightness', better: higher}}"
    options = ("--hr", "hr", "--channel", "rgb", "--metric", spec, "--json")
    printed = json.loads(raysr_command("eval", "net.safetensors", "bicubic", *options).out)
    given = {"hr": tmp_path / "hr", "channel": "rgb", "metrics": {"type": brightness, "better": "higher"}}
    assert raysr.evaluate([Path("net.safetensors"), "bicubic"], **given) == printed
    model = raysr.load_model("net.safetensors").train()
    assert raysr.evaluate(model, **given) == printed[0] and 0 < printed[0]["brightness"] < 1
    assert model.training
    model.body[-1].bias += 0.1  # its present weights count
    assert raysr.evaluate(model, **given)["brightness"] > printed[0]["brightness"] + 0.05
    with pytest.raises(raysr.InputError, match="takes no --chanel"):
        raysr.evaluate(model, hr="hr", chanel="y")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("channels", [1, 3])
def test_an_array_comes_back_as_it_went_in(tmp_path, dtype, channels):
    save_nearest(tmp_path / "net.safetensors")
    pixels = (
        random_pixels(channels).astype(dtype) / dtype(255)
        if dtype is np.float32
        else random_pixels(channels, dtype)
    )
    result = raysr.upscale(tmp_path / "net.safetensors", pixels[::-1])
    assert result.dtype == dtype
    np.testing.assert_allclose(result, doubled(pixels[::-1]), atol=1e-5)


def test_upscale_writes_files_and_names_those_that_it_cannot(raysr_command, tmp_path):
    save_nearest(tmp_path / "net.safetensors")
    model, pixels = raysr.load_model("net.safetensors"), random_pixels(3)
    assert raysr.upscale(model, pixels, "in/a.png") == [str(tmp_path / "in/a.png")]
    assert raysr.upscale(model, Path("in"), "out") == [str(tmp_path / "out/a.png")]
    assert np.array_equal(Image.open("out/a.png"), doubled(doubled(pixels)))
    Path("in/0.png").touch()
    with pytest.raises(raysr.InputError, match=r"1 of the 2 inputs were skipped.*\n  0.png: is empty"):
        raysr.upscale("bicubic", "in", "more", size=(7, None))
    assert Image.open("more/a.png").size == (7, 5)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((3, 20, 20)), "HW or HWC"),
        (np.full((8, 8, 3), 200.0), r"must lie in \[0, 1\]"),
        (np.full((8, 8), np.nan), r"must lie in \[0, 1\]"),
        (np.zeros((8, 8), int), "not of int64"),
        (torch.zeros(1, 3, 8, 8), "not a Tensor"),
        ("a.png", "needs a `destination`"),
    ],
)
def test_what_is_no_image(source, message):
    with pytest.raises(raysr.InputError, match=message):
        raysr.upscale("bicubic", source, scale=2)


def test_load_model(tmp_path):
    network = small_network("edsr", res_scale=0.1)[0]
    torch.save(network.state_dict(), tmp_path / "foreign.pth")
    model = raysr.load_model(tmp_path / "foreign.pth", arguments={"res_scale": 0.1})
    assert torch.equal(model(IMAGE), network(IMAGE))
    with pytest.raises(raysr.InputError, match="the very module"):
        raysr.export(network, tmp_path / "out.pth")
    with pytest.raises(raysr.InputError, match="'best', 'last', or a step"):
        raysr.load_model(tmp_path, weights="newest")
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_trust_takes_the_class(tmp_path):
    trial = train(
        experiment_from(tmp_path, TINY, "generator={type: 'tests.parts:Upscaler'}", "train.steps=1")
    )
    file = trial.folder.local / "last.safetensors"
    with pytest.raises(raysr.InputError, match=r"trust tests\.parts:Upscaler"):
        raysr.load_model(file, trust=[nn.Conv2d])
    assert type(raysr.load_model(file, trust=Upscaler)) is Upscaler


def test_a_class_of_a_script_or_cell(raysr_command, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    cell = {"__name__": "__main__"}
    exec(SCRIPT, cell)
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules["__main__"], "Net", cell["Net"], raising=False)
        patch.setattr(sys.modules["__main__"], "__spec__", None)
        values = TINY | {"generator": {"type": cell["Net"]}, "tracking": False}
        result = raysr.run(
            raysr.load(values, ["data.val={own: {hr: 'builtin:photos/val'}}", "train.steps=2"]), local=True
        )
        scores = raysr.evaluate(result.folder)
        assert scores["psnr"] == pytest.approx(result.trials[0].best["psnr"], abs=1e-4)
        assert raysr.evaluate(result.best_model()) == scores
        with pytest.raises(raysr.InputError, match="pass trust=Net"):
            raysr.export(result.best_weights, "net.onnx")
        raysr.export(result.best_weights, "net.onnx", trust=cell["Net"])
        expected = result.best_model()(IMAGE)
    torch.testing.assert_close(run_onnx("net.onnx", IMAGE), expected)
    for trust in ((), ("--trust", "__main__:Net")):
        assert "--trust mine:Net" in raysr_command("export", "runs/tiny", "a.onnx", *trust, status=2).err
    Path("moved_script.py").write_text(SCRIPT)
    try:
        raysr_command("export", "runs/tiny", "a.safetensors", "--trust", "moved_script:Net")
        assert torch.equal(raysr.load_model("a.safetensors", trust="moved_script:Net")(IMAGE), expected)
    finally:
        sys.modules.pop("moved_script", None)


def test_a_trusted_class_is_known_by_the_package_that_offers_it():
    assert references([torch.nn.Linear, "a.b:C"]) == [
        "torch.nn.modules.linear:Linear",
        "a.b:C",
        "torch.nn.modules:Linear",
        "torch.nn:Linear",
    ]
