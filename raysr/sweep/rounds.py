"""Sweeps in rounds: all trials reach a step, and only then are they compared.

Each decision is a function of the seed and the stored scores, so an interrupted sweep ends as an unbroken
one does. Between rounds a trial holds no workers, and stays `running`.
"""

import math
from abc import ABC, abstractmethod

from raysr.errors import InputError
from raysr.experiment import Experiment
from raysr.runs.plan import Plan
from raysr.runs.record import Mode, TrialRecord
from raysr.sweep.search import Search

_ANY_SAMPLES = 9973  # to compare steps that are given in epochs, before the data's size is known
_TRIALS_CHECKED = 64


def _meetings(trial: Experiment) -> tuple[int, ...]:
    return (*trial.config.round_ends(), trial.config.train.total_steps)


def check_rounds(experiment: Experiment, plan: Plan) -> None:
    trials = (experiment.for_trial(params) for params in list(plan.values())[:_TRIALS_CHECKED])
    rounds = {_meetings(trial.in_steps(_ANY_SAMPLES / trial.config.train.batch_size)) for trial in trials}
    if len(rounds) > 1:
        raise InputError(
            "this scheduler needs all trials to meet at the same steps. Sweep neither the run's length nor "
            "`train.validate_every` (nor, in epochs, the batch), and set `grace` if a warm-up or an "
            "`after` is swept.",
            "tune.scheduler",
        )
    if len(rounds.pop()) == 1 and "epoch" not in str(experiment.written_values["train"]):
        raise InputError(
            "no validation lies between `grace` and the last step, so it would never act", "tune.scheduler"
        )


def merit(trial: TrialRecord, score: str, mode: Mode) -> float:
    """Of its latest validation; higher is better."""
    value = (trial.last or {}).get(score)
    return -math.inf if value is None or math.isnan(value) else value if mode == "max" else -value


class Rounds(Search, ABC):
    in_rounds = True
    _first: tuple[str, tuple[int, ...]] | None = None

    def see_start(self, trial: str, experiment: Experiment) -> None:
        """`check_rounds` cannot know that swept training sets differ in size."""
        steps = _meetings(experiment)
        first, agreed = self._first = self._first or (trial, steps)
        if steps != agreed:
            error = InputError(
                f"this scheduler needs all trials to meet at the same steps. {first} would be compared at "
                f"steps {', '.join(map(str, agreed))}, but {trial} at {', '.join(map(str, steps))}, as their "
                "epochs differ in length. Give durations in steps, or use tune.scheduler=asha.",
                "tune.scheduler",
            )
            self._recorder.input_error = self._recorder.experiment.locate(error)

    def _members(self) -> list[TrialRecord]:
        return [trial for trial in list(self._recorder.record.trials) if trial.status == "running"]

    @property
    def upcoming(self) -> int:
        return super().upcoming + len(self._members())

    @property
    def exhausted(self) -> bool:
        return not self._queue and not self._running and not self._members()

    def take(self) -> str | None:
        if not self._queue and not self._running and (members := self._members()):
            step = max(trial.steps for trial in members)
            self._close_round(step, [trial for trial in members if trial.steps == step])
            self._queue.extend(trial.id for trial in self._members())
        return super().take()

    @abstractmethod
    def _close_round(self, step: int, trials: list[TrialRecord]) -> None: ...


class Halving(Rounds):
    """ASHA must let the first trials and each new leader run on. This has seen them all when it decides."""

    def _close_round(self, step: int, trials: list[TrialRecord]) -> None:
        record, tune = self._recorder.record, self._recorder.experiment.config.tune
        assert tune is not None
        count, kept = math.ceil(len(trials) / tune.scheduler.reduction), set()
        for score, mode in (record.objectives or {record.metric: record.mode}).items():
            merits = {trial.id: merit(trial, score, mode) for trial in trials}
            kept.update(sorted(merits, key=merits.__getitem__, reverse=True)[:count])
        self._recorder.close_round(step, stopped=[trial.id for trial in trials if trial.id not in kept])
