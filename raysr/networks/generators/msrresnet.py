"""The modified SRResNet of the ESRGAN paper (Wang et al. 2018)."""

from typing import Literal

from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count, Natural
from raysr.networks.blocks import (
    ResidualBlock,
    conv3x3,
    init_kaiming,
    require_equal_channels,
    upsampling_stages,
)


def _activate(features: Tensor) -> Tensor:
    return F.leaky_relu(features, 0.1, inplace=True)


class MSRResNet(nn.Module):
    """SRResNet without batch norm, correcting bilinear enlargement; `init: skip` starts at that."""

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
            for name in ("conv_first", *self.stages, "conv_hr"):  # at a tenth each, little would get through
                init_kaiming(getattr(self, name), slope=0.1)
            nn.init.zeros_(self.conv_last.weight)

    def forward(self, image: Tensor) -> Tensor:
        features = self.body(_activate(self.conv_first(image)))
        for name, factor in self.stages.items():
            features = _activate(F.pixel_shuffle(getattr(self, name)(features), factor))
        detail = self.conv_last(_activate(self.conv_hr(features)))
        return detail + F.interpolate(image, scale_factor=self.upscale, mode="bilinear")
