"""A trial as Tune sees it. The training happens in a worker group, and this only passes results on.

This module is imported by small helper processes, so it must not import torch.
"""

from collections import deque
from typing import Any

import ray
from ray import tune

from raysr.errors import RunError
from raysr.launch.backends.cluster.messages import result_queue
from raysr.launch.backends.cluster.queues import DRIVER, MessageQueues, this_node
from raysr.sweep.events import Advance

TRIAL_KEY = "raysr_trial"
QUEUES_KEY = "raysr_switchboard"


class TrialProxy(tune.Trainable):
    """Each `step` lets the trial go on, and waits for its next result."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        # No CPU, but Tune refuses an empty request.
        token = {f"node:{ray.util.get_node_ip_address()}": 0.0001}
        return tune.PlacementGroupFactory([token], bundle_label_selector=[this_node()])

    def setup(self, config: dict[str, Any]) -> None:
        self._queues = MessageQueues.find(config[QUEUES_KEY])
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._trial = new_config[TRIAL_KEY]
        self._results: deque[dict[str, Any] | str] = deque()
        return True

    def step(self) -> dict[str, Any]:
        self._queues.put(DRIVER, Advance(self._trial))
        if not self._results:
            self._results.extend(self._queues.take(result_queue(self._trial)))
        result = self._results.popleft()
        if isinstance(result, str):
            raise RunError(result)
        return result

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Workers write checkpoints straight to the run folder."""
