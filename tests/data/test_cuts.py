"""Finding a video's cuts."""

import itertools

import numpy as np
import pytest
from PIL import Image

from raysr.data.video.cuts import shots


def lengths(frames):
    return [len(list(shot)) for shot in shots(frames, lambda pixels: pixels)]


@pytest.fixture
def photographs(shared):
    files = sorted(file for file in (shared / "data/bsds200").rglob("*.jpg"))
    return [np.asarray(Image.open(file).convert("RGB"))[:320, :320] for file in files[:6]]


def test_the_cuts_of_a_film_with_fast_motion(shared):
    pytest.importorskip("av")
    from raysr.data.video.reading import open_clip

    with open_clip(shared / "data/video/bikes.mp4") as clip:
        found = lengths(frame.pixels for frame in clip.frames())
    assert list(itertools.accumulate(found)) == [30, 76, 137, 187, 242, 250]


@pytest.mark.parametrize("darker", [1, 4])
def test_a_pan_on_twos_is_one_shot_and_another_picture_is_not(photographs, darker):
    frames = [each[:200, left // 2 * 8 :][:, :260] // darker for each in photographs for left in range(8)]
    assert lengths(frames) == [8] * 6
    assert lengths(each[..., 1] * np.uint16(257) for each in frames) == [8] * 6


def test_a_fade_and_noise_are_no_cuts_and_a_new_size_or_colour_is_one(photographs):
    noise = np.random.default_rng(0).normal(0, 3, (12, 320, 320, 3))
    fade = (
        (photographs[0] * np.linspace(1, 0.1, 12)[:, None, None, None] + noise).clip(0, 255).astype(np.uint8)
    )
    assert lengths([*fade, fade[-1][:100], np.full((100, 320, 3), (200, 0, 0), np.uint8)]) == [12, 1, 1]
