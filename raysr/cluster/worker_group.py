"""A worker group: the workers of one `TorchTrainer.fit()`, which serve one trial after another."""

import threading
import time
from typing import Any

import ray
from ray.train.v2._internal.constants import get_env_vars_to_propagate
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2._internal.execution.controller import TrainController
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.torch.torch_trainer import TorchTrainer

from raysr.cluster.messages import Retire, worker_queue
from raysr.cluster.placement import this_node
from raysr.cluster.process_group import PlainScaling, ProcessGroupConfig
from raysr.cluster.queues import SUPERVISOR, MessageQueues
from raysr.process.importing import import_torch
from raysr.sweep.events import GroupEnded
from raysr.sweep.resources import Allocation

_KILL_SECONDS = 5


def _serve(settings: dict[str, Any]) -> None:
    import_torch()
    from raysr.cluster.worker import serve

    serve(settings["queues"], settings["number"], settings["cpus"])


class _LeanTrainer(TorchTrainer):
    """Without Ray Data's and the clean-up callbacks, which start three processes that have no work here."""

    controller: Any = None

    def _create_default_callbacks(self) -> list[Any]:
        idle = ("DatasetsCallback", "PlacementGroupCleanerCallback")
        return [each for each in super()._create_default_callbacks() if type(each).__name__ not in idle]

    def _initialize_and_run_controller(self, **settings: Any) -> Any:
        settings["scaling_policy"] = PlainScaling(self.scaling_config)  # type: ignore[arg-type]
        # As Ray does it, but keeping the handle.
        variables = {"RAY_WARN_BLOCKING_GET_INSIDE_ASYNC": "0"} | get_env_vars_to_propagate()
        actor = ray.remote(TrainController).options(
            num_cpus=0, label_selector=this_node(), runtime_env={"env_vars": variables}
        )
        self.controller = actor.remote(**settings)
        ray.get(self.controller.run.remote())
        return ray.get(self.controller.get_result.remote())


class WorkerGroup:
    def __init__(self, number: int, allocation: Allocation, queues: MessageQueues, scratch: str) -> None:
        self.number = number
        self.allocation = allocation
        self._queues = queues
        self.ready = False
        self._abandoned = False
        resources = {"CPU": allocation.cpus} | ({"GPU": allocation.gpus} if allocation.gpus else {})
        self._trainer = _LeanTrainer(
            _serve,
            train_loop_config={"queues": queues, "number": number, "cpus": allocation.cpus},
            torch_config=ProcessGroupConfig(),  # type: ignore[arg-type]
            scaling_config=ScalingConfig(
                num_workers=allocation.workers, use_gpu=bool(allocation.gpus), resources_per_worker=resources
            ),
            run_config=RunConfig(
                name=f"group-{number}",
                storage_path=scratch,
                # Ray waits a minute for nodes, and would then try for ever. The pool decides that.
                failure_config=FailureConfig(controller_failure_limit=0),
            ),
        )
        self._thread = threading.Thread(target=self._fit, daemon=True)
        self._thread.start()

    def _fit(self) -> None:
        error, unplaced = None, False
        try:
            self._trainer.fit()
        except Exception as failure:
            error = str(failure)
            unplaced = isinstance(
                getattr(failure, "controller_failure", None), WorkerGroupStartupTimeoutError
            )
        if not self._abandoned:
            self._queues.put(SUPERVISOR, GroupEnded(self.number, error, unplaced))

    def tell(self, message: object) -> None:
        for rank in range(self.allocation.workers):
            self._queues.put(worker_queue(self.number, rank), message)

    def retire(self) -> None:
        self.tell(Retire())

    def abandon(self, seconds: float) -> None:
        """Wait a little for the workers to end, as nobody will be listening afterwards."""
        self._abandoned = True
        self._thread.join(seconds)

    def kill(self) -> None:
        """Before Ray is shut down, since a thread that then still waits on it ends the whole process."""
        deadline = time.monotonic() + _KILL_SECONDS
        while self._thread.is_alive() and time.monotonic() < deadline:
            if self._trainer.controller is not None:
                ray.kill(self._trainer.controller)
            self._thread.join(0.1)
