"""The discriminator of traiNNer-redux's recipes, with its state-dict keys."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from raysr.config.fields import Count
from raysr.errors import InputError
from raysr.networks.blocks import conv3x3

_GROUPS = 4


class _NormalisedConv(nn.Conv2d):
    """A 3x3 convolution with spectral norm, which is estimated in full precision under autocast too."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1, *, bias: bool = True) -> None:
        super().__init__(in_channels, out_channels, 3, stride, 1, bias=bias)
        spectral_norm(self)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            weight = self.weight
        return F.conv2d(features, weight, self.bias, self.stride, 1)


class _LearnedDoubling(nn.Module):
    """DySample (Liu et al. 2023): bilinear doubling, where each group of channels learns where to sample."""

    init_pos: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        # The channels count the axis (x, then y), the group, and the row and column among four new pixels.
        quarter = torch.tensor([-0.25, 0.25])
        start = torch.stack((quarter.expand(_GROUPS, 2, 2), quarter[:, None].expand(_GROUPS, 2, 2)))
        self.register_buffer("init_pos", start.reshape(1, -1, 1, 1))
        self.offset = nn.Conv2d(channels, start.numel(), 1)
        self.scope = nn.Conv2d(channels, start.numel(), 1, bias=False)
        nn.init.trunc_normal_(self.offset.weight, std=0.02)
        nn.init.zeros_(self.scope.weight)

    def forward(self, features: Tensor) -> Tensor:
        count, channels, height, width = features.shape
        # In float32, since half precision cannot tell a large image's pixels apart.
        moves = (self.offset(features) * self.scope(features).sigmoid()).float() / 2 + self.init_pos
        across, down = moves.chunk(2, dim=1)
        columns, rows = (torch.arange(side, device=features.device) + 0.5 for side in (width, height))
        places = (across + columns) / width, (down + rows[:, None]) / height
        grid = torch.stack([F.pixel_shuffle(2 * each - 1, 2).flatten(0, 1) for each in places], dim=-1)
        groups = features.float().reshape(count * _GROUPS, -1, height, width)
        sampled = F.grid_sample(groups, grid, padding_mode="border", align_corners=False)
        return sampled.reshape(count, channels, 2 * height, 2 * width)


class DUNetDiscriminator(nn.Module):
    """A U-Net with spectral norm, Mish and learned upsampling. It gives a logit for every pixel."""

    def __init__(self, num_in_ch: Count = 3, num_feat: Count = 64) -> None:
        super().__init__()
        if num_feat % 2:
            raise InputError(f"must be even, such as {num_feat + 1}", key="num_feat")
        widths = (num_feat, 2 * num_feat, 4 * num_feat)
        self.in_to_dim = conv3x3(num_in_ch, num_feat)
        self.e_x1, self.e_x2, self.e_x3 = (
            nn.Sequential(_NormalisedConv(width, 2 * width, stride=2), nn.Mish()) for width in widths
        )
        self.up1, self.up2, self.up3 = (
            nn.Sequential(_LearnedDoubling(2 * width), _NormalisedConv(2 * width, width))
            for width in reversed(widths)
        )
        self.end_conv = nn.Sequential()
        for _ in range(2):
            self.end_conv.append(_NormalisedConv(num_feat, num_feat, bias=False)).append(nn.Mish())
        self.end_conv.append(conv3x3(num_feat, 1))

    def forward(self, image: Tensor) -> Tensor:
        features, skips = self.in_to_dim(image), []
        for halve in (self.e_x1, self.e_x2, self.e_x3):
            skips.append(features)
            features = halve(features)
        for double, skip in zip((self.up1, self.up2, self.up3), reversed(skips), strict=True):
            height, width = skip.shape[-2:]
            features = double(features)[..., :height, :width] + skip  # an odd side was rounded up
        logits: Tensor = self.end_conv(features)
        return logits
