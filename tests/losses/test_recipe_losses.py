"""The losses of published recipes against NumPy, OpenCV, SciPy and values from their definitions."""

import cv2
import numpy as np
import pytest
import torch
from scipy import ndimage

from raysr.errors import InputError
from raysr.losses.catalog import LOSSES
from raysr.losses.colour import HSLuv


@pytest.fixture
def images():
    return torch.rand(3, 2, 3, 12, 14, generator=torch.Generator().manual_seed(0))


def test_fft(images):
    output, target, _ = images
    difference = np.fft.rfft2(output.numpy()) - np.fft.rfft2(target.numpy())
    expected = np.abs([difference.real, difference.imag]).mean()
    assert LOSSES.find("fft")()(output, target).item() == pytest.approx(expected, rel=1e-5)


def test_total_variation_of_a_slope_is_its_two_steps():
    slope = (0.02 * torch.arange(5)[:, None] - 0.03 * torch.arange(7)).expand(2, 3, 5, 7)
    assert LOSSES.find("tv")()(slope, torch.rand(2, 3, 5, 7)).item() == pytest.approx(0.05)


@pytest.mark.parametrize("pool", [1, 2])
def test_colour(images, pool):
    def chroma(batch):
        shrunk = (
            cv2.resize(image, (14 // pool, 12 // pool), interpolation=cv2.INTER_AREA)
            for image in batch.permute(0, 2, 3, 1).numpy()
        )
        return np.array([cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)[..., 1:] for image in shrunk])

    output, target, _ = images
    loss = LOSSES.find("color")(pool)
    assert loss(output, target).item() == pytest.approx(
        np.abs(chroma(output) - chroma(target)).mean(), rel=2e-3
    )
    assert loss(output + 0.3, output).item() < 1e-6
    with pytest.raises(InputError, match="needs RGB"):
        loss(output[:, :1], target[:, :1])


def test_ldl(images):
    terms = []
    for output, target, averaged in zip(*images.double().numpy(), strict=True):
        residual = np.abs(output - target).sum(0)
        local = ndimage.generic_filter(residual, lambda window: window.var(ddof=1), size=7, mode="mirror")
        weight = residual.var(ddof=1) ** 0.2 * local * (residual >= np.abs(averaged - target).sum(0))
        terms.append(np.abs(weight * output - weight * target))
    assert LOSSES.find("ldl")()(*images).item() == pytest.approx(np.mean(terms), rel=1e-4)


@pytest.mark.parametrize(
    "name", ["fft", "focal_frequency", "sobel", "tv", "color", "lightness", "hsluv", "ldl"]
)
def test_a_perfect_flat_output_in_half_precision_has_no_loss_and_a_finite_gradient(name):
    target = torch.full((2, 3, 12, 14), 0.5)
    output = target.bfloat16().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        value = LOSSES.find(name)()(output, target, *[target] * (name == "ldl"))
    value.backward()
    assert (value.item(), value.dtype) == (0, torch.float32)
    assert output.grad.isfinite().all()


def test_focal_frequency_in_squares_with_a_logarithm(images):
    output, target, _ = images
    squares = (output - target).numpy().reshape(2, 3, 2, 6, 2, 7)
    errors = np.abs(np.fft.fft2(squares, axes=(3, 5), norm="ortho"))
    focus = np.log1p(errors**0.5)
    loss = LOSSES.find("focal_frequency")(alpha=0.5, patch_factor=2, log_matrix=True, batch_matrix=True)
    assert loss(output, target).item() == pytest.approx((focus / focus.max() * errors**2).mean(), rel=1e-5)
    with pytest.raises(InputError, match="patch_factor: must divide the patch, 14x12"):
        LOSSES.find("focal_frequency")(patch_factor=4)(output, target)


def test_psnr_on_y_of_a_grey_offset(images):
    value = LOSSES.find("psnr")("y")(images[0] + 0.1, images[0])
    assert value.item() == pytest.approx(20 * np.log10(0.1 * 219 / 255), rel=1e-5)


def test_hsluv_of_the_primaries_and_greys():
    colours = torch.tensor([[1.0, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 1]])
    hue, saturation, lightness = (each.flatten().tolist() for each in HSLuv()(colours[..., None, None]))
    assert [360 * turns for turns in hue] == pytest.approx([12.177, 127.715, 265.874, 0, 0, 0], abs=1e-2)
    assert saturation == pytest.approx([1, 1, 1, 0, 0, 0], abs=1e-4)
    assert lightness == pytest.approx([0.5324, 0.8774, 0.323, 0, 0.5339, 1], abs=1e-4)


@pytest.mark.parametrize("name", ["hsluv", "lightness", "cosine", "mssim", "psnr"])
def test_black_white_grey_and_overshoot_have_finite_gradients(name):
    levels = torch.tensor([-0.2, 0, 1e-9, 1 / 255, 0.5, 254 / 255, 1 - 1e-7, 1, 1.2])
    colours = torch.cartesian_prod(levels, levels, levels).T.reshape(1, 3, 27, 27)
    for target in (colours, colours.flip(-2), 1 - colours):
        output = colours.clone().requires_grad_()
        LOSSES.find(name)()(output, target.clamp(0, 1)).backward()
        assert output.grad.isfinite().all()


def test_mssim_pads_with_black_once_the_window_no_longer_fits():
    output, target = np.random.default_rng(0).uniform(0.4, 0.6, (2, 1, 1, 16, 16))
    value = LOSSES.find("mssim")()(torch.tensor(output), torch.tensor(target + output) / 2).item()
    x, y, product = output[0, 0], (target + output)[0, 0] / 2, 1
    for exponent in (0.0448, 0.2856, 0.3001, 0.2363, 0.1333):
        inside = np.s_[5:-5, 5:-5] if len(x) >= 11 else np.s_[:]
        a, b, squares, both = (
            ndimage.gaussian_filter(each, 1.5, mode="constant", radius=5)[inside]
            for each in (x, y, x * x + y * y, x * y)
        )
        product *= ((2 * (both - a * b) + 9e-4) / (squares - a * a - b * b + 9e-4)).clip(0).mean() ** exponent
        x, y = (
            cv2.resize(each, (max(len(each) // 2, 1),) * 2, interpolation=cv2.INTER_AREA) for each in (x, y)
        )
    assert value == pytest.approx(1 - product, rel=1e-3)
