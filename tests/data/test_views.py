import numpy as np
import pytest
import torch
from PIL import Image

from raysr.styles.metric.views import DRAWS_PER_VIEW, Augmentation, flip_and_warp, middle_view, random_crop

PIXELS = np.random.default_rng(0).integers(0, 256, (64, 96, 3), dtype=np.uint8)


def test_the_middle_view_is_a_resize_and_a_central_crop():
    resized = np.array(Image.fromarray(PIXELS).resize((48, 32), Image.Resampling.BILINEAR))
    np.testing.assert_array_equal(middle_view(PIXELS, (24, 24), (32, 32)), resized[4:28, 12:36])
    np.testing.assert_array_equal(
        middle_view(PIXELS.astype(np.uint16) * 257, (24, 24), (32, 32)), resized[4:28, 12:36]
    )


def test_random_crops_span_the_areas_and_shapes_asked_for():
    ramps = np.stack([*np.meshgrid(np.arange(250), np.arange(250)), np.zeros((250, 250))], 2).astype(np.uint8)
    draws = np.random.default_rng(0).random((200, DRAWS_PER_VIEW))
    crops = [random_crop(ramps, (25, 25), 0.16, row) for row in draws]
    across, down = np.array([np.ptp(crop[..., :2], axis=(0, 1)) / 240 for crop in crops]).T
    assert ((across * down).min(), (across * down).max()) == pytest.approx((0.16, 1), abs=0.05)
    assert ((across / down).min(), (across / down).max()) == pytest.approx((3 / 4, 4 / 3), abs=0.04)
    assert max(crop[0, 0, 0] for crop in crops) > 100


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"flip": True}, lambda image: image.flip(-1)),
        ({"rotate": 90}, lambda image: image.rot90(-1, (-2, -1))),
        (
            {"shift": 0.25},
            lambda image: image[..., [2, 3, 4, 5, 6, 7, 7, 7]][..., [2, 3, 4, 5, 6, 7, 7, 7], :],
        ),
    ],
)
def test_the_extremes_of_each_augmentation(keys, expected):
    image = torch.from_numpy(PIXELS[:8, :8]).permute(2, 0, 1)
    draws = np.array([[0.0] * DRAWS_PER_VIEW, [0.5] * DRAWS_PER_VIEW])
    extreme, neutral = flip_and_warp(torch.stack([image, image]), Augmentation(**keys), draws)
    assert torch.equal(extreme, expected(image))
    assert torch.equal(neutral, image)


def test_stretching_scales_about_the_middle():
    image = torch.zeros(1, 1, 32, 32, dtype=torch.uint8)
    image[..., 12:20, 12:20] = 255
    draws = np.array([[0.0] * (DRAWS_PER_VIEW - 1) + [1.0]])
    bright = (flip_and_warp(image, Augmentation(stretch=1), draws)[0, 0] > 127).nonzero()
    assert (bright.amin(0).tolist(), bright.amax(0).tolist()) == ([14, 8], [17, 23])


def test_a_view_that_is_not_square_keeps_the_images_proportions():
    resized = np.array(Image.fromarray(PIXELS).resize((48, 32), Image.Resampling.BILINEAR))
    np.testing.assert_array_equal(middle_view(PIXELS, (24, 12), (32, 16)), resized[4:28, 18:30])
    np.testing.assert_array_equal(middle_view(PIXELS, (8, 40), (10, 48)), resized[12:20, 4:44])


def test_a_turn_keeps_lengths_in_an_image_that_is_not_square():
    image = torch.from_numpy(PIXELS[:8, :16]).permute(2, 0, 1)
    (turned,) = flip_and_warp(image[None], Augmentation(rotate=90), np.zeros((1, DRAWS_PER_VIEW)))
    assert torch.equal(turned[..., 4:12], image[..., 4:12].rot90(-1, (-2, -1)))
