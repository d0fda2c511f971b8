"""Each operation against OpenCV, SciPy or libjpeg, and the whole against what it promises."""

import io
import math
from collections import namedtuple

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage, special, stats
from skimage import data as photos

from raysr.data.degradation.batched import filtering
from raysr.data.degradation.batched.canvas import Canvas
from raysr.data.degradation.config import Degradation
from raysr.data.degradation.filtering import convolve, sharpen
from raysr.data.degradation.jpeg import compress
from raysr.data.degradation.kernels import blur_kernel, sinc
from raysr.data.degradation.noise import Noise, add_noise
from raysr.data.degradation.pipeline import Degrader
from raysr.data.images.codec import to_float
from raysr.data.pairs.config import PairsConfig, TrainPairsConfig
from raysr.data.pairs.degraded import DegradedTrainPairs, DegradedValPairs
from raysr.data.stream import BatchStream

PHOTO = photos.astronaut()[40:200, 150:310]
IDLE = {
    "blur_prob": 0,
    "resize_prob": [0, 0, 1],
    "gaussian_noise_prob": 1,
    "noise_range": [0, 0],
    "jpeg_prob": 0,
}
NOTHING = Degradation(sharpen=False, first=IDLE, second=IDLE, final_sinc_prob=0)


def plans_for(images, config, scale, seed, positions):
    return [Degrader(config, scale).plan(seed, position, images.shape[-2:]) for position in positions]


def degrade(images, config, scale, seed, positions):
    return Degrader(config, scale).apply(images, plans_for(images, config, scale, seed, positions))


def rms(tensor):
    return tensor.square().mean().sqrt().item()


def test_kernels_follow_their_formulas():
    y, x = np.mgrid[-6:7, -6:7]
    turn = np.array([[math.cos(0.5), -math.sin(0.5)], [math.sin(0.5), math.cos(0.5)]])
    gaussian = stats.multivariate_normal(cov=turn @ np.diag([4, 0.64]) @ turn.T)
    spread = 2 * (gaussian.logpdf([0, 0]) - gaussian.logpdf(np.dstack([x, y]))).clip(min=0)
    phase = 2 * np.hypot(x, y)
    ringing = np.divide(special.j1(phase), phase, out=np.full((13, 13), 0.5), where=phase > 0)
    for made, expected in [
        (blur_kernel(13, (2, 0.8), 0.5), gaussian.pdf(np.dstack([x, y]))),
        (blur_kernel(13, (2, 0.8), 0.5, 0.7), np.exp(-(spread**0.7) / 2)),
        (blur_kernel(13, (2, 0.8), 0.5, 1.5, plateau=True), 1 / (1 + spread**1.5)),
        (sinc(13, 2), ringing),
    ]:
        np.testing.assert_allclose(made, expected / expected.sum(), atol=1e-6)


def test_unequal_images_and_kernels_are_convolved_as_scipy_does():
    images = [to_float(PHOTO[:height, :width]) for height, width in [(40, 57), (23, 11), (4, 4), (1, 1)]]
    kernels = [blur_kernel(21, (3, 1), 1), sinc(7, 2), blur_kernel(21, (3, 2), 2), sinc(9, 1)]
    kernels = [kernel.numpy() for kernel in kernels]
    together = filtering.convolve(Canvas.of(images), kernels).images()
    for image, kernel, batched in zip(images, kernels, together, strict=True):
        for made in (convolve(image, kernel), batched):
            np.testing.assert_allclose(made, ndimage.correlate(image, kernel[None], mode="mirror"), atol=1e-5)


def test_sharpening_is_the_unsharp_mask_of_opencvs_blur():
    image = PHOTO[:150, :71].astype(np.float32) / 255
    detail = image - cv2.GaussianBlur(image, (51, 51), 0)
    mask = cv2.GaussianBlur((np.abs(detail) * 255 > 10).astype(np.float32), (51, 51), 0)
    expected = mask * (image + detail / 2).clip(0, 1) + (1 - mask) * image
    np.testing.assert_allclose(
        sharpen(to_float(PHOTO[:150, :71])[None])[0].permute(1, 2, 0), expected, atol=1e-3
    )


