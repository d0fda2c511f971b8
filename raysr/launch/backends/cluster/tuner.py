"""An experiment as a `ray.tune.Tuner`."""

import tempfile
import uuid
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field, replace
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import TrialScheduler
from ray.tune.search import Searcher

from raysr.config.parts import paths_in
from raysr.config.search import TuneConfig
from raysr.errors import InputError
from raysr.experiment.load import Experiment
from raysr.launch.backends.cluster import session
from raysr.launch.backends.cluster.early_stopping import EarlyStopper, UserScheduler, check_scheduler
from raysr.launch.backends.cluster.errands import use_workers_for_data
from raysr.launch.backends.cluster.node_checks import marked, survey_nodes
from raysr.launch.backends.cluster.queues import MessageQueues
from raysr.launch.backends.cluster.ray_search import SearcherProposer
from raysr.launch.backends.cluster.result_grid import RankedGrid
from raysr.launch.backends.cluster.room import ClusterRoom, usable_nodes
from raysr.launch.backends.cluster.trial_proxy import TRIAL_KEY, TrialProxy
from raysr.launch.backends.cluster.tune_adapter import TuneCallback, TuneSearcher
from raysr.launch.backends.cluster.worker_pool import WorkerPool, pickled_definitions
from raysr.launch.driver import Driver
from raysr.launch.run import RunOptions, open_driver
from raysr.records.result import RunRecord, TrialRecord
from raysr.sweep import events as ev
from raysr.sweep.plan import representative_trials
from raysr.sweep.resources import Capacity, capacity_for, places
from raysr.sweep.state import Sweep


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
            if settings.scheduler.in_rounds:
                raise InputError(
                    f"tune.scheduler={settings.scheduler.type} takes no searcher or scheduler of Ray's"
                )

    def recorded_in(self, experiment: Experiment) -> Experiment:
        """The experiment with `external` for each part that replaces the file's."""
        given = {"tune.search": self.searcher, "tune.scheduler": self.scheduler}
        changes = {key: "external" for key, part in given.items() if part is not None}
        return experiment.with_overrides(changes) if changes else experiment

    def check_given(self, settings: TuneConfig) -> None:
        for key, argument, missing in (
            ("search", "search_alg", settings.search == "external" and self.searcher is None),
            ("scheduler", "scheduler", settings.scheduler.type == "external" and self.scheduler is None),
        ):
            if missing:
                raise InputError(
                    f"is `external`. Give `{argument}` to raysr.build_tuner, or name a built-in one.",
                    key=f"tune.{key}",
                )


class _Silent(tune.ProgressReporter):
    """A reporter that prints nothing. Tune's own clears a notebook's cell, even with nothing to say."""

    def should_report(self, trials: list[Trial], done: bool = False) -> bool:
        return False


def _name_of(trial: Trial) -> str:
    return str(trial.config[TRIAL_KEY])


def _folder_of(trial: Trial) -> str:
    return f"{_name_of(trial)}-{trial.trial_id}"  # in rounds, a trial comes once for each


