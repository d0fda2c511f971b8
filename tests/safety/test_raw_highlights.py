"""What burns out in a RAW file is white, and nothing else gets brighter."""

import numpy as np
import pytest

from tests.styles.burst.test_raw_files import NEUTRAL, read, upscale, write_dng  # noqa: F401

rawpy = pytest.importorskip("rawpy")

LEFT, RIGHT = np.s_[16:-16, 16:80], np.s_[16:-16, 112:-16]


def shoot(folder, left, right, *, clip=1.0, noise=0.01, hot_pixels=False, order="RGGB", more_tags=()):
    """A grey wall, whose halves get this much light."""
    light = np.where(np.arange(192) < 96, left, right)[:, None] * np.ones((96, 1, 1))
    random = np.random.default_rng(0)
    for index in range(3):
        sensor = np.minimum(light * NEUTRAL + random.normal(0, noise, (96, 192, 3)), clip)
        if hot_pixels:
            sensor[2:4, 2:40:4] = 1
        write_dng(folder / f"{index}.dng", sensor, order, more_tags=more_tags)


def toned(linear):
    encoded = linear ** (1 / 2.2)
    return 3 * encoded**2 - 2 * encoded**3


def by_libraw(file, **options):
    """In linear light."""
    with rawpy.imread(str(file)) as raw:
        options |= {"use_camera_wb": True, "no_auto_bright": True, "gamma": (1, 1), "output_bps": 16}
        return raw.postprocess(**options) / 65535


@pytest.fixture
def develop(upscale, tmp_path):  # noqa: F811
    def picture(*lights, **settings):
        shoot(tmp_path / "in", *lights, **settings)
        upscale("in", "out.png")
        return read(tmp_path / "out.png")[::2, ::2]

    return picture


@pytest.mark.parametrize(("light", "order"), [(3, "RGGB"), (1.1, "GBRG")], ids=["all clip", "green clips"])
def test_a_sensor_that_clips_early_gives_libraws_picture(develop, tmp_path, light, order):
    picture = develop(0.2, light, clip=0.82, order=order)
    theirs = toned(by_libraw(tmp_path / "in/0.dng"))
    assert picture[RIGHT].min() > 0.995 and theirs[RIGHT].min() > 0.995
    assert picture[LEFT].mean() == pytest.approx(theirs[LEFT].mean(), abs=0.01)


@pytest.mark.parametrize("settings", [{"clip": 0.82, "hot_pixels": True}, {"clip": [0.8, 0.9, 0.85]}])
def test_neither_hot_pixels_nor_a_level_for_each_colour_leave_a_tint(develop, settings):
    picture = develop(0.2, 3, **settings)
    assert picture[RIGHT].min() > 0.995
    assert np.ptp(picture[LEFT].mean(axis=(0, 1))) < 0.005


def test_the_level_that_the_camera_states_is_used(develop):
    """It is too low to be taken from the samples."""
    picture = develop(0.2, 3, clip=0.6, more_tags=[(50734, "2I", 1, (58, 100))])  # LinearResponseLimit
    assert picture[RIGHT].min() > 0.995


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("light", [0.05, 0.8])
def test_a_dark_or_unclipped_scene_is_not_brightened(develop, tmp_path, light, noise):
    picture = develop(0.2 * light, light, noise=noise * light)
    theirs = toned(by_libraw(tmp_path / "in/0.dng", adjust_maximum_thr=0))
    for part in (LEFT, RIGHT):
        assert picture[part].mean() == pytest.approx(theirs[part].mean(), abs=0.007)
    assert picture[RIGHT].mean() == pytest.approx(toned(light), abs=0.005)


def test_a_sensor_that_clips_at_13584_of_16383(raysr_command, shared, tmp_path):
    folder = shared / "faults/early_clip"
    raysr_command("upscale", folder / "burst.safetensors", folder / "burst", "a.png", "--scale", 1)
    assert read(tmp_path / "a.png")[:, 40:].min() * 255 > 254
