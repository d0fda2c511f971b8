"""Where a trial's time and memory go."""

import contextlib
import logging
import re
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

from raysr.data.stream import RECEIVING_SECONDS, BatchStream
from raysr.training.telemetry.system_use import SystemUse

log = logging.getLogger(__name__)

_WINDOW_SECONDS = 20.0


class Speedometer:
    """Measures samples a second, the wait for data and the peak memory, between one log and the next."""

    def __init__(self, batches: BatchStream, device: torch.device) -> None:
        self.steps = 0
        self._batches = batches
        self._device = device
        self._system = SystemUse(device)
        self._seconds = 0.0
        self._position, self._waited = batches.position, batches.waited
        self._start_window()
        _reset_peak_memory(device)

    @contextlib.contextmanager
    def timing(self, steps: int) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds += time.perf_counter() - began
        self.steps += steps

    def read(self) -> dict[str, float]:
        batches, seconds = self._batches, self._seconds
        waited = batches.waited - self._waited
        values = {
            "speed/samples_per_second": (batches.position - self._position) / seconds,
            "speed/data_seconds_per_step": waited / self.steps,
            "speed/model_seconds_per_step": (seconds - waited) / self.steps,
            "speed/data_share": waited / seconds,
            "speed/peak_memory_mb": _peak_memory(self._device) / 1e6,
        }
        self._warn_if_data_is_slow(seconds)
        self.steps, self._seconds, self._position, self._waited = 0, 0.0, batches.position, batches.waited
        return values | self._system.read()

    def _start_window(self) -> None:
        self._window_seconds = 0.0
        self._window_start = (self._batches.waited, self._batches.loading, self._batches.count)

    def _warn_if_data_is_slow(self, seconds: float) -> None:
        self._window_seconds += seconds
        if self._window_seconds < _WINDOW_SECONDS:
            return
        batches, (waited, loading, count) = self._batches, self._window_start
        if (waited := batches.waited - waited) > self._window_seconds / 3:
            advice = _data_advice(waited, batches.loading - loading, batches.count - count, batches.loaders)
            log.warning(f"data is the bottleneck: it takes over a third of the training time. {advice}")
        self._start_window()


def _data_advice(waited: float, loading: float, batches: int, loaders: int) -> str:
    if loading < waited / 2:
        return (
            "Most of that is spent on the training device, degrading or synthesising samples, which loaders "
            "cannot take over. Use a lighter degradation, a smaller patch or ready-made pairs."
        )
    if loading < 2 * RECEIVING_SECONDS * batches:
        return "The steps are so short that loaders would not help. Use a larger batch."
    cache = "and keep RAYSR_CACHE on a local disk."
    if loaders < torch.get_num_threads() - 1:
        return f"Raise `train.loaders` from {loaders}, {cache}"
    return (
        f"No core is free for another loader. Raise `resources.cpus_per_worker` with `train.loaders`, {cache}"
    )


def _reset_peak_memory(device: torch.device) -> None:
    """Or a worker would report the peak of an earlier trial."""
    if device.type == "cuda":
        return torch.cuda.reset_peak_memory_stats(device)
    with contextlib.suppress(OSError):  # only Linux can; elsewhere the figure is the present size
        Path("/proc/self/clear_refs").write_text("5")


def _peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)  # what no other trial on this GPU can have
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(peak[1]) * 1024 if peak else int(psutil.Process().memory_info().rss)
