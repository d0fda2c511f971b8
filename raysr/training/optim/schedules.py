"""Learning rates as functions of the step, which counts from 1."""

import bisect
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from raysr.config.fields import Interval, Natural, NonNegative, Positive, Steps, in_epochs
from raysr.config.parts import Catalog, Part, named_parameters
from raysr.errors import InputError
from raysr.training.optim.torch_schedulers import CatalogWithTorch, TorchSchedule, is_torch_scheduler


@dataclass(kw_only=True)
class Constant:
    """The rate stays at `lr`."""

    def rate(self, elapsed: int, lr: float) -> float:
        """The rate after `elapsed` whole steps."""
        return lr

    def restart(self, elapsed: int) -> None:
        """Be back at `lr` after so many steps. All that the file places at a later step stays there."""


@dataclass(kw_only=True)
class Linear(Constant):
    """A straight line from `lr` at step `start` to `eta_min` at the end of the run."""

    total_steps: int
    start: Steps = 0
    eta_min: NonNegative = 0.0

    def rate(self, elapsed: int, lr: float) -> float:
        done = max(0, elapsed - self.start) / max(1, self.total_steps - self.start)
        return lr + (self.eta_min - lr) * done

    def restart(self, elapsed: int) -> None:
        self.start = max(self.start, elapsed)


@dataclass(kw_only=True)
class Wsd(Linear):
    """`lr` after the `warmup`, then a straight line to `eta_min` over the last `cooldown` steps (default: a
    fifth of the run). A run that is made longer goes on from the checkpoint before its cool-down."""

    cooldown: Interval | None = None
    start: int = field(init=False, default=0)

    def __post_init__(self) -> None:
        self.start = self.total_steps - (self.cooldown or self.total_steps // 5)
        if self.start < 1:
            raise InputError(f"must be shorter than the run, which has {self.total_steps} steps", "cooldown")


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

    def restart(self, elapsed: int) -> None:
        self._restarts = sorted([*(each for each in self._restarts if each[0] != elapsed), (elapsed, 1.0)])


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
        self._restarted: tuple[int, int] | None = None
        if self._ends[-1] < self.total_steps - 1:
            raise InputError(
                f"the periods end at step {self._ends[-1]}, but the run has {self.total_steps} steps. "
                "Add a period, or leave `periods` out.",
                key="periods",
            )

    def rate(self, elapsed: int, lr: float) -> float:
        index = bisect.bisect_left(self._ends, elapsed)
        end, period, weight = self._ends[index], self._periods[index], self._weights[index]
        if self._restarted and self._restarted[0] <= elapsed <= self._restarted[1]:
            start, end = self._restarted
            period, weight = end - start, 1.0
        done = 1 - (end - elapsed) / period
        return self.eta_min + weight * (lr - self.eta_min) * (1 + math.cos(math.pi * done)) / 2

    def restart(self, elapsed: int) -> None:
        """What is left of the present period becomes a period of its own."""
        self._restarted = elapsed, next((end for end in self._ends if end > elapsed), elapsed + 1)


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
        self.restart(0)

    def restart(self, elapsed: int) -> None:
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


BUILT_IN = (Constant, Linear, MultiStep, Cosine, Wsd, Plateau)
SCHEDULES = CatalogWithTorch(
    "schedule",
    {kind.__name__.lower(): kind for kind in BUILT_IN},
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
        if isinstance(built, Wsd) and not in_epochs(self.warmup) and self.warmup > built.start:
            raise InputError(
                f"ends at step {self.warmup}, but the cool-down begins after step {built.start}",
                key="warmup",
            )
        if not hasattr(built, "rate") and not callable(built):
            raise InputError(
                f"'{self.type}' is no schedule. Give a function from the step to the factor of `lr`, or a "
                "torch LRScheduler that takes an `optimizer`."
            )
        return built if hasattr(built, "rate") else Factor(built)
