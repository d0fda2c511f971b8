"""Fitting a sweep's trials to a file whose space or seeds have changed.

A trial is known by its values and its seed. One that lies in the new space counts as that point, and is given
the space's own keys and spelling. Any other is excluded, and keeps all the values that it ran with. One
that was added by hand stays wherever it lies, and counts as a point only in a space that draws nothing.
"""

import copy
import functools
import logging
from collections.abc import Collection, Iterator
from itertools import count, islice
from typing import Any

from pydantic_core import to_jsonable_python

from raysr.config.composition import flatten, split_key, under_any
from raysr.config.domains import Domain, signature
from raysr.config.fields import sections_in
from raysr.config.parts import Part, named_parameters
from raysr.config.reader import Document, value_at
from raysr.config.search import TuneConfig
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.records.repeats import without_seed
from raysr.records.result import RunRecord
from raysr.records.settings import Settings
from raysr.records.trial import TrialRecord
from raysr.sweep.plan import Params, Plan, complete_plan, in_order, seeds_of, trial_id, trial_index
from raysr.sweep.steering import values_key

log = logging.getLogger(__name__)

_IDS_LISTED = 8


def swept_keys(before: Settings, experiment: Experiment) -> list[str]:
    """The keys that say which trials a sweep has, or had, and not how each of them trains."""
    return ["tune", "seed", *_tune_of(before)["space"], *_tune_of(experiment)["space"]]


def grow_sweep(
    record: RunRecord, experiment: Experiment, fresh: Plan, before: Settings, changed: Collection[str]
) -> Plan:
    """Updates the record's trials, and gives those that count together with the ones that are missing.

    `fresh` is the plan for an empty folder. `changed` are the other keys that the file has changed.
    """
    tune = experiment.config.tune
    assert tune is not None
    space, counted = _Space(experiment, before), {trial.id for trial in record.included}
    inherited = any(trial.lineage for trial in record.trials)
    population = inherited or (record.round_step and tune.scheduler.type == "pbt")
    if not population:
        for trial in record.trials:
            space.take(trial, changed)
    if changed:
        record.reopen_trials()
        _note_new_length(record, experiment)
    kept = {trial.id: trial.params for trial in record.included}
    if population:
        _check_same_population(record, experiment, fresh, before)
        return kept
    points = {name: params for name, params in kept.items() if name not in space.beside}
    plan = complete_plan(experiment, points, {trial.id for trial in record.trials}, space.tried)
    plan = in_order(plan | kept)
    plan |= _repeat_added(record, plan, space.added, seeds_of(experiment))
    if tune.scheduler.in_rounds and record.round_step and not plan.keys() <= counted:
        _begin_bracket(record)
    if tune.seeds > 1 and tune.scheduler.type == "none" != _tune_of(before)["scheduler"]["type"]:
        _finish_stopped_trials(record)
    if _shape(before) != _shape(experiment):
        _describe(record, tune, len(plan) - len(kept))
    return plan


def added_trials(experiment: Experiment, settings: Settings, given: Params) -> list[Params]:
    """The trials that `raysr trials add` makes of these values: one for each seed.

    Each has a value for every swept key, which is the file's own where none is given.
    """
    space = _Space(experiment, settings)
    return [space.filled(given | seed) for seed in [{"seed": each} for each in seeds_of(experiment)] or [{}]]


def _repeat_added(record: RunRecord, plan: Plan, settings: list[Params], seeds: range) -> Plan:
    """Puts on record, and gives, the trials that added settings lack now that the seeds have changed."""
    known = set(map(values_key, plan.values())) if settings else set()
    ids = map(trial_id, count(1 + max(map(trial_index, [*plan, *(trial.id for trial in record.trials)]))))
    missing: Plan = {}
    for setting in settings:
        for params in [setting | {"seed": seed} for seed in seeds] or [setting]:
            if values_key(params) not in known:
                known.add(values_key(params))
                missing[next(ids)] = params
    for name, params in missing.items():
        record.trials.append(TrialRecord(id=name, params=params, status="interrupted", added=True))
    return missing


