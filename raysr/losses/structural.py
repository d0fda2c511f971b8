"""Losses on the structure of images at several sizes."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count
from raysr.errors import InputError
from raysr.losses.pixel import as_float_pair, luma
from raysr.networks.filters import SSIM_WINDOW, similarity_maps

_EXPONENTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # Wang et al. 2003
# A fractional power has no value below zero and no slope at it.
_SMALLEST_FACTOR = 1e-4


class MultiScaleSSIMLoss(nn.Module):
    """1 - MS-SSIM. All five `scales` need 176 pixels a side, and each one fewer half as many."""

    def __init__(self, scales: Annotated[Count, Field(le=5)] = 5) -> None:
        super().__init__()
        kept = _EXPONENTS[:scales]
        self.exponents = [exponent / sum(kept) for exponent in kept] if scales < 5 else list(kept)

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        output, target = as_float_pair(output, target)
        self._check_size(min(target.shape[-2:]))
        factors = []
        for level, exponent in enumerate(self.exponents, start=1):
            luminance, factor = similarity_maps(output, target)
            if level == len(self.exponents):
                factor = factor * luminance
            else:
                output, target = F.avg_pool2d(output, 2), F.avg_pool2d(target, 2)
            factors.append(factor.mean(dim=(2, 3)).clamp(min=_SMALLEST_FACTOR) ** exponent)
        return 1 - torch.stack(factors).prod(dim=0).mean()

    def _check_size(self, side: int) -> None:
        scales, fitting = len(self.exponents), (side // SSIM_WINDOW).bit_length()
        if scales > fitting:
            raise InputError(
                f"ms_ssim with {scales} scale(s) needs images of {SSIM_WINDOW << scales - 1} pixels a side, "
                f"but got {side}. Use a larger patch" + (f", or set `scales: {fitting}`." if fitting else ".")
            )


class MSSIMLoss(nn.Module):
    """traiNNer-redux's 1 - MS-SSIM: at five scales for any patch, and by default blind to brightness."""

    def __init__(self, channel: Literal["y", "rgb"] = "y", luminance: bool = False) -> None:
        super().__init__()
        self.channel = channel
        self.luminance = luminance

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        pair = torch.cat(as_float_pair(output, target)).clamp(0, 1)
        pair = luma(pair) if self.channel == "y" else pair
        factors = []
        for level, exponent in enumerate(_EXPONENTS, start=1):
            height, width = pair.shape[-2:]
            margin = SSIM_WINDOW // 2 if min(height, width) < SSIM_WINDOW else 0
            luminance, factor = similarity_maps(*F.pad(pair, [margin] * 4).chunk(2))
            factor = factor.relu()
            if level < len(_EXPONENTS):
                pair = F.avg_pool2d(F.pad(pair, (width % 2, 0, height % 2, 0)), 2)
            elif self.luminance:
                factor = factor * luminance
            factors.append(factor.mean(dim=(1, 2, 3)).clamp(min=_SMALLEST_FACTOR) ** exponent)
        return 1 - torch.stack(factors).prod(dim=0).mean()
