"""A burst network in the manner of EBSR (Luo et al. 2021), with flow warping for its alignment."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count
from raysr.networks.bayer import colour_masks, enlarge, flatten, pack
from raysr.networks.blocks import ResidualBlock, conv3x3, init_kaiming
from raysr.networks.filters import blur
from raysr.networks.motion import estimate_flow, pixel_grid, warp

# Frames are fused on a grid this much finer than the mosaic, which keeps the detail between its samples.
_FINENESS = 2
# Linear images are dark and their details faint. These bring both to about 1 for the convolutions.
_IMAGE_GAIN = 2.0
_DETAIL_GAIN = 16.0
# A cell whose samples weigh less than this counts as mostly empty.
_SMALL_WEIGHT = 0.1


class ResidualGroup(nn.Module):
    def __init__(self, channels: int, blocks: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(ResidualBlock(channels) for _ in range(blocks)))
        self.conv = conv3x3(channels, channels)
        init_kaiming(self.blocks, gain=0.5)
        init_kaiming(self.conv, gain=0.25)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.conv(self.blocks(features))


class BurstNet(nn.Module):
    """Per-frame features, warped onto frame 0 and fused, then residual groups and a pixel shuffle."""

    def __init__(
        self,
        scale: Count = 4,
        num_feat: Count = 64,
        num_group: Count = 4,
        num_block: Count = 4,
        motion: Literal["affine", "local"] = "affine",
    ) -> None:
        super().__init__()
        self.scale = scale
        self.motion = motion
        narrow, carried = max(num_feat // 2, 1), max(num_feat // 8, 1)
        # Each RAW sample gets a confidence and `carried` features.
        self.encoder = nn.Sequential(
            conv3x3(8, narrow), nn.LeakyReLU(0.1), conv3x3(narrow, 4 * (1 + carried)), nn.PixelShuffle(2)
        )
        self.fusion = nn.Conv2d((12 + carried) * _FINENESS**2 + carried, num_feat, 1)
        self.body = nn.Sequential(*(ResidualGroup(num_feat, num_block) for _ in range(num_group)))
        self.upsample = nn.Sequential(conv3x3(num_feat, 3 * scale**2), nn.PixelShuffle(scale))
        init_kaiming(self.fusion, slope=1.0)
        init_kaiming(self.upsample, gain=0.01)

    def forward(self, burst: Tensor) -> Tensor:
        """Packed frames `[B, N, 4, h, w]` to linear RGB `[B, 3, 2h x scale, 2w x scale]`."""
        mosaics = flatten(burst.float())
        flows, mismatch = self._align(mosaics)
        frames = torch.cat((burst * _IMAGE_GAIN, pack(mismatch) * _DETAIL_GAIN), dim=2)
        encoded = self.encoder(frames.flatten(0, 1)).unflatten(0, burst.shape[:2]).float()
        confidence, features = encoded[:, :, :1].sigmoid() * 2 + 1e-3, encoded[:, :, 1:]
        masks = colour_masks(mosaics.shape[-2], mosaics.shape[-1], burst.device)
        masks = masks.expand(*burst.shape[:2], -1, -1, -1)
        samples = torch.cat((mosaics * masks, masks, features), dim=2) * confidence
        merged, fused = _fuse(splat(samples, flows, _FINENESS))
        trunk = self.fusion(torch.cat((F.pixel_unshuffle(fused, _FINENESS), features[:, 0]), dim=1))
        detail = self.upsample(self.body(trunk)).float() / _DETAIL_GAIN
        return enlarge(merged, self.scale / _FINENESS, "bilinear") + detail

    @torch.no_grad()
    def _align(self, mosaics: Tensor) -> tuple[Tensor, Tensor]:
        """Each frame's flow towards frame 0, and how its brightness then differs from frame 0's."""
        count, frames, _, height, width = mosaics.shape
        flows, mismatch = mosaics.new_zeros(count, frames, 2, height, width), torch.zeros_like(mosaics)
        if frames > 1:
            # At every place of the mosaic, this filter gives (R + 2G + B) / 4.
            grey = blur(mosaics[:, :, 0], [1, 2, 1])
            others = grey[:, 1:].reshape(-1, 1, height, width)
            first = grey[:, :1].repeat_interleave(frames - 1, dim=0)
            flow = estimate_flow(others, first, local=self.motion == "local")
            warped, inside = warp(first, flow)
            flows[:, 1:] = flow.unflatten(0, (count, -1))
            mismatch[:, 1:] = ((others - warped) * inside).unflatten(0, (count, -1))
        return flows, mismatch


def splat(samples: Tensor, flows: Tensor, fineness: int) -> Tensor:
    """Move every pixel of `[B, N, C, H, W]` along its flow, and sum them all on a finer grid.

    Each is shared bilinearly among four cells. Unlike reading frames at fractional places, this does not
    average a frame's neighbouring samples, whose differences hold the sub-pixel detail.
    """
    count, _, channels = samples.shape[:3]
    height, width = (side * fineness for side in samples.shape[-2:])
    # What leaves the image piles up in a margin of two cells. A flow that is not finite goes there too.
    places = ((pixel_grid(flows) + flows) * fineness + 2).nan_to_num(0.0)
    x, y = places[:, :, 0].clamp(0, width + 2).flatten(1), places[:, :, 1].clamp(0, height + 2).flatten(1)
    corners = y.long() * (width + 4) + x.long()
    values = samples.transpose(1, 2).flatten(2)
    sums = values.new_zeros(count, channels, (height + 4) * (width + 4))
    for down, share_y in enumerate((1 - y.frac(), y.frac())):
        for right, share_x in enumerate((1 - x.frac(), x.frac())):
            cells = (corners + down * (width + 4) + right)[:, None].expand_as(values)
            sums.scatter_add_(2, cells, values * (share_y * share_x)[:, None])
    return sums.unflatten(2, (height + 4, width + 4))[..., 2:-2, 2:-2]


def _fuse(sums: Tensor) -> tuple[Tensor, Tensor]:
    """A smooth RGB image without holes, and the trunk's input: that image, finer details and features."""
    colours, weights, features = sums.split((3, 3, sums.shape[1] - 6), dim=1)
    near = _spread(sums[:, :6], 2)
    wide = _spread(sums[:, :6], 2 * _FINENESS + 1)  # reaches a sample of each colour in frame 0 alone
    merged = wide[:, :3] / wide[:, 3:]
    fused = (
        merged * _IMAGE_GAIN,
        (near[:, :3] - near[:, 3:] * merged) / (near[:, 3:] + _SMALL_WEIGHT) * _DETAIL_GAIN,
        (colours - weights * merged) / (weights + _SMALL_WEIGHT) * _DETAIL_GAIN,
        weights / (weights + 1),
        features / (weights.sum(dim=1, keepdim=True) + _SMALL_WEIGHT),
    )
    return merged, torch.cat(fused, dim=1)


def _spread(sums: Tensor, reach: int) -> Tensor:
    """Weighted sums over each cell's neighbours, falling from 1 to nothing at `reach` cells."""
    channels = sums.shape[1]
    tent = (1 - torch.arange(1 - reach, reach, device=sums.device).abs() / reach) ** 2
    with torch.autocast(sums.device.type, enabled=False):  # the image itself passes through here
        kernel = (tent[:, None] * tent).expand(channels, 1, -1, -1)
        return F.conv2d(sums, kernel, padding=reach - 1, groups=channels)
