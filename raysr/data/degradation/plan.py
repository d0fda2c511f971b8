"""A plan holds every random choice of one image's degradation. It is drawn on the CPU, without the image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Size = tuple[int, int]


class Operation(NamedTuple):
    """One thing to do to one image. It holds no tensor, so that a loading process can send it cheaply."""

    kind: str
    """A built-in operation, or the place of a user's step in the list."""
    setting: Any


Plan = list[Operation | None]
"""None stands for a skipped operation, so that the plans of a batch stay aligned and can run together."""


def within(bounds: tuple[float, float], share: float) -> float:
    return bounds[0] + share * (bounds[1] - bounds[0])


def odd_within(bounds: tuple[int, int], share: float) -> int:
    sides = range(bounds[0] | 1, bounds[1] + 1, 2)
    return sides[int(share * len(sides))]


def pick(chances: Sequence[float], share: float) -> int:
    ends = np.cumsum(chances)
    return int(np.searchsorted(ends, share * ends[-1], side="right"))
