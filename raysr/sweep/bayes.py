"""The search `bayes`: of some random draws, the one that is most promising or most unlike the others."""

import itertools
import random
from collections.abc import Collection

from raysr.config.domains import Branch, Domain, signature
from raysr.config.search import TuneConfig
from raysr.records.result import RunRecord
from raysr.sweep.plan import Params, Plan, trial_id
from raysr.sweep.score_model import ScoreModel
from raysr.sweep.search import Proposer

# The best of many more would trust the early scores too far.
_CANDIDATES = 32
_DRAWS_TRIED = 1000
_EXPLORATION = 3.0


class BayesProposer(Proposer):
    """Each proposal is a function of the seed, the trial's id and the record."""

    def __init__(self, record: RunRecord, tune: TuneConfig, seed: int, model: ScoreModel, plan: Plan) -> None:
        self._record = record
        self._space = tune.space
        self._seed = seed
        self._model = model
        self._proposed = {name: params for name, params in plan.items() if name == trial_id(0)}
        """Also those of trials that have not begun, and so are not on record."""
        self._signatures = {name: self._signature(params) for name, params in self._proposed.items()}

    def propose(self, trial: str, drawn: Params, running: Collection[str]) -> Params:
        begun = {each.id: each for each in self._record.included}
        coming = {name: params for name, params in self._proposed.items() if name not in begun}
        for name in begun.keys() - self._signatures.keys():
            self._signatures[name] = self._signature(begun[name].params)
        tried = set(self._signatures.values())
        generator, sources = random.Random(f"{self._seed}/{trial}"), self._sources(drawn)
        draws = (
            drawn | {k: each.draw(generator) for k, each in sources.items()} for _ in range(_DRAWS_TRIED)
        )
        new = (params for params in draws if self._signature(params) not in tried)
        candidates = list(itertools.islice(new, _CANDIDATES)) or [drawn]
        novelty = self._model.novelty(candidates, [*begun.values(), *coming.values()])
        chosen = candidates[(self._model.expect_of(candidates) + _EXPLORATION * novelty).argmax()]
        self._proposed[trial], self._signatures[trial] = chosen, self._signature(chosen)
        return chosen

    def _signature(self, params: Params) -> str:
        return signature([params.get(key) for key in self._space])

    def _sources(self, drawn: Params) -> dict[str, Domain | Branch]:
        """What each key is drawn from. The plan has given the trial its point of every grid."""
        return {
            key: domain.branches[domain.branches_with(drawn[key])[0]] if domain.grid else domain
            for key, domain in self._space.items()
        }
