"""Writing files in a background thread, so that training need not wait for storage."""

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
    """Runs jobs in order in one thread. After one has failed, the later ones do not run."""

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
