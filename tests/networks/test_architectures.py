import copy
import json

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F

from raysr.errors import InputError
from raysr.networks.catalog import DISCRIMINATORS, GENERATORS, DiscriminatorConfig, GeneratorConfig
from raysr.networks.discriminators.spectral import SpectralConv2d, SpectralLayer, normalised_together
from raysr.networks.generators.prelu import PReLU2d

REFERENCES = [
    "msrresnet_x4",
    "msrresnet_x3",
    "edsr_x4",
    "rrdbnet_x4",
    "rrdbnet_x2",
    "compact_x4",
    "unet_discriminator",
    "vgg_discriminator",
]
TINY = {
    "msrresnet": {"num_feat": 4, "num_block": 1},
    "edsr": {"num_feat": 4, "num_block": 1},
    "rrdbnet": {"num_feat": 4, "num_block": 1, "num_grow_ch": 2},
    "compact": {"num_feat": 4, "num_conv": 1},
    "unet": {"num_feat": 2},
    "vgg": {"num_feat": 2},
}


def tiny(name, scale=4, channels=3, input_size=32, **arguments):
    section = GeneratorConfig if name in GENERATORS.entries else DiscriminatorConfig
    return section(type=name, **TINY[name] | arguments).create(
        scale=scale, upscale=scale, num_in_ch=channels, num_out_ch=channels, input_size=input_size
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("name", REFERENCES)
def test_outputs_equal_basicsr(shared, name, layout):
    folder = shared / "reference/networks"
    arguments = json.loads((folder / "arguments.json").read_text())[name] | {"type": name.split("_")[0]}
    section = DiscriminatorConfig if name.endswith("discriminator") else GeneratorConfig
    network = section(**arguments, weights=folder / f"{name}.pth").create().eval().to(memory_format=layout)
    example = load_file(folder / f"{name}.io.safetensors")
    output = network(example["input"].contiguous(memory_format=layout))
    torch.testing.assert_close(output, example["output"], atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("msrresnet", 1_517_571), ("edsr", 1_517_571), ("rrdbnet", 16_697_987), ("unet", 4_376_897)],
)
def test_defaults_give_the_published_sizes(name, parameters):
    with torch.device("meta"):
        network = {**GENERATORS.entries, **DISCRIMINATORS.entries}[name]()
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("scale", [1, 2, 3, 4, 8])
@pytest.mark.parametrize("name", [name for name in TINY if name in GENERATORS.entries])
def test_generators_take_any_scale_and_odd_sizes(name, scale, channels):
    output = tiny(name, scale, channels)(torch.rand(2, channels, 7, 5))
    assert output.shape == (2, channels, 7 * scale, 5 * scale)


def test_rrdbnet_padding_leaves_the_far_corner_alone():
    network, image = tiny("rrdbnet", scale=2, num_block=0), torch.rand(1, 3, 24, 24)
    torch.testing.assert_close(network(image[..., :23, :21])[..., :16, :16], network(image)[..., :16, :16])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", TINY)
def test_every_parameter_trains_under_autocast_in_channels_last(name, dtype, device):
    network = tiny(name, scale=2).to(device, memory_format=torch.channels_last)
    images = torch.rand(2, 3, 32, 32, device=device).contiguous(memory_format=torch.channels_last)
    with torch.autocast(device, dtype):
        loss = network(images).float().mean() + network(1 - images).float().mean()
    loss.backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in network.parameters())
    copy.deepcopy(network)


@pytest.mark.parametrize("act_type", ["prelu", "relu", "leakyrelu"])
def test_compact_starts_as_its_skip_with_a_live_signal(act_type):
    torch.manual_seed(0)
    network, image = tiny("compact", num_feat=32, num_conv=8, act_type=act_type), torch.rand(1, 3, 16, 16)
    assert torch.equal(network(image), image.repeat_interleave(4, 2).repeat_interleave(4, 3))
    assert 0.1 < network.body[:-1](image).std() < 3


def test_msrresnet_can_start_as_its_skip_and_still_learns():
    network, images = tiny("msrresnet", upscale=4, init="skip"), torch.rand(1, 3, 5, 6)
    output = network(images)
    torch.testing.assert_close(output, F.interpolate(images, scale_factor=4, mode="bilinear"))
    output.sum().backward()
    assert network.conv_last.weight.grad.abs().max() > 1


def test_compact_can_start_as_in_basicsr():
    last = tiny("compact", num_feat=64, init="basicsr").body[-1].weight
    assert last.abs().max().item() == pytest.approx((64 * 9) ** -0.5, rel=0.01)


