"""Locally discriminative learning (Liang et al. 2022), which tells a GAN's artifacts from its detail."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count
from raysr.errors import InputError
from raysr.losses.pixel import as_float_pair

_SMALLEST_VARIANCE = 1e-12  # the fifth root has an infinite slope at zero


class LDLLoss(nn.Module):
    """L1, weighted by the error's variance in each `window`, where the moving average does no worse."""

    def __init__(self, window: Annotated[Count, Field(ge=3)] = 7) -> None:
        super().__init__()
        if window % 2 == 0:
            raise InputError(f"must be odd, such as {window + 1}", key="window")
        self.window = window

    def forward(self, output: Tensor, target: Tensor, averaged: Tensor) -> Tensor:
        """`averaged` is the output of the generator's moving average."""
        output, target = as_float_pair(output, target)
        averaged, _ = as_float_pair(averaged, target)
        if min(target.shape[-2:]) < self.window:
            raise InputError(f"ldl's window of {self.window} is larger than the patch. Lower `window`.")
        errors = (output - target).abs()
        residual = errors.sum(1, keepdim=True)
        overall = residual.var(dim=(1, 2, 3), keepdim=True).clamp(min=_SMALLEST_VARIANCE) ** 0.2
        unstable = residual >= (averaged - target).abs().sum(1, keepdim=True)
        return (overall * self._local_variance(residual) * unstable * errors).mean()

    def _local_variance(self, residual: Tensor) -> Tensor:
        padded = F.pad(residual, [self.window // 2] * 4, mode="reflect")
        mean, mean_square = (F.avg_pool2d(moment, self.window, 1) for moment in (padded, padded.square()))
        count = self.window**2
        return (mean_square - mean.square()).clamp(min=0) * (count / (count - 1))
