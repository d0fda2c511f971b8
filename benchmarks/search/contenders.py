"""The searches that are compared. Each sweep's first trial has the file's own values, the peers' too."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import optuna
import yaml
from optuna.trial import TrialState
from ray.tune.schedulers import ASHAScheduler

from raysr.launch.backends.cluster.early_stopping import EarlyStopper, UserScheduler
from raysr.launch.backends.in_turn import Stopper
from raysr.sweep.search import Proposer
from raysr.sweep.state import Sweep

optuna.logging.set_verbosity(optuna.logging.ERROR)


def files_own(sweep: Sweep) -> Stopper | None:
    stopper = EarlyStopper(sweep.tune.scheduler, sweep.experiment.config.objectives())
    return stopper if stopper.stops_trials else None


class RayAsha(UserScheduler):
    """`ASHAScheduler`, given only the score and its direction. Its time is the count of validations."""

    def __init__(self, sweep: Sweep) -> None:
        super().__init__(ASHAScheduler(metric=sweep.record.metric, mode=sweep.record.mode))

    def recall(self, trial, results):
        self.on_trial_add(None, trial)


class OptunaHyperband(Proposer):
    """`TPESampler` and `HyperbandPruner`, given only a seed. A report's step is the count of validations.

    It is the sweep's searcher and its scheduler. As in Optuna's examples, a finished trial's value is the
    score that the user cares for: that of the weights that the trial gives.
    """

    def __init__(self, sweep: Sweep) -> None:
        self._sweep, seed = sweep, sweep.experiment.config.seed
        self._study = optuna.create_study(
            study_name=f"study-{seed}",  # which decides each trial's bracket, and by default is random
            direction="maximize" if sweep.record.mode == "max" else "minimize",
            sampler=optuna.samplers.TPESampler(seed=seed),
            pruner=optuna.pruners.HyperbandPruner(),
        )
        self._asked: dict[str, optuna.Trial] = {}
        sweep.proposer = self
        first, own = next(iter(sweep.remaining.items()))
        self._study.enqueue_trial(own)
        self.propose(first, own, ())

    def propose(self, trial, drawn, running):
        asked = self._asked[trial] = self._study.ask()
        return {
            key: asked.suggest_categorical(key, domain.choice)
            if domain.choice
            else asked.suggest_float(key, *domain.extremes(), log=bool(domain.loguniform))
            for key, domain in self._sweep.tune.space.items()
        }

    def stops(self, name: str, result: dict[str, Any]) -> bool:
        asked, record = self._asked[name], self._sweep.record
        asked.report(result[record.metric], result["training_iteration"])
        if result.get("done"):
            self._study.tell(asked, record.ranked_score(self._sweep.trials[name]))
        elif asked.should_prune():
            self._study.tell(asked, state=TrialState.PRUNED)
            return True
        return False


@dataclass(frozen=True)
class Contender:
    overrides: dict[str, Any] = field(default_factory=dict)
    stopper: Callable[[Sweep], Any] = files_own


CONTENDERS = {
    "default": Contender(),
    "asha": Contender({"tune.search": "random", "tune.scheduler": "asha"}),
    "ray": Contender({"tune.search": "random", "tune.scheduler": "external"}, RayAsha),
    "optuna": Contender({"tune.search": "external", "tune.scheduler": "external"}, OptunaHyperband),
}


def contender(text: str) -> Contender:
    """A name, and any overrides of the file, as in `ray+train.validate_every=8`."""
    name, *changes = text.split("+")
    overrides = {key: yaml.safe_load(value) for key, value in (change.split("=", 1) for change in changes)}
    return replace(CONTENDERS[name], overrides=CONTENDERS[name].overrides | overrides)
