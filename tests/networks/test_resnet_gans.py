import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from raysr.networks.discriminators.resnet import (
    ResNetDiscriminator,
    SpectralDiscriminator,
    WassersteinDiscriminator,
)
from raysr.networks.discriminators.spectral import SpectralLayer
from raysr.networks.generators.resnet import ResNetGenerator, WassersteinGenerator

LABELS = torch.tensor([2, 0, 1])


def conv(state, name, x):
    return F.conv2d(x, state[f"{name}.weight"], state[f"{name}.bias"], padding="same")


def randomised(network):
    for parameter in network.parameters():
        nn.init.normal_(parameter, std=0.3)
    return network.double()


@pytest.mark.parametrize("classes", [0, 3])
def test_the_generator_computes_the_published_layers(classes):
    network = randomised(ResNetGenerator(4, noise_size=5, num_classes=classes))
    state, noise = network.state_dict(), torch.randn(3, 5).double()

    def norm(name, x):
        if f"{name}.embed.weight" in state:
            scale, shift = state[f"{name}.embed.weight"][LABELS].view(3, 2, 4, 1, 1).unbind(1)
            return F.batch_norm(x, None, None, training=True) * scale + shift
        return F.batch_norm(x, None, None, state[f"{name}.weight"], state[f"{name}.bias"], training=True)

    def up(x):
        return F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=False)

    x = F.linear(noise, state["l1.weight"], state["l1.bias"]).view(3, 4, 4, 4)
    for block in ("block2", "block3", "block4"):
        h = conv(state, f"{block}.c1", up(norm(f"{block}.b1", x).relu()))
        x = conv(state, f"{block}.c2", norm(f"{block}.b2", h).relu()) + conv(state, f"{block}.c_sc", up(x))
    expected = conv(state, "c5", norm("b5", x).relu()).tanh()
    torch.testing.assert_close(network(noise, LABELS) if classes else network(noise), expected)
    assert ("block2.b1.bn.running_mean" in state) == bool(classes)


@pytest.mark.parametrize(
    ("kind", "pool"),
    [
        (ResNetDiscriminator, torch.sum),
        (SpectralDiscriminator, torch.sum),
        (WassersteinDiscriminator, torch.mean),
    ],
)
def test_the_discriminator_computes_the_published_layers(kind, pool):
    network = randomised(kind(4, num_classes=3))
    images = torch.randn(3, 3, 32, 32).double()
    logits = network(images, LABELS)
    state = network.state_dict()
    normalised = [key.removesuffix("_orig") for key in state if key.endswith("_orig")]
    assert len(normalised) == (12 if kind is SpectralDiscriminator else 0)
    for key in normalised:
        state[key] = state[f"{key}_orig"] / (
            state[f"{key}_u"] @ state[f"{key}_orig"].flatten(1) @ state[f"{key}_v"]
        )

    def residual(block, x):
        return conv(state, f"{block}.c2", conv(state, f"{block}.c1", x).relu())

    x = (
        F.avg_pool2d(residual("block1", images), 2) + conv(state, "block1.c_sc", F.avg_pool2d(images, 2))
    ).relu()
    x = F.avg_pool2d(residual("block2", x) + conv(state, "block2.c_sc", x), 2).relu()
    for block in ("block3", "block4"):
        x = (residual(block, x) + x).relu()
    pooled = pool(x, (2, 3))
    projection = (state["l_y.weight"][LABELS] * pooled).sum(1, keepdim=True)
    torch.testing.assert_close(logits, F.linear(pooled, state["l5.weight"], state["l5.bias"]) + projection)


@pytest.mark.parametrize(
    ("size", "generator_widths", "discriminator_widths"),
    [
        (32, [256] * 3, [128] * 4),
        (48, [256, 128, 64], [64, 128, 256, 512, 1024]),
        (64, [512, 256, 128, 64], [64, 128, 256, 512, 1024]),
        (128, [1024, 512, 256, 128, 64], [64, 128, 256, 512, 1024, 1024]),
    ],
)
def test_the_default_widths_are_the_published_ones(size, generator_widths, discriminator_widths):
    with torch.device("meta"):
        networks = ResNetGenerator(image_size=size), ResNetDiscriminator(image_size=size)
    widths = [
        [len(w) for key, w in net.state_dict().items() if key.endswith(".c2.weight")] for net in networks
    ]
    assert widths == [generator_widths, discriminator_widths]


@pytest.mark.parametrize("size", [8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512])
def test_any_width_works_at_every_size(size):
    images = ResNetGenerator(5, image_size=size, num_out_ch=1, num_classes=3)(torch.randn(3, 128), LABELS)
    assert images.shape == (3, 1, size, size)
    assert SpectralDiscriminator(7, image_size=size, num_in_ch=1, num_classes=3)(images, LABELS).shape == (
        3,
        1,
    )


def test_at_48_pixels_the_layers_have_torch_mimicry_s_names_and_shapes():
    with torch.device("meta"):
        generator, discriminator = ResNetGenerator(image_size=48), ResNetDiscriminator(image_size=48)
    assert (generator.l1.out_features, generator.c5.in_channels) == (6 * 6 * 512, 64)
    assert (discriminator.block5.c_sc.weight.shape, discriminator.l5.in_features) == ((1024, 512, 1, 1), 1024)
    assert [discriminator.block4.pools, discriminator.block5.pools] == [True, False]


def test_starting_weights_have_the_published_spread():
    torch.manual_seed(0)
    sngan, wgan = ResNetGenerator(64, num_classes=50), WassersteinGenerator(64)
    bounds = {
        sngan.block2.c1.weight: 2**0.5 * (6 / (2 * 64 * 9)) ** 0.5,
        sngan.block2.c_sc.weight: (6 / 128) ** 0.5,
        wgan.block2.c_sc.weight: 1 / 8,
        wgan.c5.weight: 1 / 24,
        SpectralDiscriminator(64).block2.c_sc.weight_orig: (6 / 128) ** 0.5,
        WassersteinDiscriminator(64).block2.c_sc.weight: 1 / 8,
    }
    for weight, bound in bounds.items():
        assert weight.abs().max().item() == pytest.approx(bound, rel=0.01)
    scale, shift = sngan.block2.b1.embed.weight.detach().chunk(2, 1)
    assert (scale.mean(), scale.std(), shift.abs().max()) == pytest.approx((1, 0.02, 0), abs=0.002)


@pytest.mark.parametrize(
    ("layer", "inputs"),
    [
        (nn.Conv2d(2, 3, 4, 2, 1), torch.randn(2, 2, 6, 6)),
        (nn.Conv2d(2, 3, 1, bias=False), torch.randn(2, 2, 3, 3)),
        (nn.Linear(4, 1), torch.randn(2, 4)),
        (nn.Embedding(3, 4), LABELS),
    ],
)
def test_a_spectral_layer_follows_torch_s_hook(layer, inputs):
    ours, theirs = SpectralLayer(copy.deepcopy(layer)), nn.utils.spectral_norm(layer)
    ours.load_state_dict(theirs.state_dict())
    for module in (ours, theirs):
        (module(inputs).square().sum() + module(inputs).sum()).backward()
        module.eval()(inputs)
    torch.testing.assert_close(ours.weight_orig.grad, theirs.weight_orig.grad)
    torch.testing.assert_close(dict(ours.state_dict()), dict(theirs.state_dict()))
