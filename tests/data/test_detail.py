"""Crops that are drawn by their detail."""

import numpy as np
import pytest
import torch
from PIL import Image

from raysr.data.pairs.config import TrainPairsConfig
from raysr.data.pairs.datasets import TrainPairs
from raysr.data.pairs.degraded import DegradedTrainPairs


def source(folder, kind, detail):
    config = TrainPairsConfig(hr=str(folder), patch=8, detail=detail)
    if kind == "pairs":
        return TrainPairs(config, scale=1, seed=3)
    return DegradedTrainPairs(config, [], scale=1, channels=3, seed=3)


@pytest.fixture
def stripes(tmp_path):
    """Every crop of the second image has twice the gradient of the first."""
    for contrast in (50, 100):
        pixels = np.zeros((20, 24, 3), np.uint8)
        pixels[:, ::2] = contrast
        Image.fromarray(pixels).save(tmp_path / f"{contrast}.png")
    return tmp_path


@pytest.mark.parametrize("kind", ["pairs", "degraded"])
@pytest.mark.parametrize(("detail", "expected"), [(1, 1 / 2), (2, 1 / 4 + 1 / 2 * 4 / 5)])
def test_a_candidates_chance_goes_with_the_square_of_its_gradient(stripes, kind, detail, expected):
    crops = source(stripes, kind, detail).batch(range(3000))["hr"]
    assert (crops.amax((1, 2, 3)) == 100).float().mean().item() == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("kind", ["pairs", "degraded"])
def test_a_sample_depends_on_its_position_alone(tmp_path, write, kind):
    for index in range(3):
        write(f"hr/{index}.png", (20, 22 + index))
    data = source(tmp_path / "hr", kind, 4)
    whole = data.batch(range(12))["hr"]
    assert torch.equal(whole[5:7], data.batch(range(5, 7))["hr"])
    assert not torch.equal(whole, source(tmp_path / "hr", kind, 1).batch(range(12))["hr"])


def test_flat_images_are_still_drawn(tmp_path):
    Image.new("RGB", (16, 16), (9, 9, 9)).save(tmp_path / "flat.png")
    assert source(tmp_path, "pairs", 4).batch(range(4))["hr"].unique().tolist() == [9]