@pytest.mark.parametrize("quality", [10, 35, 75])
@pytest.mark.parametrize("grey", [True, False])
def test_jpeg_loses_what_libjpeg_loses(quality, grey):
    source, file = Image.fromarray(PHOTO[:155, :149]).convert("L" if grey else "RGB"), io.BytesIO()
    source.save(file, "JPEG", quality=quality)
    image, real = (to_float(np.atleast_3d(np.array(one))) for one in (source, Image.open(file)))
    made = compress(image, quality)
    assert rms(made - image) == pytest.approx(rms(real - image), rel=0.06)
    # libjpeg rounds its tables and its samples, and smooths the chroma as it enlarges it.
    assert rms(made - real) < 0.5 * rms(real - image)


@pytest.mark.parametrize("grey", [True, False])
def test_noise_has_its_stated_strength(grey):
    image = (100 + torch.arange(200) // 10).div(255).expand(3, 200, 200)  # 20 levels: white is 32 photons
    gaussian = add_noise(image, Noise(False, 8, grey, 1)) - image
    poisson = add_noise(image, Noise(True, 0.5, grey, 1)) - image
    assert rms(gaussian) == pytest.approx(8 / 255, rel=0.02)
    assert rms(poisson) == pytest.approx(0.5 * math.sqrt(image.mean() / 32), rel=0.02)
    for noise in (gaussian, poisson):
        assert abs(noise.mean()) < 1e-3
        assert torch.equal(noise[0], noise[1]) == grey


def test_the_draws_have_real_esrgans_chances():
    slots = "mask blur resize noise jpeg blur2 resize2 noise2 early_jpeg final sinc late_jpeg"
    Named, degrader = namedtuple("Named", slots), Degrader(Degradation(), 4)
    plans = [Named(*(each and each.setting for each in degrader.plan(0, n, (64, 64)))) for n in range(1500)]
    chances = [
        (0.2, lambda plan: plan.resize.factor > 1),
        (0.35, lambda plan: plan.resize.factor < 0.575),
        (0.3, lambda plan: plan.resize2.factor == 1),
        (0.2, lambda plan: plan.blur2 is None),
        (0.1, lambda plan: plan.blur.min() < 0),
        (0.125, lambda plan: len(plan.blur) == 21),
        (0.9 * 0.31, lambda plan: not np.allclose(plan.blur, plan.blur.T, atol=1e-9)),
        (0.25, lambda plan: plan.noise.poisson and plan.noise2.poisson),
        (0.4, lambda plan: plan.noise2.grey),
        (1 / 3, lambda plan: plan.resize.mode == "area"),
        (0.2, lambda plan: plan.jpeg < 43),
        (0.2, lambda plan: plan.sinc is None),
        (0.5, lambda plan: plan.late_jpeg),
    ]
    shares = [np.mean([bool(holds(plan)) for plan in plans]) for _, holds in chances]
    assert shares == pytest.approx([chance for chance, _ in chances], abs=0.035)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_whole_batch_at_once_as_on_a_gpu_equals_one_image_at_a_time(channels):
    images = torch.stack([to_float(PHOTO[shift : shift + 96, :64]) for shift in range(12)])[:, :channels]
    quiet = {"gaussian_noise_prob": 1, "noise_range": [0, 0]}  # the two draw different noise
    config = Degradation(first=quiet, second=quiet)
    together = Degrader(config, 2).apply_together(images, plans_for(images, config, 2, 3, range(12)))
    differences = (together - degrade(images, config, 2, 3, range(12))).abs()
    assert together.shape == (12, channels, 48, 32)
    assert (differences > 1.5 / 255).float().mean() < 0.005


@pytest.mark.gpu
def test_a_gpu_degrades_as_the_cpu_does_but_for_the_noise():
    images = to_float(PHOTO).expand(8, -1, -1, -1)
    quiet = {"gaussian_noise_prob": 1, "noise_range": [0, 0]}
    config = Degradation(first=quiet, second=quiet)
    on_gpu = degrade(images.cuda(), config, 4, 0, range(8))
    assert rms(on_gpu.cpu() - degrade(images, config, 4, 0, range(8))) < 2 / 255
    assert torch.equal(*(degrade(images.cuda(), Degradation(), 4, 0, range(8)) for _ in range(2)))


def samples(folder, config, count, *, scale=2, patch=32, seed=5, **split):
    source = DegradedTrainPairs(
        TrainPairsConfig(hr=str(folder), patch=patch), config, scale=scale, channels=3, seed=seed
    )
    return next(BatchStream(source, batch_size=count, **split))[0]


@pytest.fixture
def folder(tmp_path):
    Image.fromarray(PHOTO[:50, :70]).save(tmp_path / "large.png")
    Image.fromarray(PHOTO[:9, :20]).save(tmp_path / "smaller than the patch.png")
    return tmp_path


def test_the_samples_are_those_of_the_first_release():
    lr = samples("builtin:photos/train", Degradation(), 8, scale=4, patch=48, seed=7)["lr"]
    roughness = [0.0181, 0.0189, 0.0534, 0.055, 0.056, 0.0687, 0.045, 0.037]
    # Another processor can round otherwise, and then draw other Poisson noise.
    assert lr.diff().abs().mean((1, 2, 3)).tolist() == pytest.approx(roughness, rel=0.1)


def test_a_sample_depends_only_on_its_position(folder):
    whole = samples(folder, Degradation(), 8)
    share = samples(folder, Degradation(), 4, position=4, rank=1, world_size=2)
    assert torch.equal(share["lr"], whole["lr"][6:]) and torch.equal(share["hr"], whole["hr"][6:])
    assert len({image.numpy().tobytes() for image in whole["lr"]}) == 8
    assert torch.equal(whole["lr"], (whole["lr"] * 255).round() / 255)


@pytest.mark.parametrize("scale", [1, 2, 3])
def test_lr_lies_exactly_over_hr(folder, scale):
    batch = samples(folder, NOTHING, 12, scale=scale, patch=12 * scale)
    for lr, hr in zip(batch["lr"], batch["hr"], strict=True):
        pixels = hr.permute(1, 2, 0).numpy()
        ways = (cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC)
        shrunk = (cv2.resize(pixels, (12, 12), interpolation=way).clip(0, 1) for way in ways)
        errors = [np.abs(one - lr.permute(1, 2, 0).numpy())[1:-1, 1:-1].max() for one in shrunk]
        assert min(errors) < 0.6 / 255


def test_a_round_that_is_switched_off_does_nothing():
    images = to_float(PHOTO)[None]
    off = Degradation(sharpen=False, first=False, second=False, final_sinc_prob=0)
    assert torch.equal(degrade(images, off, 1, 0, [0]), images)
    # At scale 1, a second round that keeps the size and adds nothing is the same as none.
    first = {"resize_prob": [0, 0, 1]}
    one, idle, two = (Degradation(first=first, second=second) for second in (False, IDLE, {}))
    assert torch.equal(degrade(images, one, 1, 0, [0]), degrade(images, idle, 1, 0, [0]))
    assert not torch.equal(degrade(images, one, 1, 0, [0]), degrade(images, two, 1, 0, [0]))
    assert degrade(images, Degradation(second=False), 4, 0, [0]).shape == (1, 3, 40, 40)


def test_a_validation_sets_hash_shows_a_round_only_when_it_is_off(folder):
    def digest(**keys):
        config = PairsConfig(hr=str(folder))
        return DegradedValPairs(config, Degradation(**keys), scale=4, channels=3, min_size=1).lr_digests[0]

    assert "enabled" not in digest()  # runs of the first release stored this hash
    assert len({digest(), digest(first=False), digest(second=False)}) == 3


def test_a_patch_that_fits_holds_no_mirrored_pixel(tmp_path):
    ramp = np.arange(33 * 33, dtype=np.uint16).reshape(33, 33) * 50
    Image.fromarray(ramp).save(tmp_path / "ramp.png")
    patches = samples(tmp_path, NOTHING, 32)["hr"][:, 0]
    assert all(len(patch.unique()) == 32 * 32 for patch in patches)
    assert {round(patch.min().item() * 65535 / 50) for patch in patches} == {0, 1, 33, 34}


def test_a_validation_image_is_degraded_alike_whatever_lies_beside_it(folder):
    def large_one():
        pairs = DegradedValPairs(PairsConfig(hr=str(folder)), Degradation(), scale=4, channels=3, min_size=1)
        return next(pair for pair in pairs if pair.name == "large")

    before = large_one()
    Image.fromarray(PHOTO[::-1]).save(folder / "first.png")
    assert torch.equal(large_one().lr, before.lr)
    assert (before.lr.shape, before.hr.shape) == ((3, 12, 17), (3, 48, 68))
    assert rms(before.lr - torch.nn.functional.avg_pool2d(before.hr, 4)) > 2 / 255


def test_a_degraded_validation_set_makes_no_bicubic_images(folder, monkeypatch):
    monkeypatch.delattr("raysr.data.imageset.ImageSet.derive")
    pairs = DegradedValPairs(PairsConfig(hr=str(folder)), Degradation(), scale=4, channels=3, min_size=1)
    assert all(pair.hr.shape[1:] == (4 * pair.lr.shape[1], 4 * pair.lr.shape[2]) for pair in pairs)
