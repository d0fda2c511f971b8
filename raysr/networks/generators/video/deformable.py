"""Modulated deformable convolution (Zhu et al. 2019) from `grid_sample`, so that it exports to ONNX."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.networks.blocks import conv3x3
from raysr.networks.motion import pixel_grid, read_at

_TAPS = 9


class DeformableConv(nn.Module):
    """A 3x3 convolution whose taps are moved and weighted by a guide, in each group of channels."""

    def __init__(self, channels: int, groups: int) -> None:
        super().__init__()
        self.channels, self.groups = channels, groups
        self.weight = conv3x3(channels, channels).weight
        self.bias = nn.Parameter(torch.zeros(channels))
        self.conv_offset = conv3x3(channels, 3 * _TAPS * groups)
        for parameter in self.conv_offset.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, guide: Tensor) -> Tensor:
        height, width = features.shape[-2:]
        moves, shares = self.conv_offset(guide).split([2 * _TAPS * self.groups, _TAPS * self.groups], dim=1)
        down, right = moves.reshape(-1, _TAPS, 2, height, width).unbind(2)
        columns, rows = pixel_grid(features)
        taps = torch.arange(_TAPS, device=features.device)[:, None, None]
        places = torch.stack((right + (columns + taps % 3 - 1), down + (rows + taps // 3 - 1)), dim=1)
        grouped = features.reshape(-1, self.channels // self.groups, height, width)
        # The taps lie below each other, so that one call reads them all.
        read = read_at(grouped, places.flatten(2, 3), padding="zeros")
        read = read * shares.sigmoid().reshape(-1, 1, _TAPS * height, width)
        kernel = self.weight.reshape(self.channels, self.channels * _TAPS, 1, 1)
        return F.conv2d(read.reshape(-1, self.channels * _TAPS, height, width), kernel, self.bias)
