"""Exporting models of clips."""

import onnxruntime
import pytest
import torch
from safetensors.torch import load_file

import raysr
from raysr.records.card import ModelCard
from raysr.weights.files import encode_weights
from tests.networks.small import smooth_image
from tests.networks.test_video import tiny


def in_onnx_runtime(file, window):
    session = onnxruntime.InferenceSession(file)
    return torch.from_numpy(session.run(None, {"input": window.numpy()})[0])


@pytest.mark.slow
def test_edvr_in_onnx_gives_basicsrs_output(shared, raysr_command):
    folder = shared / "reference/video"
    said = raysr_command("export", folder / "edvr.pth", "edvr.onnx")
    assert "batches of windows of 5 frames of any size" in said.out + said.err
    example = load_file(folder / "edvr.io.safetensors")
    torch.testing.assert_close(
        in_onnx_runtime("edvr.onnx", example["input"]), example["output"], atol=1e-4, rtol=0
    )


@pytest.mark.slow
@pytest.mark.parametrize(("options", "count"), [((), 2), (("--size", "90x51"), 1)])
def test_lightvsr_in_onnx_follows_motion_as_in_torch(tmp_path, raysr_command, options, count):
    network, section = tiny("lightvsr")
    card = ModelCard(style="sr", network=section, scale=2, channels=3, clips=network.clip_form.model_dump())
    (tmp_path / "light.safetensors").write_bytes(encode_weights(network.state_dict(), card))
    raysr_command("export", "light.safetensors", "light.onnx", *options)
    scenes = torch.cat([smooth_image(102, 200, seed=seed) for seed in range(count)])
    window = torch.stack(
        [torch.nn.functional.avg_pool2d(scenes[..., x : x + 180], 2) for x in (0, 5, 10)], dim=1
    )
    with torch.no_grad():
        ours, still = network(window), network(window[:, [1, 1, 1]])
    assert (ours - still).abs().max() > 0.01
    torch.testing.assert_close(in_onnx_runtime("light.onnx", window), ours, atol=1e-3, rtol=0)


def test_a_recurrent_model_is_refused_for_onnx_and_exports_as_weights(tmp_path, raysr_command):
    network, clip = tiny("basicvsr")[0], torch.rand(1, 2, 3, 8, 8)
    torch.save(network.state_dict(), tmp_path / "plain.pth")
    assert "is a recurrent model" in raysr_command("export", "plain.pth", "model.onnx", status=2).err
    assert not (tmp_path / "model.onnx").exists()
    raysr_command("export", "plain.pth", "model.safetensors")
    with torch.no_grad():
        torch.testing.assert_close(raysr.load_model("model.safetensors")(clip), network(clip))
