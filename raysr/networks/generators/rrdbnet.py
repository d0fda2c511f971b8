"""The generator of ESRGAN (Wang et al. 2018) and Real-ESRGAN (Wang et al. 2021)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count, Natural
from raysr.networks.blocks import conv3x3, init_kaiming, lrelu, upsampling_stages

_RESIDUAL_SCALE = 0.2


class _DenseBlock(nn.Module):
    def __init__(self, channels: int, growth: int) -> None:
        super().__init__()
        self.conv1 = conv3x3(channels, growth)
        self.conv2 = conv3x3(channels + growth, growth)
        self.conv3 = conv3x3(channels + 2 * growth, growth)
        self.conv4 = conv3x3(channels + 3 * growth, growth)
        self.conv5 = conv3x3(channels + 4 * growth, channels)
        init_kaiming(self, gain=0.1)

    def forward(self, features: Tensor) -> Tensor:
        grown = features
        for conv in (self.conv1, self.conv2, self.conv3, self.conv4):
            grown = torch.cat((grown, lrelu(conv(grown))), dim=1)
        return features.add(self.conv5(grown), alpha=_RESIDUAL_SCALE)


class _ResidualInResidualBlock(nn.Module):
    def __init__(self, channels: int, growth: int) -> None:
        super().__init__()
        self.rdb1 = _DenseBlock(channels, growth)
        self.rdb2 = _DenseBlock(channels, growth)
        self.rdb3 = _DenseBlock(channels, growth)

    def forward(self, features: Tensor) -> Tensor:
        return features.add(self.rdb3(self.rdb2(self.rdb1(features))), alpha=_RESIDUAL_SCALE)


class RRDBNet(nn.Module):
    """ESRGAN's network of residual-in-residual dense blocks."""

    def __init__(
        self,
        num_in_ch: Count = 3,
        num_out_ch: Count = 3,
        scale: Count = 4,
        num_feat: Count = 64,
        num_block: Natural = 23,
        num_grow_ch: Count = 32,
    ) -> None:
        super().__init__()
        self.scale = scale
        # At x1 and x2, pixels are folded into channels and the network still enlarges four times.
        self.fold = 4 // scale if scale <= 2 else 1
        factors = upsampling_stages(scale * self.fold)
        self.stages = {f"conv_up{n}": factor for n, factor in enumerate(factors, start=1)}
        self.conv_first = conv3x3(num_in_ch * self.fold**2, num_feat)
        self.body = nn.Sequential(
            *(_ResidualInResidualBlock(num_feat, num_grow_ch) for _ in range(num_block))
        )
        self.conv_body = conv3x3(num_feat, num_feat)
        for name in self.stages:
            self.add_module(name, conv3x3(num_feat, num_feat))
        self.conv_hr = conv3x3(num_feat, num_feat)
        self.conv_last = conv3x3(num_feat, num_out_ch)

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[-2:]
        if height % self.fold or width % self.fold:
            image = F.pad(image, (0, -width % self.fold, 0, -height % self.fold), mode="replicate")
        features = self.conv_first(F.pixel_unshuffle(image, self.fold) if self.fold > 1 else image)
        features = features + self.conv_body(self.body(features))
        for name, factor in self.stages.items():
            features = lrelu(getattr(self, name)(F.interpolate(features, scale_factor=factor)))
        output = self.conv_last(lrelu(self.conv_hr(features)))
        return output[..., : height * self.scale, : width * self.scale]