class _Space:
    """The file's space and seeds, and the earlier file, which tells what a trial ran with."""

    def __init__(self, experiment: Experiment, before: Settings) -> None:
        assert experiment.config.tune is not None
        self._experiment = experiment
        self._before = before
        self._domains = dict(experiment.config.tune.space)
        if seeds := seeds_of(experiment):
            self._domains["seed"] = Domain(grid=list(seeds))
        self._drawn = [key for key, domain in self._domains.items() if not domain.grid]
        then, now = _tune_of(before)["space"], _tune_of(experiment)["space"]
        self._unchanged = {key for key in self._drawn if then.get(key) == now[key]}
        self._reseeded = before.values["seed"] != experiment.config.seed
        self._sweeps_seed = "seed" in experiment.config.tune.space
        self._is_drawn = experiment.config.tune.is_drawn
        self.added: list[Params] = []
        """The settings that were added by hand, and that need a trial for each seed."""
        self.beside: set[str] = set()
        """The added trials that count as no point of the space."""
        self.tried: list[Params] = []
        """Those of them that a draw could repeat."""

    def take(self, trial: TrialRecord, changed: Collection[str]) -> None:
        params = self._completed(trial)
        point = self._point(params, trusted=() if trial.excluded or trial.added else self._unchanged)
        if trial.added:
            point = self._keep_added(trial, params, point)
        trial.params, trial.excluded = params if point is None else point, point is None
        if not trial.excluded:
            return
        trial.added = False
        # An excluded trial does not go on under the file's new values, so it must remember the old ones.
        for key in changed:
            if not under_any(key, trial.params):
                trial.params |= _held(self._before.values, key)

    def _keep_added(self, trial: TrialRecord, params: Params, point: Params | None) -> Params | None:
        """Its values as it stays. None if its seed has left the sweep, so that another takes its place."""
        if point is None or self._is_drawn:
            self.beside.add(trial.id)
            self.tried += [] if point is None else [point]
        params = params if point is None else point
        if self._sweeps_seed:
            return params
        if not trial.stopped_by_user:
            self.added.append(without_seed(params))
        own, seeds = self._experiment.config.seed, seeds_of(self._experiment)
        if params.get("seed", own) not in (seeds or [own]):
            return None
        return params if seeds else without_seed(params)

    def filled(self, given: Params) -> Params:
        """These values as a trial's, in the space's own spelling where it has one."""
        ran = self._experiment.for_trial(given)
        params = {key: value for key, value in given.items() if not under_any(key, self._domains)}
        for key in self._domains:
            params |= {key: given[key]} if key in given else _value_in(ran, key)
        for key in self._domains.keys() & params.keys():
            params[key] = next(self._spellings(params, key, self._domains[key]), params[key])
        return self._point(params, trusted=()) or params

    def _completed(self, trial: TrialRecord) -> Params:
        """Its values, with those that it ran with for the keys that were not swept then."""
        params = dict(trial.params)
        if self._reseeded or "seed" in self._domains:
            params.setdefault("seed", self._before.values["seed"])
        if added := [key for key in self._domains if key not in params]:
            try:
                ran = self._earlier.for_trial(trial.params)
            except InputError as error:
                raise InputError(
                    f"the value of {added[0]} in {trial.id} cannot be told, since the file that it ran with "
                    f"is no longer valid: {error}\nMake the other changes first, and then add this key."
                ) from None
            for key in added:
                params |= _value_in(ran, key)
        # The space's keys last and in its order, as for any other trial: one key can lie inside another.
        order = [*(key for key in params if key not in self._domains), *self._domains]
        return {key: params[key] for key in order if key in params}

    @functools.cached_property
    def _earlier(self) -> Experiment:
        return Experiment(Document(self._before.file), self._experiment.folder)

    def _point(self, params: Params, trusted: Collection[str]) -> Params | None:
        """The point of the space that trains as these values do. `trusted` keys need not be in range."""
        if not self._domains.keys() <= params.keys():  # the section of a swept key was not there
            return None
        point = {}
        for key, domain in self._domains.items():
            # A searcher of Ray's draws from ranges that the file only approximates.
            found = [params[key]] if key in trusted else [*islice(self._spellings(params, key, domain), 1)]
            if not found and (domain.grid or not self._has_own_values(params)):
                return None
            point[key] = found[0] if found else params[key]
        return point if self._alike(params, point) else None

    def _has_own_values(self, params: Params) -> bool:
        """Whether it has the file's values for all that is drawn, as a sweep's first trial does."""
        return self._alike(params, {key: params[key] for key in self._domains if key not in self._drawn})

    def _spellings(self, params: Params, key: str, domain: Domain) -> Iterator[Any]:
        """The domain's values that mean what the trial's does, as `{type: l1, weight: 1}` means `l1`."""
        value = params[key]
        for at in domain.branches_with(value):
            yield domain.branches[at].filled(domain.branches[at].inner_values(value))
        if not domain.branches and domain.holds(value):
            yield value
        if (whole := self._resolved(params) if domain.branches else None) is None:
            return
        for branch in domain.branches:
            option = branch.filled(branch.inner_values(value_at(whole, split_key(whole, key))))
            other_number = type(option) in (int, float) and type(value) in (int, float)
            if not other_number and branch.holds(option) and self._alike(params, params | {key: option}):
                yield option

    def _alike(self, one: Params, other: Params) -> bool:
        if signature(one) == signature(other):
            return True
        first, second = self._resolved(one), self._resolved(other)
        return first is not None and second is not None and flatten(first) == flatten(second)

    def _resolved(self, params: Params) -> dict[str, Any] | None:
        """None where the file does not take these values."""
        try:
            return _with_defaults(self._experiment.for_trial(params)) | {"tune": None}
        except InputError:
            return None


