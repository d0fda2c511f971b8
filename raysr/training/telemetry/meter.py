"""Means of logged values. They stay on the device until they are read."""

import math
import operator
from functools import reduce

import torch
from torch import Tensor

from raysr.training.device.world import World

Totals = dict[str, tuple[float, int, int]]
"""For each key: the sum of its finite values, how many those are, and how many were not finite."""
_MOST_PENDING = 1024


class Meter:
    """Averages the values that a style logs, over steps and ranks."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._pending: dict[str, list[Tensor]] = {}
        self._totals: Totals = {}
        self.latest: dict[str, Tensor] = {}
        """The last tensor that was added under each key."""

    def add(self, key: str, value: Tensor | float) -> None:
        if not isinstance(value, Tensor):
            return _add(self._totals, key, [float(value)])  # a checkpoint cannot hold NumPy's
        pending = self._pending.setdefault(key, [])
        self.latest[key] = value.detach().float().mean()
        pending.append(self.latest[key])
        if len(pending) >= _MOST_PENDING:
            _add(self._totals, key, torch.stack(self._pending.pop(key)).tolist())

    def totals(self) -> Totals:
        """Over all ranks, which must call this together."""
        for key in list(self._pending):
            _add(self._totals, key, torch.stack(self._pending.pop(key)).tolist())
        merged: Totals = {}
        for totals in self._world.gather(self._totals):
            for key, (total, finite, other) in totals.items():
                before = merged.get(key, (0.0, 0, 0))
                merged[key] = (before[0] + total, before[1] + finite, before[2] + other)
        return merged

    def take(self) -> dict[str, float]:
        """The means since the last call, leaving out values that were not finite."""
        totals = self.totals()
        self._totals = {}
        return {key: total / finite if finite else math.nan for key, (total, finite, _) in totals.items()}

    def restore(self, totals: Totals) -> None:
        self._totals = dict(totals) if self._world.is_chief else {}


def _add(totals: Totals, key: str, values: list[float]) -> None:
    total, finite, other = totals.get(key, (0.0, 0, 0))
    good = [value for value in values if math.isfinite(value)]
    # Not `sum`, whose rounding since Python 3.12 would depend on when a checkpoint read the totals.
    totals[key] = (reduce(operator.add, good, total), finite + len(good), other + len(values) - len(good))
