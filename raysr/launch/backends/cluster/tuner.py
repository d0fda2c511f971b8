"""Running a driver's trials through `ray.tune.Tuner`."""

import tempfile
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import TrialScheduler
from ray.tune.search import Searcher

from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.launch.backends.cluster.early_stopping import EarlyStopper, UserScheduler, check_scheduler
from raysr.launch.backends.cluster.ray_search import SearcherProposer
from raysr.launch.backends.cluster.trial_proxy import TRIAL_KEY, TrialProxies, TrialProxy
from raysr.launch.backends.cluster.tune_adapter import TuneCallback, TuneSearcher
from raysr.launch.backends.cluster.worker_pool import open_pool
from raysr.launch.driver import Driver
from raysr.records.trial import TrialRecord
from raysr.sweep import events as ev
from raysr.system.variables import temporary_variables


@dataclass(frozen=True)
class RayParts:
    """Objects of Ray Tune's that a caller brings, in place of what the file names."""

    space: Mapping[str, Any] = field(default_factory=dict)
    searcher: Searcher | None = None
    scheduler: TrialScheduler | None = None
    callbacks: Sequence[tune.Callback] = ()

    def check(self, experiment: Experiment) -> None:
        settings = experiment.config.tune
        if self.searcher is not None and not isinstance(self.searcher, Searcher):
            raise InputError(
                f"`search_alg` must be a Ray Tune Searcher, not a {type(self.searcher).__name__}"
            )
        if self.scheduler is not None:
            check_scheduler(self.scheduler)
        if self.searcher is not None or self.scheduler is not None:
            if settings is None:
                raise InputError("there is nothing to search. Give `param_space`, or a file with `tune:`.")
            # A default scheduler gives way to them.
            if settings.scheduler.pauses and "scheduler" in settings.model_fields_set:
                raise InputError(
                    f"tune.scheduler={settings.scheduler.type} takes no searcher or scheduler of Ray's"
                )

    def recorded_in(self, experiment: Experiment) -> Experiment:
        """The experiment with `external` for each part that replaces the file's."""
        given = {"tune.search": self.searcher, "tune.scheduler": self.scheduler}
        changes = {key: "external" for key, part in given.items() if part is not None}
        return experiment.with_overrides(changes) if changes else experiment


class _Silent(tune.ProgressReporter):
    """A reporter that prints nothing. Tune's own clears a notebook's cell, even with nothing to say."""

    def should_report(self, trials: list[Trial], done: bool = False) -> bool:
        return False


def _name_of(trial: Trial) -> str:
    return str(trial.config[TRIAL_KEY])


def _folder_of(trial: Trial) -> str:
    return f"{_name_of(trial)}-{trial.trial_id}"  # a trial comes again after each pause


class SweepTuner(tune.Tuner):
    """A Tuner for the trials of a driver. Only `run` knows how many fit, so it sets the Tuner up."""

    gives_grid = False
    """Whether somebody reads the `ResultGrid`, for which Tune writes files of its own."""

    def __init__(self, parts: RayParts | None = None) -> None:
        self._parts = parts or RayParts()
        self._scratch = tempfile.TemporaryDirectory(prefix="raysr-", ignore_cleanup_errors=True)

    def _run_config(self, callbacks: list[tune.Callback]) -> tune.RunConfig:
        return tune.RunConfig(
            name=f"tune-{uuid.uuid4().hex[:8]}",
            storage_path=self._scratch.name,
            verbose=0,
            progress_reporter=_Silent(),
            callbacks=callbacks,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        )

    def _variables(self) -> dict[str, str]:
        return {
            "RAY_CHDIR_TO_TRIAL_DIR": "0",  # a proxy would move the driver
            "TUNE_ORIG_WORKING_DIR": str(Path.cwd()),  # a proxy would set it for good
            "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # nobody reads the snapshots, and each one holds all trials
        } | ({} if self.gives_grid else {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1"})

    def run(
        self,
        driver: Driver,
        callbacks: Sequence[tune.Callback] = (),
        replays: Sequence[TrialRecord] = (),
        *,
        embedded: bool,
    ) -> tune.ResultGrid:
        sweep, record, parts = driver.sweep, driver.sweep.record, self._parts
        if parts.searcher is not None and sweep.remaining:
            sweep.proposer = SearcherProposer(parts.searcher, record, sweep.tune, parts.space)
        stopper = EarlyStopper(sweep.tune.scheduler, sweep.experiment.config.objectives())
        if parts.scheduler is not None:
            stopper = UserScheduler(parts.scheduler)
        stopper.proxies = proxies = TrialProxies(lambda trial: driver.send(ev.Advance(trial)))
        with open_pool(driver, embedded=embedded) as pool:
            searcher = TuneSearcher(driver, proxies, pool.capacity.trials, replays)

            def perform(action: ev.Action) -> ev.Event | None:
                if not isinstance(action, ev.AddTrial | ev.NoMoreTrials | ev.SendResult):
                    return pool.perform(action)
                searcher.perform(action)
                return None

            driver.engine = perform
            tune_config = tune.TuneConfig(
                metric=record.metric,
                mode=record.mode,
                search_alg=searcher,
                scheduler=stopper,
                num_samples=-1,
                reuse_actors=False,
                trial_name_creator=_name_of,
                trial_dirname_creator=_folder_of,
            )
            run_config = self._run_config([TuneCallback(driver, stopper, pool.check_connection), *callbacks])
            tune.Tuner.__init__(self, TrialProxy, tune_config=tune_config, run_config=run_config)
            if not sweep.exhausted:
                driver.send(ev.Start(pool.capacity, stopper.stops_trials))
            with temporary_variables(self._variables()):
                results = tune.Tuner.fit(self)
            if not sweep.exhausted or sweep.dispatched:  # a callback or SIGUSR1 has ended Tune early
                driver.send(ev.Stop())
        return results
