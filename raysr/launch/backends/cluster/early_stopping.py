"""Early stopping by Ray Tune's schedulers."""

import itertools
import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ray.tune import schedulers
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler

from raysr.config.search import SchedulerConfig
from raysr.errors import InputError
from raysr.launch.backends.cluster import ray_internals
from raysr.launch.backends.cluster.trial_proxy import TrialProxies
from raysr.launch.driver import Driver
from raysr.records.scores import Mode
from raysr.sweep.schedulers import AGE

log = logging.getLogger(__name__)

REPLAYED = "replayed"
"""Marks a result of a trial that an earlier command ended."""
# Far beyond any run, since ASHA would stop a winner that reached it.
_NEVER = 10**9
_NO_CONTROLLER: Any = None
_WAITING = (Trial.PENDING, Trial.PAUSED)
_MOVING_CHECKPOINTS = (
    schedulers.PopulationBasedTraining,
    schedulers.PopulationBasedTrainingReplay,
    schedulers.HyperBandScheduler,
    schedulers.ResourceChangingScheduler,
)


@dataclass(frozen=True)
class NamedTrial:
    """A trial that Tune does not have: one that an earlier command ended, or one that runs without Tune."""

    trial_id: str


class _Median(schedulers.MedianStoppingRule):
    """The median rule, which goes on judging a trial that a second objective has kept from being stopped."""

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        verdict = super().on_trial_result(tune_controller, trial, result)
        ray_internals.forget_stop(self, trial)
        return str(verdict)


def _build(settings: SchedulerConfig, score: str, mode: str) -> TrialScheduler:
    if settings.type == "median":
        return _Median(AGE, score, mode, grace_period=1, min_time_slice=math.inf)  # type: ignore[arg-type]
    return schedulers.ASHAScheduler(AGE, score, mode, max_t=_NEVER, reduction_factor=settings.reduction)


def check_scheduler(scheduler: object) -> None:
    if not isinstance(scheduler, TrialScheduler):
        raise InputError(f"`scheduler` must be one of Ray Tune's, not a {type(scheduler).__name__}")
    if isinstance(scheduler, _MOVING_CHECKPOINTS):
        raise InputError(
            f"{type(scheduler).__name__} pauses trials through Tune's checkpoints, and raysr keeps its own. "
            "Use the override tune.scheduler=pbt for a population, or ASHAScheduler in place of HyperBand."
        )


class EarlyStopper(FIFOScheduler):
    """Runs the file's `asha` or `median` once for each objective, and stops a trial that is poor by all."""

    def __init__(self, settings: SchedulerConfig, objectives: dict[str, Mode]) -> None:
        super().__init__()
        self.stops_trials = settings.type in ("asha", "median")
        self._schedulers = [_build(settings, *each) for each in objectives.items() if self.stops_trials]
        self._reduction = settings.reduction if settings.type == "asha" else None
        self._ages: dict[str, float] = {}
        self.proxies: TrialProxies | None = None
        """What Tune is to run its trials on. It shows its controller to a scheduler alone."""

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune's snapshots are never read

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """Tune asks this at each event, before it starts any trial. Its own answer walks all trials."""
        ray_internals.replace_actor_manager(tune_controller, self.proxies)
        waiting = (trial for trial in tune_controller.get_live_trials() if trial.status in _WAITING)
        return next(waiting, None)

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        for scheduler in self._schedulers:
            scheduler.on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        if REPLAYED in result or not self._is_due(self._ages.get(trial.trial_id, 0), result.get(AGE, 0)):
            return self.CONTINUE
        self._ages[trial.trial_id] = result[AGE]
        verdicts = {each.on_trial_result(tune_controller, trial, result) for each in self._schedulers}
        return self.STOP if verdicts == {self.STOP} else self.CONTINUE

    def _is_due(self, before: float, age: float) -> bool:
        """Without this, ASHA would enter a score between two rungs at a lower one that the trial skipped."""
        if self._reduction is None:
            return age > before
        rungs = (self._reduction**number for number in itertools.count())
        return next(rung for rung in rungs if rung > before) <= age

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict) -> None:
        self.on_trial_result(tune_controller, trial, result)

    def recall(self, trial: Any, results: Iterable[dict[str, Any]]) -> int | None:
        """See the results that earlier commands stored. Gives the last one's step if it stops the trial."""
        stopped_at = None
        if isinstance(trial, NamedTrial):
            EarlyStopper.on_trial_add(self, _NO_CONTROLLER, trial)
        if not self._schedulers:
            return None
        for result in results:
            verdict = self.on_trial_result(_NO_CONTROLLER, trial, result)
            stopped_at = result["step"] if verdict == self.STOP else None
        return stopped_at

    def recall_by_name(self, name: str, driver: Driver) -> int | None:
        record = driver.sweep.trials.get(name)
        return self.recall(NamedTrial(name), driver.stored_results(record) if record else ())

    def recall_ended(self, driver: Driver) -> None:
        for trial in driver.sweep.record.included:
            if trial.id not in driver.sweep.remaining:
                self.recall_by_name(trial.id, driver)

    def stops(self, name: str, result: dict[str, Any]) -> bool:
        return self.on_trial_result(_NO_CONTROLLER, NamedTrial(name), result) == self.STOP


class UserScheduler(EarlyStopper):
    """A scheduler given to `build_tuner`. It sees every result, those of earlier commands' trials too."""

    def __init__(self, scheduler: TrialScheduler) -> None:
        super().__init__(SchedulerConfig(type="none"), {})
        self.stops_trials, self._scheduler = True, scheduler

    def set_search_properties(self, metric: str | None, mode: str | None, **spec: Any) -> bool:
        if not self._scheduler.set_search_properties(
            metric, mode, **spec
        ):  # it has its own, or a part of them
            self._scheduler.set_search_properties(None if self._scheduler.metric else metric, None, **spec)
            self._scheduler.set_search_properties(None, mode, **spec)
        return True

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._scheduler.on_trial_add(tune_controller, trial)

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        self._scheduler.on_trial_error(tune_controller, trial)

    def on_trial_remove(self, tune_controller: Any, trial: Any) -> None:
        self._scheduler.on_trial_remove(tune_controller, trial)

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict) -> None:
        if "step" in result:
            self._scheduler.on_trial_complete(tune_controller, trial, result)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        verdict = self._scheduler.on_trial_result(tune_controller, trial, result)
        if verdict not in (self.CONTINUE, self.STOP):
            log.warning("the scheduler asked to pause a trial. raysr cannot, so the trial goes on.")
        return self.STOP if verdict == self.STOP and REPLAYED not in result else self.CONTINUE