def _with_defaults(experiment: Experiment) -> dict[str, Any]:
    """The file's values, also with the default arguments of each part's type."""
    values = copy.deepcopy(experiment.values)
    for key, part in sections_in(experiment.config):
        if isinstance(part, Part) and isinstance(section := value_at(values, split_key(values, key)), dict):
            for name, parameter in named_parameters(part.factory).items():
                if parameter.default is not parameter.empty and name not in part.catalog.supplied:
                    section.setdefault(name, to_jsonable_python(parameter.default, fallback=repr))
    return values


def _value_in(experiment: Experiment, key: str) -> Params:
    """The key with its value as it is written, or else its default."""
    written = _held(experiment.written_values, key)
    return written if written.get(key) is not None else _held(_with_defaults(experiment), key)


def _held(values: dict[str, Any], key: str) -> Params:
    """The key with its value; or, where a section around it is not there, that section as null."""
    path = split_key(values, key)
    length = next((n for n in range(1, len(path)) if value_at(values, path[:n]) is None), len(path))
    return {".".join(path[:length]): value_at(values, path[:length])}


def _tune_of(file: Settings | Experiment) -> dict[str, Any]:
    tune: dict[str, Any] = file.values["tune"]
    return tune


def _shape(file: Settings | Experiment) -> tuple[Any, ...]:
    return _tune_of(file)["space"], _tune_of(file)["seeds"], file.values["seed"]


def _check_same_population(record: RunRecord, experiment: Experiment, fresh: Plan, before: Settings) -> None:
    """Under `pbt` trials have taken over each other's values, so they are no point of the space."""
    then, now = (
        {key: domain["grid"] for key, domain in _tune_of(file)["space"].items()}
        for file in (before, experiment)
    )
    if len(fresh) > len(record.included) or then != now or _tune_of(experiment)["seeds"] > 1:
        raise InputError(
            "the trials of this population have been compared, so no more can join, and its keys and grids "
            f"are fixed. Give another sweep a new `name`, as in name={record.name}-2",
            key="tune.trials" if then == now else "tune.space",
        )


def _begin_bracket(record: RunRecord) -> None:
    """Under `halving`, trials that join a finished sweep go through the rounds among themselves."""
    if record.is_in_mid_rounds:
        raise InputError(
            "this sweep is in the middle of its rounds, so no more can join now. Let it finish with the "
            "space that it has, and then add them.",
            key="tune",
        )
    record.round_step = 0


def _note_new_length(record: RunRecord, experiment: Experiment) -> None:
    """A pruned trial cannot go on. Its planned steps tell that it is now shorter than the others."""
    for trial in record.included:
        if trial.pruned and trial.status == "finished" and trial.steps_per_epoch:
            config = experiment.for_trial(trial.params).in_steps(trial.steps_per_epoch).config
            trial.planned_steps = config.train.total_steps


def _finish_stopped_trials(record: RunRecord) -> None:
    """A trial that a scheduler cut short is left out of the mean over its seeds."""
    for trial in (trial for trial in record.included if not trial.stopped_by_user):
        if trial.status == "stopped" and trial.pruned:
            trial.stopped_by_scheduler = True
        elif trial.status == "stopped":
            trial.status, trial.stopped_by = "interrupted", None


def _describe(record: RunRecord, tune: TuneConfig, added: int) -> None:
    said = f"The sweep has changed: {len(record.included)} trial(s) still count, and {added} are added."
    if excluded := [trial.id for trial in record.trials if trial.excluded]:
        listed = ", ".join(excluded[:_IDS_LISTED]) + (", ..." if excluded[_IDS_LISTED:] else "")
        said += f" Outside it, kept but no longer ranked: {listed}."
    if tune.is_drawn and not added:
        said += " To draw from the new space, raise `tune.trials`."
    log.info("%s", said)
