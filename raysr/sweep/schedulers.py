"""What schedulers judge a trial by, and the two that work in rounds: `halving` and `pbt`.

In rounds, all trials reach a step and only then are they compared. Each decision is a function of the seed
and the stored scores, so an interrupted sweep ends as an unbroken one does. Ray's own schedulers of this kind
keep their state in pickles and their checkpoints in Tune's folder, so they could not resume.
"""

import itertools
import math
import random
from typing import Any

from raysr.config.composition import under_any
from raysr.config.domains import Domain
from raysr.config.fields import sections_in
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.networks.catalog import NetworkConfig
from raysr.records.reports import Validated
from raysr.records.result import RunRecord
from raysr.records.scores import Mode
from raysr.records.trial import Inheritance, TrialRecord, summarise
from raysr.sweep.plan import Plan, plan_trials

AGE = "age"
"""The key of a result's step in units of the grace period. A result without it is not judged."""
_ANY_SAMPLES = 9973  # to compare steps that are given in epochs, before the data's size is known
_TRIALS_CHECKED = 64
_REPLACED_SHARE = 0.25


class TrialResults:
    """Turns one trial's validations into the results that Tune's schedulers and searchers see."""

    def __init__(self, sweep: Experiment, trial: Experiment, steps_per_epoch: float) -> None:
        self.experiment = trial.in_steps(steps_per_epoch)
        self._grace: int | None = None
        tune = sweep.config.tune
        if tune is not None and tune.scheduler.type in ("asha", "median"):
            self._grace = sweep.in_steps(steps_per_epoch).config.first_judged_step()
            warm_up = 0 if tune.scheduler.grace else self.experiment.config.warmed_up_step()
            self._spared_until = max(warm_up, self.experiment.config.judged_from() - 1)
            self._objectives = sweep.config.objectives()

    def of(self, validated: Validated) -> dict[str, Any]:
        step, scores = validated.step, validated.scores
        result: dict[str, Any] = dict(summarise(scores, step))
        # Tune's own count would start again with each command.
        result["training_iteration"] = math.ceil(step / self.experiment.config.train.validation_interval)
        if (
            self._grace
            and step > self._spared_until
            and not any(math.isnan(scores[s]) for s in self._objectives)
        ):
            result[AGE] = step / self._grace
        return result


def round_steps(trial: Experiment) -> tuple[int, ...]:
    """The steps at which a trial is compared with the others, and its last."""
    return (*trial.config.round_ends(), trial.config.train.total_steps)


def rounds_in_any_epoch(trial: Experiment) -> tuple[int, ...]:
    """Its `round_steps` before the data's size is known. They serve only to be compared with another's."""
    return round_steps(trial.in_steps(_ANY_SAMPLES / trial.config.train.batch_size))


def checked_plan(experiment: Experiment, *, sweep: bool) -> Plan:
    """The run's trials. A sweep in rounds that could not work is refused."""
    tune, plan = experiment.config.tune, plan_trials(experiment, sweep=sweep)
    if not sweep or tune is None or not tune.scheduler.in_rounds:
        return plan
    trials = map(experiment.for_trial, itertools.islice(plan.values(), _TRIALS_CHECKED))
    rounds = set(map(rounds_in_any_epoch, trials))
    if len(rounds) > 1:
        problem = (
            "this scheduler needs all trials to meet at the same steps. Sweep neither the run's length nor "
            "`train.validate_every` (nor, in epochs, the batch), and if a warm-up or an `after` is "
            "swept, set `grace` past the latest."
        )
    elif len(rounds.pop()) == 1 and "epoch" not in str(experiment.written_values["train"]):
        problem = "no validation lies between `grace` and the last step, so it would never act"
    elif tune.scheduler.type == "pbt" and (len(plan) < 2 or not _changeable(experiment)):
        problem = (
            "pbt needs at least two trials, and a value that can change in mid-run, such as "
            "`optimizers.generator.lr: {loguniform: [1e-4, 5e-3]}`"
        )
    else:
        return plan
    raise experiment.locate(InputError(problem, "tune.scheduler"))


def check_external(experiment: Experiment, *, searcher: bool = False, scheduler: bool = False) -> None:
    """Refuse a sweep whose file leaves its searcher or scheduler to a caller who has not brought it."""
    for name, stage in experiment.experiments.items():
        if (tune := stage.config.tune) is None:
            continue
        message = "is `external`. Give `{}` to raysr.build_tuner, or name a built-in one."
        with experiment.naming_stage(name), stage.locating_errors():
            if tune.search == "external" and not searcher:
                raise InputError(message.format("search_alg"), "tune.search")
            if tune.scheduler.type == "external" and not scheduler:
                raise InputError(message.format("scheduler"), "tune.scheduler")


def unequal_rounds(steps: dict[tuple[int, ...], str]) -> InputError:
    """The error for two trials' `round_steps`. Only their workers can tell that their data differ in size."""
    first, second = (", ".join(map(str, each)) for each in steps)
    one, other = steps.values()
    return InputError(
        f"this scheduler needs all trials to meet at the same steps. {one} would be compared at steps "
        f"{first}, but {other} at {second}, as their epochs differ in length. Give durations in steps, or "
        "use tune.scheduler=asha.",
        "tune.scheduler",
    )


def halving_losers(record: RunRecord, trials: list[TrialRecord], reduction: float) -> list[TrialRecord]:
    """Successive halving: the trials that are not among the best by any objective."""
    count, kept = math.ceil(len(trials) / reduction), set[str]()
    for score, mode in (record.objectives or {record.metric: record.mode}).items():
        merits = {trial.id: _merit(trial, score, mode) for trial in trials}
        kept.update(sorted(merits, key=merits.__getitem__, reverse=True)[:count])
    return [trial for trial in trials if trial.id not in kept]


def takeovers(experiment: Experiment, record: RunRecord, trials: list[TrialRecord]) -> dict[str, Inheritance]:
    """Population-based training: the worst trials go on from the best ones, with varied values."""
    merits = {trial.id: _merit(trial, record.metric, record.mode) for trial in trials}
    ranked = sorted(trials, key=lambda trial: merits[trial.id], reverse=True)
    count = min(math.ceil(len(ranked) * _REPLACED_SHARE), len(ranked) // 2)
    changeable, chosen = _changeable(experiment), {}
    for trial in ranked[len(ranked) - count :]:
        draws = random.Random(f"{experiment.config.seed}/{trial.steps}/{trial.id}")
        parent = ranked[int(draws.random() * count)]
        if merits[parent.id] > merits[trial.id]:
            varied = {key: domain.perturb(parent.params[key], draws) for key, domain in changeable.items()}
            chosen[trial.id] = Inheritance(
                step=trial.steps, parent=parent.id, before=trial.params, params=parent.params | varied
            )
    return chosen


def _merit(trial: TrialRecord, score: str, mode: Mode) -> float:
    """The trial's latest score, signed so that higher is better."""
    value = (trial.last or {}).get(score)
    return -math.inf if value is None or math.isnan(value) else value if mode == "max" else -value


def _changeable(experiment: Experiment) -> dict[str, Domain]:
    """The swept keys that can change in mid-run: fractions outside networks. Others are only inherited."""
    config = experiment.config
    fixed = [key for key, section in sections_in(config) if isinstance(section, NetworkConfig)]
    space = config.tune.space if config.tune else {}
    return {
        key: domain for key, domain in space.items() if domain.is_continuous and not under_any(key, fixed)
    }