@pytest.mark.parametrize(
    ("name", "layer"),
    [("msrresnet", "body.0.conv1"), ("msrresnet", "conv_hr"), ("rrdbnet", "body.0.rdb2.conv1")],
)
def test_residual_layers_start_at_a_tenth_of_kaiming(name, layer):
    torch.manual_seed(0)
    conv = tiny(name, num_feat=64).get_submodule(layer)
    assert conv.weight.std().item() == pytest.approx(0.1 * (2 / (64 * 9)) ** 0.5, rel=0.1)
    assert not conv.bias.any()


def test_prelu_has_torchs_first_and_second_derivatives():
    features, slopes = torch.randn(2, 3, 4, 5), torch.randn(3)
    found = []
    for layer in (PReLU2d(3), nn.PReLU(3)):
        layer.load_state_dict({"weight": slopes})
        inputs = (features.clone().requires_grad_(), layer.weight)
        first = torch.autograd.grad(layer(inputs[0]).sin().sum(), inputs, create_graph=True)
        found.append((*first, *torch.autograd.grad(sum(each.square().sum() for each in first), inputs)))
    torch.testing.assert_close(*found)


def test_spectral_convolution_trains_like_torchs():
    theirs = nn.utils.spectral_norm(nn.Conv2d(3, 5, 4, stride=2, padding=1, bias=False))
    ours = SpectralConv2d(3, 5, 4, stride=2)
    ours.load_state_dict(theirs.state_dict())
    images = torch.rand(2, 3, 8, 8)
    for layer in (ours, theirs):
        F.mse_loss(layer(images), layer(1 - images)).backward()
    torch.testing.assert_close(ours.weight_orig.grad, theirs.weight_orig.grad)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_layers_normalised_together_train_as_torchs_do_one_by_one():
    def layers(wrap):
        torch.manual_seed(0)
        return nn.Sequential(*(wrap(nn.Conv2d(n, n + 1, 3).double()).double() for n in (2, 3, 4)))

    ours, theirs = layers(SpectralLayer), layers(nn.utils.spectral_norm)
    ours.load_state_dict(theirs.state_dict())
    ours.to(memory_format=torch.channels_last)
    ours[1].eval(), theirs[1].eval()
    images, found = torch.rand(2, 2, 8, 8).double(), []
    for network in (ours, theirs):
        weights = [layer.weight_orig for layer in network]
        with normalised_together(network):
            first = torch.autograd.grad(network(images).square().sum(), weights, create_graph=True)
        second = torch.autograd.grad(sum(each.square().sum() for each in first), weights)
        found.append((first, second, dict(network.state_dict())))
    torch.testing.assert_close(*found)


def test_unet_compiles_to_one_graph_that_trains_alike():
    eager = tiny("unet").train().to(memory_format=torch.channels_last)
    compiled, images = copy.deepcopy(eager), torch.rand(2, 3, 8, 8)
    compiled.compile(backend="aot_eager", fullgraph=True, dynamic=False)
    for network in (eager, compiled):
        (network(images) * network(1 - images)).sum().backward()
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict())
    torch.testing.assert_close(*([p.grad for p in network.parameters()] for network in (compiled, eager)))


def test_unet_takes_any_size_from_eight():
    assert tiny("unet")(torch.rand(1, 3, 8, 21)).shape == (1, 1, 8, 21)
    with pytest.raises(InputError, match="at least 8 pixels"):
        tiny("unet")(torch.rand(1, 3, 7, 21))


@pytest.mark.parametrize("size", [32, 96, 256, 288, 320])
def test_vgg_takes_any_multiple_of_32(size):
    assert tiny("vgg", input_size=size)(torch.rand(2, 3, size, size)).shape == (2, 1)


def test_vgg_at_256_has_basicsrs_sixth_stage():
    state = tiny("vgg", input_size=256).state_dict()
    assert state["conv5_1.weight"].shape == (16, 16, 4, 4)
    assert state["linear1.weight"].shape == (100, 128 * 2)


def test_vgg_refuses_other_sizes():
    with pytest.raises(InputError, match="multiple of 32, not 100"):
        tiny("vgg", input_size=100)
    with pytest.raises(InputError, match="built for 32x32 images, but got 64x32"):
        tiny("vgg")(torch.rand(2, 3, 32, 64))


@pytest.mark.parametrize(
    ("name", "message"), [("compact", "equal"), ("msrresnet", "equal"), ("edsr", "rgb_mean")]
)
def test_channels_that_cannot_work_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        tiny(name, num_in_ch=4)
