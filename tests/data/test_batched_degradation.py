"""The operations that a GPU runs on a whole batch, against torch's, SciPy's and those on single images."""

import itertools

import numpy as np
import pytest
import torch
from scipy import stats

from raysr.data.degradation import jpeg, noise, resizing
from raysr.data.degradation.batched.canvas import Canvas
from raysr.data.degradation.batched.filtering import compress
from raysr.data.degradation.batched.noise import add_noise
from raysr.data.degradation.batched.resizing import resize
from raysr.data.degradation.config import Degradation
from raysr.data.degradation.noise import Noise
from raysr.data.degradation.pipeline import Degrader
from raysr.data.degradation.steps import RESIZE_MODES
from raysr.data.images.codec import to_float
from tests.data.test_degradation import PHOTO, plans_for, rms

SIZES = [(40, 58), (22, 10), (2, 2), (1, 1)]


def test_every_resizing_in_one_batch_is_that_of_the_single_image():
    random = torch.Generator().manual_seed(0)
    cases = list(itertools.product(SIZES, [(40, 58), (7, 91), (1, 3), (33, 5)], RESIZE_MODES, [False, True]))
    images = [torch.rand(2, *old, generator=random) for old, *_ in cases]
    settings = [resizing.Resizing(1.0, *rest) for _, *rest in cases]
    for image, setting, made in zip(
        images, settings, resize(Canvas.of(images), settings).images(), strict=True
    ):
        expected = resizing.resize(image, setting)
        if setting.mode == "nearest":  # where a pixel lies just between two, torch's rounding decides
            assert (made != expected).float().mean() < 0.1
        else:
            torch.testing.assert_close(made, expected, atol=2e-5, rtol=0, msg=f"{image.shape} {setting}")


def test_jpeg_of_unequal_images_is_that_of_each():
    images, qualities = [to_float(PHOTO[:height, :width]) for height, width in SIZES], [20, 90, 50, 70]
    made = compress(Canvas.of(images), qualities).images()
    torch.testing.assert_close(made, list(map(jpeg.compress, images, qualities)), atol=1e-4, rtol=0)


def noisy(image, setting):
    return add_noise(Canvas.of([image]), [setting]).images()[0]


def test_gaussian_noise_is_normal_and_independent():
    grey = torch.full((3, 200, 200), 0.5)
    first, second = ((noisy(grey, Noise(False, 8, False, seed)) - grey) * 255 / 8 for seed in (1, 2**64 - 1))
    assert stats.kstest(first.flatten(), "norm").pvalue > 0.001
    others = [second, *(first.roll(1, axis) for axis in range(3)), first.mT]
    # Keys of rows and columns that were mixed too little would show in the corners of rectangles.
    others.append(first.roll(1, 1) * first.roll(1, 2) * first.roll((1, 1), (1, 2)))
    assert max(abs((first * other).mean()) for other in others) < 0.015


@pytest.mark.parametrize(("distinct", "white"), [(2, 2), (32, 32), (33, 64), (256, 256)])
def test_poisson_noise_counts_photons(distinct, white):
    image = torch.full((1, 201, 256), 100 / 255)
    image[0, 0, :distinct] = (100 + torch.arange(distinct)) % 256 / 255
    rate = 100 / 255 * white
    counts = rate + (noisy(image, Noise(True, 0.1, False, 3)) - image)[0, 1:].flatten() * white / 0.1
    assert (counts - counts.round()).abs().max() < 0.01
    below = np.bincount(counts.round().long()).cumsum() / len(counts)
    np.testing.assert_allclose(below, stats.poisson.cdf(np.arange(len(below)), rate), atol=0.008)


@pytest.mark.parametrize("poisson", [False, True])
@pytest.mark.parametrize("grey", [False, True])
def test_noise_is_as_strong_as_the_cpus_and_ignores_the_rest_of_the_batch(poisson, grey):
    image, setting = to_float(PHOTO[:90, :101]).div(8).add(0.4), Noise(poisson, 4 - 3.5 * poisson, grey, 7)
    grain = noisy(image, setting) - image
    assert rms(grain) == pytest.approx(rms(noise.add_noise(image, setting) - image), rel=0.03)
    assert torch.allclose(grain[0], grain[2], atol=1e-6) == grey
    among = add_noise(Canvas.of([to_float(PHOTO), image]), [Noise(not poisson, 2, not grey, 8), setting])
    assert torch.equal(among.images()[1] - image, grain)


def test_a_sample_is_the_same_in_any_batch_and_leaves_hr_alone():
    images = torch.stack([to_float(PHOTO[shift : shift + 48, :64]) for shift in range(12)])
    config, before = Degradation(sharpen=False, first={"blur_prob": 0.5}), images.clone()
    degrader, plans = Degrader(config, 2), plans_for(images, config, 2, 3, range(12))
    whole = degrader.apply_together(images, plans)
    parts = torch.cat([degrader.apply_together(images[i : i + 3], plans[i : i + 3]) for i in range(0, 12, 3)])
    assert ((whole - parts).abs() > 1.5 / 255).float().mean() < 0.005
    assert torch.equal(images, before)
