"""Resizing one image, by torch's modes or by Lanczos' filter."""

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


def resize(image: Tensor, resizing: Resizing) -> Tensor:
    """A CHW image by size and not by factor, which would shift LR against HR wherever a side is rounded."""
    factor, base, mode, antialias = resizing
    size = [max(1, int(side * factor)) for side in base or image.shape[-2:]]
    if list(image.shape[-2:]) == size:
        return image
    if mode == "lanczos":
        rows, columns = (
            _lanczos_weights(old, new, antialias, image.device)
            for old, new in zip(image.shape[-2:], size, strict=True)
        )
        return rows @ image @ columns.T
    antialias = antialias and mode in ("bilinear", "bicubic")
    mode = "nearest-exact" if mode == "nearest" else mode  # plain `nearest` shifts the image
    return F.interpolate(image[None], size, mode=mode, antialias=antialias)[0]


def _lanczos_weights(old: int, new: int, antialias: bool, device: torch.device) -> Tensor:
    """A row for each new pixel. At the borders the filter is cut short and rescaled, as in Pillow."""
    centres = (torch.arange(new, device=device) + 0.5) * (old / new) - 0.5
    distances = (torch.arange(old, device=device) - centres[:, None]) / max(1, antialias * old / new)
    weights = distances.sinc() * (distances / _LOBES).sinc() * (distances.abs() < _LOBES)
    return weights / weights.sum(1, keepdim=True)
