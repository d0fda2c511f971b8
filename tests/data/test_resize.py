import json

import numpy as np
import pytest
import torch
from PIL import Image

from raysr.data.images.codec import read_image, to_float
from raysr.data.images.resize import resize_bicubic, shrink_pixels


def noise(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("factor", [1 / 4, 1 / 3, 1 / 2, 1, 1.5, 2, 3, 4])
def test_equals_pillow_on_a_mirrored_image(factor):
    # Pillow has the same kernel and antialiasing but another border rule, which the padding hides.
    image, margin = noise(1, 24, 36), 12
    padded = np.pad(image[0].numpy(), margin, mode="symmetric")
    size = [round(side * factor) for side in padded.shape[::-1]]
    cut = round(margin * factor)
    expected = np.asarray(Image.fromarray(padded).resize(size, Image.BICUBIC))[cut:-cut, cut:-cut]
    np.testing.assert_allclose(resize_bicubic(image, factor)[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("side", "factor", "expected"), [(9, 1 / 4, 3), (35, 1 / 5, 7), (1, 1 / 4, 1), (1, 3, 3)]
)
def test_sizes_round_up_and_flat_stays_flat(side, factor, expected):
    resized = resize_bicubic(torch.full((2, 3, side, side), 0.25), factor)
    torch.testing.assert_close(resized, torch.full((2, 3, expected, expected), 0.25))


def test_autocast_does_not_coarsen_it():
    image = noise(3, 12, 12)
    with torch.autocast("cpu", torch.bfloat16):
        under_autocast = resize_bicubic(image, 3)
    assert torch.equal(under_autocast, resize_bicubic(image, 3))


def test_gradients_flow():
    image = noise(1, 4, 6).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: resize_bicubic(x, 0.5), image)


def test_shrinking_clips_overshoot_instead_of_wrapping():
    edge = np.repeat(np.array([0, 65535], np.uint16), 16)[None, :, None].repeat(9, axis=0)
    shrunk = shrink_pixels(edge, 4)
    assert (shrunk.shape, shrunk.dtype) == ((2, 8, 1), np.uint16)
    assert shrunk[0, :3, 0].tolist() == [0] * 3
    assert shrunk[0, 5:, 0].tolist() == [65535] * 3


def test_enlarging_gives_the_reference_psnr(shared):
    for name, scores in json.loads((shared / "reference/bicubic_scores.json").read_text()).items():
        scale = int(name[-1])
        for file, expected in scores["images"].items():
            lr, hr = (to_float(read_image(shared / "data" / name / side / file)) for side in ("lr", "hr"))
            error = resize_bicubic(lr, scale).clamp(0, 1).mul(255).round() - hr.mul(255).round()
            mse = error[:, scale:-scale, scale:-scale].double().square().mean()
            assert 10 * torch.log10(255**2 / mse).item() == pytest.approx(expected["psnr_rgb"], abs=1e-3)


@pytest.mark.parametrize("scale", [1, 2, 3, 4, 8])
def test_the_fused_pass_shrinks_to_the_same_bits(scale):
    # Black and white make the largest sums.
    pixels = np.random.default_rng(0).choice(np.array([0, 1, 127, 254, 255], np.uint8), (96, 120, 3))
    image = torch.from_numpy(pixels).permute(2, 0, 1).float()
    expected = (resize_bicubic(image, 1 / scale) + 0.5).floor().clamp(0, 255).permute(1, 2, 0)
    np.testing.assert_array_equal(shrink_pixels(pixels, scale), expected)
