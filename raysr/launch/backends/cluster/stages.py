"""Stages on Ray: each is an `ExperimentTuner`, and one worker rehearses them all beforehand."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial

import torch

from raysr.config.stages import StageFile
from raysr.experiment.load import StagedExperiment
from raysr.launch.backends.cluster import errands, session
from raysr.launch.backends.cluster.running import run_on_ray
from raysr.launch.run import RunOptions
from raysr.launch.stage_check import rehearse_stages
from raysr.launch.stages import run_stages
from raysr.records.result import RunRecord
from raysr.records.stages import StagedRun
from raysr.sweep.resources import Allocation
from raysr.sweep.schedulers import checked_plan


def run_stages_on_ray(options: RunOptions, experiment: StagedExperiment) -> StagedRun:
    """A cluster is joined once. An embedded Ray is started for each stage, as for any run."""
    embedded = session.is_embedded(options.address)
    errands.use_workers_for_data(options, embedded=embedded)
    with nullcontext() if embedded else session.connected(options.address):
        return run_stages(options, experiment, _RayRunner(options))


class _RayRunner:
    def __init__(self, options: RunOptions) -> None:
        self._options = options
        self._embedded = session.is_embedded(options.address)

    def run(self, options: RunOptions) -> RunRecord:
        with options.stop.catching_signals(patient=False):  # or Ray's handler would stay after it
            return run_on_ray(options)

    def rehearse(self, experiment: StagedExperiment, settled: Mapping[str, StageFile]) -> None:
        with errands.connected(self._options):
            workers = {
                name: self._worker(experiment, name) for name in experiment.stages if name not in settled
            }
            largest = max(workers.values(), key=lambda worker: (worker.gpus, worker.cpus))
            errand = partial(_rehearse, settled=settled, workers=workers, sweep=self._options.sweep)
            errands.run_errand(experiment, errand, largest, "the stages")

    def _worker(self, whole: StagedExperiment, name: str) -> Allocation:
        stage = whole.experiments[name]
        with whole.naming_stage(name), stage.locating_errors():
            plan = checked_plan(stage, sweep=self._options.sweep)
            return errands.worker_for(stage, plan, embedded=self._embedded)


def _rehearse(
    whole: StagedExperiment, settled: Mapping[str, StageFile], workers: Mapping[str, Allocation], sweep: bool
) -> None:
    devices = {name: torch.device("cuda:0" if each.gpus else "cpu") for name, each in workers.items()}
    rehearse_stages(whole, settled, lambda stage: devices[stage.name], sweep=sweep)
