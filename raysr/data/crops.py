"""Square crops of a set's images, in any of their eight orientations."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch

from raysr.data.sets import Images
from raysr.data.source import uniform_draws


def draw_crops(
    seed: int, positions: Sequence[int], images: Images, turn_chances: Sequence[float], suffix: str = ""
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each position, an image's index, a place as two shares in [0, 1), and its turns.

    The turns are (mirrored, upside down, transposed). Another `suffix` gives independent draws.
    """
    draws = uniform_draws(seed, positions, f"crop{suffix}", 5)
    indices = images.draw(seed, positions, f"order{suffix}")
    return indices, draws[:, :2], draws[:, 2:] < turn_chances


class Crops:
    """Cuts squares of one side from a set of images."""

    def __init__(self, images: Images, side: int) -> None:
        self.images, self.side = images, side
        self._dtype = images.dtype

    def corners(self, indices: np.ndarray | int, places: np.ndarray) -> np.ndarray:
        """The (top, left) of each crop."""
        return (places * (self.images.sizes_of(indices) - self.side + 1)).astype(np.int64)

    def cut(self, indices: np.ndarray, corners: np.ndarray, turns: np.ndarray) -> torch.Tensor:
        """An NCHW batch, uint8 or uint16."""
        batch = self._empty_batch(len(indices))
        crops = zip(batch, indices.tolist(), corners.tolist(), turns.tolist(), strict=True)
        for sample, index, (top, left), turn in crops:
            place_turned(self.images.window(index, top, left, self.side), turn, sample)
        return torch.from_numpy(batch)

    def cut_with(
        self, large: "Crops", indices: np.ndarray, corners: np.ndarray, turns: np.ndarray
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """As `cut`, and the same places of the `large` images. An uncached image is decoded once for both."""
        scale, side = large.side // self.side, large.side
        batch, large_batch = self._empty_batch(len(indices)), large._empty_batch(len(indices))
        crops = zip(batch, large_batch, indices.tolist(), corners.tolist(), turns.tolist(), strict=True)
        for sample, large_sample, index, (top, left), turn in crops:
            image = large.images[index]  # in use while its LR window is made from it
            place_turned(self.images.window(index, top, left, self.side), turn, sample)
            top, left = top * scale, left * scale
            place_turned(image[top : top + side, left : left + side], turn, large_sample)
        return torch.from_numpy(batch), torch.from_numpy(large_batch)

    def _empty_batch(self, count: int) -> np.ndarray:
        return np.empty((count, self.images.channels, self.side, self.side), self._dtype)


def place_turned(window: np.ndarray, turns: Sequence[bool], sample: np.ndarray) -> None:
    """Copies an HWC window, turned, into a CHW sample."""
    mirrored, upside_down, transposed = turns
    # Turning a compact copy is much faster than reading the large image backwards or by columns.
    patch = window.copy(order="K")[:: -1 if upside_down else 1, :: -1 if mirrored else 1]
    sample[...] = patch.transpose(2, 1, 0) if transposed else patch.transpose(2, 0, 1)
    if patch.dtype != sample.dtype:
        sample *= 257  # an 8-bit image among 16-bit ones: 255 becomes 65535


def square_at(
    pixels: np.ndarray, top: int, left: int, side: int, mode: Literal["reflect", "symmetric"] = "reflect"
) -> np.ndarray:
    """A square of HWC pixels, mirrored wherever it leaves the image."""
    inside = pixels[max(top, 0) : top + side, max(left, 0) : left + side]
    above, before = max(-top, 0), max(-left, 0)
    missing = ((above, side - above - inside.shape[0]), (before, side - before - inside.shape[1]), (0, 0))
    return inside if inside.shape[:2] == (side, side) else np.pad(inside, missing, mode=mode)
