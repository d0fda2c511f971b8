import math

import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from raysr.errors import InputError
from raysr.metrics.linear import linear_psnr, linear_ssim


def linear_scores(*arguments):
    return {"psnr": linear_psnr(*arguments), "ssim": linear_ssim(*arguments)}


@pytest.fixture
def images():
    target, noise = torch.rand(2, 3, 40, 50, generator=torch.Generator().manual_seed(0))
    return target + noise - 0.5, target  # beyond [0, 1], which must not be clamped


def test_scores_equal_scikit_images_inside_the_boundary(images):
    inner = [image[:, 6:-6, 6:-6].double().numpy() for image in images]
    settings = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
    expected = {
        "psnr": peak_signal_noise_ratio(*inner, data_range=1),
        "ssim": structural_similarity(*inner, data_range=1, **settings),
    }
    assert linear_scores(*images, 6) == pytest.approx(expected, abs=1e-5)


def test_masked_pixels_count_neither_for_nor_against(images):
    output, target = images
    valid = torch.zeros(1, 40, 50, dtype=torch.bool)
    assert all(map(math.isnan, linear_scores(output, target, 0, valid).values()))
    valid[..., :20] = True
    scores = linear_scores(output, target, 0, valid)
    assert scores["psnr"] == pytest.approx(linear_scores(output[..., :20], target[..., :20], 0)["psnr"])
    assert scores["ssim"] == pytest.approx(linear_scores(output[..., :25], target[..., :25], 0)["ssim"])


def test_an_image_that_the_boundary_swallows_is_refused(images):
    with pytest.raises(InputError, match=r"50x40.*41 pixels.*boundary_ignore"):
        linear_scores(*images, 15)
