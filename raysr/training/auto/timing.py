"""Timing a few steps and batches before a trial starts, to find what `auto` means on a GPU."""

import itertools
import math
import statistics
import time
from typing import Any

import torch

from raysr.data.source import BatchSource, PlannedSource
from raysr.data.stream import RECEIVING_SECONDS, BatchStream
from raysr.training.interface.style import Style
from raysr.training.loop import take_step

_TIMED_STEPS = 4
_TIMED_BATCHES = 3
_MOST_LOADERS = 16
# Loaders should keep up even when some batches take longer than those that were timed.
_HEADROOM = 1.5


def seconds_a_step(style: Style[Any], step: int, batches: BatchStream) -> float:
    """The fastest of a few steps, without loading. The first ones are slowed by cuDNN's autotuning."""
    device, seconds = style.components.device, []
    for _ in range(_TIMED_STEPS):
        loaded = [next(batches) for _ in range(style.batches_per_step(style.config))]
        torch.get_device_module(device).synchronize(device)
        began = time.perf_counter()
        take_step(style, step, itertools.chain(loaded, batches))
        torch.get_device_module(device).synchronize(device)
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def seconds_to_load(source: BatchSource, size: int) -> float:
    """What a loading process would take for a batch of this size, on its one thread."""
    threads, seconds = torch.get_num_threads(), []
    torch.set_num_threads(1)
    try:
        for number in range(_TIMED_BATCHES):
            positions, began = range(number * size, (number + 1) * size), time.perf_counter()
            source.batch(positions)
            if isinstance(source, PlannedSource):
                source.plan(positions)
            seconds.append(time.perf_counter() - began)
    finally:
        torch.set_num_threads(threads)
    return statistics.median(seconds)


def loaders_for(loading: float, training: float, cores: int) -> int:
    """Given the seconds that one batch takes to load and to train on. Training keeps one of the cores."""
    if loading <= RECEIVING_SECONDS:
        return 0
    return min(math.ceil(_HEADROOM * loading / training), cores - 1, _MOST_LOADERS)


def timed_loaders(style: Style[Any], step: int, source: BatchSource, batches: BatchStream) -> int:
    """For `train.loaders: auto`, from a style that is then thrown away. Every rank must call this."""
    world, config = style.components.world, style.config
    loading = seconds_to_load(source, config.train.batch_size // world.size)
    if not world.any(loading > RECEIVING_SECONDS):
        return 0
    training = seconds_a_step(style, step, batches) / style.batches_per_step(config)
    return loaders_for(loading, training, torch.get_num_threads())
