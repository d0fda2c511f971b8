"""Ranking a sweep's settings by their mean over seeds."""

import math
import statistics
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from raysr.records.trial import TrialRecord


class Setting(BaseModel):
    """The trials that differ only in their seed and have run in full."""

    params: dict[str, Any]
    trials: list[str]
    mean: float
    deviation: float | None
    """The sample standard deviation."""


def rank_settings(
    ranked: list[TrialRecord], score_of: Callable[[TrialRecord], float | None], *, sign: int, seeds: int
) -> list[Setting]:
    """Those that lack some of their seeds come last, so that one lucky repeat cannot win."""
    groups: dict[str, dict[int, TrialRecord]] = {}
    counted = [trial for trial in ranked if trial.best]
    alike = [trial for trial in counted if trial.ran_in_full]
    if not alike:  # those that ended furthest are still like each other
        furthest = max((trial.steps for trial in counted), default=0)
        alike = [trial for trial in counted if trial.done and trial.steps == furthest]
    averaged = {trial.id for trial in alike}
    lacking = {repr(without_seed(trial.params)) for trial in ranked if trial.id not in averaged}
    for trial in alike:
        if "seed" in trial.params:  # a setting that was drawn twice counts once
            groups.setdefault(repr(without_seed(trial.params)), {}).setdefault(trial.params["seed"], trial)
    settings = []
    for trials in (list(by_seed.values()) for by_seed in groups.values()):
        scores = [score_of(trial) or 0.0 for trial in trials]
        spread = len(scores) > 1 and all(map(math.isfinite, scores))
        settings.append(
            Setting(
                params=without_seed(trials[0].params),
                trials=[trial.id for trial in trials],
                mean=statistics.fmean(scores),
                deviation=statistics.stdev(scores) if spread else None,
            )
        )

    def place(setting: Setting) -> tuple[int, bool, float]:
        count = min(len(setting.trials), seeds)
        return -count, repr(setting.params) in lacking, -sign * setting.mean

    return sorted(settings, key=place)


def without_seed(params: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in params.items() if key != "seed"}
