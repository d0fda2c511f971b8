"""PSNR and SSIM on unrounded, unclamped values whose white is 1, as burst papers score linear RGB."""

import math
from collections.abc import Iterator

from torch import Tensor

from raysr.metrics.fidelity import check_size, inside_border, mean_of, similarity_map, strips_of
from raysr.networks.filters import SSIM_WINDOW


def smallest_side(boundary_ignore: int) -> int:
    return 2 * boundary_ignore + SSIM_WINDOW


def linear_psnr(output: Tensor, target: Tensor, boundary_ignore: int, valid: Tensor | None = None) -> float:
    """Of CHW images, over the pixels that a `[1, H, W]` mask keeps; NaN if it keeps none."""
    strips = _strips(output, target, boundary_ignore, valid, overlap=0)
    error = mean_of(_kept((x - y).square_(), *mask) for x, y, *mask in strips)
    return -10 * math.log10(error) if error else math.inf


def linear_ssim(output: Tensor, target: Tensor, boundary_ignore: int, valid: Tensor | None = None) -> float:
    strips = _strips(output, target, boundary_ignore, valid, overlap=SSIM_WINDOW - 1)
    margin = SSIM_WINDOW // 2
    return mean_of(
        _kept(similarity_map(*planes), *(inside_border(each[0], margin) for each in mask))
        for x, y, *mask in strips
        for planes in zip(x, y, strict=True)
    )


def _kept(values: Tensor, mask: Tensor | None = None) -> Tensor:
    return values if mask is None else values.masked_select(mask)


def _strips(
    output: Tensor, target: Tensor, boundary_ignore: int, valid: Tensor | None, overlap: int
) -> Iterator[list[Tensor]]:
    way_out = "a lower `scoring.boundary_ignore` (`--border` in `raysr eval`)"
    check_size(target, f"ignoring a boundary of {boundary_ignore}", smallest_side(boundary_ignore), way_out)
    masks = [] if valid is None else [valid]
    return strips_of((output.float(), target.float(), *masks), boundary_ignore, overlap)
