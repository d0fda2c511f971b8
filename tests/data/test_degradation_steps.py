"""Degradations as lists: each step against Pillow or OpenCV, the groups' chances, and a user's own step."""

import io
import random
from collections import Counter

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from pydantic import TypeAdapter

from raysr.data.degradation.pipeline import Degrader
from raysr.data.degradation.steps import StepList
from raysr.data.images.codec import to_float
from raysr.data.images.resize import resize_bicubic
from raysr.errors import InputError
from tests.data.test_degradation import PHOTO, degrade, plans_for, rms, samples

IMAGE = to_float(PHOTO[:96, :120])
EVERYTHING = [
    {"type": "sharpen", "threshold": 4, "prob": 0.5},
    {
        "type": "shuffle",
        "steps": [
            {"type": "blur", "shape": ["iso", "plateau_aniso"]},
            {"type": "resize", "factor": [0.5, 1.5], "mode": ["lanczos", "nearest", "bicubic"]},
            {"type": "one_of", "steps": ["jpeg", {"type": "sequence", "steps": ["sinc", "webp"]}]},
        ],
    },
    {"type": "gaussian_noise", "gray_prob": 0.5},
    {"type": f"{__name__}:Scratches", "prob": 0.5},
]


class Scratches:
    """Draws from all three global generators, and works in place."""

    def __init__(self, level: float = 1.0):
        self.level = level

    def __call__(self, image):
        for row in (random.randrange(8), np.random.randint(8, 16), torch.randint(16, 24, ())):
            image[:, row % image.shape[1]] = self.level
        return image


def dimmed(image, factor: float = 0.5):
    return image * factor


def read(*steps):
    return TypeAdapter(StepList).validate_python(steps)


def made(*steps, scale=1, image=IMAGE, position=0):
    return degrade(image[None], read(*steps), scale, 0, [position])[0]


def settings(*steps, count=1000):
    plans = plans_for(IMAGE, read(*steps), 1, 0, range(count))
    assert len({len(plan) for plan in plans}) == 1
    return [[each for each in plan[1:-1] if each] for plan in plans]


@pytest.mark.parametrize("mode", ["bicubic", "bilinear", "lanczos", "nearest", "area"])
def test_resizing_is_pillows(mode):
    resampling = Image.Resampling["BOX" if mode == "area" else mode.upper()]
    planes = [Image.fromarray(plane.numpy()).resize((40, 32), resampling) for plane in IMAGE]
    expected = np.stack(planes).clip(0, 1)
    np.testing.assert_allclose(made({"type": "resize", "mode": mode}, scale=3), expected, atol=0.51 / 255)


def test_a_factor_multiplies_the_size_that_it_names():
    seen = []
    look = {"type": f"{__name__}:dimmed"}
    sizes = [("hr", 0.75), ("current", 0.5), ("lr", 1.5)]
    steps = [each for of, factor in sizes for each in ({"type": "resize", "of": of, "factor": factor}, look)]
    degrader = Degrader(read(*steps), 4)
    for step in degrader.own_steps.values():
        step.function = lambda image: seen.append(image.shape[1:]) or image
    assert degrader.apply(IMAGE[None], [degrader.plan(0, 0, (96, 120))]).shape == (1, 3, 24, 30)
    assert seen == [(72, 90), (36, 45), (36, 45)]


def test_a_list_without_a_resize_works_on_the_bicubic_lr_image():
    small = made({"type": "jpeg", "prob": 0}, scale=2)
    assert (small - resize_bicubic(IMAGE, 0.5).clamp(0, 1))[:, 2:-2, 2:-2].abs().max() < 0.51 / 255
    jpeg = {"type": "jpeg", "quality": 10}
    assert torch.equal(made(jpeg, scale=2), made("resize", jpeg, scale=2))
    assert rms(made(jpeg, "resize", scale=2) - small) < 0.7 * rms(made(jpeg, scale=2) - small)


def test_blur_and_sharpening_are_opencvs():
    pixels = IMAGE.permute(1, 2, 0).numpy()
    detail = pixels - cv2.GaussianBlur(pixels, (15, 15), 2)
    sharp = (pixels + 1.5 * detail).clip(0, 1)
    mask = cv2.GaussianBlur((np.abs(detail) * 255 > 10).astype(np.float32), (15, 15), 2)
    for step, expected in [
        ({"type": "blur", "sigma": 2, "size": 15}, pixels - detail),
        ({"type": "sharpen", "sigma": 2, "amount": 1.5}, sharp),
        ({"type": "sharpen", "sigma": 2, "amount": 1.5, "threshold": 10}, pixels + mask * (sharp - pixels)),
    ]:
        np.testing.assert_allclose(made(step).permute(1, 2, 0), expected, atol=0.8 / 255)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_webp_is_a_saved_file(mode):
    source, file = Image.fromarray(PHOTO[:50, :70]).convert(mode), io.BytesIO()
    source.save(file, "WEBP", quality=20)
    image, saved = (to_float(np.atleast_3d(one)) for one in (source, Image.open(file).convert(mode)))
    assert torch.equal(made({"type": "webp", "quality": 20}, image=image), saved)
    assert rms(saved - image) > 2 / 255


