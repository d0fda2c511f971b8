"""Ray Tune's own search spaces and searchers, as callers of `build_tuner` hand them in."""

import logging
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from ray import tune
from ray.tune.search import Searcher, sample
from ray.tune.utils import flatten_dict

from raysr.config.domains import Domain, signature
from raysr.config.search import TuneConfig
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.records.result import RunRecord
from raysr.records.trial import TrialRecord
from raysr.sweep.plan import Params
from raysr.sweep.search import NoMoreProposals, Proposer, final_scores

log = logging.getLogger(__name__)

_DRAWS = 256
_REPEATS_TRIED = 100


def flat_space(space: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in space.items():
        if isinstance(value, Mapping) and value and "grid_search" not in value:
            yield from flat_space(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def with_space(experiment: Experiment, space: Mapping[str, Any]) -> Experiment:
    """The experiment with this space in place of its own. Plain values are overrides, as in Ray."""
    fixed, swept = {}, {}
    for key, value in flat_space(space):
        if isinstance(value, sample.Domain) or (isinstance(value, Mapping) and value):
            swept[key] = _as_written(key, value, experiment.config.seed)
        else:
            fixed[key] = value
    return experiment.with_overrides(fixed | {"tune.space": swept})


def _as_written(key: str, value: Any, seed: int) -> Any:
    """The value with each of Ray's ranges in it as a file would give it."""
    if isinstance(value, sample.Domain):
        return _as_file_domain(key, value, seed)
    if isinstance(value, Mapping) and "grid_search" in value:
        return {"grid": _as_written(key, list(value["grid_search"]), seed)}
    if isinstance(value, Mapping):
        return {name: _as_written(key, each, seed) for name, each in value.items()}
    return [_as_written(key, each, seed) for each in value] if isinstance(value, list | tuple) else value


def _as_file_domain(key: str, domain: sample.Domain, seed: int) -> dict[str, list[Any]]:
    if isinstance(domain, sample.Function):
        raise InputError(
            f"{key}: `sample_from` could not give the same values when the sweep is continued. "
            "Use tune.choice on the values that it would give."
        )
    sampler = domain.get_sampler()
    if isinstance(domain, sample.Categorical):
        return {"choice": _as_written(key, list(domain.categories), seed)}
    if isinstance(domain, sample.Float) and isinstance(sampler, sample.Uniform | sample.LogUniform):
        kind = "uniform" if isinstance(sampler, sample.Uniform) else "loguniform"
        return {kind: [domain.lower, domain.upper]}
    if isinstance(domain, sample.Integer) and isinstance(sampler, sample.Uniform):
        return {"randint": [domain.lower, domain.upper]}
    # A file has no words for quantised or normal draws, but a choice among many of them does as well.
    generator = np.random.default_rng([seed, *key.encode()])
    return {"choice": sorted(_plain(domain.sample(random_state=generator)) for _ in range(_DRAWS))}


def _as_ray_domain(domain: Domain) -> sample.Domain:
    if domain.choice:
        return tune.choice(domain.choice)
    if domain.randint:
        return tune.randint(*domain.randint)
    return (tune.loguniform if domain.loguniform else tune.uniform)(*domain.extremes())


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


class SearcherProposer(Proposer):
    """Lets a Ray Tune searcher choose the values, and tells it of the trials that it did not propose."""

    def __init__(
        self, searcher: Searcher, record: RunRecord, settings: TuneConfig, given: Mapping[str, Any]
    ) -> None:
        self._searcher = searcher
        self._record = record
        self._proposed: dict[str, str] = {}
        """For each trial, the name under which the searcher knows it."""
        self._repeats = 0
        if conditional := [key for key, domain in settings.space.items() if domain.is_conditional]:
            raise InputError(
                f"the options of {conditional[0]} hold ranges, which a searcher of Ray's is not given. "
                "Leave out `search_alg`, and use the override tune.search=optuna."
            )
        own = dict(flat_space(given))
        self._space = {
            key: own.get(key) or _as_ray_domain(domain)
            for key, domain in settings.space.items()
            if not domain.grid
        }
        if not self._space or not searcher.set_search_properties(record.metric, record.mode, self._space):
            raise InputError(
                "the searcher must be a new one without a `space` of its own, and needs a range to search. "
                "Give the ranges as `param_space`, or in the file's `tune.space`."
            )
        # A fraction that comes again is a repeat at any point of the grid.
        continuous = any(settings.space[key].is_continuous for key in self._space)
        self._telling_keys = list(self._space if continuous else settings.space)
        self._earlier = {self._signature(trial.params): trial for trial in record.included}
        for trial in record.included:
            if trial.done:
                self._tell(trial)

    def _signature(self, params: Params) -> str:
        return signature([params.get(key) for key in self._telling_keys])

    def propose(self, trial: str, drawn: Params, running: Collection[str]) -> Params | None:
        """A seeded searcher begins each command alike. What earlier ones ran is answered from the record."""
        for _ in range(len(self._earlier) + _REPEATS_TRIED):
            name = f"{trial}+{self._repeats}" if self._repeats else trial
            suggested = self._searcher.suggest(name)
            if suggested == Searcher.FINISHED:
                raise NoMoreProposals
            if suggested is None:
                return None
            nested = flatten_dict(suggested, delimiter=".")
            params = drawn | {
                key: _plain(suggested[key] if key in suggested else nested[key]) for key in self._space
            }
            if (earlier := self._earlier.get(self._signature(params))) is None:
                self._proposed[trial] = name
                return params
            self._repeats += 1
            self._answer(name, earlier, {}, failed=earlier.status == "failed")
        log.warning("the searcher proposes only values that have run, so no more trials are added")
        raise NoMoreProposals

    def observe(self, trial: str, result: dict[str, Any]) -> None:
        if trial in self._proposed:
            self._searcher.on_trial_result(self._proposed[trial], result)

    def complete(self, trial: str, result: dict[str, Any] | None) -> None:
        ended = next(each for each in self._record.trials if each.id == trial)
        if trial in self._proposed:  # once only: one that was stopped by hand can come back
            self._answer(self._proposed.pop(trial), ended, result or {}, failed=result is None)
        elif result is not None:
            self._tell(ended)

    def _answer(self, name: str, trial: TrialRecord, result: dict[str, Any], *, failed: bool) -> None:
        """To a searcher, a trial that ends with neither a result nor an error was pruned."""
        scores, comparable = final_scores(self._record, trial)
        known = comparable and not failed and scores.get(self._searcher.metric) is not None
        self._searcher.on_trial_complete(name, result | scores if known else None, error=failed)

    def _tell(self, trial: TrialRecord) -> None:
        scores, comparable = final_scores(self._record, trial)
        if not comparable or (score := scores.get(self._searcher.metric)) is None:
            return
        try:
            self._searcher.add_evaluated_point({key: trial.params[key] for key in self._space}, score)
        except (NotImplementedError, ValueError, KeyError) as error:
            reason = str(error) or "it cannot be told of results"
            log.warning("the searcher does not know of %s: %s", trial.id, reason)
