"""Optuna's TPE. The study is built from `result.json` for each proposal, so there is no state to lose."""

import math
import random
import warnings
from collections.abc import Collection
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from raysr.config.search import Domain, TuneConfig
from raysr.runs.plan import Params
from raysr.runs.record import RunRecord, TrialRecord
from raysr.sweep.search import Proposer

# Optuna's own ten would make most sweeps random from end to end.
_FEWEST_SCORED = 4


class OptunaProposer(Proposer):
    """Proposes values by TPE, once enough trials have a score."""

    def __init__(self, record: RunRecord, tune: TuneConfig, seed: int) -> None:
        self._record = record
        self._seed = seed
        self._space = {key: domain for key, domain in tune.space.items() if not domain.grid}
        self._distributions = {key: _distribution(domain) for key, domain in self._space.items()}
        self._objectives = record.objectives or {record.metric: record.mode}
        self._random_until = max(_FEWEST_SCORED, len(self._space) + 1) * tune.seeds

    def propose(self, trial: str, drawn: Params, running: Collection[str]) -> Params:
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
                study = self.study(trial, running)
                if len(study.get_trials(False, [TrialState.COMPLETE])) < self._random_until:
                    return drawn
                asked = study.ask(self._distributions).params
        finally:
            optuna.logging.set_verbosity(verbosity)
        choices = {key: domain.choice[asked[key]] for key, domain in self._space.items() if domain.choice}
        return drawn | asked | choices

    def study(self, trial: str, running: Collection[str]) -> optuna.Study:
        seed = int(random.Random(f"{self._seed}/{trial}").random() * 2**32)
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=0, constant_liar=True)
        ways: list[Any] = ["maximize" if mode == "max" else "minimize" for mode in self._objectives.values()]
        study = optuna.create_study(directions=ways, sampler=sampler)
        for earlier in list(self._record.trials):
            params = {key: _as_optuna(earlier.params.get(key), each) for key, each in self._space.items()}
            if None in params.values():  # the file's own values can lie outside the space
                continue
            ended = earlier.id not in running and earlier.status != "interrupted"
            study.add_trial(
                optuna.trial.create_trial(
                    state=TrialState.COMPLETE if ended else TrialState.RUNNING,
                    params=params,
                    distributions=self._distributions,
                    values=self._values(earlier) if ended else None,
                )
            )
        return study

    def _values(self, trial: TrialRecord) -> list[float]:
        """A failure counts as the worst score, so that the search keeps away from it."""
        # `best` follows a moment after `last`. Two objectives must come from the same weights.
        summaries = [trial.last] if self._record.objectives else [trial.last, trial.best]
        values = []
        for score, mode in self._objectives.items():
            found = [(summary or {}).get(score) for summary in summaries if trial.status != "failed"]
            known = [value for value in found if value is not None and not math.isnan(value)]
            values.append(max(known, default=-math.inf) if mode == "max" else min(known, default=math.inf))
        return values


def _distribution(domain: Domain) -> BaseDistribution:
    if domain.choice:  # by position, since an option can be a whole section
        return CategoricalDistribution(range(len(domain.choice)))
    if domain.randint:
        return IntDistribution(*domain.extremes())
    low, high = domain.extremes()
    return FloatDistribution(low, high, log=domain.loguniform is not None)


def _as_optuna(value: Any, domain: Domain) -> Any:
    if domain.choice:
        return domain.choice.index(value) if value in domain.choice else None
    low, high = domain.extremes()
    return value if isinstance(value, int | float) and low <= value <= high else None
