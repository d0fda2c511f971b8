"""Mixup, CutMix, ResizeMix and CutBlur of LR/HR pairs (Yoo et al. 2020), drawn for each sample."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import model_validator
from torch import Tensor
from torch.nn import functional as F

from raysr.config.fields import Section
from raysr.data.ranges import Chance, ShareRange
from raysr.data.sets import TrainingSet
from raysr.data.source import Batch, PlannedSource, uniform_draws
from raysr.errors import InputError

# A sample's partner is the sample this much later in the stream, which no run reaches. So it does not depend
# on the batch or on the number of workers.
_PARTNER_OFFSET = 2**50


class _Method(Section):
    short_for: ClassVar[tuple[str, ...]] = ("prob",)

    prob: Chance
    """The chance that a sample gets it. A number in place of the mapping is this chance."""

    @model_validator(mode="before")
    @classmethod
    def _read_short_form(cls, values: Any) -> Any:
        return values if isinstance(values, dict | _Method) else {"prob": values}


class MixupConfig(_Method):
    """Blends the pair with another."""

    ratio: ShareRange = (0.4, 0.6)
    """The other pair's share of the blend."""


class CutMixConfig(_Method):
    """Replaces a box of the pair with the same box of another."""

    side: ShareRange = (0.3, 0.9)
    """The box's side, as a share of the patch's."""


class ResizeMixConfig(_Method):
    """Replaces a box of the pair with the whole of another, shrunk by bicubic."""

    side: ShareRange = (0.5, 0.9)
    """The box's side, as a share of the patch's."""


class CutBlurConfig(_Method):
    """Replaces a box of LR with HR, shrunk by bicubic, so that only a part of the input is degraded."""

    side: ShareRange = (0.2, 0.7)
    """The box's side, as a share of the patch's."""
    invert_prob: Chance = 0.5
    """The chance that all but the box is replaced."""


class PairAugmentConfig(Section):
    """Each training sample gets at most one of these, so their chances add up to at most 1."""

    mixup: MixupConfig | None = None
    cutmix: CutMixConfig | None = None
    resizemix: ResizeMixConfig | None = None
    cutblur: CutBlurConfig | None = None

    @property
    def methods(self) -> dict[str, Any]:
        return {name: section for name, section in self if section is not None}

    @model_validator(mode="after")
    def _check_chances(self) -> Self:
        if not self.methods:
            raise InputError("names no method. Give one a chance, as in `{mixup: 0.2}`, or set this to null.")
        if (total := sum(section.prob for section in self.methods.values())) > 1 + 1e-6:
            raise InputError(f"a sample gets at most one of these, but their chances add up to {total:g}")
        return self


class _Change(NamedTuple):
    """What happens to one row of a batch."""

    row: int
    method: str
    amount: float
    """Mixup's ratio, or the box's side."""
    corner: tuple[float, float]
    """The box's place, as shares of the room that it leaves."""
    inverted: bool


class AugmentedPairs(TrainingSet):
    """A `PlannedSource` around another source of pairs. Its batches end with the partners that they need."""

    def __init__(self, source: TrainingSet, config: PairAugmentConfig, seed: int) -> None:
        self.file_sets, self.lacks_hr = source.file_sets, source.lacks_hr
        self._source = source
        self._methods = config.methods
        self._seed = seed

    def __len__(self) -> int:
        return len(self._source)

    @property
    def digests(self) -> list[str]:
        return self._source.digests

    @property
    def by_digest(self) -> Mapping[str, str]:
        return self._source.by_digest

    @property
    def named_digests(self) -> list[tuple[str, str]]:
        return self._source.named_digests

    def _changes(self, positions: Sequence[int]) -> list[_Change]:
        names, ends = list(self._methods), np.cumsum([section.prob for section in self._methods.values()])
        changes = []
        for row, draws in enumerate(uniform_draws(self._seed, positions, "augment", 5).tolist()):
            choice, share, top, left, inversion = draws
            if choice < ends[-1]:
                name = names[np.searchsorted(ends, choice, side="right")]
                section = self._methods[name]
                low, high = section.ratio if name == "mixup" else section.side
                inverted = name == "cutblur" and inversion < section.invert_prob
                changes.append(_Change(row, name, low + share * (high - low), (top, left), inverted))
        return changes

    def _with_partners(self, positions: Sequence[int]) -> list[int]:
        mixed = (change.row for change in self._changes(positions) if change.method != "cutblur")
        return [*positions, *(positions[row] + _PARTNER_OFFSET for row in mixed)]

    def batch(self, positions: Sequence[int]) -> Batch:
        return self._source.batch(self._with_partners(positions))

    def sample_names(self, positions: Sequence[int]) -> list[str]:
        """Without those of the partners."""
        return self._source.sample_names(positions)

    def plan(self, positions: Sequence[int]) -> Any:
        inner = None
        if isinstance(self._source, PlannedSource):
            inner = self._source.plan(self._with_partners(positions))
        return len(positions), self._changes(positions), inner

    def apply(self, batch: Batch, plan: Any) -> Batch:
        count, changes, inner = plan
        if isinstance(self._source, PlannedSource):
            batch = self._source.apply(batch, inner)
        lr, hr = batch["lr"], batch["hr"]
        partners = iter(range(count, len(lr)))
        for change in changes:
            if change.method == "cutblur":
                _cutblur(lr[change.row], hr[change.row], change)
            else:
                _mix(lr, hr, next(partners), change)
        return {key: tensor[:count] for key, tensor in batch.items()}


def _box(change: _Change, size: Sequence[int], scale: int = 1) -> tuple[Any, ...]:
    """It lies on whole LR pixels, so that LR and HR stay aligned."""
    sides = [max(1, round(change.amount * length)) for length in size]
    firsts = [
        int(at * (length - side + 1)) for at, length, side in zip(change.corner, size, sides, strict=True)
    ]
    return ..., *(
        slice(first * scale, (first + side) * scale) for first, side in zip(firsts, sides, strict=True)
    )


def _shrunk(image: Tensor, size: Sequence[int]) -> Tensor:
    if image.shape[-2:] == tuple(size):
        return image
    frames = image if image.dim() == 4 else image[None]
    shrunk = F.interpolate(frames, list(size), mode="bicubic", antialias=True).clamp_(0, 1)
    return shrunk if image.dim() == 4 else shrunk[0]


def _mix(lr: Tensor, hr: Tensor, partner: int, change: _Change) -> None:
    for images in (lr, hr):
        own, other = images[change.row], images[partner]
        box = _box(change, lr.shape[-2:], images.shape[-1] // lr.shape[-1])
        if change.method == "mixup":
            own.lerp_(other, change.amount)
        else:
            own[box] = other[box] if change.method == "cutmix" else _shrunk(other, own[box].shape[-2:])


def _cutblur(lr: Tensor, hr: Tensor, change: _Change) -> None:
    box, clean = _box(change, lr.shape[-2:]), _shrunk(hr, lr.shape[-2:])
    patch = (lr if change.inverted else clean)[box].clone()
    if change.inverted:
        lr.copy_(clean)
    lr[box] = patch
