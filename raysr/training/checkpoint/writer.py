"""Writing files beside the training thread, so that slow storage does not idle the device."""

import copy
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from torch import Tensor
from torch.utils._pytree import tree_leaves

T = TypeVar("T")


def snapshot(state: T) -> T:
    """A copy on the CPU that later steps cannot change."""
    tensors = (leaf for leaf in tree_leaves(state) if isinstance(leaf, Tensor))
    return copy.deepcopy(state, {id(tensor): tensor.detach().to("cpu", copy=True) for tensor in tensors})


class BackgroundWriter:
    """Runs jobs in order. After one has failed, the later ones fail with its error, unrun."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="raysr-writer")
        self._last: Future[None] | None = None

    def submit(self, job: Callable[[], None]) -> None:
        earlier = self._last

        def run() -> None:
            if earlier is not None:
                earlier.result()
            job()

        self._last = self._thread.submit(run)

    def raise_if_failed(self) -> None:
        if self._last is not None and self._last.done():
            self.wait()

    def wait(self) -> None:
        if self._last is not None:
            self._last.result()

    def close(self) -> None:
        """Let the jobs end, without raising their errors."""
        self._thread.shutdown()
