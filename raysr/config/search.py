"""The `tune` section: what a sweep varies, and how it compares trials."""

import math
import random
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from raysr.config.fields import Count, Interval, Natural, Number, Positive, Seconds, Section
from raysr.errors import InputError

DOMAIN_KINDS = ("choice", "grid", "uniform", "loguniform", "randint")
MAX_TRIALS = 100_000
_REDRAWN_SHARE, _NUDGE = 0.25, 0.15

Options = Annotated[list[Any], Field(min_length=1)]


class Domain(Section):
    """The values that one key takes in a sweep. Give exactly one of these."""

    choice: Options | None = None
    """One of these, at random."""
    grid: Options | None = None
    """Each of these, combined with each value of every other grid."""
    uniform: tuple[Number, Number] | None = None
    """A number from `[low, high]`."""
    loguniform: tuple[Positive, Positive] | None = None
    """A number from `[low, high]`, uniform in its logarithm."""
    randint: tuple[int, int] | None = None
    """A whole number from `[low, high]`; as in Ray Tune, `high` itself is left out."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in DOMAIN_KINDS) != 1:
            raise InputError(f"give exactly one of {', '.join(DOMAIN_KINDS)}")
        bounds = self.uniform or self.loguniform or self.randint
        if bounds and bounds[0] >= bounds[1]:
            raise InputError(f"the first bound must be below the second, not {list(bounds)}")
        return self

    def draw(self, generator: random.Random) -> Any:
        # Only random() is promised to give the same numbers in every Python version.
        share = generator.random()
        if self.uniform:
            return self.uniform[0] + share * (self.uniform[1] - self.uniform[0])
        if self.loguniform:
            return self.loguniform[0] * (self.loguniform[1] / self.loguniform[0]) ** share
        options = range(*self.randint) if self.randint else self.extremes()
        return options[int(share * len(options))]

    @property
    def is_continuous(self) -> bool:
        numbers = all(type(value) in (int, float) for value in self.choice or ())
        fractions = numbers and any(isinstance(value, float) for value in self.choice or ())
        return bool(self.uniform or self.loguniform or fractions)

    def perturb(self, value: float, generator: random.Random) -> Any:
        """The next value under `pbt`: usually a small step from this one, sometimes a new draw."""
        if generator.random() < _REDRAWN_SHARE:
            return self.draw(generator)
        way = 1 if generator.random() < 0.5 else -1
        if self.choice:
            beyond = [option for option in self.choice if way * option > way * value]
            return min(beyond, key=lambda option: abs(option - value), default=value)
        low, high = self.extremes()
        moved = (
            value * (high / low) ** (way * _NUDGE) if self.loguniform else value + way * _NUDGE * (high - low)
        )
        return min(max(moved, low), high)

    def extremes(self) -> list[Any]:
        """The values that are validated before a sweep starts: every option, or both ends."""
        if self.randint:
            return [self.randint[0], self.randint[1] - 1]
        return list(self.choice or self.grid or self.uniform or self.loguniform or ())


class SchedulerConfig(Section):
    """When trials that score poorly are stopped."""

    type: Literal["asha", "halving", "median", "pbt", "none"] = "asha"
    """`asha` stops a trial that ranks low among those that have reached the same step. `halving` waits
    until all have reached it. `median` stops a trial whose best score is below the others' median. With
    `pbt`, a poor trial copies a good one's weights and varies its values."""
    grace: Interval | None = None
    """The first step at which trials are compared. Default: a quarter of the run, and not before every
    warm-up has ended and every loss has begun."""
    reduction: Annotated[Number, Field(gt=1)] = 2
    """For `asha` and `halving`: trials are compared at `grace`, `grace` x `reduction`, and so on;
    one in `reduction` goes on."""
    interval: Interval | None = None
    """For `pbt`: steps between comparisons, after the first. Default: a quarter of the run."""

    @property
    def in_rounds(self) -> bool:
        return self.type in ("halving", "pbt")

    @model_validator(mode="after")
    def _check_used(self) -> Self:
        users = {
            "grace": ("asha", "halving", "median", "pbt"),
            "reduction": ("asha", "halving"),
            "interval": ("pbt",),
        }
        for key, types in users.items():
            if self.type not in types and getattr(self, key) != type(self).model_fields[key].default:
                raise InputError(f"means nothing to `{self.type}`. Leave it out, or set it to null.", key=key)
        return self


class TuneConfig(Section):
    """A sweep. `raysr train` uses the file's own values, and of this section only `metric`."""

    metric: Annotated[list[str], Field(min_length=2, max_length=2)] | str | None = None
    """The score to compare, also for the best checkpoint. `psnr` is the first validation set's;
    `photos/psnr` names a set. Default: the style's first score. A list of two scores gives two
    objectives, and the first picks the best trial."""
    trials: Annotated[Count, Field(le=MAX_TRIALS)] | None = None
    """How many trials run. Default: the whole grid, or 8 if anything is drawn at random."""
    search: Literal["random", "optuna"] = "random"
    """How values are chosen. `optuna` learns from the trials so far."""
    scheduler: SchedulerConfig = SchedulerConfig()
    """`asha`, `halving`, `median`, `pbt`, `none`, or a mapping. With `seeds`, the default is `none`."""
    seeds: Annotated[Count, Field(le=100)] = 1
    """Runs each of `trials` under this many seeds, and ranks by their mean."""
    time_budget: Seconds | None = None
    """Ends the sweep after this long: seconds, or such as `90m` or `2d`."""
    step_budget: Count | None = None
    """Ends the sweep when its trials together have taken this many steps."""
    target: Number | None = None
    """Ends the sweep when a trial reaches this score."""
    keep_checkpoints: Natural | None = None
    """When the sweep has finished, only this many of the best trials keep checkpoints. Weights stay."""
    max_concurrent: Count | None = None
    """A cap on the trials that run at once. Default: as many as the resources allow."""
    space: dict[str, Domain] = Field(default_factory=dict)
    """Dotted keys of this file, and the values to try."""

    @model_validator(mode="before")
    @classmethod
    def _run_repeats_in_full(cls, values: Any) -> Any:
        """With `seeds` no scheduler is the default, since a stopped trial would lower the mean."""
        repeated = isinstance(values, dict) and values.get("seeds") not in (None, 1)
        return values | {"scheduler": "none"} if repeated and not values.get("scheduler") else values

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.scheduler.type == "pbt":
            clashes = {
                "search": self.search == "optuna",
                "seeds": self.seeds > 1,
                "metric": len(self.metrics) > 1,
            }
            for key in (key for key, clash in clashes.items() if clash):
                raise InputError(
                    f"pbt changes the values of one population by one score, so it cannot go with "
                    f"`{key}: {getattr(self, key)}`. Use another scheduler, or take this away.",
                    key=key,
                )
        if self.seeds > 1 and "seed" in self.space:
            raise InputError("`seed` is swept too. Use one or the other.", key="seeds")
        if self.grid_size > MAX_TRIALS:
            raise InputError(
                f"the grid has {self.grid_size:,} combinations and the limit is {MAX_TRIALS:,}. "
                "Turn some `grid` into `choice`.",
                key="space",
            )
        return self

    @property
    def metrics(self) -> list[str]:
        return [self.metric] if isinstance(self.metric, str) else self.metric or []

    @property
    def grid_size(self) -> int:
        return math.prod(len(domain.grid) for domain in self.space.values() if domain.grid)
