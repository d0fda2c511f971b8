"""Generating images from noise that is a function of a seed and a position, and laying them out."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from raysr.data.source import uniform_draws
from raysr.training.device.randomness import seeded

_MOST_AT_ONCE = 50
_MOST_PIXELS_AT_ONCE = _MOST_AT_ONCE * 128**2
_PICTURED_ROWS = 8
_PICTURED_SIDE = 2048
_PADDING = 2
_SMALLEST_SHOWN = 32


def chunks(count: int, side: int) -> list[range]:
    """The images that are handled at once. Scores must not depend on the batch or the workers."""
    size = max(1, min(_MOST_AT_ONCE, _MOST_PIXELS_AT_ONCE // side**2))
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


@dataclass(frozen=True)
class SeededGenerator:
    """A generator in eval mode, with its noise. Image k depends on the seed, the purpose and k alone."""

    network: Callable[..., Tensor]
    device: torch.device
    noise_size: int
    classes: int
    """0 for a generator that takes no class."""

    def labels(self, positions: range, only: int | None = None) -> Tensor:
        """The classes in turn, unless only one is wanted."""
        in_turn = torch.arange(positions.start, positions.stop) % self.classes
        return in_turn if only is None else torch.full_like(in_turn, only)

    @torch.no_grad()
    def images(self, seed: int, purpose: str, positions: range, only: int | None = None) -> Tensor:
        """NCHW images in [-1, 1], on the device."""
        inputs = [normal_noise(seed, positions, purpose, self.noise_size)]
        if self.classes:
            inputs.append(self.labels(positions, only))
        with seeded(self.device, seed, purpose, positions.start):  # it may draw noise of its own
            images: Tensor = self.network(*(tensor.to(self.device) for tensor in inputs))
        return images.float()

    def picture(self, seed: int, purpose: str, side: int, *, stretch: bool) -> Tensor:
        """A square grid of images of this side: 64, or fewer large ones."""
        rows = max(1, min(_PICTURED_ROWS, _PICTURED_SIDE // side))
        images = torch.cat([self.images(seed, purpose, part) for part in chunks(rows**2, side)])
        return grid(stretched(images, *images.aminmax()) if stretch else as_saved(images))


def as_saved(images: Tensor) -> Tensor:
    """A generator's images in [0, 1], with the 8-bit levels that `raysr sample` writes."""
    return ((images + 1) / 2).clamp(0, 1).mul(255).round() / 255


def stretched(images: Tensor, low: float | Tensor, high: float | Tensor) -> Tensor:
    """`low` as 0 and `high` as 1, rounded to 8-bit levels."""
    return (255 * (images - low) / (high - low + 1e-5) + 0.5).floor().clamp(0, 255) / 255


def grid(images: Tensor, columns: int | None = None) -> Tensor:
    """NCHW images on one black CHW sheet, square by default. Tiny ones are enlarged without smoothing."""
    count, channels, side, _ = images.shape
    columns = columns or math.ceil(math.sqrt(count))
    times = math.ceil(_SMALLEST_SHOWN / side)
    images = images.cpu().repeat_interleave(times, 2).repeat_interleave(times, 3)
    pitch = side * times + _PADDING
    sheet = torch.zeros(channels, math.ceil(count / columns) * pitch + _PADDING, columns * pitch + _PADDING)
    for index, image in enumerate(images):
        top, left = (place * pitch for place in divmod(index, columns))
        sheet[:, top + _PADDING : top + pitch, left + _PADDING : left + pitch] = image
    return sheet


def normal_noise(seed: int, positions: range, purpose: str, size: int) -> Tensor:
    """`size` standard normal numbers for each position, as rows."""
    shares = torch.from_numpy(uniform_draws(seed, positions, f"noise/{purpose}", size))
    noise: Tensor = torch.special.ndtri(shares.clamp_(min=2.0**-54))  # a share of 0 is minus infinity
    return noise.float()


def uniform_labels(seed: int, positions: range, purpose: str, classes: int) -> Tensor:
    return torch.from_numpy(uniform_draws(seed, positions, f"label/{purpose}", 1)[:, 0] * classes).long()
