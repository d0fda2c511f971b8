"""Numbers as functions of the step, for the `scheduled_scalar` injector."""

import math
from dataclasses import dataclass
from typing import ClassVar

from raysr.config.fields import Interval, Number, Steps
from raysr.config.parts import Catalog, Part
from raysr.errors import InputError


@dataclass(kw_only=True)
class Fixed:
    """Always `weight`."""

    weight: Number

    def __call__(self, step: int) -> float:
        return self.weight


@dataclass(kw_only=True)
class LinearDecay:
    """From `initial_weight` at `start_step` straight down to `lower_bound`, `steps` later."""

    initial_weight: Number
    steps: Interval
    lower_bound: Number = 0.0
    start_step: Steps = 0

    def __post_init__(self) -> None:
        if self.lower_bound > self.initial_weight:
            raise InputError("`lower_bound` lies above `initial_weight`, but a decay only falls")

    def __call__(self, step: int) -> float:
        done = min(1, max(0, step - self.start_step) / self.steps)
        return self.initial_weight + (self.lower_bound - self.initial_weight) * done


@dataclass(kw_only=True)
class Sinusoidal:
    """A cosine of `period` steps between `upper_weight`, where it is at `start_step`, and `lower_weight`."""

    upper_weight: Number
    period: Interval
    lower_weight: Number = 0.0
    start_step: Steps = 0

    def __call__(self, step: int) -> float:
        height = (1 + math.cos(2 * math.pi * (step - self.start_step) / self.period)) / 2
        return self.lower_weight + (self.upper_weight - self.lower_weight) * height


SCALARS = Catalog(
    "scalar schedule", {"fixed": Fixed, "linear_decay": LinearDecay, "sinusoidal": Sinusoidal}, called=True
)


class ScalarConfig(Part):
    """How a `scheduled_scalar` changes."""

    catalog: ClassVar[Catalog] = SCALARS
