"""Losses on the pixels, and what all image losses share. All are computed in float32."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Positive
from raysr.errors import InputError

Criterion = Literal["l1", "l2", "charbonnier"]

_CHARBONNIER_EPS = 1e-12
_LOWEST_MSE = 1e-8


def as_float_pair(output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Both images in float32. Unequal shapes are refused, since broadcasting would hide the mistake."""
    if output.shape != target.shape:
        raise InputError(
            f"a loss got an output of shape {list(output.shape)} for a target of shape "
            f"{list(target.shape)}. Check the network's scale and channels against the data's."
        )
    return output.float(), target.float()


def penalty(difference: Tensor, criterion: Criterion) -> Tensor:
    """What each element of a difference costs."""
    if criterion == "l1":
        return difference.abs()
    return difference.square() if criterion == "l2" else (difference.square() + _CHARBONNIER_EPS).sqrt()


def luma(images: Tensor) -> Tensor:
    """Full-range BT.601 Y, as one channel. Grey images are their own."""
    if images.shape[1] != 3:
        return images
    red, green, blue = images.split(1, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


class L1Loss(nn.Module):
    """The mean absolute difference."""

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return F.l1_loss(*as_float_pair(output, target))


class MSELoss(nn.Module):
    """The mean squared difference."""

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return F.mse_loss(*as_float_pair(output, target))


class CharbonnierLoss(nn.Module):
    """A smooth L1: the mean of sqrt(difference^2 + eps)."""

    def __init__(self, eps: Positive = _CHARBONNIER_EPS) -> None:
        super().__init__()
        self.eps = eps

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        output, target = as_float_pair(output, target)
        return ((output - target).square() + self.eps).sqrt().mean()


class PSNRLoss(nn.Module):
    """Minus the mean PSNR, in dB, so that well-fitted images count more. `y` is the papers' channel."""

    def __init__(self, channel: Literal["rgb", "y"] = "rgb") -> None:
        super().__init__()
        self.channel = channel

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        output, target = as_float_pair(output, target)
        difference = luma(output - target) * (219 / 255) if self.channel == "y" else output - target
        return 10 / math.log(10) * (difference.square().mean(dim=(1, 2, 3)) + _LOWEST_MSE).log().mean()


class SobelLoss(nn.Module):
    """The mean squared difference of the luma's Sobel slopes, with black beyond the border."""

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        output, target = as_float_pair(output, target)
        padded = F.pad(luma(output - target), (1, 1, 1, 1))
        slopes = []
        for image in (padded, padded.mT):
            smoothed = (image[..., :-2] + 2 * image[..., 1:-1] + image[..., 2:]) / 4
            slopes.append((smoothed[..., 2:, :] - smoothed[..., :-2, :]).square().mean())
        return torch.stack(slopes).mean()


class TotalVariationLoss(nn.Module):
    """Total variation: the mean absolute step between rows plus that between columns, of the output alone."""

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        output, _ = as_float_pair(output, target)
        return output.diff(dim=-2).abs().mean() + output.diff(dim=-1).abs().mean()
