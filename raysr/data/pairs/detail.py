"""Drawing crops by their detail, since flat ones teach an upscaler little."""

from collections.abc import Callable, Sequence

import numpy as np

from raysr.data.crops import draw_crops
from raysr.data.pairs.config import TrainPairsConfig
from raysr.data.sets import Images
from raysr.data.source import uniform_draws

Window = Callable[[int, np.ndarray, np.ndarray], np.ndarray]
"""Gives the HWC pixels, at LR size, for an image, a place and a sample's turns."""


def draw_by_detail(
    config: TrainPairsConfig, seed: int, positions: Sequence[int], images: Images, window: Window
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `draw_crops`, but each sample's image and place are those of one of `config.detail` candidates."""
    *drawn, turns = first = draw_crops(seed, positions, images, config.turn_chances)
    if (candidates := config.detail) == 1:
        return first
    draws = uniform_draws(seed, positions, "detail", 3 * candidates).reshape(-1, candidates, 3)
    indices, places = images.rivals(drawn[0], draws[..., 2]), draws[..., :2].copy()
    indices[:, 0], places[:, 0] = drawn
    crops = [
        window(index, place, turns[row])
        for row in range(len(indices))
        for index, place in zip(indices[row].tolist(), places[row], strict=True)
    ]
    # The first candidate's own draws are spare, since its image and place were given.
    chosen = choose_by_detail(crops, draws[:, 0, 0])
    rows = np.arange(len(indices))
    return indices[rows, chosen], places[rows, chosen], turns


def choose_by_detail(crops: Sequence[np.ndarray], shares: np.ndarray) -> np.ndarray:
    """For each number in [0, 1), the place of one crop among its part of the HWC `crops`.

    A crop's chance is in proportion to the square of its mean gradient.
    """
    # The middle channel is green or grey.
    levels = np.array([crop[..., crop.shape[2] // 2] for crop in crops], dtype=np.float32)
    gradients = sum(np.abs(np.diff(levels, axis=axis)).sum((1, 2), dtype=np.float64) for axis in (1, 2))
    gradients = gradients / np.array([256**crop.itemsize - 1 for crop in crops])
    totals = np.cumsum(gradients.reshape(len(shares), -1) ** 2, axis=1)
    return np.asarray((totals < shares[:, None] * totals[:, -1:]).sum(axis=1))
