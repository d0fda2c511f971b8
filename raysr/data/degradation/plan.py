"""A plan holds every random choice of one image's degradation. It is drawn on the CPU, without the image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from raysr.data.seeding import derive_seed
from raysr.data.source import sample_generator

Size = tuple[int, int]


class Operation(NamedTuple):
    """One thing to do to one image. It holds no tensor, so that a loading process can send it cheaply."""

    kind: str
    """A built-in operation, or the place of a user's step in the list."""
    setting: Any


ImagePlan = list[Operation | None]
"""None is a skipped operation, so that the plans of a batch stay aligned and can run together."""


@dataclass(frozen=True)
class Draws:
    """One sample's random numbers. Each step has its own, so changing one does not shift the others."""

    seed: int
    position: int
    hr: Size
    lr: Size
    place: str = "degradation"

    def at(self, place: object) -> Self:
        return replace(self, place=f"{self.place}/{place}")

    def shares(self, count: int) -> list[float]:
        return list(sample_generator(self.seed, self.position, self.place).random(count).tolist())

    def seed_for(self, purpose: str) -> int:
        return derive_seed(self.seed, self.position, self.place, purpose)


class Growth(NamedTuple):
    """The most that an image's side can be, relative to HR's."""

    after: float
    peak: float


class Step:
    """A step of a degradation, ready to draw."""

    length = 1
    """Of its part of every plan."""

    def draw(self, draws: Draws) -> ImagePlan:
        raise NotImplementedError

    def growth(self, before: float, lr: float) -> Growth:
        """`before` and `lr` are the sides of the step's input and of the LR image, relative to HR's."""
        return Growth(before, before)

    def walk(self, place: str = Draws.place) -> Iterator[tuple[str, "Step"]]:
        """The single steps that it consists of, each with the place that it draws at."""
        yield place, self


def within(bounds: tuple[float, float], share: float) -> float:
    return bounds[0] + share * (bounds[1] - bounds[0])


def odd_within(bounds: tuple[int, int], share: float) -> int:
    sides = range(bounds[0] | 1, bounds[1] + 1, 2)
    return sides[int(share * len(sides))]


def pick(chances: Sequence[float], share: float) -> int:
    ends = np.cumsum(chances)
    return int(np.searchsorted(ends, share * ends[-1], side="right"))
