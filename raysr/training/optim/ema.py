"""The exponential moving average of a network's weights."""

import copy

import torch
from torch import nn

from raysr.training.buffers import copy_each


class MovingAverage:
    """`module` is a copy of the network whose weights follow it slowly. Buffers are copied as they are."""

    def __init__(self, source: nn.Module, decay: float) -> None:
        self.module = _copy_of(source).requires_grad_(False).eval()
        self._source = source
        self._decay = decay

    @torch.no_grad()
    def update(self) -> None:
        parameters = list(zip(self.module.parameters(), self._source.parameters(), strict=True))
        if averaged := [pair for pair in parameters if pair[0].is_floating_point()]:
            averages, sources = zip(*averaged, strict=True)
            torch._foreach_lerp_(averages, sources, 1 - self._decay)
        copied: list[tuple[torch.Tensor, torch.Tensor]]
        copied = [pair for pair in parameters if not pair[0].is_floating_point()]
        copied += zip(self.module.buffers(), self._source.buffers(), strict=True)
        copy_each(pair for pair in copied if 0 not in pair[0].stride())  # an expanded constant is read-only


def _copy_of(module: nn.Module) -> nn.Module:
    # Weight and spectral norm leave a computed `weight` on the module, which deepcopy refuses.
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    return copy.deepcopy(module, computed)
