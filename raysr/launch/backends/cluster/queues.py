"""Named queues in one actor on the driver's node: all traffic between the driver and the workers.

The actor imports this module, so it must not import torch.
"""

import asyncio
import contextlib
from collections import defaultdict
from typing import Any

import ray
from ray import cloudpickle

DRIVER = "driver"


def this_node() -> dict[str, str]:
    """A label selector that keeps a helper actor beside the driver, off nodes that can be taken away."""
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


class _Queues:
    def __init__(self) -> None:
        self._waiting: defaultdict[str, asyncio.Queue[bytes]] = defaultdict(asyncio.Queue)

    async def put(self, queues: list[str], messages: list[bytes]) -> None:
        for queue in queues:
            for message in messages:
                self._waiting[queue].put_nowait(message)

    async def take(self, queue: str, timeout: float | None) -> list[bytes]:
        waiting, messages = self._waiting[queue], []
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                messages.append(await waiting.get())
        return messages + [waiting.get_nowait() for _ in range(waiting.qsize())]


class MessageQueues:
    """A handle on the queues. Messages travel pickled, so that the actor never imports what they hold."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor

    @classmethod
    def start(cls) -> "MessageQueues":
        options = {"num_cpus": 0, "label_selector": this_node(), "max_concurrency": 100_000}
        return cls(ray.remote(_Queues).options(**options).remote())

    def put(self, queue: str, *messages: Any) -> None:
        self.put_to_each([queue], *messages)

    def put_to_each(self, queues: list[str], *messages: Any) -> None:
        """Waits for delivery, since an async actor does not keep the order of calls."""
        ray.get(self._actor.put.remote(queues, [cloudpickle.dumps(message) for message in messages]))

    def take(self, queue: str, timeout: float | None = None) -> list[Any]:
        """All that is waiting; if nothing is, what arrives first."""
        return [cloudpickle.loads(message) for message in ray.get(self._actor.take.remote(queue, timeout))]

    def close(self) -> None:
        ray.kill(self._actor)
