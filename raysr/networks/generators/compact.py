"""The small generator of Real-ESRGAN (Wang et al. 2021), known there as SRVGGNetCompact."""

from typing import Literal

from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count, Natural
from raysr.networks.blocks import conv3x3, init_kaiming, require_equal_channels
from raysr.networks.generators.prelu import PReLU2d

_NEGATIVE_SLOPES = {"prelu": 0.25, "relu": 0.0, "leakyrelu": 0.1}


def _activation(kind: str, channels: int) -> nn.Module:
    if kind == "prelu":
        return PReLU2d(channels, init=_NEGATIVE_SLOPES[kind])
    if kind == "leakyrelu":
        return nn.LeakyReLU(_NEGATIVE_SLOPES[kind], inplace=True)
    return nn.ReLU(inplace=True)


class Compact(nn.Module):
    """A fast stack of low-resolution convolutions; `init: skip` starts it as nearest enlargement."""

    def __init__(
        self,
        num_in_ch: Count = 3,
        num_out_ch: Count = 3,
        num_feat: Count = 64,
        num_conv: Natural = 16,
        upscale: Count = 4,
        act_type: Literal["prelu", "relu", "leakyrelu"] = "prelu",
        init: Literal["skip", "basicsr"] = "skip",
    ) -> None:
        super().__init__()
        require_equal_channels("compact", num_in_ch, num_out_ch)
        self.upscale = upscale
        self.reach = num_conv + 2
        """How many input pixels to each side an output pixel depends on."""
        self.body = nn.Sequential()
        for index in range(num_conv + 1):
            channels = num_feat if index else num_in_ch
            self.body.append(conv3x3(channels, num_feat)).append(_activation(act_type, num_feat))
        last = conv3x3(num_feat, num_out_ch * upscale**2)
        self.body.append(last)
        if init == "skip":
            # Torch's default init shrinks the signal at every layer, which slows the first steps.
            init_kaiming(self.body, slope=_NEGATIVE_SLOPES[act_type])
            nn.init.zeros_(last.weight)

    def forward(self, image: Tensor) -> Tensor:
        detail = F.pixel_shuffle(self.body(image), self.upscale)
        return detail + F.interpolate(image, scale_factor=self.upscale)
