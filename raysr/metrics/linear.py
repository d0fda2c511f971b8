"""PSNR and SSIM on unrounded, unclamped values whose white is 1, as burst papers score linear RGB."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from raysr.metrics.fidelity import check_size, mean_of, strips_of
from raysr.networks.filters import SSIM_WINDOW, similarity_maps


def smallest_side(boundary_ignore: int) -> int:
    return 2 * boundary_ignore + SSIM_WINDOW


def linear_psnr(output: Tensor, target: Tensor, boundary_ignore: int, valid: Tensor | None = None) -> float:
    """Of CHW images, over the pixels that a `[1, H, W]` mask keeps; NaN if it keeps none."""
    strips = _strips(output, target, boundary_ignore, valid, overlap=0)
    error = mean_of((x - y).square_().masked_select(kept) for x, y, kept in strips)
    return -10 * math.log10(error) if error else math.inf


def linear_ssim(output: Tensor, target: Tensor, boundary_ignore: int, valid: Tensor | None = None) -> float:
    strips = _strips(output, target, boundary_ignore, valid, overlap=SSIM_WINDOW - 1)
    margin = SSIM_WINDOW // 2
    return mean_of(
        torch.mul(*similarity_maps(x[None], y[None])).masked_select(kept[:, margin:-margin, margin:-margin])
        for x, y, kept in strips
    )


def _strips(
    output: Tensor, target: Tensor, boundary_ignore: int, valid: Tensor | None, overlap: int
) -> Iterator[list[Tensor]]:
    way_out = "a lower `scoring.boundary_ignore` (`--border` in `raysr eval`)"
    check_size(target, f"ignoring a boundary of {boundary_ignore}", smallest_side(boundary_ignore), way_out)
    valid = torch.ones_like(target[:1], dtype=torch.bool) if valid is None else valid
    return strips_of((output.float(), target.float(), valid), boundary_ignore, overlap)
