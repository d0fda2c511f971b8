"""An experiment as a `ray.tune.Tuner`."""

import functools
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import TrialScheduler
from ray.tune.search import Searcher

from raysr.cluster import session
from raysr.cluster.early_stopping import EarlyStopper, UserScheduler, check_scheduler
from raysr.cluster.node_checks import marked, paths_in, survey_nodes
from raysr.cluster.queues import MessageQueues
from raysr.cluster.ray_search import SearcherProposer
from raysr.cluster.supervisor import Supervisor, pickled_definitions
from raysr.cluster.trial_proxy import TRIAL_KEY, TrialProxy
from raysr.cluster.tune_adapter import Hooks, TuneSearcher
from raysr.cluster.worker_pool import WorkerPool
from raysr.config.sections import ResourcesConfig
from raysr.errors import InputError
from raysr.experiment import Experiment
from raysr.launch.run import RunOptions, recording
from raysr.runs.plan import representative_trials
from raysr.runs.record import RunRecord
from raysr.runs.recorder import Recorder
from raysr.sweep.population import Population
from raysr.sweep.resources import Allocation, allocate
from raysr.sweep.rounds import Halving
from raysr.sweep.search import Proposer, Search


@dataclass(frozen=True)
class RayParts:
    """Objects of Ray Tune's that a caller brings, in place of what the file names."""

    space: Mapping[str, Any] = field(default_factory=dict)
    searcher: Searcher | None = None
    scheduler: TrialScheduler | None = None
    callbacks: Sequence[tune.Callback] = ()

    def check(self, launch: RunOptions) -> None:
        settings = launch.experiment.config.tune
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


class _Silent(tune.ProgressReporter):
    """Tune's own clears a notebook's cell, even with nothing to say."""

    def should_report(self, trials: list[Trial], done: bool = False) -> bool:
        return False


def _name_of(trial: Trial) -> str:
    return str(trial.config[TRIAL_KEY])


def _folder_of(trial: Trial) -> str:
    return f"{_name_of(trial)}-{trial.trial_id}"  # in rounds, a trial comes once for each


class ExperimentTuner(tune.Tuner):
    """`fit()` also takes the run folder, starts Ray if need be, and keeps MLflow and `result.json`."""

    def __init__(self, launch: RunOptions, parts: RayParts | None = None) -> None:
        self._launch = launch
        self._parts = parts or RayParts()
        self._parts.check(launch)
        pickled_definitions(launch.experiment)
        self._scratch = tempfile.TemporaryDirectory(prefix="raysr-", ignore_cleanup_errors=True)
        # How many trials fit, and which remain, is known only in `fit`, which sets the Tuner up again.
        super().__init__(TrialProxy, run_config=self._run_config([]))

    def fit(self) -> tune.ResultGrid:
        """Every trial of the sweep: those that earlier calls ended are replayed from the run folder."""
        self._launch.stop.signal = None  # an interrupted Tuner can be fitted again
        settings, callbacks = self._launch.experiment.config.tune, self._parts.callbacks
        in_rounds = settings is not None and settings.scheduler.in_rounds
        with self._recording() as recorder, session.connected(self._launch.address):
            if in_rounds and recorder.remaining:  # to Tune each round is a trial, so its grid is made after
                self._fit(recorder, callbacks, replay=False)
                recorder.remaining, callbacks = {}, ()
            return self._fit(recorder, callbacks, replay=True)

    def run(self) -> RunRecord:
        with self._recording() as recorder:
            if recorder.remaining:
                with session.connected(self._launch.address):
                    self._fit(recorder, (), replay=False)
        return recorder.record

    def _recording(self) -> AbstractContextManager[Recorder]:
        self._embedded = session.is_embedded(self._launch.address)
        self._ray_stays = ray.is_initialized()
        return recording(self._launch, data_is_here=self._embedded)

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
        self, recorder: Recorder, callbacks: Sequence[tune.Callback], *, replay: bool
    ) -> tune.ResultGrid:
        launch, record, parts = self._launch, recorder.record, self._parts
        search = _search(recorder, parts)
        judge = (
            EarlyStopper(recorder) if parts.scheduler is None else UserScheduler(recorder, parts.scheduler)
        )
        with ExitStack() as stack:
            marker = stack.enter_context(marked(recorder.folder))
            allocation_of, concurrency = _share_out(recorder)
            if recorder.remaining and not self._embedded:
                _survey(recorder, marker, allocation_of)
            queues = MessageQueues.start()
            stack.callback(queues.close)
            resources = launch.experiment.config.resources
            pool = WorkerPool(
                queues, resources, size=concurrency, scratch=self._scratch.name, say=recorder.notice
            )
            if not self._ray_stays:  # else they end by themselves, and give back what they reserved
                stack.callback(pool.kill)
            supervisor = Supervisor(
                launch,
                recorder,
                queues,
                pool,
                search=search,
                judge=judge,
                allocation_of=allocation_of,
                marker=None if self._embedded else marker,
            )
            tune_config = tune.TuneConfig(
                metric=record.metric,
                mode=record.mode,
                search_alg=TuneSearcher(
                    recorder, search, supervisor, queues, judge, concurrency, replay=replay
                ),
                scheduler=judge,
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=_name_of,
                trial_dirname_creator=_folder_of,
            )
            run_config = self._run_config([Hooks(queues, judge, recorder), *callbacks])
            super().__init__(TrialProxy, tune_config=tune_config, run_config=run_config)
            with launch.stop.catching_signals(patient=True), _supervised(supervisor, concurrency):
                results = super().fit()
        results._scratch = self._scratch  # type: ignore[attr-defined]  # it reads from there
        return results


