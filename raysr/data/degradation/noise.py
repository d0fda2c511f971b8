"""Gaussian and Poisson noise, each image from a generator of its own."""

from dataclasses import dataclass

import torch
from torch import Tensor

from raysr.data.levels import LUMA


@dataclass(frozen=True)
class Noise:
    """The noise to add to one image."""

    poisson: bool
    strength: float
    """The standard deviation in 8-bit levels, or the factor of Poisson noise."""
    grey: bool
    seed: int


def add_noise(image: Tensor, noise: Noise) -> Tensor:
    """Adds noise to a CHW image. The result is clamped to [0, 1]."""
    generator = torch.Generator().manual_seed(noise.seed)
    if noise.poisson:
        grain, factor = _photon_noise(_luma(image) if noise.grey else image, generator), noise.strength
    else:
        shape = (1 if noise.grey else len(image), *image.shape[1:])
        grain, factor = torch.randn(shape, generator=generator), noise.strength / 255
    return image.add(grain, alpha=factor).clamp_(0, 1)


def _luma(image: Tensor) -> Tensor:
    return image if len(image) == 1 else (LUMA[0] * image[0] + LUMA[1] * image[1] + LUMA[2] * image[2])[None]


def _photon_noise(image: Tensor, generator: torch.Generator) -> Tensor:
    """Poisson noise. The rate for white is the number of distinct levels, rounded up to a power of two."""
    levels = (image * 255).round_().clamp_(0, 255)
    distinct = image.new_zeros(256).index_fill_(0, levels.flatten().long(), 1).sum()
    white = (distinct - 0.5).log2().ceil().clamp(min=0).exp2()
    expected = levels.mul_(white / 255)
    return torch.poisson(expected, generator).sub_(expected).div_(white)
