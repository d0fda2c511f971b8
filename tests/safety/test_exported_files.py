"""An exported or blended file gives the model's output, and says nothing of the machine that wrote it."""

import json
import sys
from pathlib import Path

import pytest
import spandrel
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn

import raysr
from tests.harness import write_experiment
from tests.networks.small import save_small, small_network, smooth_image
from tests.parts import TINY

HERE = "tests.safety.test_exported_files"
TRUST = ("--trust", f"{HERE}:Shifted", "--trust", f"{HERE}:Brightness")
IMAGE = smooth_image(20, 24)


class Shifted(nn.Conv2d):
    """Reads a file, and has an operator that only the exporter with stack traces knows."""

    def __init__(self, offset: Path):
        super().__init__(3, 12, 1)
        self.offset = float(Path(offset).read_text())

    def forward(self, image):
        return nn.functional.pixel_shuffle(super().forward(image).sinh(), 2) + self.offset


class Brightness:
    def __init__(self, gain: Path):
        self.gain = float(Path(gain).read_text())

    def __call__(self, output, target):
        return self.gain * output.mean()


@pytest.fixture
def run(raysr_command, tmp_path):
    (tmp_path / "numbers").mkdir()
    for name in ("offset", "gain"):
        (tmp_path / "numbers" / name).write_text("0.25")
    values = TINY | {
        "generator": {"type": f"{HERE}:Shifted", "offset": str(tmp_path / "numbers/offset")},
        "metrics": {
            "light": {
                "type": f"{HERE}:Brightness",
                "gain": str(tmp_path / "numbers/gain"),
                "better": "higher",
            }
        },
    }
    raysr_command("train", write_experiment(tmp_path, values), "--local")
    assert bytes(tmp_path) in (tmp_path / "runs/tiny/t001/last.safetensors").read_bytes()
    return "runs/tiny"


@pytest.mark.parametrize("out", ["a.safetensors", "a.pth", pytest.param("a.onnx", marks=pytest.mark.slow)])
def test_no_local_path_is_left(raysr_command, run, tmp_path, out):
    if out == "a.onnx":
        pytest.importorskip("onnxruntime")
    raysr_command("export", run, out, *TRUST)
    raysr_command("blend", run, f"{run}/t001/last.safetensors", f"mixed-{out}", *TRUST)
    for file in (out, f"mixed-{out}"):
        for folder in (tmp_path, Path(__file__).parents[2], Path(sys.prefix)):
            assert bytes(folder) not in Path(file).read_bytes()


def test_such_a_file_scores_as_its_run_and_names_what_it_lacks(raysr_command, run):
    raysr_command("export", run, "a.safetensors", *TRUST)
    options = ("--hr", "builtin:photos/val", "--json", *TRUST)
    ours, exported = (
        json.loads(raysr_command("eval", each, *options).out) for each in (run, "a.safetensors")
    )
    assert (exported["psnr"], exported["light"]) == (ours["psnr"], ours["light"])
    Path("numbers/gain").unlink()
    printed = raysr_command("eval", "a.safetensors", *options)
    assert json.loads(printed.out)["psnr"] == ours["psnr"] and "'light' is left out" in printed.err
    Path("numbers/offset").unlink()
    assert "numbers/offset" in raysr_command("eval", "a.safetensors", *options, status=2).err


def test_a_file_that_would_not_load_is_not_written(raysr_command, run, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    said = raysr_command("export", f"../{run}", "a.safetensors", *TRUST, status=1).err
    assert "would not load again" in said and not Path("a.safetensors").exists()


def test_class_names_that_look_like_paths_stay(raysr_command):
    network, description = small_network("compact")
    metadata = {"raysr": json.dumps(description | {"class_names": ["/m/01g317"], "format": 1})}
    save_file(network.state_dict(), "a.safetensors", metadata)
    raysr_command("export", "a.safetensors", "b.safetensors")
    assert b"/m/01g317" in Path("b.safetensors").read_bytes()


@pytest.mark.parametrize(("name", "key", "value"), [("edsr", "res_scale", 0.3), ("span", "img_range", 2.0)])
def test_a_pth_keeps_its_arguments(raysr_command, tmp_path, name, key, value):
    network = save_small(tmp_path / "a.safetensors", name, **{key: value})
    assert f"give any other program {key}: {value}" in raysr_command("export", "a.safetensors", "a.pth").out
    assert torch.equal(raysr.load_model("a.pth")(IMAGE), network(IMAGE))
    values = TINY | {"generator": {"weights": "a.pth", "weights_key": "params"}}
    result = raysr.run(raysr.load(write_experiment(tmp_path, values), ["train.steps=1"]), local=True)
    with safe_open(result.best_weights, "pt") as opened:
        assert json.loads(opened.metadata()["raysr"])["network"][key] == value


def test_other_programs_still_read_a_pth(raysr_command, tmp_path):
    network = save_small(tmp_path / "a.safetensors", "compact")
    raysr_command("export", "a.safetensors", "a.pth")
    for options in ({"weights_only": True}, {"weights_only": False}, {"mmap": True}):
        torch.testing.assert_close(torch.load("a.pth", **options), {"params": dict(network.state_dict())})
    torch.testing.assert_close(
        spandrel.ModelLoader().load_from_file("a.pth")(IMAGE), network(IMAGE).clamp(0, 1)
    )


def test_an_onnx_file_is_not_called_damaged(raysr_command, tmp_path):
    onnx = pytest.importorskip("onnx")
    for name, producer in (("a.onnx", {"producer_name": "pytorch"}), ("renamed.pth", {})):
        model = onnx.helper.make_model(onnx.helper.make_graph([], "empty", [], []), **producer)
        Path(name).write_bytes(model.SerializeToString())
        starting = write_experiment(tmp_path, TINY | {"generator": {"weights": name}})
        for command in (["eval", name, "--hr", "builtin:photos/val"], ["check", starting]):
            assert "is an ONNX model" in raysr_command(*command, status=2).err


def test_unrelated_weights_are_not_blended(raysr_command, tmp_path):
    network = save_small(tmp_path / "a.safetensors", "compact")
    torch.save({key: torch.randn_like(each) for key, each in network.state_dict().items()}, "b.pth")
    assert "little in common" in raysr_command("blend", "a.safetensors", "b.pth", "c.pth", status=2).err
    assert not Path("c.pth").exists()
