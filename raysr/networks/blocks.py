"""Layers and initialisation that several networks share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.errors import InputError


def conv3x3(in_channels: int, out_channels: int, *, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=bias)


def lrelu(features: Tensor, slope: float = 0.2) -> Tensor:
    return F.leaky_relu(features, slope, inplace=True)


@torch.no_grad()
def init_kaiming(network: nn.Module, *, gain: float = 1.0, slope: float = 0.0) -> None:
    """Give every convolution a zero bias and weights suited to an activation of this negative slope."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, a=slope).mul_(gain)
            if layer.bias is not None:
                layer.bias.zero_()


def upsampling_stages(scale: int) -> list[int]:
    """The prime factors of the scale: 4 is two doublings, 3 one tripling, 1 nothing."""
    for factor in range(2, scale + 1):
        if scale % factor == 0:
            return [factor, *upsampling_stages(scale // factor)]
    return []


def require_equal_channels(network: str, num_in_ch: int, num_out_ch: int) -> None:
    if num_in_ch != num_out_ch:
        raise InputError(
            f"{network} adds its enlarged input to its output, so num_in_ch ({num_in_ch}) and "
            f"num_out_ch ({num_out_ch}) must be equal. rrdbnet can change the number of channels."
        )


class ResidualBlock(nn.Module):
    """Two convolutions around a ReLU, added to the input."""

    def __init__(self, channels: int, res_scale: float = 1.0) -> None:
        super().__init__()
        self.res_scale = res_scale
        self.conv1 = conv3x3(channels, channels)
        self.conv2 = conv3x3(channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        return features.add(self.conv2(F.relu(self.conv1(features), inplace=True)), alpha=self.res_scale)
