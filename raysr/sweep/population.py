"""Population-based training: after each round, the worst trials take over from the best.

Ray's own scheduler keeps its state in pickles and its checkpoints in Tune's folder, so it could not resume.
"""

import math
import random

from raysr.config.composition import under_any
from raysr.config.fields import sections_in
from raysr.config.search import Domain
from raysr.errors import InputError
from raysr.experiment import Experiment
from raysr.networks.catalog import NetworkConfig
from raysr.runs.plan import Plan
from raysr.runs.record import Inheritance, TrialRecord
from raysr.runs.recorder import Recorder
from raysr.sweep.rounds import Rounds, check_rounds, merit
from raysr.sweep.search import Proposer
from raysr.training.checkpoint.files import checkpoint_name, inherited_name

_REPLACED_SHARE = 0.25


def changeable(experiment: Experiment) -> dict[str, Domain]:
    """The swept keys that can change in mid-run: fractions outside networks. Others are only inherited."""
    config = experiment.config
    fixed = [key for key, section in sections_in(config) if isinstance(section, NetworkConfig)]
    space = config.tune.space if config.tune else {}
    return {
        key: domain for key, domain in space.items() if domain.is_continuous and not under_any(key, fixed)
    }


def check_scheduling(experiment: Experiment, plan: Plan) -> None:
    tune = experiment.config.tune
    if tune is None or not tune.scheduler.in_rounds:
        return
    check_rounds(experiment, plan)
    if tune.scheduler.type == "pbt" and (len(plan) < 2 or not changeable(experiment)):
        raise InputError(
            "pbt needs at least two trials, and a value that can change in mid-run, such as "
            "`optimizers.generator.lr: {loguniform: [1e-4, 5e-3]}`",
            "tune.scheduler",
        )


class Population(Rounds):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder, Proposer())
        self._changeable = changeable(recorder.experiment)

    def _close_round(self, step: int, trials: list[TrialRecord]) -> None:
        recorder = self._recorder
        ranked = sorted(trials, key=self._score, reverse=True)
        count = min(math.ceil(len(ranked) * _REPLACED_SHARE), len(ranked) // 2)
        heirs = {}
        for trial in ranked[len(ranked) - count :]:
            draws = random.Random(f"{recorder.experiment.config.seed}/{step}/{trial.id}")
            parent = ranked[int(draws.random() * count)]
            if self._score(parent) <= self._score(trial):
                continue
            # A copy, since the parent prunes its own. After a crash the same decision is made again.
            checkpoint = (recorder.folder / parent.id / checkpoint_name(step)).read()
            (recorder.folder / trial.id / inherited_name(step)).write(checkpoint)
            changed = {key: each.perturb(parent.params[key], draws) for key, each in self._changeable.items()}
            heirs[trial.id] = Inheritance(
                step=step, parent=parent.id, before=trial.params, params=parent.params | changed
            )
        recorder.close_round(step, heirs=heirs)

    def _score(self, trial: TrialRecord) -> float:
        return merit(trial, self._recorder.record.metric, self._recorder.record.mode)
