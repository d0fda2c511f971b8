import pytest
import timm
import torch
from torch import nn
from torchvision.transforms.functional import normalize

from raysr.config.parts import Part
from raysr.errors import InputError
from raysr.losses.catalog import IMAGE_LOSSES, LOSSES


class LossConfig(Part):
    catalog = LOSSES


@pytest.fixture
def vgg_start(tmp_path):
    """VGG19's first two convolutions with random weights, and the arguments that tap them."""
    layers = nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 64, 3, padding=1))
    torch.save(layers.state_dict(prefix="features."), tmp_path / "vgg.pth")
    return layers, {"weights": str(tmp_path / "vgg.pth"), "layers": {"relu1_1": 0.25, "conv1_2": 2}}


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ({"type": "l1"}, 0.35),
        ({"type": "mse"}, 0.125),
        ({"type": "charbonnier"}, 0.35),
        ({"type": "charbonnier", "eps": 0.16}, (0.5 + 0.32**0.5) / 2),
    ],
)
def test_pixel_losses_by_hand(section, expected):
    loss = LossConfig(**section).build()
    assert loss(torch.tensor([0.5, 0.5]), torch.tensor([0.2, 0.9])).item() == pytest.approx(expected)


def test_charbonnier_has_a_gradient_at_zero_in_half_precision():
    output = torch.ones(4, dtype=torch.float16, requires_grad=True)
    value = LossConfig(type="charbonnier").build()(output, output.detach())
    value.backward()
    assert value.item() == pytest.approx(1e-6)
    assert output.grad.isfinite().all()


DISTANCES = {
    "l1": lambda a, b: (a - b).abs().mean(),
    "l2": lambda a, b: ((a - b) ** 2).mean(),
    "mse": lambda a, b: ((a - b) ** 2).mean(),
    "cosine": lambda a, b: (1 - (a * b).sum(1) / (a.norm(dim=1) * b.norm(dim=1)).clamp(min=1e-16)).mean(),
}


@pytest.mark.parametrize("criterion", DISTANCES)
@pytest.mark.parametrize("name", ["perceptual", "style"])
def test_feature_losses_follow_their_formulas(vgg_start, name, criterion):
    layers, arguments = vgg_start
    output, target = torch.rand(2, 2, 3, 8, 6, generator=torch.Generator().manual_seed(0))

    def described(images, depth):
        features = layers[:depth](normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
        gram = torch.einsum("nchw,ndhw->ncd", features, features) / (64 * 8 * 6)
        return gram if name == "style" else features

    expected = sum(
        weight * DISTANCES[criterion](described(output, depth), described(target, depth))
        for depth, weight in ((2, 0.25), (3, 2))
    )
    loss = LossConfig(type=name, criterion=criterion, **arguments).build()
    assert loss(output, target).item() == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", [name for name in IMAGE_LOSSES.entries if name != "dists"])  # needs VGG16
def test_autocast_does_not_change_a_loss(vgg_start, name, device):
    arguments = {"perceptual": vgg_start[1], "style": vgg_start[1], "ms_ssim": {"scales": 2}}.get(name, {})
    loss = LossConfig(type=name, **arguments).build().to(device)
    output = torch.rand(2, 3, 24, 24, device=device).to(torch.bfloat16, memory_format=torch.channels_last)
    target = torch.rand(2, 3, 24, 24, device=device)
    with torch.autocast(device, torch.bfloat16):
        value = loss(output, target)
    torch.testing.assert_close(value, loss(output.float(), target))
    assert value.shape == ()
    with pytest.raises(InputError, match="shape"):
        loss(output[:, :1], target)


def test_no_gradient_reaches_the_target(vgg_start):
    output, target = (torch.rand(1, 3, 8, 8, requires_grad=True) for _ in range(2))
    LossConfig(type="perceptual", **vgg_start[1]).build()(output, target).backward()
    assert output.grad.any()
    assert target.grad is None


def test_timm_stages_come_from_the_file_or_share_the_weight(tmp_path):
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "resnet.pth")
    section = {"type": "perceptual", "backbone": "test_resnet", "weights": str(tmp_path / "resnet.pth")}
    images = torch.rand(2, 1, 3, 32, 32)
    stated = LossConfig(**section, layers={1: 1, 2: 1, "layer3": 1}).build()
    torch.testing.assert_close(LossConfig(**section).build()(*images), stated(*images) / 3)
