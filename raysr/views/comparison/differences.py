"""Where in an image the outputs of several models differ most."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

CROP = 64
_MOST_CROPS = 3


class Box(NamedTuple):
    """A rectangle of output pixels."""

    left: int
    top: int
    width: int
    height: int

    def cut(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[self.top : self.top + self.height, self.left : self.left + self.width]

    def holds(self, other: "Box") -> bool:
        return (
            0 <= other.left - self.left <= self.width - other.width
            and 0 <= other.top - self.top <= self.height - other.height
        )


class Crop(NamedTuple):
    box: Box
    difference: float
    """The RMS difference between two of the pictures, over all pairs, in levels of 255."""


def differing_crops(pictures: Sequence[np.ndarray], border: int) -> list[Crop]:
    """Squares that do not overlap, the most different first. The pictures are HWC, in 8 bits.

    A `border` is left out, since networks differ there by how they pad.
    """
    height, width, _ = pictures[0].shape
    border = border if min(height, width) >= CROP + 2 * border else 0
    inner = Box(border, border, width - 2 * border, height - 2 * border)
    first, *others = map(inner.cut, pictures)
    total, squares = np.zeros((2, *first.shape), np.float32)
    for picture in others:  # one at a time, since there can be many large ones
        offset = np.subtract(picture, first, dtype=np.float32)
        total += offset
        squares += np.square(offset, out=offset)
    count, channels = len(pictures), first.shape[2]
    # The mean square over all pairs is twice the sample variance.
    squares *= count
    squares -= np.square(total, out=total)
    energy = sum(np.moveaxis(squares, 2, 0)) * (2 / (channels * count * max(1, count - 1)))
    side = min(CROP, inner.width, inner.height)
    means = cv2.blur(energy, (side, side), anchor=(0, 0))[: inner.height - side + 1, : inner.width - side + 1]
    crops: list[Crop] = []
    while len(crops) < _MOST_CROPS and means.max() > -np.inf:
        top, left = map(int, np.unravel_index(means.argmax(), means.shape))
        crops.append(
            Crop(Box(border + left, border + top, side, side), max(0.0, float(means[top, left])) ** 0.5)
        )
        means[max(0, top - side + 1) : top + side, max(0, left - side + 1) : left + side] = -np.inf
    return crops


def window_around(crop: Box, width: int, height: int, pixels: int) -> Box:
    """The part of a picture around a crop that has about this many pixels; all of it, if that is fewer."""
    short = min(width, height, int(pixels**0.5))
    long = pixels // short
    across, down = (min(long, width), short) if width >= height else (short, min(long, height))
    left = min(max(0, crop.left + (crop.width - across) // 2), width - across)
    top = min(max(0, crop.top + (crop.height - down) // 2), height - down)
    return Box(left, top, across, down)
