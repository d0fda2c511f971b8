"""The final size of an output, and resizing a picture that arrives as rows."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from raysr.data.images.codec import to_float
from raysr.data.images.resize import bicubic_taps
from raysr.errors import InputError
from raysr.models.upscale.encoding import Output

Size = str | tuple[int | None, int | None]
"""A width and a height, as `1920x1080` or `(1920, 1080)`."""

_LARGEST_SCALE = 100
_LONGEST_SIDE = 2**20
_MOST_PIXELS = 2**32
_VALUES_AT_ONCE = 2**22


def parse_size(size: Size) -> tuple[int | None, int | None]:
    """The width and the height. One can be left out, as in `x1080`."""
    text = (
        "x".join("" if side is None else str(side) for side in size)
        if isinstance(size, tuple | list)
        else size
    )
    sides = re.fullmatch(r"([1-9][0-9]{0,5})?[xX]([1-9][0-9]{0,5})?", str(text))
    if not sides or not any(sides.groups()):
        raise InputError(f"--size must be a width and a height, such as 1920x1080, not '{size}'")
    width, height = (int(side) if side else None for side in sides.groups())
    return width, height


@dataclass(frozen=True)
class FinalSize:
    """What `--scale` or `--size` asks for."""

    scale: float | None = None
    width: int | None = None
    height: int | None = None

    @classmethod
    def asked(cls, scale: float | None, size: Size | None) -> "FinalSize | None":
        if scale is not None and size is not None:
            raise InputError("--scale and --size both set the output's size. Leave out one.")
        if scale is not None and not (isinstance(scale, int | float) and 0 < scale < math.inf):
            raise InputError(f"--scale must be a number above 0, not {scale!r}")
        if scale is not None and scale > _LARGEST_SCALE:
            raise InputError(
                f"--scale is a factor of up to {_LARGEST_SCALE}, not {scale:g}. Ask for a smaller one, "
                "or give pixels, as in --size 2000x."
            )
        if size is not None:
            return cls(None, *parse_size(size))
        return None if scale is None else cls(scale)

    def of(
        self, height: float, width: float, multiple: int = 1, most_pixels: int = _MOST_PIXELS
    ) -> tuple[int, int]:
        """The height and width for this input. A side that was not stated is rounded to a `multiple`."""
        factor = self.scale or (self.width / width if self.width else (self.height or height) / height)
        high, wide = (
            max(math.floor(side * factor / multiple + 0.5), 1) * multiple for side in (height, width)
        )
        high, wide = self.height or high, self.width or wide
        if max(high, wide) > _LONGEST_SIDE or high * wide > most_pixels:
            raise InputError(
                f"the output would have {wide}x{high} pixels, and the limit is {most_pixels:,} in all and "
                f"{_LONGEST_SIDE:,} a side. Ask for a smaller one with --scale or --size."
            )
        return high, wide


def resized(output: Output, size: tuple[int, int]) -> Output:
    """By the bicubic of `resize_bicubic`. Only a few rows are held at a time."""
    if size == output.shape[:2]:
        return output
    return replace(output, shape=(*size, output.shape[2]), strips=_resized_strips(output, size))


def _resized_strips(output: Output, size: tuple[int, int]) -> Iterator[np.ndarray]:
    height, width, channels = output.shape
    rows, row_weights = bicubic_taps(height, size[0] / height)
    columns, column_weights = bicubic_taps(width, size[1] / width)
    lowest_needed = rows.amax(dim=0).cummax(dim=0).values
    widest = max(width, size[1]) * channels
    step = max(1, int(_VALUES_AT_ONCE / widest / max(1, size[0] / height)))
    held: list[Tensor] = []
    first = arrived = done = 0
    for strip in output.strips:
        for start in range(0, len(strip), step):
            planes = _with_premultiplied(to_float(strip[start : start + step]))
            held.append(_weighted_rows(planes.mT.contiguous(), columns, column_weights).mT)
            arrived += planes.shape[1]
            if (ready := int(torch.searchsorted(lowest_needed, arrived))) == done:
                continue
            known = torch.cat(held, dim=1).contiguous()
            finished = _weighted_rows(known, rows[:, done:ready] - first, row_weights[:, done:ready])
            levels = _straightened(finished, channels).clamp_(0, 1).mul_(np.iinfo(output.dtype).max).round_()
            yield levels.permute(1, 2, 0).numpy().astype(output.dtype, order="C")
            needed = min(int(rows[:, ready:].min()), arrived) if ready < size[0] else arrived
            held, first, done = [known[:, needed - first :]], needed, ready


def _weighted_rows(planes: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    total = planes.new_zeros(len(planes), rows.shape[1], planes.shape[2])
    for row, weight in zip(rows, weights.float(), strict=True):
        total.addcmul_(planes.index_select(1, row), weight[:, None])
    return total


def _with_premultiplied(planes: Tensor) -> Tensor:
    """With an alpha, its product with the colours too, so that hidden colours leave no rim."""
    return torch.cat((planes, planes[:-1] * planes[-1:])) if len(planes) in (2, 4) else planes


def _straightened(planes: Tensor, channels: int) -> Tensor:
    if len(planes) == channels:
        return planes
    plain, alpha, premultiplied = planes.split([channels - 1, 1, channels - 1])
    return torch.cat((torch.where(alpha > 0.5 / 255, premultiplied / alpha, plain), alpha))