def test_noise_has_its_strength_and_differs_between_steps_and_samples():
    grey, step = torch.full((3, 100, 100), 0.5), {"type": "gaussian_noise", "sigma": 10}
    assert rms(made(step, image=grey) - grey) == pytest.approx(10 / 255, rel=0.02)
    assert rms(made(step, step, image=grey) - grey) == pytest.approx(200**0.5 / 255, rel=0.02)
    assert not torch.equal(made(step, image=grey), made(step, image=grey, position=1))
    assert all(plan[0].setting.poisson for plan in settings("poisson_noise", count=5))


def test_chances_and_ranges_hold():
    jpeg = {"type": "jpeg", "quality": [10, 40], "prob": 0.3}
    qualities = [plan[0].setting for plan in settings(jpeg) if plan]
    assert len(qualities) == pytest.approx(300, abs=45)
    assert np.quantile(qualities, [0, 0.5, 1]) == pytest.approx([10, 25, 40], abs=2.5)
    either = {"type": "one_of", "steps": ["jpeg", "webp", "poisson_noise"], "chances": [3, 1, 0], "prob": 0.8}
    kinds = Counter(" ".join(each.kind for each in plan) for plan in settings(either))
    assert kinds == pytest.approx({"jpeg": 600, "webp": 200, "": 200}, abs=45)
    shuffle = {"type": "shuffle", "steps": ["jpeg", "webp", "poisson_noise"]}
    orders = Counter(tuple(each.kind for each in plan) for plan in settings(shuffle, count=600))
    assert list(orders.values()) == pytest.approx([100] * 6, abs=30)
    resize = {"type": "resize", "mode": {"lanczos": 3, "area": 1}}
    modes = Counter(plan[0].setting.mode for plan in settings(resize, count=400))
    assert modes == pytest.approx({"lanczos": 300, "area": 100}, abs=30)


def test_changing_one_step_leaves_the_draws_of_the_others():
    first, second = (settings({"type": "webp", "prob": prob}, "jpeg", count=20) for prob in (0.2, 0.9))
    assert [plan[-1] for plan in first] == [plan[-1] for plan in second] and first != second


def test_a_whole_batch_at_once_as_on_a_gpu_equals_one_image_at_a_time():
    images, steps = torch.stack([IMAGE[:, shift : shift + 64, :48] for shift in range(16)]), read(*EVERYTHING)
    del steps[2]  # the two draw different noise
    together = Degrader(steps, 2).apply_together(images, plans_for(images, steps, 2, 1, range(16)))
    differences = (together - degrade(images, steps, 2, 1, range(16))).abs()
    assert (differences > 1.5 / 255).float().mean() < 0.02


def test_a_sample_depends_only_on_its_position_and_leaves_the_generators_alone(tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "photo.png")
    before = (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist())
    whole = samples(tmp_path, read(*EVERYTHING), 8)
    assert before == (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist())
    random.random(), np.random.random(), torch.rand(1)
    share = samples(tmp_path, read(*EVERYTHING), 4, position=4, rank=1, world_size=2)
    assert torch.equal(share["lr"], whole["lr"][6:])


def test_a_users_class_function_or_transform_is_a_step():
    before = IMAGE.clone()
    scratched = [made({"type": f"{__name__}:Scratches", "level": 0}, position=n) for n in range(2)]
    assert [int((each.sum((0, 2)) == 0).sum()) for each in scratched] == [3, 3]
    assert not torch.equal(*scratched) and torch.equal(IMAGE, before)
    torch.testing.assert_close(
        made({"type": f"{__name__}:dimmed", "factor": 0.25}), IMAGE / 4, atol=0.002, rtol=0
    )
    torch.testing.assert_close(made({"type": "torchvision.transforms:RandomInvert", "p": 1}), 1 - IMAGE)
    with pytest.raises(
        InputError, match=r"'torchvision.transforms:Grayscale' gave .*\[1, 96, 120\].* 3 channel"
    ):
        made("torchvision.transforms:Grayscale")
