"""The exponential moving average of a network's weights."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from raysr.config.sections import PowerWarmup
from raysr.training.device.buffers import copy_each
from raysr.training.device.walking import Contents
from raysr.training.modes import folding_parts, in_mode


class MovingAverage:
    """`module` is a copy of the network whose weights follow it slowly. Buffers are copied as they are."""

    def __init__(self, source: nn.Module, decay: float) -> None:
        self.module = _copy_of(source).requires_grad_(False)
        self.decay = decay
        self._source = source
        self._folding = folding_parts(self.module)
        self.module.eval()

    @contextmanager
    def unfolded(self) -> Iterator[None]:
        """Read and write the weights inside this. What `eval` derives from them is then recomputed."""
        with torch.no_grad(), in_mode(self._folding, training=True):
            yield

    def update(self, most_decay: float = 1.0) -> None:
        with self.unfolded():
            self._follow(min(self.decay, most_decay))

    def _follow(self, decay: float) -> None:
        own, source = Contents([self.module]), Contents([self._source])
        parameters = list(zip(own.parameters(), source.parameters(), strict=True))
        if averaged := [pair for pair in parameters if pair[0].is_floating_point()]:
            averages, sources = zip(*averaged, strict=True)
            torch._foreach_lerp_(averages, sources, 1 - decay)
        copied: list[tuple[torch.Tensor, torch.Tensor]]
        copied = [pair for pair in parameters if not pair[0].is_floating_point()]
        copied += zip(own.buffers(), source.buffers(), strict=True)
        copy_each(pair for pair in copied if 0 not in pair[0].stride())  # an expanded constant is read-only


def warming_decay(warmup: bool | PowerWarmup, step: int) -> float:
    """The most decay that an average may have at this step."""
    if isinstance(warmup, PowerWarmup):
        return float(1 - max(step - warmup.after, 1) ** -warmup.power)
    # TensorFlow's rule, under which the average spans about the last tenth of the steps so far.
    return (1 + step) / (10 + step) if warmup else 1.0


def _copy_of(module: nn.Module) -> nn.Module:
    # Weight and spectral norm leave a computed `weight` on the module, which deepcopy refuses.
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    return copy.deepcopy(module, computed)
