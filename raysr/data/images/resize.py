"""MATLAB's `imresize(..., 'bicubic')`, which the super-resolution literature makes its LR images with."""

import functools
import math

import numpy as np
import torch
from torch.nn import functional

# At these scales the weights are short binary fractions, so weighing 8-bit rows rounds nothing.
_EXACT_SCALES = (2, 4, 8)


def resize_bicubic(image: torch.Tensor, factor: float) -> torch.Tensor:
    """Resize float `[..., C, H, W]` to `ceil(factor * size)`. The result is neither clamped nor rounded."""
    if not image.is_floating_point():
        raise TypeError(f"resize_bicubic takes a float image, not {image.dtype}")
    if factor <= 0:
        raise ValueError(f"the factor must be positive, not {factor}")
    precise = image.to(torch.promote_types(image.dtype, torch.float32))
    # The two passes commute. Each order does its transposing at the smaller size.
    if factor > 1:
        resized = _resize_rows(_resize_rows(precise.mT, factor).mT, factor)
    else:
        resized = _resize_rows(_resize_rows(precise, factor).mT, factor).mT
    return resized.contiguous().to(image.dtype)


def shrink_pixels(pixels: np.ndarray, scale: int) -> np.ndarray:
    """The LR image of integer HWC `pixels`: trimmed to a multiple of `scale`, shrunk, rounded to its type."""
    height, width = (side // scale for side in pixels.shape[:2])
    if not (height and width):
        return np.empty((height, width, pixels.shape[2]), pixels.dtype)
    return shrink_window(pixels, scale, 0, 0, height, width)


def shrink_window(pixels: np.ndarray, scale: int, top: int, left: int, height: int, width: int) -> np.ndarray:
    """A window of `shrink_pixels`, in its pixels and with the same bits, made from only what it covers."""
    (rows, row_weights), (columns, column_weights) = (
        _window_taps(side - side % scale, scale, start, length)
        for side, start, length in zip(pixels.shape, (top, left), (height, width), strict=False)
    )
    covered = pixels[int(rows.min()) : int(rows.max()) + 1, int(columns.min()) : int(columns.max()) + 1]
    planes = torch.from_numpy(covered.transpose(2, 0, 1).astype(np.float32, order="C"))
    weigh = _weigh_rows_fused if pixels.dtype == np.uint8 and scale in _EXACT_SCALES else _weigh_rows
    lower = weigh(planes, rows - rows.min(), row_weights)
    shrunk = _weigh_rows(lower.mT, columns - columns.min(), column_weights).mT.contiguous().numpy()
    rounded = np.floor(shrunk + 0.5).clip(0, np.iinfo(pixels.dtype).max)  # MATLAB rounds halves up
    return rounded.astype(pixels.dtype).transpose(1, 2, 0)


def _window_taps(size: int, scale: int, start: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    # Those of the whole side, since a window's own would be rounded otherwise at a scale such as 3.
    rows, weights = _shrinking_taps(size, scale)
    return rows[:, start : start + length], weights[:, start : start + length]


@functools.lru_cache(maxsize=256)
def _shrinking_taps(size: int, scale: int) -> tuple[torch.Tensor, torch.Tensor]:
    return bicubic_taps(size, 1 / scale)


def _resize_rows(image: torch.Tensor, factor: float) -> torch.Tensor:
    return _weigh_rows(image, *bicubic_taps(image.shape[-2], factor))


def _weigh_rows(image: torch.Tensor, rows: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    # Separate products and sums, unlike a matrix product, give the same bits on any machine, with any
    # number of threads and under autocast. Cached LR images therefore equal those made on demand.
    image = image.contiguous()
    resized = image.new_zeros(*image.shape[:-2], rows.shape[1], image.shape[-1])
    for row, weight in zip(rows.to(image.device), weights.to(image), strict=True):
        resized += image.index_select(-2, row).mul_(weight[:, None])
    return resized


def _weigh_rows_fused(image: torch.Tensor, rows: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """In one pass, which rounds as the processor does."""
    *planes, height, width = image.shape
    starts = height * torch.arange(math.prod(planes))
    bags = (starts[:, None, None] + rows.T).flatten(0, 1).to(image.device)
    weights = weights.T.repeat(len(starts), 1).to(image)
    table = image.contiguous().view(-1, width)
    return functional.embedding_bag(bags, table, mode="sum", per_sample_weights=weights).view(
        *planes, -1, width
    )


def bicubic_taps(size: int, factor: float) -> tuple[torch.Tensor, torch.Tensor]:
    """The input rows behind each output row, and their weights, both as `[taps, outputs]`."""
    outputs = math.ceil(round(size * factor, 9))  # 35 * (1 / 5) is a hair over 7
    stretch = max(1.0, 1 / factor)
    centres = (np.arange(outputs) + 0.5) / factor - 0.5
    rows = np.floor(centres - 2 * stretch) + 1 + np.arange(math.ceil(4 * stretch))[:, None]
    weights = _cubic(np.abs(rows - centres) / stretch)
    folded = rows.astype(np.int64) % (2 * size)
    mirrored = np.minimum(folded, 2 * size - 1 - folded)
    return torch.from_numpy(mirrored), torch.from_numpy(weights / weights.sum(axis=0))


def _cubic(distance: np.ndarray) -> np.ndarray:
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0.0))
