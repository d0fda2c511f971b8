"""The modified SRResNet of the ESRGAN paper (Wang et al. 2018)."""

from typing import Literal

from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count, Natural
from raysr.networks.blocks import (
    ResidualBlock,
    conv3x3,
    init_kaiming,
    lrelu,
    require_equal_channels,
    upsampling_stages,
)

_SLOPE = 0.1


class MSRResNet(nn.Module):
    """SRResNet without batch norm, added to a bilinear enlargement. `init: skip` starts with that alone."""

    def __init__(
        self,
        num_in_ch: Count = 3,
        num_out_ch: Count = 3,
        num_feat: Count = 64,
        num_block: Natural = 16,
        upscale: Count = 4,
        init: Literal["basicsr", "skip"] = "basicsr",
    ) -> None:
        super().__init__()
        require_equal_channels("msrresnet", num_in_ch, num_out_ch)
        self.upscale = upscale
        self.stages = {f"upconv{n}": factor for n, factor in enumerate(upsampling_stages(upscale), start=1)}
        self.conv_first = conv3x3(num_in_ch, num_feat)
        self.body = nn.Sequential(*(ResidualBlock(num_feat) for _ in range(num_block)))
        for name, factor in self.stages.items():
            self.add_module(name, conv3x3(num_feat, num_feat * factor**2))
        self.conv_hr = conv3x3(num_feat, num_feat)
        self.conv_last = conv3x3(num_feat, num_out_ch)
        init_kaiming(self, gain=0.1)
        if init == "skip":
            for name in ("conv_first", *self.stages, "conv_hr"):  # at a gain of 0.1 the signal would vanish
                init_kaiming(getattr(self, name), slope=_SLOPE)
            nn.init.zeros_(self.conv_last.weight)

    def forward(self, image: Tensor) -> Tensor:
        features = self.body(lrelu(self.conv_first(image), _SLOPE))
        for name, factor in self.stages.items():
            features = lrelu(F.pixel_shuffle(getattr(self, name)(features), factor), _SLOPE)
        detail = self.conv_last(lrelu(self.conv_hr(features), _SLOPE))
        return detail + F.interpolate(image, scale_factor=self.upscale, mode="bilinear")
