import sys
from copy import deepcopy

import pytest
import spandrel
import torch
from torch import nn

from raysr.models.load import load_model
from raysr.records.card import ModelCard
from raysr.weights.files import encode_weights
from tests.harness import experiment_from, train
from tests.networks.small import FAMILIES, FURTHER, save_small, small_network, smooth_image
from tests.networks.test_detection import basicsr_rcan
from tests.parts import TINY

IMAGE = smooth_image(27, 50)


def run_onnx(file, image):
    session = pytest.importorskip("onnxruntime").InferenceSession(file, providers=["CPUExecutionProvider"])
    return torch.from_numpy(session.run(["output"], {"input": image.numpy()})[0])


@pytest.mark.parametrize("out", ["out.safetensors", "out.pth"])
@pytest.mark.parametrize(
    ("name", "scale"),
    [("compact", 4), ("rrdbnet", 4), ("rrdbnet", 2), ("swinir", 4), ("rcan", 3), ("span", 2)],
)
def test_exported_weights_load_in_spandrel(raysr_command, tmp_path, name, scale, out):
    network, image = save_small(tmp_path / "net.safetensors", name, scale), smooth_image(28, 52)
    assert "spandrel, as " in raysr_command("export", "net.safetensors", out).out
    theirs = spandrel.ModelLoader().load_from_file(out)
    assert theirs.scale == scale
    torch.testing.assert_close(theirs(image.clone()), network(image).clamp(0, 1), atol=1e-5, rtol=0)
    assert torch.equal(load_model(out).module.cpu()(image), network(image))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["compact", "rrdbnet", "edsr", "msrresnet", *FAMILIES, *FURTHER])
def test_onnx_matches_at_any_size(raysr_command, tmp_path, monkeypatch, name):
    pytest.importorskip("onnxruntime")
    network = save_small(tmp_path / "net.safetensors", name)
    said = raysr_command("export", "net.safetensors", "out.onnx").out
    pair = torch.cat([smooth_image(20, 33, seed=seed) for seed in (1, 2)])
    assert ("sorts equal values" in said) == (name == "atd")
    monkeypatch.setattr(torch, "sort", lambda values, dim, stable: values.sort(dim=dim, stable=True))
    if name in ("swinir", "hat", "dat", "atd", "craft", "dctlsa", "drct", "grl_t", "rgt_s", "swin2sr_s"):
        assert "one image at a time" in said
        with pytest.raises(Exception, match="Expected: 1"):
            run_onnx("out.onnx", pair)
    else:
        torch.testing.assert_close(run_onnx("out.onnx", pair), network(pair), atol=1e-4, rtol=1e-4)
    for size in ((27, 50), (64, 64), (5, 9)):
        image = smooth_image(*size)
        expected, tolerance = network(image), 1e-4
        if name == "dctlsa":  # untrained, it magnifies rounding, in torch too
            tolerance += 10 * float((deepcopy(network).double()(image.double()) - expected).abs().max())
        torch.testing.assert_close(run_onnx("out.onnx", image), expected, atol=tolerance, rtol=1e-4)
    assert [file.name for file in tmp_path.glob("out*")] == ["out.onnx"]


@pytest.mark.parametrize("name", ["msrresnet_x4", "edsr_x4", "rrdbnet_x2", "compact_x4"])
def test_a_pth_is_what_basicsr_wrote(raysr_command, shared, name):
    original = shared / f"reference/networks/{name}.pth"
    raysr_command("export", original, "own.safetensors")
    raysr_command("export", "own.safetensors", "out.pth")
    torch.testing.assert_close(
        torch.load("out.pth"), {"params": torch.load(original)["params"]}, atol=0, rtol=0
    )


def test_rcan_goes_back_to_basicsrs_names(raysr_command):
    state = basicsr_rcan()[0]
    torch.save({"params": state}, "in.pth")
    raysr_command("export", "in.pth", "out.pth")
    torch.testing.assert_close(torch.load("out.pth")["params"], state, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("name", "changes", "verdict"),
    [
        ("edsr", {}, "does not know this network"),
        ("rrdbnet", {"num_grow_ch": 4}, "fails on a network with these arguments"),
        ("span", {"img_range": 1.0}, "gives another output"),
    ],
)
def test_it_says_when_spandrel_cannot_use_the_file(raysr_command, tmp_path, name, changes, verdict):
    save_small(tmp_path / "net.safetensors", name, **changes)
    assert verdict in raysr_command("export", "net.safetensors", "out.pth").out


def test_keys_say_what_a_foreign_file_does_not(raysr_command):
    network = small_network("edsr", res_scale=0.1)[0]
    torch.save({"generator": network.state_dict()}, "in.pth")
    arguments = ("export", "in.pth", "out.safetensors", "weights_key=generator")
    assert "Assumed: res_scale=1.0" in raysr_command(*arguments).err
    assert "res_scale" not in raysr_command(*arguments, "res_scale=0.1", "--overwrite").err
    assert torch.equal(load_model("out.safetensors").module.cpu()(IMAGE), network(IMAGE))
    assert "Did you mean 'res_scale'" in raysr_command(*arguments, "res_scal=0.1", status=2).err
    assert "Leave it out" in raysr_command(*arguments, "upscale=3", status=2).err
    assert (
        "Leave out res_scale"
        in raysr_command("export", "out.safetensors", "b.pth", "res_scale=1", status=2).err
    )


