"""Spectral normalisation (Miyato et al. 2018) of a convolution, linear layer or embedding."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class SpectralLayer(nn.Module):
    """A layer with spectral norm. Its results and keys are those of `torch.nn.utils.spectral_norm`.

    Unlike that hook, it can be deep-copied after a forward pass, and it estimates the norm in full
    precision under autocast.
    """

    weight_u: Tensor
    weight_v: Tensor

    def __init__(self, layer: nn.Conv2d | nn.Linear | nn.Embedding) -> None:
        super().__init__()
        self.weight_orig = layer.weight
        self.bias: Tensor | None = getattr(layer, "bias", None)
        self.operation: Callable[[Tensor, Tensor, Tensor | None], Tensor] = _look_up
        if isinstance(layer, nn.Conv2d):
            self.operation = partial(F.conv2d, stride=layer.stride, padding=layer.padding)
        elif isinstance(layer, nn.Linear):
            self.operation = F.linear
        rows, columns = layer.weight.flatten(1).shape
        self.register_buffer("weight_u", F.normalize(torch.randn(rows), dim=0))
        self.register_buffer("weight_v", F.normalize(torch.randn(columns), dim=0))

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            matrix = self.weight_orig.flatten(1)
            if self.training:
                with torch.no_grad():
                    F.normalize(matrix.T @ self.weight_u, dim=0, out=self.weight_v)
                    F.normalize(matrix @ self.weight_v, dim=0, out=self.weight_u)
            # Copies, since a second forward pass overwrites the buffers before this one's backward pass.
            weight = self.weight_orig / (self.weight_u.clone() @ (matrix @ self.weight_v.clone()))
        return self.operation(features, weight, self.bias)


class SpectralConv2d(SpectralLayer):
    """A normalised convolution without bias, padded to keep the size or to divide it by the stride."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> None:
        padding = (kernel_size - 1) // 2
        super().__init__(nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False))


def _look_up(labels: Tensor, weight: Tensor, _bias: Tensor | None) -> Tensor:
    return F.embedding(labels, weight)
