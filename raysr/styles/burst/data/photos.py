"""Bursts synthesised from a folder of photographs."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raysr.data.crops import Crops, draw_crops
from raysr.data.images.codec import to_float, to_levels
from raysr.data.images.resize import resize_bicubic
from raysr.data.imageset import ImageSet
from raysr.data.pairs.datasets import unique_stems
from raysr.data.sets import Images, OpenedSet, fingerprint
from raysr.data.source import Batch
from raysr.styles.burst.data.camera import Camera
from raysr.styles.burst.data.synthesis import Synthesis

# Not the experiment's seed, so that every run and `raysr eval` score the same bursts.
_VALIDATION_SEED = -1


class BurstPair(NamedTuple):
    name: str
    burst: Tensor
    """Packed frames, `[N, 4, h, w]`."""
    hr: Tensor
    """Linear RGB, CHW."""
    camera: Camera
    """What turns both into pictures."""


class TrainPhotos(OpenedSet):
    """A `PlannedSource` of crops and draws, which `apply` turns into `burst` and `hr` on the device."""

    aligned = True

    def __init__(self, photos: Images, synthesis: Synthesis, *, patch: int, seed: int) -> None:
        self._synthesis = synthesis
        self._patch = patch
        self._seed = seed
        self.file_sets = [photos]
        side = patch + 2 * synthesis.border
        self._crops = Crops(_at_least(photos, side), side)

    def batch(self, positions: range) -> Batch:
        indices, places, turns = draw_crops(self._seed, positions, self._crops.images, (0.5, 0.5, 0.5))
        # Stored runs took the first draw for upside down and the second for mirroring.
        crops = self._crops.cut(indices, self._crops.corners(indices, places), turns[:, [1, 0, 2]])
        drawn = [self._synthesis.draw(self._seed, place, self._patch, self._patch) for place in positions]
        stacked = {key: torch.stack([one[key] for one in drawn]) for key in drawn[0]}
        return {"photo": crops, **stacked}

    def sample_names(self, positions: range) -> list[str]:
        return self._crops.images.names_of(self._crops.images.draw(self._seed, positions))

    def plan(self, positions: range) -> None:
        """The draws are tensors, and travel in the batch."""

    def apply(self, batch: Batch, plan: None) -> Batch:
        return self._synthesis.render(batch["photo"], batch)


class ValPhotos(OpenedSet):
    """One burst from each photograph, or from its central `patch`, fixed by its index."""

    aligned = True

    def __init__(self, photos: ImageSet, synthesis: Synthesis, *, patch: int | None) -> None:
        self._synthesis = synthesis
        self._patch = patch
        self.file_sets = [photos]
        self.names = unique_stems(photos.files)
        self._photos = _at_least(photos, patch + 2 * synthesis.border) if patch else photos
        # Without the frame count: a sweep over it must compare its trials, and frame 0 stays the same.
        self.fingerprint = fingerprint(repr((self.digests, patch, synthesis.config.model_dump())))

    def load(self, index: int, device: torch.device) -> BurstPair:
        pixels = self._photos[index]
        margin, block = 2 * self._synthesis.border, 2 * self._synthesis.scale
        height, width = (self._patch or (side - margin) // block * block for side in pixels.shape[:2])
        top, left = (pixels.shape[0] - height - margin) // 2, (pixels.shape[1] - width - margin) // 2
        photo = to_float(pixels[top : top + height + margin, left : left + width + margin])
        draws = self._synthesis.draw(_VALIDATION_SEED, index, height, width)
        made = self._synthesis.render(
            photo[None].to(device), {k: v[None].to(device) for k, v in draws.items()}
        )
        camera = Camera(draws["rgb2cam"], draws["gains"])
        return BurstPair(self.names[index], made["burst"][0], made["hr"][0], camera)


def _at_least(photos: Images, side: int) -> Images:
    if photos.shortest_side >= side:
        return photos
    return photos.derive(f"enlarged to at least {side}", partial(_enlarge, side))


def _enlarge(side: int, pixels: np.ndarray) -> np.ndarray:
    shortest = min(pixels.shape[:2])
    if shortest >= side:
        return pixels
    return to_levels(resize_bicubic(to_float(pixels), side / shortest), pixels.dtype)
