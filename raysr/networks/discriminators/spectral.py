"""Spectral normalisation (Miyato et al. 2018) of a convolution, linear layer or embedding."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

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
        self.prepared: Tensor | None = None
        """The normalised weight, inside `normalised_together`."""
        rows, columns = layer.weight.flatten(1).shape
        self.register_buffer("weight_u", F.normalize(torch.randn(rows), dim=0))
        self.register_buffer("weight_v", F.normalize(torch.randn(columns), dim=0))

    def forward(self, features: Tensor) -> Tensor:
        weight = _normalise([self])[0] if self.prepared is None else self.prepared
        return self.operation(features, weight, self.bias)


class SpectralConv2d(SpectralLayer):
    """A normalised convolution without bias, padded to keep the size or to divide it by the stride."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> None:
        padding = (kernel_size - 1) // 2
        super().__init__(nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False))


@contextmanager
def normalised_together(network: nn.Module) -> Iterator[None]:
    """For a forward pass that calls each spectral layer once. It takes half the launches on a GPU."""
    layers = [layer for layer in network.modules() if isinstance(layer, SpectralLayer)]
    for layer, weight in zip(layers, _normalise(layers) if layers else (), strict=True):
        layer.prepared = weight
    try:
        yield
    finally:
        for layer in layers:
            layer.prepared = None


def _normalise(layers: Sequence[SpectralLayer]) -> list[Tensor]:
    """Each layer's weight over its largest singular value, after a power iteration if it is training."""
    estimates: dict[SpectralLayer, tuple[Tensor, Tensor, Tensor]] = {}
    with torch.no_grad(), torch.autocast(layers[0].weight_orig.device.type, enabled=False):
        if training := [layer for layer in layers if layer.training]:
            estimates.update(zip(training, _power_iteration(training), strict=True))
        for layer in layers:
            if not layer.training:
                # Copies, since a later forward pass may overwrite the buffers before this one's backward.
                u, v = layer.weight_u.clone(), layer.weight_v.clone()
                estimates[layer] = u, v, u @ (layer.weight_orig.flatten(1) @ v)
    return [_OverSingularValue.apply(layer.weight_orig, *estimates[layer]) for layer in layers]


def _power_iteration(layers: Sequence[SpectralLayer]) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Moves each layer's u and v on. Gives copies of them, and the singular value u W v."""
    matrices = [layer.weight_orig.flatten(1) for layer in layers]
    vs, _ = _unit([matrix.T @ layer.weight_u for matrix, layer in zip(matrices, layers, strict=True)])
    us, values = _unit([matrix @ v for matrix, v in zip(matrices, vs, strict=True)])
    buffers = [layer.weight_u for layer in layers] + [layer.weight_v for layer in layers]
    torch._foreach_copy_(buffers, [*us, *vs])
    return list(zip(us, vs, values, strict=True))


def _unit(vectors: list[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """The vectors at length 1, and the lengths that they had."""
    lengths, sizes = torch._foreach_norm(vectors), [len(vector) for vector in vectors]
    divisors = torch.cat([length.expand(size) for length, size in zip(lengths, sizes, strict=True)])
    return (torch.cat(vectors) / divisors.clamp(min=1e-12)).split(sizes), lengths


class _OverSingularValue(torch.autograd.Function):
    """W / s, where s = u W v is already known. Its gradient is (G - <G, W> / s * u v') / s."""

    @staticmethod
    def forward(context: Any, weight: Tensor, u: Tensor, v: Tensor, value: Tensor) -> Tensor:
        context.save_for_backward(weight, u, v, value)
        return weight / value

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        weight, u, v, value = context.saved_tensors
        if torch.is_grad_enabled():  # a second derivative needs to know where the value came from
            value = u @ (weight.flatten(1) @ v)
        rows = (u * ((gradient * weight).sum() / value)).view(-1, *[1] * (weight.dim() - 1))
        return gradient.addcmul(rows, v.view(weight.shape[1:]), value=-1) / value, None, None, None


def _look_up(labels: Tensor, weight: Tensor, _bias: Tensor | None) -> Tensor:
    return F.embedding(labels, weight)
