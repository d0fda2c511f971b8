"""The `tune` section: what a sweep varies, and how it compares trials."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from raysr.config.domains import Domain
from raysr.config.fields import Count, Interval, Natural, Number, Seconds, Section
from raysr.config.marks import Mark
from raysr.errors import InputError

MAX_TRIALS = 100_000
RUNG_SHARES = (0.04, 0.1, 0.2)
"""Where `promotion` compares trials, as shares of the steps that are judged."""
_TIMING_KEYS = frozenset({"after", "judge_from", "validate_every", "warmup"})
_FOLLOW_ONE_SCORE = {
    "pbt": "changes the values of one population",
    "promotion": "picks the single trials that go on",
}


class SchedulerConfig(Section):
    """When trials that score poorly are stopped."""

    type: Literal["promotion", "asha", "halving", "median", "pbt", "none", "external"] = "asha"
    """`promotion` pauses every trial early, and lets the best go on. `asha` stops a trial that ranks low
    among those that have reached the same step. `halving` waits until all have reached it. `median` stops a
    trial whose best score is below the others' median. With `pbt`, a poor trial copies a good one's weights
    and varies its values. `build_tuner` records `external` for a `scheduler` of Ray's."""
    grace: Interval | None = None
    """The first step at which trials are compared. Default: a quarter of the run (4% under `promotion`),
    and not before every warm-up has ended. It is never before `train.judge_from`."""
    reduction: Annotated[Number, Field(gt=1)] = 2
    """For `asha` and `halving`: trials are compared at `grace`, `grace` x `reduction`, and so on;
    one in `reduction` goes on."""
    interval: Interval | None = None
    """For `pbt`: steps between comparisons, after the first. Default: a quarter of the run."""

    @property
    def in_rounds(self) -> bool:
        return self.type in ("halving", "pbt")

    @property
    def pauses(self) -> bool:
        """Whether trials leave their workers at each comparison, and so come to Tune several times."""
        return self.in_rounds or self.type == "promotion"

    @model_validator(mode="after")
    def _check_used(self) -> Self:
        users = {
            "grace": ("promotion", "asha", "halving", "median", "pbt"),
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
    """How many trials run, each with other values. Default: the whole grid, or if anything is drawn, 24 under
    `promotion` without a late loss, and else 8."""
    search: Annotated[Literal["bayes", "random", "optuna", "external"], Mark.FOR_SWEEPS] = "random"
    """How values are chosen. `bayes` and `optuna` learn from the trials so far. Default: `bayes` under the
    scheduler `promotion`, else `random`. `build_tuner` records `external` for a `search_alg`."""
    scheduler: Annotated[SchedulerConfig, Mark.FOR_SWEEPS] = SchedulerConfig()
    """`promotion`, `asha`, `halving`, `median`, `pbt`, `none`, or a mapping. Default: `promotion`. It is
    `none` with `seeds`, and `asha` for a plain grid, two objectives, a swept warm-up or `after`, or a
    `search` other than `bayes`."""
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

    @model_validator(mode="after")
    def _choose_defaults(self) -> Self:
        if "scheduler" not in self.model_fields_set:
            vars(self)["scheduler"] = SchedulerConfig(type=self._default_scheduler())
        if "search" not in self.model_fields_set and self.scheduler.type == "promotion":
            vars(self)["search"] = "bayes"
        return self

    def _default_scheduler(self) -> Literal["promotion", "asha", "none"]:
        if self.seeds > 1:  # a stopped trial is left out of the mean
            return "none"
        # A plain grid and a Pareto front are read as a whole, and `promotion` finishes little but the winner.
        has_one_winner = self.is_drawn and len(self.metrics) < 2
        other_search = "search" in self.model_fields_set and self.search != "bayes"
        return "promotion" if has_one_winner and not (other_search or self._sweeps_timing) else "asha"

    @property
    def _sweeps_timing(self) -> bool:
        """Whether trials may differ in the step from which their scores mean something."""
        options = {key: domain.choice or domain.grid for key, domain in self.space.items()}
        return not _TIMING_KEYS.isdisjoint(_names_in(options))

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        kind = self.scheduler.type
        if kind in _FOLLOW_ONE_SCORE:
            clashes = {
                "search": kind == "pbt" and self.search != "random",
                "seeds": self.seeds > 1,
                "metric": len(self.metrics) > 1,
            }
            if key := next((key for key, clash in clashes.items() if clash), None):
                raise InputError(
                    f"{kind} {_FOLLOW_ONE_SCORE[kind]} by one score, so it cannot go with "
                    f"`{key}: {getattr(self, key)}`. Use another scheduler, or take this away.",
                    key=key,
                )
        if self.search == "bayes" and len(self.metrics) > 1:
            raise InputError("`bayes` models one score. For two objectives, use `optuna`.", key="search")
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


def _names_in(value: Any) -> Iterator[str]:
    """Each part of each key, at any depth."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from str(key).split(".")
            yield from _names_in(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _names_in(inner)
