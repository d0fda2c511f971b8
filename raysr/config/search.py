"""The `tune` section: what a sweep varies, and how it compares trials."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from raysr.config.domains import Domain
from raysr.config.fields import Count, Interval, Natural, Number, Seconds, Section
from raysr.config.marks import Mark
from raysr.errors import InputError

MAX_TRIALS = 100_000


class SchedulerConfig(Section):
    """When trials that score poorly are stopped."""

    type: Literal["asha", "halving", "median", "pbt", "none", "external"] = "asha"
    """`asha` stops a trial that ranks low among those that have reached the same step. `halving` waits
    until all have reached it. `median` stops a trial whose best score is below the others' median. With
    `pbt`, a poor trial copies a good one's weights and varies its values. `build_tuner` records
    `external` for a `scheduler` of Ray's."""
    grace: Interval | None = None
    """The first step at which trials are compared. Default: a quarter of the run, and not before every
    warm-up has ended. It is never before `train.judge_from`."""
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

    metric: Annotated[Annotated[list[str], Field(min_length=2, max_length=2)] | str | None, Mark.DECIDING] = (
        None
    )
    """The score to compare, also for the best checkpoint. `psnr` is the first validation set's;
    `photos/psnr` names a set. Default: the style's first score. A list of two scores gives two
    objectives, and the first picks the best trial."""
    trials: Annotated[Annotated[Count, Field(le=MAX_TRIALS)] | None, Mark.FREE] = None
    """How many trials run, each with other values. Default: the whole grid, or 8 if anything is drawn."""
    search: Annotated[Literal["random", "optuna", "external"], Mark.FOR_SWEEPS] = "random"
    """How values are chosen. `optuna` learns from the trials so far. `build_tuner` records `external` for
    a `search_alg`."""
    scheduler: Annotated[SchedulerConfig, Mark.FOR_SWEEPS] = SchedulerConfig()
    """`asha`, `halving`, `median`, `pbt`, `none`, or a mapping. With `seeds`, the default is `none`."""
    seeds: Annotated[Count, Field(le=100), Mark.FOR_SWEEPS] = 1
    """Runs each of `trials` under this many seeds, and ranks by their mean."""
    rank_by: Annotated[Literal["shipped", "best"], Mark.FREE] = "shipped"
    """Ranks trials by the weights that they give (`train.ship`), or by their best whichever they give."""
    same_scoring: Annotated[bool, Mark.FREE] = True
    """Refuses trials that are scored on different data or by different rules. `false` ranks them anyway."""
    time_budget: Annotated[Seconds | None, Mark.FREE] = None
    """Ends the sweep after this long: seconds, or such as `90m` or `2d`."""
    step_budget: Annotated[Count | None, Mark.FREE] = None
    """Ends the sweep when its trials together have taken this many steps."""
    target: Annotated[Number | None, Mark.FREE] = None
    """Ends the sweep when a trial reaches this score."""
    keep_checkpoints: Annotated[Natural | None, Mark.FREE, Mark.HOUSEKEEPING] = None
    """When the sweep has finished, only this many of the best trials keep checkpoints. Weights stay."""
    max_concurrent: Annotated[Count | None, Mark.FREE, Mark.HOUSEKEEPING] = None
    """A cap on the trials that run at once. Default: as many as the resources allow."""
    space: Annotated[dict[str, Domain], Mark.FOR_SWEEPS] = Field(default_factory=dict)
    """Dotted keys of this file, and the values to try."""

    @model_validator(mode="before")
    @classmethod
    def _run_repeats_in_full(cls, values: Any) -> Any:
        """With `seeds` no scheduler is the default, since a stopped trial is left out of the mean."""
        repeated = isinstance(values, dict) and values.get("seeds") not in (None, 1)
        return values | {"scheduler": "none"} if repeated and not values.get("scheduler") else values

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.scheduler.type == "pbt":
            clashes = {
                "search": self.search != "random",
                "seeds": self.seeds > 1,
                "metric": len(self.metrics) > 1,
            }
            if key := next((key for key, clash in clashes.items() if clash), None):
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
    def is_drawn(self) -> bool:
        return any(domain.is_drawn for domain in self.space.values())

    @property
    def grid_size(self) -> int:
        return math.prod(domain.grid_size for domain in self.space.values())
