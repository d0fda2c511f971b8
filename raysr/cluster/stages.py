"""Stages on Ray: each is an `ExperimentTuner`, and one worker rehearses them all beforehand."""

import logging
import math
import os
import pickle
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import ray
import torch
from ray.exceptions import RayError

from raysr.cluster import session
from raysr.cluster.jobs.environment import is_submitted
from raysr.cluster.room import usable_nodes
from raysr.cluster.running import run_on_ray
from raysr.cluster.worker_pool import pickled_definitions
from raysr.config.reader import Document
from raysr.config.stages import StageFile
from raysr.config.user_code import define_in_main
from raysr.errors import InputError, RunError
from raysr.experiment import StagedExperiment
from raysr.launch.run import RunOptions
from raysr.launch.stage_check import rehearse_stages
from raysr.launch.stages import run_stages
from raysr.process.notices import forwarding_logs
from raysr.runs.record import RunRecord
from raysr.runs.stages import StagedRun
from raysr.sweep.resources import Allocation, capacity_for
from raysr.sweep.schedulers import checked_plan

log = logging.getLogger(__name__)


def run_stages_on_ray(options: RunOptions, experiment: StagedExperiment) -> StagedRun:
    """A cluster is joined once. An embedded Ray is started for each stage, as for any run."""
    with nullcontext() if session.is_embedded(options.address) else session.connected(options.address):
        return run_stages(options, experiment, _RayRunner(options))


class _RayRunner:
    def __init__(self, options: RunOptions) -> None:
        self._options = options
        self._embedded = session.is_embedded(options.address)

    def run(self, options: RunOptions) -> RunRecord:
        with options.stop.catching_signals(patient=False):  # or Ray's handler would stay after it
            return run_on_ray(options)

    def rehearse(self, experiment: StagedExperiment, settled: Mapping[str, StageFile]) -> None:
        """Not on the driver, which may have neither the data nor a GPU."""
        options, definitions = self._options, pickled_definitions(experiment)
        stop, resources = options.stop, experiment.config.resources
        with (
            stop.catching_signals(patient=False),
            session.connected(options.address),
            stop.catching_signals(patient=False),  # starting Ray has replaced the handler of SIGTERM
        ):
            workers = {
                name: self._worker(experiment, name) for name in experiment.stages if name not in settled
            }
            largest = max(workers.values(), key=lambda worker: (worker.gpus, worker.cpus))
            asked = {"num_cpus": largest.cpus, "num_gpus": largest.gpus}
            asked |= {"max_restarts": resources.max_restarts, "max_task_retries": resources.max_restarts}
            actor: Any = ray.remote(_Rehearsal).options(**asked).remote()
            try:
                if not ray.wait([actor.ready.remote()], timeout=resources.max_wait)[0]:
                    raise RunError(
                        f"no node had {largest.cpus:g} CPUs and {largest.gpus:g} GPUs free within "
                        "`resources.max_wait`, to check the stages on. Raise that, or run the command again."
                    )
                job = (experiment.document, experiment.folder, definitions, settled, workers, options.sweep)
                notes, error = ray.get(actor.rehearse.remote(*job))
            except RayError as failure:
                raise RunError(f"the worker that checks the stages failed: {failure}") from None
            finally:
                ray.kill(actor)
        for note in notes:
            log.warning("%s", note)
        if error is not None:
            raise error

    def _worker(self, whole: StagedExperiment, name: str) -> Allocation:
        """It also refuses a stage whose workers could never fit."""
        stage = whole.experiments[name]
        with whole.naming_stage(name), stage.locating_errors():
            plan = checked_plan(stage, sweep=self._options.sweep)
            capacity = capacity_for(stage, plan, len(plan), usable_nodes(stage, embedded=self._embedded))
            return capacity.allocation(stage.for_trial(next(iter(plan.values()))).config.resources)


class _Rehearsal:
    """An actor, so that waiting for a node can be told from working."""

    def ready(self) -> None:
        return None

    def rehearse(
        self,
        document: Document,
        folder: Path,
        definitions: bytes,
        settled: Mapping[str, StageFile],
        workers: Mapping[str, Allocation],
        sweep: bool,
    ) -> tuple[list[str], Exception | None]:
        if folder.is_dir() and not is_submitted():
            os.chdir(folder)
        define_in_main(pickle.loads(definitions))
        torch.set_num_threads(math.ceil(max(worker.cpus for worker in workers.values())))
        devices = {name: torch.device("cuda:0" if each.gpus else "cpu") for name, each in workers.items()}
        notes: list[str] = []
        try:
            with forwarding_logs(notes.append):
                whole = StagedExperiment(document, folder)
                rehearse_stages(whole, settled, lambda stage: devices[stage.name], sweep=sweep)
        except (InputError, RunError) as error:
            return notes, error
        return notes, None
