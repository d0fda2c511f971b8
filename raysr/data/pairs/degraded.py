"""Pairs whose LR image is degraded from HR: anew for each training sample, once for validation."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import TypeAdapter, ValidationInfo, WrapValidator

from raysr.data.crops import square_at
from raysr.data.degradation.config import Degradation
from raysr.data.degradation.pipeline import Degrader
from raysr.data.degradation.plan import ImagePlan
from raysr.data.degradation.steps import StepConfig, StepList
from raysr.data.images.codec import to_float
from raysr.data.pairs.config import PairsConfig, TrainPairsConfig
from raysr.data.pairs.datasets import unique_stems
from raysr.data.pairs.detail import draw_by_detail
from raysr.data.pairs.interface import Pair, ValidationSet
from raysr.data.pairs.opening import open_hr
from raysr.data.pairs.sharded import open_training_images
from raysr.data.seeding import derive_seed
from raysr.data.sets import TrainingSet
from raysr.data.source import Batch, uniform_draws
from raysr.errors import InputError

# LR pixels degraded beyond the patch, so that JPEG's blocks fall anywhere in it.
SLACK = 8

AnyDegradation = Degradation | list[StepConfig]


def _read_degradation(value: Any, union: Any, info: ValidationInfo) -> Any:
    """Chooses the form itself, so that an error speaks of that form alone."""
    if value is None:
        return None
    if info.data.get("lr") is not None:
        raise InputError("makes the LR images, but `lr` names some too. Set one to null.")
    if isinstance(value, list | tuple):
        return TypeAdapter(StepList).validate_python(value, context=info.context)
    if isinstance(value, str) or (isinstance(value, dict) and "type" in value):
        raise InputError("steps go in a list, such as `[{type: jpeg, quality: [10, 40]}]`")
    return Degradation.model_validate(value, context=info.context)


DegradationKey = Annotated[Degradation | list[StepConfig] | None, WrapValidator(_read_degradation)]


class DegradedTrainPairs(TrainingSet):
    """A `PlannedSource` of HR crops, which `apply` turns into `lr` and `hr` on the training device."""

    def __init__(
        self,
        config: TrainPairsConfig,
        degradation: AnyDegradation,
        *,
        scale: int,
        channels: int,
        seed: int,
        batch_size: int = 1,
        held_out: Sequence[str] = (),
    ) -> None:
        self._images = open_training_images(
            config, scale=scale, channels=channels, batch_size=batch_size, min_size=1, held_out=held_out
        )
        self.file_sets = [self._images]
        self._dtype = self._images.dtype
        self._degrader = Degrader(degradation, scale)
        self._patch = config.patch
        self._side = config.patch + SLACK * scale
        self._degrader.check_fits(self._side**2 * channels)
        self._scale = scale
        self._seed = seed
        self._config = config

    def batch(self, positions: Sequence[int]) -> Batch:
        side = self._side
        crops = np.empty((len(positions), self._images.channels, side, side), self._dtype)
        indices, places, turns = self._draw(positions)
        insets = self._scale * draw_insets(self._seed, positions)
        for crop, index, turn, place, inset in zip(
            crops, indices.tolist(), turns, places, insets, strict=True
        ):
            pixels, corner = self._turned(index, turn, place)
            top, left = (corner - inset).tolist()
            crop[...] = square_at(pixels, top, left, side).transpose(2, 0, 1)
            if pixels.dtype != self._dtype:
                crop *= 257  # an 8-bit image among 16-bit ones
        return {"hr": torch.from_numpy(crops)}

    def sample_names(self, positions: Sequence[int]) -> list[str]:
        return self._images.names_of(self._draw(positions)[0])

    def _draw(self, positions: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return draw_by_detail(self._config, self._seed, positions, self._images, self._thinned)

    def _thinned(self, index: int, place: np.ndarray, turn: np.ndarray) -> np.ndarray:
        pixels, (top, left) = self._turned(index, turn, place)
        return square_at(pixels, top, left, self._patch)[:: self._scale, :: self._scale]

    def _turned(self, index: int, turn: np.ndarray, place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An image in a sample's orientation, and the corner of the patch at this place in it."""
        mirrored, upside_down, transposed = turn
        pixels = self._images[index][:: -1 if upside_down else 1, :: -1 if mirrored else 1]
        pixels = pixels.swapaxes(0, 1) if transposed else pixels
        corner = place * (np.maximum(np.array(pixels.shape[:2]) - self._patch, 0) + 1)
        return pixels, corner.astype(np.int64)

    def plan(self, positions: Sequence[int]) -> tuple[list[ImagePlan], np.ndarray]:
        plans = [self._degrader.plan(self._seed, place, (self._side, self._side)) for place in positions]
        return plans, draw_insets(self._seed, positions)

    def apply(self, batch: Batch, plan: tuple[list[ImagePlan], np.ndarray]) -> Batch:
        plans, insets = plan
        degraded = self._degrader.apply(batch["hr"], plans)
        return {
            "lr": patches_at(degraded, insets, self._patch // self._scale),
            "hr": patches_at(batch["hr"], insets * self._scale, self._patch),
        }


def draw_insets(seed: int, positions: Sequence[int]) -> np.ndarray:
    """Where each patch begins inside its crop, in LR pixels."""
    return (uniform_draws(seed, positions, "inset", 2) * SLACK).astype(np.int64)


def patches_at(images: torch.Tensor, corners: np.ndarray, side: int) -> torch.Tensor:
    placed = zip(images, corners.tolist(), strict=True)
    return torch.stack([image[..., top : top + side, left : left + side] for image, (top, left) in placed])


class DegradedValPairs(ValidationSet):
    """A validation set degraded on the CPU. Each image's pixels seed it, so every run scores the same LR."""

    # Version 1 hashes the keys as JSON, in their order, without `enabled` where that is true. A key that is
    # added to a degradation must be left out in the same way while it has its default.
    hash_version = 1
    origin = "degraded"

    def __init__(
        self, config: PairsConfig, degradation: AnyDegradation, *, scale: int, channels: int, min_size: int
    ) -> None:
        self._hr = open_hr(config, scale=scale, channels=channels, min_size=min_size + -min_size % scale)
        self.file_sets, self._scale = [self._hr], scale
        self.names = unique_stems(self._hr.files)
        self.file_names = {name: file.name for name, file in zip(self.names, self._hr.files, strict=True)}
        self._degradation = degradation
        self._degrader = Degrader(degradation, scale)
        self._degrader.check_fits(int(self._hr.sizes.prod(axis=1).max()) * channels)
        self.runs_user_code = bool(self._degrader.own_steps)
        self._seeds = [derive_seed(0, 0, digest) for digest in self.digests]
        self._degraded: dict[int, torch.Tensor] = {}

    def __getitem__(self, index: int) -> Pair:
        pixels = self._hr[index]
        height, width = (side - side % self._scale for side in pixels.shape[:2])
        hr = to_float(pixels[:height, :width])
        if index not in self._degraded:
            plan = self._degrader.plan(self._seeds[index], 0, (height, width))
            lr = self._degrader.apply(hr[None], [plan])[0]
            self._degraded[index] = lr.mul(255).round().byte()
        return Pair(self.names[index], self._degraded[index] / 255, hr)

    @property
    def lr_digests(self) -> list[str]:
        return degradation_digests(self._degradation)


def degradation_digests(degradation: AnyDegradation) -> list[str]:
    if isinstance(degradation, list):
        return [step.model_dump_json() for step in degradation]
    unchanged = {name: {"enabled"} for name in ("first", "second") if getattr(degradation, name).enabled}
    return [degradation.model_dump_json(exclude=unchanged)]
