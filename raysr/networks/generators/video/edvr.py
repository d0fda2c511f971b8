"""EDVR (Wang et al. 2019), with BasicSR's names for its weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count, Natural
from raysr.errors import InputError
from raysr.networks.blocks import conv3x3, require_equal_channels
from raysr.networks.generators.video.deformable import DeformableConv
from raysr.networks.generators.video.parts import ShuffleHead, activate, enlarged, residual_blocks, window_of

_HR_FACTOR = 4


def _halving(width: int) -> nn.Conv2d:
    return nn.Conv2d(width, width, 3, stride=2, padding=1)


def _joined(*features: Tensor) -> Tensor:
    return torch.cat(features, dim=1)


def _pooled(features: Tensor) -> Tensor:
    return _joined(F.max_pool2d(features, 3, 2, 1), F.avg_pool2d(features, 3, 2, 1))


class _Alignment(nn.Module):
    """Pyramid, cascading and deformable convolution. `l1` is the finest level."""

    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        finer = ("l2", "l1")
        self.offset_conv1 = nn.ModuleDict({level: conv3x3(2 * width, width) for level in ("l3", *finer)})
        self.offset_conv2 = nn.ModuleDict({"l3": conv3x3(width, width)})
        self.offset_conv2.update({level: conv3x3(2 * width, width) for level in finer})
        self.offset_conv3 = nn.ModuleDict({level: conv3x3(width, width) for level in finer})
        self.dcn_pack = nn.ModuleDict({level: DeformableConv(width, groups) for level in ("l3", *finer)})
        self.feat_conv = nn.ModuleDict({level: conv3x3(2 * width, width) for level in finer})
        self.cas_offset_conv1 = conv3x3(2 * width, width)
        self.cas_offset_conv2 = conv3x3(width, width)
        self.cas_dcnpack = DeformableConv(width, groups)

    def forward(self, frame: Sequence[Tensor], middle: Sequence[Tensor]) -> Tensor:
        """Both are pyramids, with the finest level first."""
        guide = activate(self.offset_conv1["l3"](_joined(frame[2], middle[2])))
        guide = activate(self.offset_conv2["l3"](guide))
        aligned = self.dcn_pack["l3"](frame[2], guide)
        for index, level in ((1, "l2"), (0, "l1")):
            own = activate(self.offset_conv1[level](_joined(frame[index], middle[index])))
            guide = activate(self.offset_conv2[level](_joined(own, 2 * enlarged(guide, 2))))
            guide = activate(self.offset_conv3[level](guide))
            moved = self.dcn_pack[level](frame[index], guide)
            aligned = self.feat_conv[level](_joined(moved, enlarged(activate(aligned), 2)))
        guide = activate(self.cas_offset_conv1(_joined(aligned, middle[0])))
        return activate(self.cas_dcnpack(aligned, activate(self.cas_offset_conv2(guide))))


class _AttentionFusion(nn.Module):
    """Temporal and spatial attention."""

    def __init__(self, width: int, frames: int) -> None:
        super().__init__()
        self.temporal_attn1 = conv3x3(width, width)
        self.temporal_attn2 = conv3x3(width, width)
        self.feat_fusion = nn.Conv2d(frames * width, width, 1)
        self.spatial_attn1 = nn.Conv2d(frames * width, width, 1)
        self.spatial_attn2 = nn.Conv2d(2 * width, width, 1)
        self.spatial_attn3 = conv3x3(width, width)
        self.spatial_attn4 = nn.Conv2d(width, width, 1)
        self.spatial_attn5 = conv3x3(width, width)
        self.spatial_attn_l1 = nn.Conv2d(width, width, 1)
        self.spatial_attn_l2 = conv3x3(2 * width, width)
        self.spatial_attn_l3 = conv3x3(width, width)
        self.spatial_attn_add1 = nn.Conv2d(width, width, 1)
        self.spatial_attn_add2 = nn.Conv2d(width, width, 1)

    def forward(self, frames: Sequence[Tensor]) -> Tensor:
        query = self.temporal_attn1(frames[len(frames) // 2])
        likeness = ((self.temporal_attn2(frame) * query).sum(dim=1, keepdim=True) for frame in frames)
        weighted = _joined(*(frame * each.sigmoid() for frame, each in zip(frames, likeness, strict=True)))
        half = activate(self.spatial_attn2(_pooled(activate(self.spatial_attn1(weighted)))))
        quarter = activate(self.spatial_attn_l2(_pooled(activate(self.spatial_attn_l1(half)))))
        half = activate(self.spatial_attn3(half)) + enlarged(activate(self.spatial_attn_l3(quarter)), 2)
        attention = self.spatial_attn5(enlarged(activate(self.spatial_attn4(half)), 2))
        added = self.spatial_attn_add2(activate(self.spatial_attn_add1(attention)))
        return activate(self.feat_fusion(weighted)) * attention.sigmoid() * 2 + added


class _Deblurring(nn.Module):
    """A small U-Net on each frame, before the alignment."""

    def __init__(self, channels: int, width: int, shrinks: bool) -> None:
        super().__init__()
        self.shrinks = shrinks
        self.conv_first = conv3x3(channels, width)
        if shrinks:
            self.stride_conv_hr1, self.stride_conv_hr2 = _halving(width), _halving(width)
        self.stride_conv_l2, self.stride_conv_l3 = _halving(width), _halving(width)
        self.resblock_l3, self.resblock_l2_1, self.resblock_l2_2 = residual_blocks(width, 3)
        self.resblock_l1 = residual_blocks(width, 5)

    def forward(self, frames: Tensor) -> Tensor:
        full = activate(self.conv_first(frames))
        if self.shrinks:
            full = activate(self.stride_conv_hr2(activate(self.stride_conv_hr1(full))))
        half = activate(self.stride_conv_l2(full))
        quarter = self.resblock_l3(activate(self.stride_conv_l3(half)))
        half = self.resblock_l2_2(self.resblock_l2_1(half) + enlarged(quarter, 2))
        for index, block in enumerate(self.resblock_l1):
            full = block(full + enlarged(half, 2) if index == 2 else full)
        return full


class EDVR(ShuffleHead):
    """For clips: deformable convolutions align a window of frames with the middle one, which it enlarges.
    `hr_in` restores at `scale: 1`, and works at a quarter of the size inside."""

    def __init__(
        self,
        num_in_ch: Count = 3,
        num_out_ch: Count = 3,
        num_feat: Count = 64,
        num_frame: Count = 5,
        deformable_groups: Count = 8,
        num_extract_block: Natural = 5,
        num_reconstruct_block: Natural = 10,
        hr_in: bool = False,
        with_predeblur: bool = False,
        with_tsa: bool = True,
        upscale: Count = 4,
    ) -> None:
        super().__init__()
        require_equal_channels("edvr", num_in_ch, num_out_ch)
        if num_feat % deformable_groups:
            raise InputError(f"must divide `num_feat`, {num_feat}", key="deformable_groups")
        if hr_in and (upscale != 1 or not with_predeblur):
            raise InputError("needs `scale: 1` and `with_predeblur: true`", key="hr_in")
        self.clip_form = window_of("edvr", num_frame)
        self.num_frame, self.upscale = num_frame, upscale
        self.with_predeblur, self.with_tsa = with_predeblur, with_tsa
        self.multiple = 4 * _HR_FACTOR if hr_in else 4
        if with_predeblur:
            self.predeblur = _Deblurring(num_in_ch, num_feat, shrinks=hr_in)
            self.conv_1x1 = nn.Conv2d(num_feat, num_feat, 1)
        else:
            self.conv_first = conv3x3(num_in_ch, num_feat)
        self.feature_extraction = residual_blocks(num_feat, num_extract_block)
        self.conv_l2_1, self.conv_l2_2 = _halving(num_feat), conv3x3(num_feat, num_feat)
        self.conv_l3_1, self.conv_l3_2 = _halving(num_feat), conv3x3(num_feat, num_feat)
        self.pcd_align = _Alignment(num_feat, deformable_groups)
        self.fusion = (
            _AttentionFusion(num_feat, num_frame)
            if with_tsa
            else nn.Conv2d(num_frame * num_feat, num_feat, 1)
        )
        self.reconstruction = residual_blocks(num_feat, num_reconstruct_block)
        self.add_head(num_feat, num_out_ch, _HR_FACTOR if hr_in else upscale)

    def forward(self, window: Tensor) -> Tensor:
        height, width = window.shape[-2:]
        below, beside = ((self.multiple - side % self.multiple) % self.multiple for side in (height, width))
        # Time comes first, so that each frame's batch lies together.
        frames = F.pad(window.transpose(0, 1).flatten(0, 1), (0, beside, 0, below), mode="replicate")
        pyramids = list(zip(*(level.chunk(self.num_frame) for level in self._pyramid(frames)), strict=True))
        aligned = [self.pcd_align(pyramid, pyramids[self.num_frame // 2]) for pyramid in pyramids]
        detail = self.detail(
            self.reconstruction(self.fusion(aligned if self.with_tsa else _joined(*aligned)))
        )
        base = enlarged(window[:, self.num_frame // 2], self.upscale)
        return base + detail[..., : height * self.upscale, : width * self.upscale]

    def _pyramid(self, frames: Tensor) -> list[Tensor]:
        if self.with_predeblur:
            full = self.feature_extraction(self.conv_1x1(self.predeblur(frames)))
        else:
            full = self.feature_extraction(activate(self.conv_first(frames)))
        half = activate(self.conv_l2_2(activate(self.conv_l2_1(full))))
        return [full, half, activate(self.conv_l3_2(activate(self.conv_l3_1(half))))]
