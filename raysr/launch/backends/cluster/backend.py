"""Training on Ray. Its larger modules are imported late, while Ray is starting."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module

import torch

from raysr.config.stages import StageFile
from raysr.experiment.load import Experiment
from raysr.launch.backends.cluster.session import Connection
from raysr.launch.backends.in_turn import run_in_turn
from raysr.launch.command import Command
from raysr.launch.driver import Driver
from raysr.launch.opening.changes import read_data
from raysr.launch.opening.fingerprints import DataFingerprint
from raysr.launch.stage_check import rehearse_stages
from raysr.records.folder import RunFolder
from raysr.sweep.plan import Plan
from raysr.sweep.resources import Allocation
from raysr.sweep.schedulers import checked_plan
from raysr.system.importing import without_collecting


class RayBackend:
    """Trials run on Ray Train's workers, and a sweep's through Tune. Each stage connects anew.

    Without an address, and without `RAY_ADDRESS`, Ray runs inside the command.
    """

    def __init__(self, address: str | None = None) -> None:
        self.address = address or os.environ.get("RAY_ADDRESS") or None
        self.connection = Connection(self.address)
        self.has_data = self.connection.is_embedded

    @contextmanager
    def starting(self, command: Command) -> Iterator[None]:
        """Ray starts while the input is checked, unless there may be nothing to do."""
        folder = command.experiment.run_folder  # a remote one is not asked before it has been checked
        # Ray sets a handler of SIGTERM, which must not stay.
        with command.stop.catching_signals(patient=False), closing(self.connection):
            if folder.local is not None and not os.access(str(RunFolder(folder).result), os.F_OK):
                self.connection.begin()
            with without_collecting():
                from raysr.launch.backends.cluster.worker_pool import pickled_definitions

                if command.sweep:
                    import_module("raysr.launch.backends.cluster.tuner")
            pickled_definitions(command.experiment)
            yield

    def train(self, driver: Driver) -> None:
        from raysr.launch.backends.cluster.worker_pool import open_pool

        # No worker of an embedded Ray may outlive the lock on the run folder.
        with closing(self.connection), self.connection.ready():
            if driver.sweep.record.kind == "sweep":
                from raysr.launch.backends.cluster.tuner import SweepTuner

                SweepTuner().run(driver, embedded=self.connection.is_embedded)
                return
            with open_pool(driver, embedded=self.connection.is_embedded) as pool:
                # The pool waits for the one trial as it closes.
                run_in_turn(driver, pool.capacity, pool.perform, work=lambda: None)

    def read_data(self, command: Command, plan: Plan) -> dict[str, DataFingerprint]:
        from raysr.launch.backends.cluster import errands

        if self.has_data:
            return read_data(command.experiment, plan)
        with errands.connected(self.address, command.stop):
            worker = errands.worker_for(command.experiment, plan, embedded=False)
            return errands.run_errand(command.experiment, partial(read_data, plan=plan), worker, "the data")

    def rehearse(self, command: Command, finished: Mapping[str, StageFile]) -> None:
        from raysr.launch.backends.cluster import errands

        whole, workers = command.experiment, {}
        with errands.connected(self.address, command.stop):
            for name, stage in whole.experiments.items():
                if name not in finished:
                    with whole.naming_stage(name), stage.locating_errors():
                        plan = checked_plan(stage, sweep=command.sweep)
                        workers[name] = errands.worker_for(stage, plan, embedded=self.has_data)
            largest = max(workers.values(), key=lambda worker: (worker.gpus, worker.cpus))
            errand = partial(_rehearse, finished=finished, workers=workers, sweep=command.sweep)
            errands.run_errand(whole, errand, largest, "the stages")


def _rehearse(
    whole: Experiment, finished: Mapping[str, StageFile], workers: Mapping[str, Allocation], sweep: bool
) -> None:
    devices = {name: torch.device("cuda:0" if each.gpus else "cpu") for name, each in workers.items()}
    rehearse_stages(whole, finished, lambda stage: devices[stage.name], sweep=sweep)
