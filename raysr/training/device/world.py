"""The ranks that train one trial together."""

from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

T = TypeVar("T")

# A rank can wait this long for another that is decoding a data set or validating.
COLLECTIVE_TIMEOUT = timedelta(hours=2)


class World:
    """This process's device and rank. Rank 0 is the chief. All ranks must make it, and call it, together."""

    def __init__(self, device: torch.device, *, alone: bool = False) -> None:
        """With `alone`, this process is the only rank, even inside a process group."""
        self.device = device
        together = not alone and dist.is_available() and dist.is_initialized()
        self.rank = dist.get_rank() if together else 0
        self.size = dist.get_world_size() if together else 1
        # Flags and Python objects go by the CPU, so that they never wait for a GPU's queue.
        self._host_group: Any = (
            dist.new_group(backend="gloo", timeout=COLLECTIVE_TIMEOUT) if self.size > 1 else None
        )

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank. Tensors in it must be on the CPU."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, group=self._host_group)
        return values

    def gather_on_chief(self, value: T) -> list[T]:
        """As `gather`, but the other ranks get an empty list."""
        if self.size == 1:
            return [value]
        values: list[Any] | None = [None] * self.size if self.is_chief else None
        dist.gather_object(value, values, dst=0, group=self._host_group)
        return values or []

    def from_chief(self, value: T) -> T:
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values, src=0, group=self._host_group)
        return values[0]

    def any(self, flag: bool) -> bool:
        return bool(self.largest(flag)[0])

    def largest(self, *numbers: int) -> list[int]:
        """Each number's maximum over the ranks. One collective serves them all."""
        if self.size == 1:
            return list(numbers)
        found = torch.tensor(numbers, dtype=torch.int64)
        dist.all_reduce(found, op=dist.ReduceOp.MAX, group=self._host_group)
        return found.tolist()

    def mean(self, tensor: Tensor) -> Tensor:
        """The mean over ranks of a tensor on the device, without gradient."""
        total = tensor.detach().clone()
        if self.size > 1:
            dist.all_reduce(total)
        return total / self.size

    def copy_buffers_from_chief(self, module: nn.Module) -> None:
        """Batch-norm statistics differ by rank; the chief's are the ones that are saved and scored."""
        if self.size > 1:
            for buffer in module.buffers():
                received = buffer.contiguous()
                dist.broadcast(received, src=0)
                buffer.copy_(received)
