"""EDSR (Lim et al. 2017)."""

from statistics import fmean

import torch
from torch import Tensor, nn

from raysr.config.fields import Count, Natural, Number, Positive
from raysr.errors import InputError
from raysr.networks.blocks import ResidualBlock, conv3x3, upsampling_stages


def _channel_means(means: tuple[float, ...], channels: int) -> Tensor:
    if channels == 1 and means:
        means = (fmean(means),)
    if len(means) not in (1, channels):
        raise InputError(
            f"edsr has {channels} channels but rgb_mean has {len(means)} values. "
            "Give one value, or one for each channel."
        )
    return torch.tensor(means, dtype=torch.float32).view(-1, 1, 1)


class EDSR(nn.Module):
    """A plain residual network on mean-shifted pixels; the defaults give EDSR-M."""

    input_mean: Tensor
    output_mean: Tensor

    def __init__(
        self,
        num_in_ch: Count = 3,
        num_out_ch: Count = 3,
        num_feat: Count = 64,
        num_block: Natural = 16,
        upscale: Count = 4,
        res_scale: Positive = 1.0,
        img_range: Positive = 255.0,
        rgb_mean: tuple[Number, ...] = (0.4488, 0.4371, 0.4040),
    ) -> None:
        super().__init__()
        self.img_range = img_range
        self.register_buffer("input_mean", _channel_means(rgb_mean, num_in_ch), persistent=False)
        self.register_buffer("output_mean", _channel_means(rgb_mean, num_out_ch), persistent=False)
        self.conv_first = conv3x3(num_in_ch, num_feat)
        self.body = nn.Sequential(*(ResidualBlock(num_feat, res_scale) for _ in range(num_block)))
        self.conv_after_body = conv3x3(num_feat, num_feat)
        self.upsample = nn.Sequential()
        for factor in upsampling_stages(upscale):
            self.upsample.append(conv3x3(num_feat, num_feat * factor**2)).append(nn.PixelShuffle(factor))
        self.conv_last = conv3x3(num_feat, num_out_ch)

    def forward(self, image: Tensor) -> Tensor:
        features = self.conv_first((image - self.input_mean) * self.img_range)
        features = features + self.conv_after_body(self.body(features))
        return self.conv_last(self.upsample(features)) / self.img_range + self.output_mean
