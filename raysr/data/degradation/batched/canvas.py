"""Images of different sizes in one tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Canvas:
    """NCHW `pixels`, with each image in the top left corner. What lies beyond it is finite but arbitrary."""

    pixels: Tensor
    sizes: np.ndarray
    """Each image's height and width. They stay on the CPU, so that reading them does not wait."""

    @classmethod
    def filled(cls, pixels: Tensor) -> Self:
        return cls(pixels, np.tile(pixels.shape[-2:], (len(pixels), 1)))

    @classmethod
    def of(cls, images: Sequence[Tensor]) -> Self:
        sizes = np.array([image.shape[-2:] for image in images])
        return cls(torch.stack([_grown(image, sizes.max(0)) for image in images]), sizes)

    @property
    def extent(self) -> list[int]:
        """The largest height and the largest width."""
        return list(self.sizes.max(0).tolist())

    def images(self) -> list[Tensor]:
        sized = zip(self.pixels, self.sizes.tolist(), strict=True)
        return [image[:, :height, :width] for image, (height, width) in sized]

    def cropped(self) -> Tensor:
        height, width = self.extent
        return self.pixels[..., :height, :width]

    def upload(self, values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
        """The values on this device, without waiting for it."""
        tensor = torch.as_tensor(np.asarray(values), dtype=dtype)
        tensor = tensor.pin_memory() if self.pixels.is_cuda else tensor
        return tensor.to(self.pixels.device, non_blocking=True)

    def select(self, rows: list[int]) -> "Canvas":
        if len(rows) == len(self.sizes):
            return self
        return Canvas(Canvas(self.pixels, self.sizes[rows]).cropped()[self._index(rows)], self.sizes[rows])

    def replace(self, rows: list[int], part: "Canvas") -> "Canvas":
        if len(rows) == len(self.sizes):
            return part
        sizes, (height, width) = self.sizes.copy(), part.extent
        sizes[rows] = part.sizes
        pixels = _grown(self.pixels, sizes.max(0))
        pixels[self._index(rows), :, :height, :width] = part.cropped()
        return Canvas(pixels, sizes)

    def extended(self, margin: int, size: Sequence[int], *, mirror: bool = False) -> Tensor:
        """A window of `size` from `margin` before each image, which repeats or mirrors the image's edges."""
        places, last = np.arange(max(size), dtype=np.int32) - margin, self.sizes[..., None] - 1
        if mirror:
            places = last - np.abs(places % np.maximum(2 * last, 1) - last)
        rows, columns = self.upload(places.clip(0, last), torch.int64)[:, :, None].unbind(1)
        count, channels, _, width = self.pixels.shape
        tall = self.pixels.gather(2, rows[..., : size[0], None].expand(count, channels, -1, width))
        return tall.gather(3, columns[..., None, : size[1]].expand(count, channels, size[0], -1))

    def _index(self, rows: list[int]) -> Tensor:
        return self.upload(rows, torch.int64)


def _grown(pixels: Tensor, size: np.ndarray) -> Tensor:
    """A copy, padded or cut to that size."""
    below, right = (size - pixels.shape[-2:]).tolist()
    return F.pad(pixels, (0, right, 0, below))
