"""Starting and ending the Ray Train workers that run trials."""

import threading
import time
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig

from raysr.launch.backends.cluster import ray_internals
from raysr.launch.backends.cluster.messages import Retire, worker_queue
from raysr.launch.backends.cluster.process_group import ProcessGroupConfig
from raysr.launch.backends.cluster.queues import DRIVER, MessageQueues
from raysr.sweep.events import GroupEnded
from raysr.sweep.resources import Allocation
from raysr.system.importing import import_torch

_KILL_SECONDS = 5


def _serve(settings: dict[str, Any]) -> None:
    import_torch()
    from raysr.launch.backends.cluster.worker import serve

    serve(settings["queues"], settings["number"], settings["cpus"])


class WorkerGroup:
    """The workers of one `TorchTrainer.fit()`, which run one trial after another.

    A thread waits for `fit`, and posts `GroupEnded` to the driver when it returns or fails.
    """

    def __init__(self, number: int, allocation: Allocation, queues: MessageQueues, scratch: str) -> None:
        self.number = number
        self.allocation = allocation
        self._queues = queues
        self._abandoned = False
        self._controllers: list[Any] = []  # Ray Train's controller actor, once `fit` has started it
        self._trainer = ray_internals.torch_trainer(
            self._controllers.append,
            _serve,
            train_loop_config={"queues": queues, "number": number, "cpus": allocation.cpus},
            torch_config=ProcessGroupConfig(),
            scaling_config=ScalingConfig(
                num_workers=allocation.workers,
                use_gpu=bool(allocation.gpus),
                resources_per_worker=allocation.bundle,
            ),
            run_config=RunConfig(
                name=f"group-{number}",
                storage_path=scratch,
                # Ray waits a minute for nodes. Whether to try again is the sweep's decision.
                failure_config=FailureConfig(controller_failure_limit=0),  # type: ignore[call-arg]
            ),
        )
        self._thread = threading.Thread(target=self._fit, daemon=True)
        self._thread.start()

    def _fit(self) -> None:
        error, unplaced = None, False
        try:
            self._trainer.fit()
        except Exception as failure:
            error, unplaced = str(failure), ray_internals.found_no_room(failure)
            # A controller that has died leaves its placement group, which would keep the GPUs.
            for controller in self._controllers:
                for placement_group in ray_internals.placement_groups_of(controller):
                    ray.util.remove_placement_group(placement_group)
        finally:
            if not self._abandoned:
                self._queues.put(DRIVER, GroupEnded(self.number, error, unplaced))

    def tell(self, message: object) -> None:
        for rank in range(self.allocation.workers):
            self._queues.put(worker_queue(self.number, rank), message)

    def retire(self) -> None:
        self.tell(Retire())

    def abandon(self, seconds: float) -> None:
        """Post no `GroupEnded`, since nobody listens any more, and wait this long for the workers to end."""
        self._abandoned = True
        self._thread.join(seconds)

    def kill(self) -> None:
        """End the workers now, even frozen ones: each node kills those whose placement group is removed.

        Call this before Ray shuts down, since a thread that still waits on Ray would end the whole process.
        """
        deadline = time.monotonic() + _KILL_SECONDS
        while self._thread.is_alive() and time.monotonic() < deadline:
            for controller in self._controllers:
                ray.kill(controller)
            self._thread.join(0.1)
