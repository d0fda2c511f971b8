"""The format that a trunk sees, and views of an image in it: its middle to score, random ones to train."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from PIL import Image
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional as F

from raysr.config.fields import Count, NonNegative, Positive, Section, expecting
from raysr.errors import InputError

Sides = tuple[int, int]
"""A height and a width."""

DRAWS_PER_VIEW = 10

_WIDEST_CROP = 4 / 3

Size = Annotated[Count | tuple[Count, Count], expecting("a number of pixels, or [height, width]")]


class InputFormat(Section):
    size: Size
    """The side of the images that the trunk sees, or `[height, width]`."""
    resize: Size | None = None
    """An image is scaled, in proportion, to just cover this before its middle is cut. Default: `size`."""
    channels: Literal[1, 3] = 3
    """1 trains on grey images."""

    @property
    def sides(self) -> Sides:
        return _as_sides(self.size)

    @property
    def resized(self) -> Sides:
        return _as_sides(self.resize or self.size)

    @model_validator(mode="after")
    def _check_resize(self) -> Self:
        if isinstance(self.resize, int) and len(set(self.sides)) > 1:
            raise InputError("must be [height, width], as `size` is", key="resize")
        if any(resized < side for resized, side in zip(self.resized, self.sides, strict=True)):
            size = self.as_values()["size"]
            raise InputError(f"must be at least `size`, {size}, which is cut from it", key="resize")
        return self

    def as_values(self) -> dict[str, Any]:
        """Each size is one number if both are squares, and else a height and a width."""
        square = all(height == width for height, width in (self.sides, self.resized))
        size, resize = (sides[0] if square else list(sides) for sides in (self.sides, self.resized))
        return {"size": size, "resize": resize, "channels": self.channels}


def _as_sides(size: int | Sides) -> Sides:
    return (size, size) if isinstance(size, int) else size


class Augmentation(Section):
    crop: Annotated[Positive, Field(le=1)] | None = None
    """Take a random crop of at least this share of the area, 3/4 to 4/3 as wide as `size` would
    be. Default: the middle."""
    flip: bool = False
    """Mirror half of the images left to right."""
    rotate: Annotated[NonNegative, Field(le=180)] = 0
    """Turn by up to this many degrees either way."""
    shift: Annotated[NonNegative, Field(le=0.5)] = 0
    """Move by up to this share of the side, along each axis."""
    stretch: Annotated[NonNegative, Field(le=1)] = 0
    """Enlarge or shrink each axis by a factor of up to 1 plus this."""

    @property
    def warps(self) -> bool:
        return bool(self.rotate or self.shift or self.stretch)

    @property
    def is_random(self) -> bool:
        return self.warps or self.flip or self.crop is not None


def middle_view(pixels: np.ndarray, size: Sides, resize: Sides) -> np.ndarray:
    """The middle `size` pixels, were the image scaled to just cover `resize`. HWC, 8 bits."""
    height, width = pixels.shape[:2]
    side, resized = (height, resize[0]) if height * resize[1] <= width * resize[0] else (width, resize[1])
    down, across = (side * each / resized for each in size)
    return _resampled(pixels, (width - across) / 2, (height - down) / 2, across, down, size)


def random_crop(pixels: np.ndarray, size: Sides, least_area: float, draws: np.ndarray) -> np.ndarray:
    """`draws` is one view's row of numbers in [0, 1). A crop that would overhang is cut to the image."""
    height, width = pixels.shape[:2]
    area = height * width * (least_area + (1 - least_area) * draws[0])
    aspect = _WIDEST_CROP ** (2 * draws[1] - 1) * (size[1] / size[0])
    across, down = min(width, math.sqrt(area * aspect)), min(height, math.sqrt(area / aspect))
    return _resampled(pixels, draws[2] * (width - across), draws[3] * (height - down), across, down, size)


def flip_and_warp(images: Tensor, augmentation: Augmentation, draws: np.ndarray) -> Tensor:
    """NCHW uint8 images, each by its row of `draws`. Edge pixels fill what comes into view."""
    if augmentation.flip:
        images = torch.where(torch.from_numpy(draws[:, 4] < 0.5).view(-1, 1, 1, 1), images.flip(-1), images)
    if not augmentation.warps:
        return images
    signed = 2 * draws[:, 5:].T - 1
    angles = np.radians(augmentation.rotate * signed[0])
    rows = [np.cos(angles), np.sin(angles), *(2 * augmentation.shift * signed[1:3])]
    rows += list((1 + augmentation.stretch) ** signed[3:5])
    cos, sin, right, down, wide, tall = torch.from_numpy(np.stack(rows)).float()[..., None, None]
    height, width = images.shape[-2:]
    across, along = ((2 * torch.arange(side) + 1) / side - 1 for side in (width, height))
    x, y = (across - right) * wide, (along[:, None] - down) * tall
    # Both axes run from -1 to 1, so a turn that keeps angles needs the ratio of the sides.
    grid = torch.stack([cos * x - sin * y * (height / width), sin * x * (width / height) + cos * y], dim=-1)
    return F.grid_sample(images.float(), grid, padding_mode="border", align_corners=False).round().byte()


def _resampled(
    pixels: np.ndarray, left: float, top: float, across: float, down: float, size: Sides
) -> np.ndarray:
    if pixels.dtype == np.uint16:
        pixels = np.rint(pixels / 257).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    box = (max(left, 0), max(top, 0), min(left + across, image.width), min(top + down, image.height))
    return np.array(image.resize(size[::-1], Image.Resampling.BILINEAR, box)).reshape(*size, -1)
