"""MATLAB's `imresize(..., 'bicubic')`, which the super-resolution literature makes its LR images with."""

import math

import numpy as np
import torch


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
    height, width = (side - side % scale for side in pixels.shape[:2])
    planes = pixels[:height, :width].transpose(2, 0, 1).astype(np.float32, order="C")
    shrunk = resize_bicubic(torch.from_numpy(planes), 1 / scale).numpy()
    rounded = np.floor(shrunk + 0.5).clip(0, np.iinfo(pixels.dtype).max)  # MATLAB rounds halves up
    return rounded.astype(pixels.dtype).transpose(1, 2, 0)


def _resize_rows(image: torch.Tensor, factor: float) -> torch.Tensor:
    # Separate products and sums, unlike a matrix product, give the same bits on any machine, with any
    # number of threads and under autocast. Cached LR images therefore equal those made on demand.
    rows, weights = bicubic_taps(image.shape[-2], factor)
    image = image.contiguous()
    resized = image.new_zeros(*image.shape[:-2], rows.shape[1], image.shape[-1])
    for row, weight in zip(rows.to(image.device), weights.to(image), strict=True):
        resized += image.index_select(-2, row).mul_(weight[:, None])
    return resized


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
