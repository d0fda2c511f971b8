"""Losses on the pixels, their colours or their spectrum. All are computed in float32."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count, Positive
from raysr.errors import InputError


def as_float_pair(output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Both images in float32. Unequal shapes are refused, since broadcasting would hide the mistake."""
    if output.shape != target.shape:
        raise InputError(
            f"a loss got an output of shape {list(output.shape)} for a target of shape "
            f"{list(target.shape)}. Check the network's scale and channels against the data's."
        )
    return output.float(), target.float()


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

    def __init__(self, eps: Positive = 1e-12) -> None:
        super().__init__()
        self.eps = eps

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        output, target = as_float_pair(output, target)
        return ((output - target).square() + self.eps).sqrt().mean()


class FFTLoss(nn.Module):
    """L1 on the real and imaginary parts of the unnormalised spectrum. Recipes weigh it 0.05 to 0.1."""

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        output, target = as_float_pair(output, target)
        return torch.view_as_real(torch.fft.rfft2(output - target)).abs().mean()


class TotalVariationLoss(nn.Module):
    """Total variation: the mean absolute step between rows plus that between columns, of the output alone."""

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        output, _ = as_float_pair(output, target)
        return output.diff(dim=-2).abs().mean() + output.diff(dim=-1).abs().mean()


class ColourLoss(nn.Module):
    """L1 on Cb and Cr (full-range BT.601), after averaging squares of `pool` pixels a side."""

    def __init__(self, pool: Count = 1) -> None:
        super().__init__()
        self.pool = pool

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        output, target = as_float_pair(output, target)
        if output.shape[1] != 3:
            raise InputError(f"the color loss needs RGB, not {output.shape[1]} channel(s). Remove it.")
        red, green, blue = F.avg_pool2d(output - target, self.pool, ceil_mode=True).unbind(1)
        luma = 0.299 * red + 0.587 * green + 0.114 * blue
        return ((blue - luma).abs().mean() / 1.772 + (red - luma).abs().mean() / 1.402) / 2
