"""Which trials a run consists of. A function of the file alone, so a continued sweep makes the same draws."""

import itertools
import logging
import random
from collections import defaultdict
from typing import Any

from raysr.config.composition import split_key, under_any, value_at
from raysr.config.search import TuneConfig
from raysr.errors import InputError
from raysr.experiment import Experiment

log = logging.getLogger(__name__)

DEFAULT_TRIALS = 8
_TRIALS_VALIDATED = 256
_TRIALS_BUILT = 16

Params = dict[str, Any]
Plan = dict[str, Params]
"""Each trial's id and its values for the swept keys."""


def plan_trials(experiment: Experiment, *, sweep: bool) -> Plan:
    if sweep:
        experiment.check_sweep()
    tune = experiment.config.tune
    if not sweep or tune is None:
        return {trial_id(0): {}}
    for key in tune.space:
        document = experiment.document
        if document.origins.get(split_key(document.values, key), "").startswith("override"):
            log.warning("%s is overridden but also swept. To fix its value, add tune.space.%s=null", key, key)
        if under_any(key, experiment.config.scoring_keys):
            log.warning("%s changes how trials are scored, so their ranking may mean little", key)
    grids = {key: domain.grid for key, domain in tune.space.items() if domain.grid}
    combinations = itertools.cycle(itertools.product(*grids.values()))
    plan: Plan = {}
    for index in range(_count_trials(tune)):
        gridded = dict(zip(grids, next(combinations), strict=True))
        setting = {
            key: gridded[key] if key in grids else _value(experiment, tune, key, index) for key in tune.space
        }
        for repeat in range(tune.seeds):
            seed = {"seed": experiment.config.seed + repeat} if tune.seeds > 1 else {}
            plan[trial_id(len(plan))] = setting | seed
    for trial, params in itertools.islice(plan.items(), _TRIALS_VALIDATED):
        try:
            experiment.for_trial(params)
        except InputError as error:  # values that are each valid can still clash
            raise InputError(f"{error}\nThat is trial {trial}, with {params}. Narrow `tune.space`.") from None
    return plan


def representative_trials(plan: Plan) -> Plan:
    """The first trial, and the first to use each swept name, switch, and smallest or largest count."""
    counts: dict[str, list[int]] = defaultdict(list)
    for params in plan.values():
        for key, value in params.items():
            counts[key] += [value] if isinstance(value, int) else []
    extremes = {key: (min(values), max(values)) for key, values in counts.items() if values}
    seen: set[str] = set()
    chosen: Plan = {}
    for trial, params in plan.items():
        named = {
            repr((key, value))
            for key, value in params.items()
            if isinstance(value, str | dict | list) or value in extremes.get(key, ())
        }
        if not chosen or (named - seen and len(chosen) < _TRIALS_BUILT):
            chosen[trial] = params
        seen |= named
    return chosen


def trial_id(index: int) -> str:
    return f"t{index + 1:03d}"


def trial_index(trial: str) -> int:
    return int(trial[1:]) - 1


def _count_trials(tune: TuneConfig) -> int:
    drawn = any(not domain.grid for domain in tune.space.values())
    count = max(tune.trials or DEFAULT_TRIALS, tune.grid_size) if drawn else tune.grid_size
    if tune.trials not in (None, count):
        log.warning("tune.trials is %d, but %d will run: one for each point of the grid", tune.trials, count)
    return count


def _value(experiment: Experiment, tune: TuneConfig, key: str, index: int) -> Any:
    """The first trial has the file's own values, so that a sweep never ends worse than it began."""
    if index == 0:
        for values in (experiment.document.values, experiment.values):
            if (own := value_at(values, split_key(values, key))) is not None:
                return own
    return tune.space[key].draw(random.Random(f"{experiment.config.seed}/{index}/{key}"))
