"""PReLU with a faster backward pass on the CPU, where torch's is not vectorised."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_FAST_TYPES = (torch.float32, torch.bfloat16)


class _FastPReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, slopes: Tensor) -> Tensor:
        ctx.save_for_backward(features, slopes)
        return F.prelu(features, slopes)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        features, slopes = ctx.saved_tensors
        above = torch.ops.aten.threshold_backward(gradient, features, 0)
        below = gradient - above
        return above.addcmul(below, slopes[:, None, None]), (below * features).sum((0, 2, 3))


class PReLU2d(nn.PReLU):
    """`nn.PReLU` with one slope for each channel. It trains faster on the CPU in float32 and bfloat16."""

    def forward(self, features: Tensor) -> Tensor:
        supported = features.is_cpu and features.dim() == 4 and features.dtype in _FAST_TYPES
        if supported and self.training and not torch.compiler.is_compiling():
            return _FastPReLU.apply(features, self.weight.to(features.dtype))
        return super().forward(features)
