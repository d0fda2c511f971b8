"""Resizing one image, by torch's modes or by Lanczos' filter."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.data.degradation.plan import Size

_LOBES = 3


class Resizing(NamedTuple):
    factor: float
    base: Size | None
    """The size that the factor multiplies. None is the image's own."""
    mode: str
    antialias: bool = False

    def size_from(self, old: Sequence[int]) -> list[int]:
        return [max(1, int(side * self.factor)) for side in self.base or old]


def resize(image: Tensor, resizing: Resizing) -> Tensor:
    """A CHW image by size and not by factor, which would shift LR against HR wherever a side is rounded."""
    size, mode, antialias = resizing.size_from(image.shape[-2:]), resizing.mode, resizing.antialias
    if list(image.shape[-2:]) == size:
        return image
    if mode == "lanczos":
        rows, columns = (
            _lanczos_weights(old, new, antialias) for old, new in zip(image.shape[-2:], size, strict=True)
        )
        return rows @ image @ columns.T
    antialias = antialias and mode in ("bilinear", "bicubic")
    mode = "nearest-exact" if mode == "nearest" else mode  # plain `nearest` shifts the image
    return F.interpolate(image[None], size, mode=mode, antialias=antialias)[0]


def lanczos(distances: Tensor) -> Tensor:
    return distances.sinc() * (distances / _LOBES).sinc() * (distances.abs() < _LOBES)


def _lanczos_weights(old: int, new: int, antialias: bool) -> Tensor:
    """A row for each new pixel. At the borders the filter is cut short and rescaled, as in Pillow."""
    centres = (torch.arange(new) + 0.5) * (old / new) - 0.5
    distances = (torch.arange(old) - centres[:, None]) / max(1, antialias * old / new)
    weights = lanczos(distances)
    return weights / weights.sum(1, keepdim=True)
