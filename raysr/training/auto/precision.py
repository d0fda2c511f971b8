"""What `train.precision: auto` means for one trial. No clock decides it, so that a run repeats."""

import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn

from raysr.records.folder import TrialFolder
from raysr.records.started import read_started
from raysr.storage.paths import StoredPath
from raysr.training.device.precision import choose_precision, is_native
from raysr.training.device.world import World

log = logging.getLogger(__name__)

# In smaller layers, converting the numbers costs about as much as bf16 saves.
LEAST_WORK_FOR_BF16 = 20e6


def kept_precision(trial: StoredPath, world: World) -> str | None:
    """The precision that the trial began with, if it has begun and this device has that one."""
    has_begun = world.is_chief and TrialFolder(trial).checkpoint_steps()
    started = world.from_chief(read_started(trial) if has_begun else None)
    if started is None:
        return None
    if world.any(not is_native(started.precision, world.device)):
        log.warning(f"The run began in {started.precision}, which this device lacks. It goes on without.")
        return None
    if started.precision == "fp32" != choose_precision("auto", world.device):
        log.warning("The run began in fp32, and keeps that. On a GPU, train.precision=bf16 is faster.")
    return started.precision


def layer_work(networks: Iterable[nn.Module], take_step: Callable[[], None]) -> float:
    """The mean number of multiplications in one call of a convolution or a linear layer."""
    counts: list[int] = []

    def count(layer: Any, inputs: Any, output: Tensor) -> None:
        width = layer.in_features if isinstance(layer, nn.Linear) else layer.in_channels // layer.groups
        kernel = 1 if isinstance(layer, nn.Linear) else layer.kernel_size[0] * layer.kernel_size[1]
        counts.append(output.numel() * width * kernel)

    with ExitStack() as hooks:
        for layer in {layer for network in networks for layer in network.modules()}:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                hooks.enter_context(layer.register_forward_hook(count))
        take_step()
    return sum(counts) / max(len(counts), 1)
