"""An experiment as a `ray.tune.Tuner`, as `raysr.build_tuner` gives it."""

from dataclasses import replace

from ray import tune

from raysr.experiment.load import Experiment
from raysr.launch.backends.cluster.backend import RayBackend
from raysr.launch.backends.cluster.result_grid import RankedGrid
from raysr.launch.backends.cluster.trial_proxy import TrialProxy
from raysr.launch.backends.cluster.tuner import RayParts, SweepTuner
from raysr.launch.backends.cluster.worker_pool import pickled_definitions
from raysr.launch.command import Command, open_driver
from raysr.sweep.schedulers import check_external
from raysr.system.signals import StopRequest
from raysr.training.options import RunOptions


class ExperimentTuner(SweepTuner):
    """A Tuner whose `fit()` also takes the run folder, starts Ray if need be, and keeps the records."""

    gives_grid = True

    def __init__(
        self, experiment: Experiment, options: RunOptions, parts: RayParts, address: str | None
    ) -> None:
        super().__init__(parts)
        parts.check(experiment)
        self._address = address
        self._command = Command(parts.recorded_in(experiment), RayBackend(address), options)
        check_external(experiment, searcher=parts.searcher is not None, scheduler=parts.scheduler is not None)
        pickled_definitions(experiment)
        tune.Tuner.__init__(self, TrialProxy, run_config=self._run_config([]))

    def fit(self) -> tune.ResultGrid:
        """Every trial of the sweep: those that earlier calls ended are replayed from the run folder."""
        backend = RayBackend(self._address)  # the caller may have started Ray since
        command = replace(self._command, backend=backend, stop=StopRequest())
        embedded = backend.connection.is_embedded
        with open_driver(command) as driver, backend.connection.ready():
            sweep, callbacks = driver.sweep, self._parts.callbacks
            ended = [trial for trial in sweep.record.included if trial.id not in sweep.remaining]
            if sweep.tune.scheduler.pauses and sweep.remaining:
                # To Tune a trial ends at each pause, so the grid is made afterwards, from replays alone.
                self.run(driver, callbacks, ended, embedded=embedded)
                ended, callbacks = sweep.record.included, ()
            unranked = self.run(driver, callbacks, ended, embedded=embedded)
        grid = RankedGrid(unranked, sweep.record)
        grid.raysr_scratch = self._scratch  # type: ignore[attr-defined]  # the grid reads from there
        return grid
