"""Which trials a run consists of: a function of the file and of the trials that its folder holds."""

import itertools
import logging
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from raysr.config.composition import flatten, split_key, under_any
from raysr.config.domains import Domain, signature
from raysr.config.gates import gates_in
from raysr.config.marks import Mark
from raysr.config.reader import value_at
from raysr.config.search import TuneConfig
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.records.repeats import without_seed
from raysr.records.result import RunRecord
from raysr.redaction import redact_values
from raysr.storage.paths import StoredPath

log = logging.getLogger(__name__)

DEFAULT_TRIALS = 8
_DEFAULT_PROMOTED_TRIALS = 24
_TRIALS_VALIDATED = 256
_TRIALS_BUILT = 16
_DRAWS_TRIED = 1000
_UNLIKE_ADVICE = "Use separate runs, or set `tune.same_scoring: false` to rank them all the same."

Params = dict[str, Any]
Plan = dict[str, Params]
"""Each trial's id and its values for the swept keys."""
GridPoint = tuple[int, ...]
"""For each key that has a grid, the position of one of its branches."""


def plan_trials(experiment: Experiment, *, sweep: bool) -> Plan:
    """The trials of a run that has none yet."""
    if sweep:
        experiment.check_sweep()
    tune = experiment.config.tune
    if not sweep or tune is None:
        return {trial_id(0): {}}
    for key in tune.space:
        _refuse_override(experiment, key)
        if tune.same_scoring:
            _refuse_swept_scoring(experiment, key, tune.space[key])
    plan = complete_plan(experiment, {})
    if tune.trials not in (None, count := len(plan) // tune.seeds) and not experiment.document.given_trials:
        where = "space" if tune.is_drawn and count < (tune.trials or 0) else "grid"
        log.warning(
            "tune.trials is %d, but %d will run: one for each point of the %s", tune.trials, count, where
        )
    return plan


def _refuse_override(experiment: Experiment, key: str) -> None:
    """The sweep would replace the value that an override gives a swept key."""
    document = experiment.document
    if document.locate(("tune", "space", key)).startswith("override"):  # the same command asks for the sweep
        return
    swept = split_key(document.values, key)
    # An override is also the origin of the sections that it has created. Its own key is the longest.
    paths = {origin: path for path, origin in sorted(document.origins.items(), key=lambda each: len(each[0]))}
    for origin, path in paths.items():
        inside = path[: len(swept)] == swept
        around = swept[: len(path)] == path and value_at(document.values, swept) is not None
        if origin.startswith("override") and (inside or around):
            raise InputError(
                f"{origin}: `{key}` is swept, so the trials would not get this value. To fix it for all of "
                f"them, add tune.space.{key}=null. For one run without a sweep, use `raysr train`."
            )


def _refuse_swept_scoring(experiment: Experiment, key: str, domain: Domain) -> None:
    scoring = experiment.config.marked(Mark.DECIDING, Mark.SCORING)
    if not any(under_any(key, [each]) or under_any(each, [key]) for each in scoring):
        return
    files = (flatten(experiment.for_trial({key: value}).values) for value in domain.examples())
    rules = {signature({name: file[name] for name in file if under_any(name, scoring)}) for file in files}
    if len(rules) > 1:
        problem = "this changes how trials are scored, so the winner would be the one with the easiest test."
        raise experiment.locate(InputError(f"{problem} {_UNLIKE_ADVICE}", f"tune.space.{key}"))


def scored_unlike(trial: str, others: dict[str, Any], own: dict[str, Any]) -> InputError:
    """The error for a trial whose protocol differs from the others', which only building it can tell."""
    theirs, ours = flatten(others), flatten(own)
    keys = [key for key in theirs | ours if signature(theirs.get(key)) != signature(ours.get(key))]
    return InputError(
        f"{trial} is scored on other data or by other rules than the trials before it ({', '.join(keys)}), "
        f"so they cannot be ranked. {_UNLIKE_ADVICE}",
        "tune.space",
    )


def changed_scoring(record: RunRecord, protocol: dict[str, Any], folder: StoredPath) -> InputError:
    return InputError(
        f"the data or the rules that trials are scored by have changed since {folder} began, so earlier and "
        f"later trials could not be compared. They were {record.facts}, and are {protocol}. Put back any "
        f"data that changed, or give this sweep a new `name`, as in name={record.name}-2"
    )


def complete_plan(
    experiment: Experiment, kept: Plan, other_ids: Collection[str] = (), tried: Collection[Params] = ()
) -> Plan:
    """`kept`, which are trials inside the space, and the trials that the sweep lacks beside them.

    No draw repeats one of `tried`, which are points of the space too but count for none of its trials.
    """
    if given := experiment.document.given_trials:
        missing = {t: params for t, params in given.plan.items() if t not in kept and t not in other_ids}
    else:
        missing = _Planner(experiment, kept, other_ids).missing(tried)
    for trial, params in itertools.islice(missing.items(), _TRIALS_VALIDATED):
        try:
            experiment.for_trial(params)
        except InputError as error:  # values that are each valid can still clash
            culprit = f"That is trial {trial}, with {redact_values(params)}. Narrow `tune.space`."
            raise InputError(f"{error}\n{culprit}") from None
    return in_order(kept | missing)


def in_order(plan: Plan) -> Plan:
    return dict(sorted(plan.items(), key=lambda each: trial_index(each[0])))


class _Planner:
    """Finds the settings and the seeds that a sweep lacks, and gives each the lowest id that is free."""

    def __init__(self, experiment: Experiment, kept: Plan, other_ids: Collection[str]) -> None:
        assert experiment.config.tune is not None
        self._experiment = experiment
        self._tune: TuneConfig = experiment.config.tune
        self._grids = {key: domain for key, domain in self._tune.space.items() if domain.grid}
        self._seeds = seeds_of(experiment)
        self._missing: Plan = {}
        self._free = (
            n for n in itertools.count() if trial_id(n) not in kept and trial_id(n) not in other_ids
        )
        self._next = next(self._free)
        self._settings: dict[str, list[Params]] = defaultdict(list)
        for params in kept.values():
            self._settings[signature(self._setting(params))].append(params)

    def missing(self, tried: Collection[Params]) -> Plan:
        filled: Counter[GridPoint] = Counter()
        for trials in self._settings.values():
            setting = self._setting(trials[0])
            by_seed = Counter(params["seed"] if self._seeds else None for params in trials)
            self._add(setting, [{"seed": seed} for seed in self._seeds if seed not in by_seed])
            points = list(itertools.product(*(d.branches_with(setting[k]) for k, d in self._grids.items())))
            for _ in range(max(by_seed.values())):  # the same values may have run more than once
                filled[min(points, key=filled.__getitem__)] += 1
        for params in tried:
            self._settings.setdefault(signature(self._setting(params)), [])
        self._fill_grid(filled)
        return self._missing

    def _fill_grid(self, filled: Counter[GridPoint]) -> None:
        """Goes round the grid until each point has its share of `tune.trials`, or nothing new to draw."""
        tune, total = self._tune, filled.total()
        points = list(itertools.product(*(range(len(domain.branches)) for domain in self._grids.values())))
        wanted = max(tune.trials or self._default_trials(), len(points)) if tune.is_drawn else len(points)
        share = wanted // len(points)
        for turn in itertools.count():
            if not points or (turn >= share and total >= wanted):
                return
            exhausted = set()
            for point in points:
                if filled[point] > turn or (turn >= share and total >= wanted):
                    continue
                # A grid that lists a value twice asks for it twice, and a population needs all its members.
                repeats = not tune.is_drawn or tune.scheduler.type == "pbt"
                draws = itertools.islice(self._draws(point), _DRAWS_TRIED)
                setting = next((s for s in draws if repeats or signature(s) not in self._settings), None)
                if setting is None:
                    exhausted.add(point)
                    continue
                self._settings[signature(setting)] = []
                self._add(setting, [{"seed": seed} for seed in self._seeds] or [{}])
                total += 1
            points = [point for point in points if point not in exhausted]

    def _default_trials(self) -> int:
        """`promotion` affords more for the steps of `asha`, unless each must first run up to a late loss."""
        config = self._experiment.config
        starts = [config.train.judge_from]
        if config.train.judge_from is None:
            starts = [gate.after for _, gate in gates_in(config)]
        is_cheap = self._tune.scheduler.type == "promotion" and not any(starts)
        return _DEFAULT_PROMOTED_TRIALS if is_cheap else DEFAULT_TRIALS

    def _draws(self, point: GridPoint) -> Iterator[Params]:
        """Settings at this point of the grid for the next free id. The later ones replace a repeat."""
        experiment, number = self._experiment, self._next // self._tune.seeds
        branches = {key: self._grids[key].branches[at] for key, at in zip(self._grids, point, strict=True)}
        sources = self._tune.space | branches
        fixed = {key: branch.option for key, branch in branches.items() if not branch.ranges}
        # The first trial has the file's own values, so that every other is measured against them.
        own = {} if number else {key: own_value(experiment, key) for key in sources if key not in branches}
        known = fixed | {key: value for key, value in own.items() if value is not None}
        for again in itertools.count():
            name = f"{experiment.config.seed}/{number}" + (f"+{again}" if again else "")
            yield {
                key: known[key] if key in known else source.draw(random.Random(f"{name}/{key}"))
                for key, source in sources.items()
            }
            if len(fixed) == len(sources):
                return
            known = fixed

    def _setting(self, params: Params) -> Params:
        return {key: params[key] for key in self._tune.space}

    def _add(self, setting: Params, seeds: list[Params]) -> None:
        for seed in seeds:
            self._missing[trial_id(self._next)] = setting | seed
            self._next = next(self._free)


def seeds_of(experiment: Experiment) -> range:
    """The seeds under which each setting is repeated. Empty without `tune.seeds`."""
    first, count = experiment.config.seed, experiment.config.tune.seeds if experiment.config.tune else 1
    return range(first, first + count) if count > 1 else range(0)


def repeats_in(plan: Plan, begun: Collection[str]) -> dict[str, str]:
    """For each trial that repeats another under a new seed, that other, whose values a search may choose."""
    firsts: dict[str, str] = {}
    order = sorted(plan, key=lambda trial: trial not in begun)
    found = {trial: firsts.setdefault(signature(without_seed(plan[trial])), trial) for trial in order}
    return {trial: first for trial, first in found.items() if first != trial}


def representative_trials(plan: Plan) -> Plan:
    """The first trial, and the first to use each swept name, switch, and smallest or largest count."""
    kinds = {trial: kinds_and_counts(params) for trial, params in plan.items()}
    counts: dict[str, list[int]] = defaultdict(list)
    for values in kinds.values():
        for key, value in values.items():
            counts[key] += [value] if isinstance(value, int) else []
    extremes = {key: (min(values), max(values)) for key, values in counts.items() if values}
    seen: set[str] = set()
    chosen: Plan = {}
    for trial, values in kinds.items():
        named = {
            repr((key, value))
            for key, value in values.items()
            if not isinstance(value, int) or value in extremes[key]
        }
        if not chosen or (named - seen and len(chosen) < _TRIALS_BUILT):
            chosen[trial] = plan[trial]
        seen |= named
    return chosen


def kinds_and_counts(value: Any, key: str = "") -> Params:
    """The values that are no fractions, by their place. That of an argument includes its section's type."""
    if not isinstance(value, dict | list) or not value:
        return {} if isinstance(value, float) else {key: value}
    section = f"{key}({value.get('type')})" if isinstance(value, dict) else key
    items = value.items() if isinstance(value, dict) else enumerate(value)
    inner = (kinds_and_counts(each, f"{section}.{name}") for name, each in items)
    return {place: each for found in inner for place, each in found.items()}


def trial_id(index: int) -> str:
    return f"t{index + 1:03d}"


def trial_index(trial: str) -> int:
    return int(trial[1:]) - 1


def own_value(experiment: Experiment, key: str) -> Any:
    """What the file gives a swept key, or else its default."""
    found = (value_at(each, split_key(each, key)) for each in (experiment.document.values, experiment.values))
    return next((value for value in found if value is not None), None)
