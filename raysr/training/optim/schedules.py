"""Learning rates as functions of the step, which counts from 1."""

import bisect
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from raysr.config.fields import Interval, Natural, NonNegative, Positive, Steps
from raysr.config.parts import Catalog, Part, named_parameters
from raysr.errors import InputError
from raysr.training.optim.torch_schedulers import CatalogWithTorch, TorchSchedule, is_torch_scheduler


@dataclass(kw_only=True)
class Constant:
    """The rate stays at `lr`."""

    def rate(self, elapsed: int, lr: float) -> float:
        """The rate after `elapsed` whole steps."""
        return lr


@dataclass(kw_only=True)
class Linear(Constant):
    """A straight line from `lr` at step `start` to `eta_min` at the end of the run."""

    total_steps: int
    start: Steps = 0
    eta_min: NonNegative = 0.0

    def rate(self, elapsed: int, lr: float) -> float:
        done = max(0, elapsed - self.start) / max(1, self.total_steps - self.start)
        return lr + (self.eta_min - lr) * done


@dataclass(kw_only=True)
class MultiStep(Constant):
    """Multiplied by `gamma` after each milestone; after a restart, back to `lr` times its weight."""

    milestones: list[Steps]
    gamma: Positive = 0.5
    restarts: tuple[Steps, ...] = ()
    restart_weights: list[NonNegative] | None = None

    def __post_init__(self) -> None:
        weights = _weights(self.restart_weights, self.restarts)
        self._restarts = sorted(zip(self.restarts, weights, strict=True))

    def rate(self, elapsed: int, lr: float) -> float:
        passed = [restart for restart in self._restarts if restart[0] <= elapsed]
        since, weight = passed[-1] if passed else (-1, 1.0)
        return lr * weight * self.gamma ** sum(since < milestone <= elapsed for milestone in self.milestones)


@dataclass(kw_only=True)
class Cosine(Constant):
    """Half a cosine down to `eta_min` over the run, or over each of `periods` from `lr` times its weight."""

    total_steps: int
    periods: list[Interval] | None = None
    restart_weights: list[NonNegative] | None = None
    eta_min: NonNegative = 0.0

    def __post_init__(self) -> None:
        self._periods = self.periods or [self.total_steps]
        self._weights = _weights(self.restart_weights, self._periods)
        self._ends = list(itertools.accumulate(self._periods))
        if self._ends[-1] < self.total_steps - 1:
            raise InputError(
                f"the periods end at step {self._ends[-1]}, but the run has {self.total_steps} steps. "
                "Add a period, or leave `periods` out.",
                key="periods",
            )

    def rate(self, elapsed: int, lr: float) -> float:
        index = bisect.bisect_left(self._ends, elapsed)
        done = 1 - (self._ends[index] - elapsed) / self._periods[index]
        return self.eta_min + self._weights[index] * (lr - self.eta_min) * (1 + math.cos(math.pi * done)) / 2


def _weights(weights: list[float] | None, restarts: Any) -> list[float]:
    if weights is not None and len(weights) != len(restarts):
        raise InputError(f"needs {len(restarts)} weights, one for each restart or period", "restart_weights")
    return weights or [1.0] * len(restarts)


@dataclass(kw_only=True)
class Plateau(Constant):
    """Multiplied by `factor` when the mean loss over `every` steps (default: an epoch) stops falling."""

    steps_per_epoch: float
    every: Interval | None = None
    factor: Annotated[Positive, Field(lt=1)] = 0.1
    patience: Natural = 10
    threshold: NonNegative = 1e-4
    eta_min: NonNegative = 0.0
    state: dict[str, float] = field(init=False)

    def __post_init__(self) -> None:
        self.interval = self.every or math.ceil(self.steps_per_epoch)
        self.state = {"lowest": math.inf, "waited": 0, "multiplier": 1.0}

    def observe(self, loss: float) -> None:
        lowest = self.state["lowest"]
        if math.isinf(lowest) or loss < lowest - abs(lowest) * self.threshold:
            self.state |= {"lowest": loss, "waited": 0}
        elif self.state["waited"] < self.patience:
            self.state["waited"] += 1
        else:
            self.state |= {"waited": 0, "multiplier": self.state["multiplier"] * self.factor}

    def rate(self, elapsed: int, lr: float) -> float:
        return max(min(self.eta_min, lr), lr * self.state["multiplier"])


@dataclass
class Factor(Constant):
    """A user's function from the number of steps taken to the factor of `lr`, as LambdaLR takes one."""

    function: Callable[[int], float]

    def rate(self, elapsed: int, lr: float) -> float:
        return lr * float(self.function(elapsed))


SCHEDULES = CatalogWithTorch(
    "schedule",
    {"constant": Constant, "linear": Linear, "multistep": MultiStep, "cosine": Cosine, "plateau": Plateau},
    supplied=frozenset({"optimizer", "total_steps", "steps_per_epoch"}),
    called=True,
)


class ScheduleConfig(Part):
    """How an optimizer's rate changes. `type` can also be one of torch's schedulers, such as `OneCycleLR`."""

    catalog: ClassVar[Catalog] = SCHEDULES

    warmup: Steps = 0
    """Before this step the rate is `lr` x step / `warmup`, whatever the schedule says."""
    every: Interval | None = None
    """The steps between those of a torch scheduler (default: 1), or that `plateau` averages over."""

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if is_torch_scheduler(self):
            if "optimizer" in self.arguments:
                raise InputError("is filled in. Leave it out.", key="optimizer")
            return self
        if stated := self.arguments.keys() & {"total_steps", "steps_per_epoch"}:
            raise InputError("comes from `train` and the data. Leave it out.", key=min(stated))
        if self.every is not None and "every" not in named_parameters(self.factory):
            raise InputError("is for `plateau` and torch's schedulers. Leave it out.", key="every")
        return self

    def build(self, **supplied: Any) -> Constant | TorchSchedule:
        if is_torch_scheduler(self):
            return TorchSchedule(self, self.every, **supplied)
        built = super().build(**supplied, **({"every": self.every} if self.every else {}))
        if not hasattr(built, "rate") and not callable(built):
            raise InputError(
                f"'{self.type}' is no schedule. Give a function from the step to the factor of `lr`, or a "
                "torch LRScheduler that takes an `optimizer`."
            )
        return built if hasattr(built, "rate") else Factor(built)
