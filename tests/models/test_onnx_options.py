"""ONNX in fp16, at one size and at a chosen opset, and of models that do not upscale."""

import numpy as np
import pytest
import torch
from torch import nn

import raysr
from raysr.records.card import ModelCard
from raysr.weights.files import encode_weights
from tests.harness import experiment_from, train
from tests.models.test_exporting import IMAGE, Moody, run_onnx
from tests.networks.small import save_small, smooth_image
from tests.styles.generative.parts import TINY as GENERATIVE
from tests.styles.metric.parts import TINY as METRIC

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")


def save_own(file, network):
    own = f"{type(network).__module__}:{type(network).__name__}"
    description = {"style": "sr", "scale": 1, "channels": 3, "network": {"type": own}}
    file.write_bytes(encode_weights(network.state_dict(), ModelCard(**description)))
    return "--trust", own


def test_fp16_at_one_size_and_opset(raysr_command, tmp_path):
    network = save_small(tmp_path / "net.safetensors", "compact")
    options = ("--precision", "fp16", "--size", "50x27", "--opset", 13)
    assert "one image of 50x27" in raysr_command("export", "net.safetensors", "out.onnx", *options).out
    model, session = onnx.load("out.onnx"), onnxruntime.InferenceSession("out.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert model.opset_import[0].version == 13
    assert {each.data_type for each in model.graph.initializer} == {onnx.TensorProto.FLOAT16}
    assert "Cast" not in {node.op_type for node in model.graph.node}
    ends = [(each.name, each.shape, each.type) for each in (*session.get_inputs(), *session.get_outputs())]
    assert ends == [
        ("input", [1, 3, 27, 50], "tensor(float16)"),
        ("output", [1, 3, 54, 100], "tensor(float16)"),
    ]
    torch.testing.assert_close(run_onnx("out.onnx", IMAGE.half()).float(), network(IMAGE), atol=2e-3, rtol=0)


def test_dysample_holds_at_any_size_and_in_fp16(raysr_command, tmp_path):
    network = save_small(tmp_path / "net.safetensors", "realplksr", dysample=True)
    raysr_command("export", "net.safetensors", "full.onnx")
    torch.testing.assert_close(run_onnx("full.onnx", IMAGE), network(IMAGE), atol=1e-4, rtol=0)
    raysr_command("export", "net.safetensors", "half.onnx", "--precision", "fp16")
    wide = torch.rand(1, 3, 6, 3001)  # fp16 cannot count its columns
    torch.testing.assert_close(run_onnx("half.onnx", wide.half()).float(), network(wide), atol=5e-3, rtol=0)
    typed = onnx.shape_inference.infer_shapes(onnx.load("half.onnx")).graph
    (grid,) = (node.input[1] for node in typed.node if node.op_type == "GridSample")
    assert [each.type.tensor_type.elem_type for each in typed.value_info if each.name == grid] == [
        onnx.TensorProto.FLOAT
    ]


class Loud(nn.Sequential):
    """The identity, by way of numbers beyond fp16."""

    def __init__(self):
        super().__init__(*(nn.Conv2d(3, 3, 1, bias=False) for _ in range(4)))
        for layer, gain in zip(self, (1e3, 1e3, 1e-3, 1e-3), strict=True):
            layer.weight.data = gain * torch.eye(3)[..., None, None]


def test_what_would_overflow_on_a_gpu_is_not_written(raysr_command, tmp_path):
    trust = save_own(tmp_path / "net.safetensors", Loud())
    said = raysr_command("export", "net.safetensors", "out.onnx", "--precision", "fp16", *trust, status=1).err
    assert "too large or too fine for fp16" in said
    assert not (tmp_path / "out.onnx").exists()


def test_a_network_that_depends_on_the_size_is_told_the_line_and_the_way_out(raysr_command, tmp_path):
    network = Moody()
    trust = save_own(tmp_path / "net.safetensors", network)
    said = raysr_command("export", "net.safetensors", "out.onnx", *trust, status=1).err
    assert "models/test_exporting.py:" in said and "--size WxH" in said
    raysr_command("export", "net.safetensors", "out.onnx", "--size", "60x20", *trust)
    image = smooth_image(20, 60)
    torch.testing.assert_close(run_onnx("out.onnx", image), network(image))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("out.pth", "--precision", "fp16"), 2, "are for .onnx files"),
        (("out.onnx", "--size", "x64"), 2, "needs both"),
        (("out.onnx", "--size", "64"), 2, "a width and a height"),
        (("out.onnx", "--opset", 7), 2, "from 11 to"),
        (("out.onnx", "--opset", 12), 1, "of opset 12. Try it without --opset"),
    ],
)
def test_bad_options(raysr_command, tmp_path, arguments, status, message):
    save_small(tmp_path / "net.safetensors", "realplksr", dysample=True)
    assert message in raysr_command("export", "net.safetensors", *arguments, status=status).err


@pytest.mark.parametrize(
    ("values", "inputs", "output"),
    [
        (GENERATIVE, {"noise": torch.randn(5, 4), "label": torch.tensor([0, 1, 2, 2, 0])}, "image"),
        (METRIC, {"image": torch.rand(5, 1, 8, 8)}, "embedding"),
    ],
    ids=["generative", "metric"],
)
def test_models_that_do_not_upscale(raysr_command, tmp_path, values, inputs, output):
    trial = train(experiment_from(tmp_path, values, "train.steps=2")).folder.local
    expected = raysr.load_model(trial)(*inputs.values())
    for precision, kind, tolerance in (("fp32", np.float32, 1e-5), ("fp16", np.float16, 5e-3)):
        raysr.export(trial, "out.onnx", precision=precision, overwrite=True)
        feeds = {
            name: each.numpy().astype(kind if each.is_floating_point() else np.int64)
            for name, each in inputs.items()
        }
        (result,) = onnxruntime.InferenceSession("out.onnx").run([output], feeds)
        np.testing.assert_allclose(result, expected, atol=tolerance)
    raysr_command("blend", trial, trial, "same.safetensors")
    assert torch.equal(raysr.load_model("same.safetensors")(*inputs.values()), expected)
    assert "Leave out --size" in raysr_command("export", trial, "sized.onnx", "--size", "8x8", status=2).err
