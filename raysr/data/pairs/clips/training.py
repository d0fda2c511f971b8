"""Training samples of clips: the same crop, turns and degradation for every frame."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raysr.data.crops import place_turned, square_at
from raysr.data.degradation.pipeline import Degrader
from raysr.data.degradation.plan import ImagePlan
from raysr.data.images.resize import resize_bicubic
from raysr.data.pairs.clips.config import WindowsConfig
from raysr.data.pairs.clips.photos import draws_for
from raysr.data.pairs.clips.windows import FootageWindows, PhotoWindows, ShardWindows, Window, Windows
from raysr.data.pairs.config import each_location
from raysr.data.pairs.degraded import SLACK, draw_insets, patches_at
from raysr.data.pairs.detail import choose_by_detail
from raysr.data.sets import TrainingSet
from raysr.data.shards.digests import merged
from raysr.data.shards.opening import are_shards
from raysr.data.source import Batch, uniform_draws
from raysr.errors import InputError

_BICUBIC_REACH = 2  # in LR pixels


class _Plan(NamedTuple):
    degradations: list[ImagePlan]
    insets: np.ndarray
    """Where each patch begins inside its crop, in LR pixels."""


class TrainClips(TrainingSet):
    """A `PlannedSource` of `lr` and `hr`, both NTCHW. LR frames that are not given are made on the device."""

    def __init__(
        self,
        config: WindowsConfig,
        *,
        scale: int,
        channels: int = 3,
        seed: int = 0,
        batch_size: int = 1,
        held_out: Sequence[str] = (),
    ) -> None:
        self._config, self._scale, self._channels, self._seed = config, scale, channels, seed
        self._sources: list[Windows] = []
        if config.hr is not None and are_shards(each_location(config.hr)):
            self._sources.append(ShardWindows(config, scale=scale, channels=channels, batch_size=batch_size))
        elif config.hr is not None:
            self._sources.append(FootageWindows(config, scale=scale, channels=channels, held_out=held_out))
        if config.photos is not None:
            self._sources.append(
                PhotoWindows(config, scale=scale, channels=channels, batch_size=batch_size, held_out=held_out)
            )
        self._dtype = np.result_type(*(source.dtype for source in self._sources))
        self.lacks_hr = self._sources[0].lacks_hr
        if self.lacks_hr and config.length % 2 == 0:
            raise InputError(
                f"only some frames of the clip '{self.lacks_hr}' have an HR image, so a sample needs a "
                "middle one. Make this odd, and leave out `mirror`.",
                key="frames",
            )
        self._degrader = None if config.degradation is None else Degrader(config.degradation, scale)
        if self._degrader:
            self._side = config.patch + SLACK * scale
            self._degrader.check_fits(config.frames * channels * self._side**2)
        else:
            self.origin = "given" if self._sources[0].has_lr else "bicubic"
            self._side = config.patch + (self.origin == "bicubic") * 2 * _BICUBIC_REACH * scale

    def __len__(self) -> int:
        return sum(source.epoch for source in self._sources)

    @property
    def digests(self) -> list[str]:
        return [digest for _, digest in self.named_digests]

    @property
    def named_digests(self) -> list[tuple[str, str]]:
        return [each for source in self._sources for each in source.files.named_digests]

    @property
    def by_digest(self) -> Mapping[str, str]:
        return functools.reduce(merged, (source.by_digest for source in self._sources))

    def _draw(self, positions: Sequence[int]) -> Iterator[tuple[Windows, int]]:
        indices = [source.draw(self._seed, positions).tolist() for source in self._sources]
        is_photo = uniform_draws(self._seed, positions, "source", 1)[:, 0] < self._config.photo_share
        for row, place in enumerate(np.where(is_photo, -1, 0).tolist()):
            yield self._sources[place], indices[place][row]

    def sample_names(self, positions: Sequence[int]) -> list[str]:
        return [source.names_of(np.array([index]))[0] for source, index in self._draw(positions)]

    def batch(self, positions: Sequence[int]) -> Batch:
        config, scale, given = self._config, self._scale, self.origin == "given"
        shapes = {"hr": (1 if self.lacks_hr else config.frames, self._channels, self._side, self._side)}
        if given:
            shapes["lr"] = (config.frames, self._channels, self._side // scale, self._side // scale)
        batch = {key: np.empty((len(positions), *shape), self._dtype) for key, shape in shapes.items()}
        in_time = uniform_draws(self._seed, positions, "window", draws_for(config.frames)).tolist()
        places = uniform_draws(self._seed, positions, "place", 2 * config.detail + 1)
        chances = (*config.turn_chances, 0.5 * config.reverse)
        all_turns = (uniform_draws(self._seed, positions, "turns", 4) < chances).tolist()
        insets = self._insets(positions) * scale
        for row, (source, index) in enumerate(self._draw(positions)):
            *turns, backwards = all_turns[row]
            with source.window(index, in_time[row]) as window:
                top, left = self._corner(window, places[row])
                above, before = _margins(insets[row].tolist(), self._side - config.patch, turns)
                sides = [(batch["hr"][row], window.hr, top - above, left - before)]
                if window.lr is not None:
                    sides.append((batch["lr"][row], window.lr, top // scale, left // scale))
                for sample, frames, y, x in sides:
                    for slot, pixels in zip(sample[::-1] if backwards else sample, frames, strict=True):
                        place_turned(square_at(pixels, y, x, sample.shape[-1], "symmetric"), turns, slot)
        return {key: torch.from_numpy(frames) for key, frames in batch.items()}

    def _corner(self, window: Window, shares: np.ndarray) -> list[int]:
        """Of the patch, in HR pixels. With given LR frames it lies on their grid."""
        frames, grid = (window.hr, 1) if window.lr is None else (window.lr, self._scale)
        middle, side, step = frames[len(frames) // 2], self._config.patch // grid, self._scale // grid
        corners = (shares[1:].reshape(-1, 2) * (np.array(middle.shape[:2]) - side + 1)).astype(np.int64)
        chosen = 0
        if len(corners) > 1:
            crops = [middle[y : y + side : step, x : x + side : step] for y, x in corners.tolist()]
            (chosen,) = choose_by_detail(crops, shares[:1])
        return list((grid * corners[chosen]).tolist())

    def _insets(self, positions: Sequence[int]) -> np.ndarray:
        if self._degrader:
            return draw_insets(self._seed, positions)
        return np.full((len(positions), 2), _BICUBIC_REACH if self.origin == "bicubic" else 0)

    def plan(self, positions: Sequence[int]) -> _Plan:
        degrader, size = self._degrader, (self._side, self._side)
        plans = [degrader.plan(self._seed, position, size) for position in positions] if degrader else []
        return _Plan(plans, self._insets(positions))

    def apply(self, batch: Batch, plan: _Plan) -> Batch:
        patch, scale, hr = self._config.patch, self._scale, batch["hr"]
        if self.origin != "given":
            lr = self._degrader.apply(hr, plan.degradations) if self._degrader else self._shrunk(hr)
            batch = {
                "lr": patches_at(lr, plan.insets, patch // scale),
                "hr": patches_at(hr, plan.insets * scale, patch),
            }
        if self._config.mirror:
            batch = {key: torch.cat((frames, frames.flip(1)), dim=1) for key, frames in batch.items()}
        return batch

    def _shrunk(self, hr: Tensor) -> Tensor:
        white = np.iinfo(self._dtype).max
        return resize_bicubic(hr, 1 / self._scale).clamp_(0, 1).mul_(white).round_().div_(white)


def _margins(inset: list[int], spare: int, turns: Sequence[bool]) -> tuple[int, int]:
    """What a crop has above and before its patch, so that the patch begins at `inset` once it is turned."""
    mirrored, upside_down, transposed = turns
    above, before = inset[::-1] if transposed else inset
    return spare - above if upside_down else above, spare - before if mirrored else before
