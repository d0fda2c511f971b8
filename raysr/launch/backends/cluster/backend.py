"""Training on Ray. Its larger modules are imported late, while Ray is starting."""

import os
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from importlib import import_module

from raysr.launch.backends.cluster.session import Connection
from raysr.launch.backends.in_turn import run_in_turn
from raysr.launch.command import Command, Errand, T
from raysr.launch.driver import Driver
from raysr.records.folder import RunFolder
from raysr.system.importing import without_collecting


class RayBackend:
    """Trials run on Ray Train's workers, and a sweep's through Tune. Each stage connects again.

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

                import_module("ray.train.torch")  # here, since later it would wait for MLflow's import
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

    def run_errand(self, command: Command, errand: Errand[T], finished: Collection[str] = ()) -> T:
        from raysr.launch.backends.cluster.errands import run_errand

        return run_errand(self.connection, command, errand, finished)
