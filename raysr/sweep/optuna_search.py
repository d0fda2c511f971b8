"""Optuna's TPE. The study is built from `result.json` for each proposal, so there is no state to lose."""

import math
import random
import warnings
from collections.abc import Collection, Iterator
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from raysr.config.domains import Branch, Domain, signature
from raysr.config.search import TuneConfig
from raysr.records.result import RunRecord
from raysr.records.scores import Mode
from raysr.records.trial import TrialRecord
from raysr.sweep.plan import Params
from raysr.sweep.search import Proposer, final_scores

# Optuna's own ten would make most sweeps random from end to end.
_FEWEST_SCORED = 4
_DRAWS_TRIED = 1000


class OptunaProposer(Proposer):
    """Proposes values by TPE, once enough trials have a score."""

    def __init__(self, record: RunRecord, tune: TuneConfig, seed: int) -> None:
        self._record = record
        self._seed = seed
        self._tune = tune
        self._proposed: list[Params] = []
        """Also those of trials that have not begun, and so are not on record."""
        self._objectives = record.objectives or {record.metric: record.mode}

    def propose(self, trial: str, drawn: Params, running: Collection[str]) -> Params:
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
                earlier = [*self._proposed, *(each.params for each in self._record.included)]
                tried, proposals = set(map(self._signature, earlier)), self._proposals(trial, drawn, running)
                self._proposed.append(next((p for p in proposals if self._signature(p) not in tried), drawn))
                return self._proposed[-1]
        finally:
            optuna.logging.set_verbosity(verbosity)

    def _proposals(self, trial: str, drawn: Params, running: Collection[str]) -> Iterator[Params]:
        """TPE's choice first. Among whole numbers and options it repeats itself, so random ones follow."""
        study = self.study(trial, running)
        fewest = max(_FEWEST_SCORED, len(self._parameters(drawn) or self._tune.space) + 1) * self._tune.seeds
        if len(study.get_trials(False, [TrialState.COMPLETE])) >= fewest:
            asked = study.ask()
            yield drawn | {key: _suggest(asked, *source) for key, source in self._sources(drawn).items()}
        yield drawn
        draws = random.Random(f"{self._seed}/{trial}")
        for _ in range(_DRAWS_TRIED):
            yield drawn | {key: source.draw(draws) for key, (_, source) in self._sources(drawn).items()}

    def _signature(self, params: Params) -> str:
        return signature([params.get(key) for key in self._tune.space])

    def _sources(self, params: Params) -> dict[str, tuple[str, Domain | Branch]]:
        """For each key, Optuna's name for it and what is searched. Of a grid, that is the trial's branch."""
        sources: dict[str, tuple[str, Domain | Branch]] = {}
        for key, domain in self._tune.space.items():
            if not domain.grid:
                sources[key] = key, domain
            elif branches := domain.branches_with(params.get(key)):
                sources[key] = f"{key}/{branches[0]}", domain.branches[branches[0]]
        return sources

    def _parameters(self, params: Params) -> dict[str, tuple[Any, BaseDistribution]] | None:
        """A trial's values as Optuna sees them. None for the file's own or added ones, outside the space."""
        sources = self._sources(params)
        inside = all(source.holds(params.get(key)) for key, (_, source) in sources.items())
        if not inside or params.keys() - {"seed"} != self._tune.space.keys() - {"seed"}:
            return None
        found = (_as_optuna(params[key], *source) for key, source in sources.items())
        return {name: parameter for each in found for name, parameter in each.items()}

    def study(self, trial: str, running: Collection[str]) -> optuna.Study:
        seed = int(random.Random(f"{self._seed}/{trial}").random() * 2**32)
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=0, constant_liar=True)
        study = optuna.create_study(directions=["maximize"] * len(self._objectives), sampler=sampler)
        resting = (t for t in self._record.included if t.id not in running)
        ended = [t for t in resting if t.paused or t.status != "interrupted"]
        ranks = [self._ranks(ended, score, mode) for score, mode in self._objectives.items()]
        for earlier in self._record.included:
            if (parameters := self._parameters(earlier.params)) is None:
                continue
            values = [each[earlier.id] for each in ranks if earlier.id in each]
            study.add_trial(
                optuna.trial.create_trial(
                    state=TrialState.COMPLETE if values else TrialState.RUNNING,
                    params={name: value for name, (value, _) in parameters.items()},
                    distributions={name: distribution for name, (_, distribution) in parameters.items()},
                    values=values or None,
                )
            )
        return study

    def _ranks(self, trials: list[TrialRecord], score: str, mode: Mode) -> dict[str, float]:
        """TPE needs only an order, and no score could put young weights behind those of full trials."""
        merits = {trial.id: self._merit(trial, score, mode) for trial in trials}
        ranks = {merit: rank for rank, merit in enumerate(sorted(set(merits.values())))}
        return {trial: ranks[merit] for trial, merit in merits.items()}

    def _merit(self, trial: TrialRecord, score: str, mode: Mode) -> tuple[float, ...]:
        """A failure counts as the worst, so that the search keeps away from it."""
        scores, comparable = final_scores(self._record, trial)
        value = scores.get(score)
        if trial.status == "failed" or value is None or math.isnan(value):
            return (-math.inf,)
        return math.inf if comparable else scores.get("step") or 0, value if mode == "max" else -value


def _suggest(trial: optuna.Trial, name: str, source: Domain | Branch) -> Any:
    """The ranges of each option have names of their own, so that TPE learns them apart."""
    if isinstance(source, Branch):
        return source.filled({p: _suggest(trial, f"{name}/{p}", inner) for p, inner in source.ranges.items()})
    if source.choice:  # by position, since an option can be a whole section
        at = trial.suggest_categorical(name, range(len(source.branches)))
        return _suggest(trial, f"{name}/{at}", source.branches[at])
    low, high = source.extremes()
    if source.randint:
        return trial.suggest_int(name, low, high)
    return trial.suggest_float(name, low, high, log=source.loguniform is not None)


def _as_optuna(value: Any, name: str, source: Domain | Branch) -> dict[str, tuple[Any, BaseDistribution]]:
    """What `_suggest` would have been told to give this value."""
    if isinstance(source, Branch):
        values = source.inner_values(value)
        found = (_as_optuna(values[p], f"{name}/{p}", inner) for p, inner in source.ranges.items())
        return {key: parameter for each in found for key, parameter in each.items()}
    if source.choice:
        at = source.branches_with(value)[0]
        inner = _as_optuna(value, f"{name}/{at}", source.branches[at])
        return {name: (at, CategoricalDistribution(range(len(source.branches)))), **inner}
    low, high = source.extremes()
    if source.randint:
        return {name: (value, IntDistribution(low, high))}
    return {name: (value, FloatDistribution(low, high, log=source.loguniform is not None))}
