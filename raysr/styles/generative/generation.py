"""Generating images from noise that is a function of a seed and a position."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from raysr.data.images.sheets import grid
from raysr.data.seeding import seeded
from raysr.data.source import chunks, uniform_draws

_PICTURED_ROWS = 8
_PICTURED_SIDE = 2048


@dataclass(frozen=True)
class SeededGenerator:
    """A generator in eval mode, with its noise. Image k depends on the seed, the purpose and k alone."""

    network: Callable[..., Tensor]
    device: torch.device
    noise_size: int
    classes: int
    """0 for a generator that takes no class."""

    @torch.no_grad()
    def images(self, seed: int, purpose: str, positions: range) -> Tensor:
        """NCHW images in [-1, 1], on the device. The classes come in turn."""
        inputs = [normal_noise(seed, positions, purpose, self.noise_size)]
        if self.classes:
            inputs.append(torch.arange(positions.start, positions.stop) % self.classes)
        with seeded(self.device, seed, purpose, positions.start):  # it may draw noise of its own
            images: Tensor = self.network(*(tensor.to(self.device) for tensor in inputs))
        return images.float()

    def picture(self, seed: int, purpose: str, side: int, *, stretch: bool) -> Tensor:
        """A square grid of images of this side: 64, or fewer large ones."""
        rows = max(1, min(_PICTURED_ROWS, _PICTURED_SIDE // side))
        images = torch.cat([self.images(seed, purpose, part) for part in chunks(rows**2, side)])
        return grid(stretched(images, *images.aminmax()) if stretch else as_saved(images), dark=True)


def as_saved(images: Tensor) -> Tensor:
    """A generator's images in [0, 1], with the 8-bit levels that `raysr sample` writes."""
    return ((images + 1) / 2).clamp(0, 1).mul(255).round() / 255


def stretched(images: Tensor, low: float | Tensor, high: float | Tensor) -> Tensor:
    """`low` as 0 and `high` as 1, rounded to 8-bit levels."""
    return (255 * (images - low) / (high - low + 1e-5) + 0.5).floor().clamp(0, 255) / 255


def normal_noise(seed: int, positions: range, purpose: str, size: int) -> Tensor:
    """`size` standard normal numbers for each position, as rows."""
    shares = torch.from_numpy(uniform_draws(seed, positions, f"noise/{purpose}", size))
    noise: Tensor = torch.special.ndtri(shares.clamp_(min=2.0**-54))  # a share of 0 is minus infinity
    return noise.float()


def uniform_labels(seed: int, positions: range, purpose: str, classes: int) -> Tensor:
    return torch.from_numpy(uniform_draws(seed, positions, f"label/{purpose}", 1)[:, 0] * classes).long()
