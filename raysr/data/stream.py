"""Loads one rank's share of each global batch and moves it to the device."""

import itertools
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch.utils.data import DataLoader, Dataset

from raysr.data.custom import NestedSource
from raysr.data.levels import WHITE, holds_levels
from raysr.data.source import Batch, BatchSource, PlannedSource
from raysr.errors import InputError, RunError, TransientError
from raysr.system.memory import is_out_of_memory, memory_allowance
from raysr.system.signals import HANG_UP

# A larger share is measured before it is loaded, since it could exhaust the memory bit by bit.
_MEASURED_ABOVE = 256
_SMALLEST_SAMPLE_BYTES = 256
RECEIVING_SECONDS = 0.0025
"""About what it costs to take a batch from a loading process. A quicker batch is better made in place."""


@dataclass
class _Share:
    """A rank's part of a global batch, as it is loaded."""

    batch: Batch
    plan: Any = None

    def pin_memory(self) -> "_Share":
        return _Share({key: tensor.pin_memory() for key, tensor in self.batch.items()}, self.plan)


class BatchStream:
    """An endless iterator over a `BatchSource`. Each item is one step's `accumulate` micro-batches.

    `position` counts the samples that all ranks together have consumed, and is all that resuming needs.
    `waited` is the total of seconds spent inside `next`. `loading` is the part of it before the batch was
    in this process's memory, which is all that `loaders` can take over.
    """

    def __init__(
        self,
        source: BatchSource,
        *,
        batch_size: int,
        accumulate: int = 1,
        rank: int = 0,
        world_size: int = 1,
        position: int = 0,
        device: torch.device | str = "cpu",
        loaders: int = 0,
        to_float: str = "images",
    ) -> None:
        if batch_size % (parts := world_size * accumulate):
            raise InputError(f"a batch of {batch_size} cannot be split evenly. Use a multiple of {parts}.")
        if batch_size // world_size > _MEASURED_ABOVE:
            check_batch_fits(batch_size // world_size, _sample_bytes(source))
        self.position = position
        self.waited = self.loading = 0.0
        self.count = 0
        self.loaders = loaders
        self._source = source
        self._batch_size = batch_size
        self._accumulate = accumulate
        self._to_float = to_float
        self._device = torch.device(device)
        # Tensors, since CUDA turns division by a plain number into an inexact multiplication.
        self._white = {dtype: torch.tensor(float(top), device=self._device) for dtype, top in WHITE.items()}
        self._copies = torch.cuda.Stream(self._device) if self._device.type == "cuda" else None
        self._shares = _RankBatches(source, size=batch_size // world_size, rank=rank)
        self._prefetched = self._start_loaders(loaders) if loaders else None
        self._closed = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> list[Batch]:
        batches = self._micro_batches()
        if isinstance(self._source, NestedSource):
            return [self._source.as_item(batch) for batch in batches]
        return batches

    def _micro_batches(self) -> list[Batch]:
        if self._closed:
            raise RuntimeError("the batch stream is closed")
        started = time.perf_counter()
        share = self._shares[self.position] if self._prefetched is None else _receive(self._prefetched)
        if isinstance(share, Exception):
            self.close()
            raise share
        self.loading += time.perf_counter() - started
        self.count += 1
        positions = self._shares.positions(self.position)
        batch = {key: self._to_device(key, tensor) for key, tensor in share.batch.items()}
        if isinstance(self._source, PlannedSource):
            batch = self._source.apply(batch, share.plan)
        batch["position"] = torch.arange(positions.start, positions.stop)
        self.position += self._batch_size
        self.waited += time.perf_counter() - started
        if self._accumulate == 1:
            return [batch]
        size = len(positions) // self._accumulate
        # Copies, since views share a version counter: editing one in place would break another's backward.
        return [
            {key: tensor[first : first + size].clone() for key, tensor in batch.items()}
            for first in range(0, len(positions), size)
        ]

    def close(self) -> None:
        """End the background loaders. Safe to call again."""
        self._closed = True
        prefetched: Any = self._prefetched
        self._prefetched = None
        if prefetched is not None:
            prefetched._shutdown_workers()  # torch's only public way is garbage collection

    def _start_loaders(self, loaders: int) -> Iterator[_Share | Exception]:
        on_child_exit = signal.getsignal(signal.SIGCHLD) if hasattr(signal, "SIGCHLD") else None
        loading = iter(
            DataLoader(
                self._shares,
                batch_size=None,
                sampler=itertools.count(self.position, self._batch_size),
                num_workers=loaders,
                pin_memory=self._device.type == "cuda",
                worker_init_fn=_leave_stopping_to_parent,
                generator=torch.Generator(),  # or the loader draws its seed from the global generator
            )
        )
        if on_child_exit is not None and threading.current_thread() is threading.main_thread():
            # torch's handler would raise a loader's death at any line, even in the midst of a save.
            signal.signal(signal.SIGCHLD, on_child_exit)
        return loading

    def _to_device(self, key: str, tensor: torch.Tensor) -> torch.Tensor:
        if self._copies is not None:
            # The host runs ahead of the GPU, so this copy overlaps the step before.
            with torch.cuda.stream(self._copies):
                tensor = tensor.pin_memory().to(self._device, non_blocking=True)
            training = torch.cuda.current_stream(self._device)
            training.wait_stream(self._copies)
            tensor.record_stream(training)
        else:
            tensor = tensor.to(self._device)
        if holds_levels(key, tensor, self._to_float):
            return tensor.float().div_(self._white[tensor.dtype])
        return tensor


class _RankBatches(Dataset[_Share | Exception]):
    """A rank's samples, looked up by the position at which the global batch starts."""

    def __init__(self, source: BatchSource, size: int, rank: int) -> None:
        self._source = source
        self._size = size
        self._rank = rank

    def positions(self, start: int) -> range:
        return range(start + self._rank * self._size, start + (self._rank + 1) * self._size)

    def __getitem__(self, start: int) -> _Share | Exception:
        try:
            batch = self._source.batch(self.positions(start))
        except (InputError, RunError) as error:
            return error  # raised in a loader, its message would be buried in a traceback
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            return _too_large(self._size)
        if "position" in batch:
            return InputError("the data has a key 'position', which raysr adds itself. Rename yours.")
        if isinstance(self._source, PlannedSource):
            return _Share(batch, self._source.plan(self.positions(start)))
        for key, tensor in batch.items():
            if tensor.shape[:1] != (self._size,):
                raise ValueError(f"'{key}' has shape {tuple(tensor.shape)} in a batch of {self._size}")
        return _Share(batch)


def _receive(loading: Iterator[_Share | Exception]) -> _Share | Exception:
    try:
        return next(loading)
    except Exception as error:
        if not _loader_died(error):
            raise
        raise TransientError(
            "a loading process died; the system may have killed it for lack of memory"
        ) from error


def _loader_died(error: Exception) -> bool:
    if isinstance(error, ConnectionError | EOFError):  # while handing over a batch, unless the data raised it
        return "in DataLoader worker" not in str(error)
    return isinstance(error, RuntimeError) and str(error).endswith("exited unexpectedly")


def check_batch_fits(size: int, sample_bytes: int = _SMALLEST_SAMPLE_BYTES) -> None:
    if size * sample_bytes > memory_allowance():
        raise _too_large(size)


def _sample_bytes(source: BatchSource) -> int:
    sample = _RankBatches(source, size=1, rank=0)[0]
    if isinstance(sample, Exception):
        raise sample
    return sum(4 * tensor.numel() for tensor in sample.batch.values())  # as float32


def _too_large(size: int) -> InputError:
    return InputError(
        f"{size:,} sample(s) at once do not fit in this machine's memory. Lower this, or the size of a "
        "sample (`patch`, `data.size`, `data.frames`).",
        key="train.batch_size",
    )


def _leave_stopping_to_parent(_loader: int) -> None:
    """Makes a loader ignore signals to the process group, so that its parent can finish a step and save."""
    for number in filter(None, (signal.SIGINT, HANG_UP)):
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":
        parent = os.getppid()

        def exit_when_parent_asks() -> None:
            while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent:
                pass
            os._exit(0)

        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=exit_when_parent_asks, daemon=True).start()