class Moody(nn.Module):
    """Does something else on wide images, and has a number that is not among its weights."""

    def __init__(self, forgetful: bool = False):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 1)
        self.offset = torch.rand(()) if forgetful else 0

    def forward(self, image):
        return self.conv(image) * (2 if image.shape[-1] > 50 else 1) + self.offset


@pytest.mark.parametrize(
    "out", ["out.safetensors", "out.pth", pytest.param("out.onnx", marks=pytest.mark.slow)]
)
def test_a_file_that_gives_another_output_is_not_written(raysr_command, tmp_path, out):
    if out == "out.onnx":
        pytest.importorskip("onnxruntime")
    own = "tests.models.test_exporting:Moody"
    section = {"type": own, "forgetful": out != "out.onnx"}
    description = {"style": "sr", "scale": 1, "channels": 3, "network": section}
    (tmp_path / "net.safetensors").write_bytes(encode_weights(Moody().state_dict(), ModelCard(**description)))
    torch.manual_seed(0)
    assert "differs from" in raysr_command("export", "net.safetensors", out, "--trust", own, status=1).err
    assert not (tmp_path / out).exists()


class Unusual(nn.Conv2d):
    """Has an operator that the tracing exporter lacks."""

    def __init__(self):
        super().__init__(3, 3, 3, padding=1)

    def forward(self, image):
        return super().forward(image).sinh()


@pytest.mark.slow
def test_onnx_of_a_network_that_cannot_be_traced(raysr_command, tmp_path):
    pytest.importorskip("onnxruntime")
    own, network = "tests.models.test_exporting:Unusual", Unusual()
    description = {"style": "sr", "scale": 1, "channels": 3, "network": {"type": own}}
    (tmp_path / "net.safetensors").write_bytes(encode_weights(network.state_dict(), ModelCard(**description)))
    raysr_command("export", "net.safetensors", "out.onnx", "--trust", own)
    assert pytest.importorskip("onnx").load("out.onnx").opset_import[0].version > 17
    torch.testing.assert_close(run_onnx("out.onnx", IMAGE), network(IMAGE))


def train_graph(folder, injectors, generator=TINY["generator"]):
    values = {key: TINY[key] for key in ("scale", "data")} | {
        "style": "graph",
        "generators": {"net": generator},
        "steps": {
            "only": {
                "trains": "net",
                "injectors": injectors,
                "losses": {"pixel": {"type": "l1", "fake": "sr", "real": "hq"}},
            }
        },
        "optimizers": {"net": {"lr": 0.01}},
        "evaluate": {"key": "sr"},
        "train": {"steps": 2, "batch_size": 2},
    }
    return str(train(experiment_from(folder, values)).folder / "last.safetensors")


def test_a_graph_of_one_network_leaves_as_that_network(raysr_command, tmp_path):
    injectors = {"sr": {"type": "generator", "generator": "net", "in": "lq"}}
    first = train_graph(tmp_path / "first", injectors)
    second = train_graph(tmp_path / "second", injectors, {"weights": first})
    raysr_command("export", second, "out.pth")
    expected = load_model(second).module.cpu()(IMAGE).clamp(0, 1)
    torch.testing.assert_close(spandrel.ModelLoader().load_from_file("out.pth")(IMAGE), expected)


@pytest.mark.slow
def test_a_longer_graph_leaves_as_onnx(raysr_command, tmp_path):
    pytest.importorskip("onnxruntime")
    injectors = {
        "grey": {"type": "greyscale", "in": "lq"},
        "sr": {"type": "generator", "generator": "net", "in": "grey"},
    }
    model = train_graph(tmp_path, injectors)
    assert "chain of steps" in raysr_command("export", model, "out.pth", status=2).err
    raysr_command("export", model, "out.onnx")
    torch.testing.assert_close(run_onnx("out.onnx", IMAGE), load_model(model).module.cpu()(IMAGE))


def test_bad_arguments(raysr_command, tmp_path, monkeypatch):
    save_small(tmp_path / "net.safetensors", "compact")
    assert "must end in" in raysr_command("export", "net.safetensors", "out.bin", status=2).err
    assert (
        "which is an input" in raysr_command("export", "net.safetensors", "./net.safetensors", status=2).err
    )
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "raysr[onnx]" in raysr_command("export", "net.safetensors", "out.onnx", status=2).err


def test_from_and_to_remote_storage(raysr_command, tmp_path):
    network = small_network("compact")[0]
    torch.save(network.state_dict(), "in.pth")
    raysr_command("export", f"file://{tmp_path}/in.pth", f"file://{tmp_path}/shipped/out.safetensors")
    assert torch.equal(load_model("shipped/out.safetensors").module.cpu()(IMAGE), network(IMAGE))
