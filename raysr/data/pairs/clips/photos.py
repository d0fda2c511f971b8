"""Clips made from still images, by a crop that moves."""

from collections.abc import Sequence

import numpy as np

from raysr.data.pairs.clips.config import FootageConfig
from raysr.data.pairs.config import TrainPairsConfig

_SHAKE = 1.0  # in pixels a frame


def as_stills(config: FootageConfig, patch: int) -> TrainPairsConfig:
    """The section of the photographs alone."""
    assert config.photos is not None
    return TrainPairsConfig.model_construct(
        hr=config.photos, patch=patch, extensions=config.extensions, skip_bad=config.skip_bad
    )


def draws_for(frames: int) -> int:
    return 2 * frames


def moving_crops(
    photo: np.ndarray, shares: Sequence[float], motion: float, min_size: int
) -> list[np.ndarray]:
    """Views of the photograph, as large as the path allows. `shares` are `draws_for` numbers in [0, 1).

    The crop glides and shakes by whole pixels, so that no frame is blurred by resampling.
    """
    speed, angle = motion * shares[0], 2 * np.pi * shares[1]
    shakes = (2 * np.reshape(shares[2:], (-1, 2)) - 1) * min(_SHAKE, motion / 2)
    steps = (speed * np.array([np.sin(angle), np.cos(angle)]) + shakes).clip(-motion, motion)
    path = np.vstack(([0, 0], steps.cumsum(axis=0)))
    path -= path.min(axis=0)
    # In a photograph that is little larger than the crop, it moves more slowly.
    spare = np.array(photo.shape[:2]) - min_size
    corners = np.rint(path * np.minimum(spare / np.maximum(path.max(axis=0), 1), 1)).astype(np.int64)
    height, width = (photo.shape[:2] - corners.max(axis=0)).tolist()
    return [photo[top : top + height, left : left + width] for top, left in corners.tolist()]
