"""Crops from two sets of images that do not show the same things, as a CycleGAN learns from."""

from collections.abc import Sequence

import numpy as np

from raysr.data.imageset import FromFiles
from raysr.data.pairs.config import TrainPairsConfig
from raysr.data.pairs.datasets import cut_patches
from raysr.data.pairs.opening import open_hr
from raysr.data.source import Batch, shuffled_indices, uniform_draws


class UnpairedImages(FromFiles):
    """A `BatchSource` of `lr` and `hr` crops, each set in its own order. An epoch covers the larger set."""

    def __init__(
        self, config: TrainPairsConfig, *, scale: int, channels: int, seed: int, held_out: Sequence[str] = ()
    ) -> None:
        self._sides = {"lr": config.patch // scale, "hr": config.patch}
        self._sets = {
            key: open_hr(
                config.model_copy(
                    update={"hr": getattr(config, key), "lr": None, "find_lr": config.find_lr and key == "hr"}
                ),
                scale=scale,
                channels=channels,
                min_size=side,
                enlarged=config.patch // side,
                held_out=held_out,
            )
            for key, side in self._sides.items()
        }
        self.file_sets = list(self._sets.values())
        self._dtypes = {key: images.dtype for key, images in self._sets.items()}
        self._corner_counts = {key: self._sets[key].sizes - side + 1 for key, side in self._sides.items()}
        self._turn_chances = 0.5 * np.array([config.flip, config.rotate, config.rotate])
        self._seed = seed

    def __len__(self) -> int:
        return max(map(len, self._sets.values()))

    @property
    def digests(self) -> list[str]:
        return [digest for images in self._sets.values() for digest in images.digests]

    def batch(self, positions: range) -> Batch:
        batch = {}
        for key, images in self._sets.items():
            indices = shuffled_indices(self._seed, positions, len(images), f"order/{key}")
            draws = uniform_draws(self._seed, positions, f"crop/{key}", 5)
            corners = (draws[:, :2] * self._corner_counts[key][indices]).astype(np.int64)
            turns = draws[:, 2:] < self._turn_chances
            batch[key] = cut_patches(images, indices, corners, turns, self._sides[key], self._dtypes[key])
        return batch