class ExperimentTuner(tune.Tuner):
    """A Tuner whose `fit()` also takes the run folder, starts Ray if need be, and keeps the records."""

    def __init__(
        self, options: RunOptions, parts: RayParts | None = None, connection: session.Connection | None = None
    ) -> None:
        """With a `connection`, Ray may be half started, and is left alone until `run`."""
        self._connection = connection
        self._parts = parts or RayParts()
        self._parts.check(options.experiment)
        self._options = replace(options, experiment=self._parts.recorded_in(options.experiment))
        if options.sweep and (settings := options.experiment.config.tune) is not None:
            with options.experiment.locating_errors():
                self._parts.check_given(settings)
        pickled_definitions(options.experiment)
        self._scratch = tempfile.TemporaryDirectory(prefix="raysr-", ignore_cleanup_errors=True)
        if connection is None:
            # How many trials fit, and which remain, is known only in `fit`, which sets the Tuner up again.
            super().__init__(TrialProxy, run_config=self._run_config([]))

    def fit(self) -> tune.ResultGrid:
        """Every trial of the sweep: those that earlier calls ended are replayed from the run folder."""
        self._options.stop.signal = None  # an interrupted Tuner can be fitted again
        connection = session.Connection(self._options.address)
        with self._open_driver(connection) as driver, connection.ready():
            sweep, callbacks = driver.sweep, self._parts.callbacks
            ended = [trial for trial in sweep.record.included if trial.id not in sweep.remaining]
            if sweep.tune.scheduler.in_rounds and sweep.remaining:
                # To Tune each round is a trial, so the grid is made afterwards, from replays alone.
                self._fit(driver, callbacks, [])
                ended, callbacks = sweep.record.included, ()
            unranked = self._fit(driver, callbacks, ended)
        grid = RankedGrid(unranked, sweep.record)
        grid.raysr_scratch = self._scratch  # type: ignore[attr-defined]  # the grid reads from there
        return grid

    def run(self) -> RunRecord:
        """As `fit`, but without replays, and without starting Ray if nothing remains."""
        connection = self._connection or session.Connection(self._options.address)
        with self._open_driver(connection) as driver:
            if driver.sweep.remaining:
                with connection.ready():
                    self._fit(driver, (), [])
        return driver.sweep.record

    def _open_driver(self, connection: session.Connection) -> AbstractContextManager[Driver]:
        self._embedded = connection.is_embedded
        use_workers_for_data(self._options, embedded=self._embedded)
        return open_driver(self._options, data_is_here=self._embedded)

    def _run_config(self, callbacks: list[tune.Callback]) -> tune.RunConfig:
        return tune.RunConfig(
            name=f"tune-{uuid.uuid4().hex[:8]}",
            storage_path=self._scratch.name,
            verbose=0,
            progress_reporter=_Silent(),
            callbacks=callbacks,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        )

    def _fit(
        self, driver: Driver, callbacks: Sequence[tune.Callback], replays: list[TrialRecord]
    ) -> tune.ResultGrid:
        sweep, record, parts = driver.sweep, driver.sweep.record, self._parts
        if parts.searcher is not None and sweep.remaining:
            sweep.proposer = SearcherProposer(parts.searcher, record, sweep.tune, parts.space)
        stopper = EarlyStopper(sweep.tune.scheduler, sweep.experiment.config.objectives())
        if parts.scheduler is not None:
            stopper = UserScheduler(parts.scheduler)
        capacity = _capacity(sweep, embedded=self._embedded)
        with marked(driver.folder) as marker, closing(MessageQueues.start()) as queues:
            if not sweep.exhausted and not self._embedded:
                _check_nodes(sweep, marker, capacity)
            pool = WorkerPool(
                driver, queues, scratch=self._scratch.name, marker=None if self._embedded else marker
            )
            searcher = TuneSearcher(driver, queues, capacity.trials, replays)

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
                reuse_actors=True,
                trial_name_creator=_name_of,
                trial_dirname_creator=_folder_of,
            )
            run_config = self._run_config([TuneCallback(driver, stopper), *callbacks])
            super().__init__(TrialProxy, tune_config=tune_config, run_config=run_config)
            with self._options.stop.catching_signals(patient=True), pool.serving():
                if not sweep.exhausted:
                    # A trial waits at a target too, so that its last weights are those that reached it.
                    driver.send(ev.Start(capacity, stopper.stops_trials or sweep.tune.target is not None))
                results = super().fit()
                if not sweep.exhausted or sweep.held_by_tune:  # a callback or SIGUSR1 has ended Tune early
                    driver.send(ev.Stop())
        return results


def _capacity(sweep: Sweep, *, embedded: bool) -> Capacity:
    resources = sweep.experiment.config.resources
    nodes = usable_nodes(sweep.experiment, embedded=embedded)
    capacity = capacity_for(sweep.experiment, sweep.remaining, sweep.record.planned_trials, nodes)
    if not resources.is_range:
        return capacity
    worker = capacity.allocation(resources)
    return replace(
        capacity, room=ClusterRoom().count(worker), most_room=places(nodes, worker.cpus, worker.gpus)
    )


def _check_nodes(sweep: Sweep, marker: bytes, capacity: Capacity) -> None:
    trials = [
        sweep.experiment.for_trial(params) for params in representative_trials(sweep.remaining).values()
    ]
    paths = {path: key for trial in trials for key, path in paths_in(trial.config)}
    survey_nodes(sweep.experiment.run_folder, marker, paths, capacity.allocation(trials[0].config.resources))