@contextmanager
def _supervised(supervisor: Supervisor, crews: int) -> Iterator[None]:
    supervisor.start(crews)
    forced = False
    try:
        yield
    except KeyboardInterrupt:
        forced = True
        raise
    finally:
        supervisor.finish(wait=not forced)


def _search(recorder: Recorder, parts: RayParts) -> Search:
    config = recorder.experiment.config
    settings = config.tune if recorder.record.kind == "sweep" else None
    if settings is None or not recorder.remaining:
        return Search(recorder, Proposer())
    if settings.scheduler.type == "pbt":
        return Population(recorder)
    proposer = Proposer()
    if parts.searcher is not None:
        proposer = SearcherProposer(parts.searcher, recorder, parts.space)
    elif settings.search == "optuna":
        from raysr.sweep.optuna_search import OptunaProposer

        proposer = OptunaProposer(recorder.record, settings, config.seed)
    return (Halving if settings.scheduler.in_rounds else Search)(recorder, proposer)


def _survey(recorder: Recorder, marker: bytes, allocation_of: Callable[[Experiment], Allocation]) -> None:
    trials = [
        recorder.experiment.for_trial(params) for params in representative_trials(recorder.remaining).values()
    ]
    paths = {path: key for trial in trials for key, path in paths_in(trial.values)}
    survey_nodes(recorder.folder, marker, paths, allocation_of(trials[0]))


def _share_out(recorder: Recorder) -> tuple[Callable[[Experiment], Allocation], int]:
    """A function from a trial to its allocation, and how many trials run at once."""
    experiment, nodes = recorder.experiment, session.node_groups()
    tune_section = experiment.config.tune
    # By the planned and not the remaining trials, since the thread count affects rounding.
    wanted = recorder.record.planned_trials
    wanted = min(wanted, tune_section.max_concurrent or wanted) if tune_section else wanted
    sizes = {
        repr(swept): swept
        for params in recorder.remaining.values()
        for swept in [{key: value for key, value in params.items() if key.startswith("resources")}]
    }
    asked = [experiment.for_trial(swept).config.resources for swept in sizes.values()]
    concurrency = min((allocate(resources, nodes, wanted)[1] for resources in asked), default=1)

    @functools.cache
    def allocation_of(resources: ResourcesConfig) -> Allocation:
        return allocate(resources, nodes, concurrency)[0]

    return lambda trial: allocation_of(trial.config.resources), concurrency
