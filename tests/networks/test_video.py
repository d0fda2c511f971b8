"""The networks of clips."""

import copy
import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F
from torchvision.ops import deform_conv2d

import raysr
from raysr.errors import InputError
from raysr.networks.catalog import GeneratorConfig
from raysr.networks.generators.video.deformable import DeformableConv
from raysr.networks.motion import dense_flow
from tests.networks.small import supplied

TINY = {
    "basicvsr": {"num_feat": 4, "num_block": 1},
    "edvr": {"num_feat": 4, "deformable_groups": 2, "num_extract_block": 1, "num_reconstruct_block": 1},
    "lightvsr": {"num_feat": 4, "num_conv": 1},
}


def tiny(name, scale=2, channels=3, frames=3, **arguments):
    """With no layer left at zero, and with the section that a run would save."""
    torch.manual_seed(0)
    section, given = GeneratorConfig(type=name, **TINY[name] | arguments), supplied(scale, channels)
    network = section.create(**given, num_frame=frames)
    for parameter in network.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.05)
    return network, section.describe(**given, num_frame=frames)


@pytest.mark.parametrize("stated", [True, False], ids=["stated", "detected"])
@pytest.mark.parametrize("name", ["basicvsr", "edvr"])
def test_outputs_equal_basicsr(shared, name, stated):
    folder = shared / "reference/video"
    arguments = json.loads((folder / "arguments.json").read_text())[name] | {"type": name}
    network = GeneratorConfig(**arguments if stated else {}, weights=folder / f"{name}.pth").create().eval()
    example = load_file(folder / f"{name}.io.safetensors")
    with torch.no_grad():
        torch.testing.assert_close(network(example["input"]), example["output"], atol=1e-5, rtol=0)


@pytest.mark.parametrize(("name", "parameters"), [("basicvsr", 6_291_311), ("edvr", 3_300_131)])
def test_defaults_give_the_published_sizes(name, parameters):
    with torch.device("meta"):
        network = GeneratorConfig(type=name).create()
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters


def test_the_deformable_convolution_and_its_gradients_equal_torchvisions():
    torch.manual_seed(0)
    layer = DeformableConv(6, groups=2)
    torch.nn.init.normal_(layer.conv_offset.weight, std=0.4)  # moves taps by pixels, and out of the image
    features, guide = (torch.randn(2, 6, 5, 7, requires_grad=True) for _ in range(2))
    moves, shares = layer.conv_offset(guide).split([36, 18], dim=1)
    theirs = deform_conv2d(features, moves, layer.weight, layer.bias, padding=1, mask=shares.sigmoid())
    ours, inputs = layer(features, guide), [features, guide, *layer.parameters()]
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    gradients = [torch.autograd.grad(output.square().sum(), inputs) for output in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("scale", "channels", "frames"), [(1, 3, 3), (3, 1, 1), (4, 3, 5)])
@pytest.mark.parametrize("name", TINY)
def test_any_scale_and_size_with_each_clip_of_a_batch_on_its_own(name, scale, channels, frames):
    channels = 3 if name == "basicvsr" else channels
    network, clips = tiny(name, scale, channels, frames)[0], torch.rand(2, frames, channels, 7, 5)
    with torch.no_grad():
        output = network(clips)
        torch.testing.assert_close(network(clips[1:]), output[1:], atol=1e-4, rtol=0)
    assert output.shape[1:] == ((frames,) if name == "basicvsr" else ()) + (channels, 7 * scale, 5 * scale)


@pytest.mark.parametrize("name", TINY)
def test_every_parameter_trains_under_autocast_in_channels_last(name):
    network = copy.deepcopy(tiny(name)[0]).to(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        loss = network(torch.rand(1, 3, 3, 12, 12)).float().square().mean()
    loss.backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in network.parameters())


@pytest.mark.parametrize(
    ("name", "scale", "arguments"),
    [
        ("basicvsr", 3, {}),
        ("edvr", 8, {"with_tsa": False}),
        ("edvr", 1, {"with_predeblur": True, "hr_in": True}),
        ("edvr", 1, {"with_predeblur": True}),
    ],
)
def test_a_plain_state_dict_is_recognised(tmp_path, name, scale, arguments):
    network, section = tiny(name, scale, **arguments)
    torch.save(network.state_dict(), tmp_path / "net.pth")
    assert GeneratorConfig(weights=tmp_path / "net.pth").describe() == section


def test_weights_for_another_window_or_another_network_are_refused_by_name(tmp_path):
    file = tmp_path / "net.pth"
    torch.save(tiny("edvr")[0].state_dict(), file)
    with pytest.raises(InputError, match="windows of 3 frames"):
        GeneratorConfig(weights=file).create(num_frame=5)
    basicvsr = tiny("basicvsr")[0]
    torch.save(basicvsr.state_dict() | {"edvr.conv_first.bias": torch.zeros(1)}, file)
    with pytest.raises(InputError, match="holds IconVSR"):
        GeneratorConfig(weights=file).create()
    torch.save({"params": basicvsr.spynet.state_dict()}, file)
    with pytest.raises(InputError, match="as `spynet_path`"):
        GeneratorConfig(weights=file).create()


@pytest.mark.parametrize("alone", [True, False])
def test_spynet_starts_from_its_own_file_or_a_basicvsrs_and_a_saved_model_needs_neither(tmp_path, alone):
    trained, file = GeneratorConfig(type="basicvsr", num_feat=2).create(), tmp_path / "flow.pth"
    torch.save({"params": dict(trained.spynet.named_parameters()) if alone else trained.state_dict()}, file)
    network, section = tiny("basicvsr", spynet_path=str(file))
    torch.testing.assert_close(network.spynet.state_dict(), trained.spynet.state_dict(), atol=0, rtol=0)
    assert "spynet_path" not in section
    torch.save(tiny("edvr")[0].state_dict(), file)
    with pytest.raises(InputError, match="holds no SpyNet"):
        tiny("basicvsr", spynet_path=str(file))


@pytest.mark.parametrize("name", ["edvr", "lightvsr"])
def test_a_window_needs_a_middle(name):
    with pytest.raises(InputError, match="odd number"):
        tiny(name, frames=4)


@pytest.mark.parametrize(("right", "down"), [(1, -2), (-13, 6)])
def test_dense_flow_finds_fractions_of_a_pixel(right, down):
    torch.manual_seed(0)
    scene = sum(F.interpolate(torch.rand(1, 1, n, n), 256, mode="bicubic") for n in (8, 20, 50)) / 3
    crops = [scene[..., 32 - y : 224 - y, 32 - x : 224 - x] for x, y in ((0, 0), (right, down))]
    flow = dense_flow(F.avg_pool2d(torch.cat(crops, dim=1), 4), levels=3)[0, :, 8:-8, 8:-8]
    assert (flow - torch.tensor([right, down])[:, None, None] / 4).abs().mean() < 0.05


@pytest.mark.slow
def test_the_example_learns_more_from_seven_frames_than_from_one(tmp_path):
    def psnr(frames):
        changes = {
            "output": str(tmp_path),
            "name": f"of{frames}",
            "tracking": False,
            "data.train.frames": frames,
        }
        changes |= {"train.steps": 150, "train.validate_every": 150}
        example = raysr.load(Path(__file__).parents[2] / "experiments/video.yml", changes)
        return raysr.run(example, local=True).trials[0].last["psnr"]

    assert psnr(7) > psnr(1) + 0.3
