"""PSNR and SSIM on unrounded, unclamped values whose white is 1, as burst papers score linear RGB."""

import torch
from torch import Tensor

from raysr.errors import InputError
from raysr.networks.filters import SSIM_WINDOW, similarity_maps


def smallest_side(boundary_ignore: int) -> int:
    return 2 * boundary_ignore + SSIM_WINDOW


def linear_psnr(output: Tensor, target: Tensor, boundary_ignore: int, valid: Tensor | None = None) -> float:
    """Of CHW images, over the pixels that a `[1, H, W]` mask keeps; NaN if it keeps none."""
    output, target, valid = _inside(output, target, boundary_ignore, valid)
    return -10 * (output - target).square().masked_select(valid).double().mean().log10().item()


def linear_ssim(output: Tensor, target: Tensor, boundary_ignore: int, valid: Tensor | None = None) -> float:
    output, target, valid = _inside(output, target, boundary_ignore, valid)
    luminance, structure = similarity_maps(output[None], target[None])
    return (luminance * structure)[0].masked_select(_trim(valid, SSIM_WINDOW // 2)).double().mean().item()


def _inside(output: Tensor, target: Tensor, boundary_ignore: int, valid: Tensor | None) -> list[Tensor]:
    height, width = target.shape[-2:]
    needed = smallest_side(boundary_ignore)
    if min(height, width) < needed:
        raise InputError(
            f"the ground truth is {width}x{height}, and ignoring a boundary of {boundary_ignore} needs "
            f"{needed} pixels a side. Use larger images, or lower `scoring.boundary_ignore` "
            "(`--border` in `raysr eval`)."
        )
    valid = torch.ones_like(target[:1], dtype=torch.bool) if valid is None else valid
    return [_trim(image, boundary_ignore) for image in (output.float(), target.float(), valid)]


def _trim(image: Tensor, border: int) -> Tensor:
    return image[..., border : image.shape[-2] - border, border : image.shape[-1] - border]
