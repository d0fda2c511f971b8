"""Early stopping: Ray's schedulers, and the results that they judge by."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ray.tune import schedulers
from ray.tune.schedulers import FIFOScheduler, TrialScheduler

from raysr.config.search import SchedulerConfig
from raysr.errors import InputError
from raysr.experiment import Experiment
from raysr.runs.record import TrialRecord
from raysr.runs.recorder import Recorder, summarise
from raysr.training.checkpoint.files import checkpoint_name
from raysr.training.checkpoint.history import read_history
from raysr.training.reports import Validated

REPLAYED = "replayed"
"""Marks a result of a trial that an earlier command ended."""
# A trial's step in units of the grace period, which for a file in epochs only the workers can tell.
_AGE = "age"
# Far beyond any run, since ASHA would stop a winner that reached it.
_NEVER = 10**9
_NO_CONTROLLER: Any = None
_MOVING_CHECKPOINTS = (
    schedulers.PopulationBasedTraining,
    schedulers.PopulationBasedTrainingReplay,
    schedulers.HyperBandScheduler,
    schedulers.ResourceChangingScheduler,
)


@dataclass(frozen=True)
class _StandIn:
    trial_id: str


class _Median(schedulers.MedianStoppingRule):
    """It may be overruled by a second objective, so it must not count a trial as stopped."""

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        verdict = super().on_trial_result(tune_controller, trial, result)
        self._stopped_trials.discard(trial)
        return str(verdict)


def _build(settings: SchedulerConfig, score: str, mode: str) -> TrialScheduler:
    if settings.type == "median":
        return _Median(_AGE, score, mode, grace_period=1, min_time_slice=math.inf)  # type: ignore[arg-type]
    return schedulers.ASHAScheduler(_AGE, score, mode, max_t=_NEVER, reduction_factor=settings.reduction)


def check_scheduler(scheduler: object) -> None:
    if not isinstance(scheduler, TrialScheduler):
        raise InputError(f"`scheduler` must be one of Ray Tune's, not a {type(scheduler).__name__}")
    if isinstance(scheduler, _MOVING_CHECKPOINTS):
        raise InputError(
            f"{type(scheduler).__name__} pauses trials through Tune's checkpoints, and raysr keeps its own. "
            "Use the override tune.scheduler=pbt for a population, or ASHAScheduler in place of HyperBand."
        )


class EarlyStopper(FIFOScheduler):
    """The file's scheduler, once for each objective: a trial stops when it is poor by all of them."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        config = recorder.experiment.config
        settings = config.tune.scheduler if config.tune and recorder.record.kind == "sweep" else None
        self._schedulers: list[TrialScheduler] = []
        if settings is not None and settings.type in ("asha", "median"):
            self._schedulers = [_build(settings, *each) for each in config.objectives().items()]
        self._reduction = settings.reduction if settings and settings.type == "asha" else None
        self._ages: dict[str, float] = {}

    @property
    def may_stop_trials(self) -> bool:
        return bool(self._schedulers)

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def result(self, trial: Experiment, validated: Validated, steps_per_epoch: float) -> dict[str, Any]:
        """What Tune is told. Without an age, a trial is not judged."""
        result: dict[str, Any] = dict(summarise(validated.scores, validated.step))
        own = trial.in_steps(steps_per_epoch).config
        # Tune's own count would begin anew with each command.
        result["training_iteration"] = math.ceil(validated.step / own.train.validation_interval)
        if not self._schedulers:
            return result
        config = self._recorder.experiment.in_steps(steps_per_epoch).config
        assert config.tune is not None
        settled = config.tune.scheduler.grace is not None or validated.step > own.settled_step()
        if settled and not any(math.isnan(validated.scores[score]) for score in config.objectives()):
            result[_AGE] = validated.step / config.first_judged_step()
        return result

    def stored_results(self, trial: TrialRecord) -> Iterator[dict[str, Any]]:
        if trial.steps_per_epoch:
            experiment = self._recorder.experiment.for_trial(trial.params)
            for report in read_history(self._recorder.folder / trial.id):
                if isinstance(report, Validated):
                    yield self.result(experiment, report, trial.steps_per_epoch)

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        for scheduler in self._schedulers:
            scheduler.on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        if REPLAYED in result or not self._is_news(self._ages.get(trial.trial_id, 0), result.get(_AGE, 0)):
            return self.CONTINUE
        self._ages[trial.trial_id] = result[_AGE]
        verdicts = {each.on_trial_result(tune_controller, trial, result) for each in self._schedulers}
        return self.STOP if verdicts == {self.STOP} else self.CONTINUE

    def _is_news(self, before: float, age: float) -> bool:
        """ASHA would enter a score between two rungs at any lower one that the trial was too young for."""
        if self._reduction is None:
            return age > before
        rungs = (self._reduction**number for number in itertools.count())
        return next(rung for rung in rungs if rung > before) <= age

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict) -> None:
        self.on_trial_result(tune_controller, trial, result)

    def recall_ended(self) -> None:
        """See the trials that earlier commands ended, so that a continued sweep judges alike."""
        for trial in self._recorder.record.trials:
            if self._schedulers and trial.id not in self._recorder.remaining:
                self.on_trial_add(_NO_CONTROLLER, _StandIn(trial.id))
                self.recall(trial.id, _StandIn(trial.id))

    def recall(self, trial_id: str, tune_trial: Any) -> bool:
        """See one trial's stored scores. True if they stop the trial where it was saved."""
        trial, stopped = self._recorder.trial(trial_id), False
        if not self._schedulers or trial is None:
            return False
        for result in self.stored_results(trial):
            verdict = self.on_trial_result(_NO_CONTROLLER, tune_trial, result)
            saved_here = trial.checkpoints.get("latest", "").endswith(checkpoint_name(result["step"]))
            stopped = verdict == self.STOP and saved_here and result["step"] != trial.planned_steps
        return stopped


class UserScheduler(EarlyStopper):
    """A scheduler that the caller made. It sees every result, those of earlier commands' trials too."""

    def __init__(self, recorder: Recorder, guest: TrialScheduler) -> None:
        super().__init__(recorder)
        self._schedulers, self._guest = [], guest

    @property
    def may_stop_trials(self) -> bool:
        return True

    def set_search_properties(self, metric: str | None, mode: str | None, **spec: Any) -> bool:
        if not self._guest.set_search_properties(metric, mode, **spec):  # it has its own, or a part of them
            self._guest.set_search_properties(None if self._guest.metric else metric, None, **spec)
            self._guest.set_search_properties(None, mode, **spec)
        return True

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._guest.on_trial_add(tune_controller, trial)

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        self._guest.on_trial_error(tune_controller, trial)

    def on_trial_remove(self, tune_controller: Any, trial: Any) -> None:
        self._guest.on_trial_remove(tune_controller, trial)

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict) -> None:
        if "step" in result:
            self._guest.on_trial_complete(tune_controller, trial, result)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        verdict = self._guest.on_trial_result(tune_controller, trial, result)
        if verdict not in (self.CONTINUE, self.STOP):
            self._recorder.notice("the scheduler asked to pause a trial. raysr cannot, so the trial goes on.")
        return self.STOP if verdict == self.STOP and REPLAYED not in result else self.CONTINUE
