"""Starting and ending the Ray Train workers that run trials."""

import threading
import time
from typing import Any, ClassVar

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.util.placement_group import PlacementGroup

from raysr.launch.backends.cluster import ray_internals
from raysr.launch.backends.cluster.messages import Retire, worker_queue
from raysr.launch.backends.cluster.process_group import ProcessGroupConfig
from raysr.launch.backends.cluster.queues import DRIVER, MessageQueues
from raysr.sweep.events import GroupEnded
from raysr.sweep.resources import Allocation
from raysr.system.importing import import_torch

_KILL_SECONDS = 5
_POLL_SECONDS = 1.0
_MOST_POLLS_A_SECOND = 50  # of all workers together. Each takes the driver up to a millisecond
_POLL_SECONDS_WHILE_ENDING = 0.03


def _serve(settings: dict[str, Any]) -> None:
    import_torch("raysr.launch.backends.cluster.worker")
    from raysr.launch.backends.cluster.worker import serve

    serve(settings["queues"], settings["number"])


class WorkerGroup:
    """The workers of one `TorchTrainer.fit()`, which run one trial after another.

    A thread runs `fit` with Ray Train's controller. When that returns or fails, the placement group is
    removed and the driver gets `GroupEnded`.
    """

    _running: ClassVar[dict[int, int]] = {}
    """The number of workers that each thread of this process polls."""

    def __init__(
        self,
        number: int,
        allocation: Allocation,
        placement_group: PlacementGroup,
        queues: MessageQueues,
        scratch: str,
    ) -> None:
        self.number = number
        self.allocation = allocation
        self._queues = queues
        self._abandoned = self._killed = False
        self._ending = threading.Event()
        self._placement_group = placement_group
        self._trainer = ray_internals.torch_trainer(
            self._placement_group,
            self._before_poll,
            _serve,
            train_loop_config={"queues": queues, "number": number},
            torch_config=ProcessGroupConfig(),
            scaling_config=ScalingConfig(
                num_workers=allocation.workers,
                use_gpu=bool(allocation.gpus),
                resources_per_worker=allocation.bundle,
            ),
            run_config=RunConfig(
                name=f"group-{number}",
                storage_path=scratch,
                # Whether to try again is the sweep's decision.
                failure_config=FailureConfig(controller_failure_limit=0, max_preemption_failures=0),  # type: ignore[call-arg]
            ),
        )
        self._thread = threading.Thread(target=self._fit, daemon=True)
        self._thread.start()

    def _fit(self) -> None:
        error = None
        self._running[id(self)] = self.allocation.workers
        try:
            self._trainer.fit()
        except Exception as failure:
            error = str(failure)
            ray.util.remove_placement_group(self._placement_group)  # in case the controller itself has failed
        finally:
            del self._running[id(self)]
            if not self._abandoned:
                self._queues.put(DRIVER, GroupEnded(self.number, error))

    def _before_poll(self, actors: list[Any]) -> None:
        if self._ending.wait(max(_POLL_SECONDS, sum(self._running.values()) / _MOST_POLLS_A_SECOND)):
            time.sleep(_POLL_SECONDS_WHILE_ENDING)
        if self._killed:  # a node that is cut off does not hear that its placement group is gone
            for actor in actors:
                ray.kill(actor)

    def tell(self, message: object) -> None:
        self._queues.put_to_each(
            [worker_queue(self.number, rank) for rank in range(self.allocation.workers)], message
        )

    def retire(self) -> None:
        self.tell(Retire())
        self._ending.set()

    def abandon(self, seconds: float) -> None:
        """Post no `GroupEnded`, since nobody listens any more, and wait this long for the workers to end."""
        self._abandoned = True
        self._thread.join(seconds)

    def kill(self) -> None:
        """End the workers now, even frozen ones: each node kills those whose placement group is removed.

        Call this before Ray shuts down, since a thread that still waits on Ray would end the whole process.
        """
        if self._thread.is_alive():
            self._killed = True
            self._ending.set()
            ray.util.remove_placement_group(self._placement_group)
            self._thread.join(_KILL_SECONDS)
