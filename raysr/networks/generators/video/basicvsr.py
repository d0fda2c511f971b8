"""BasicVSR (Chan et al. 2021), with BasicSR's names for its weights."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from raysr.config.fields import Count, Location, Natural
from raysr.errors import InputError
from raysr.networks.blocks import conv3x3
from raysr.networks.clips import ClipForm
from raysr.networks.generators.video.parts import SLOPE, ShuffleHead, activate, enlarged, residual_blocks
from raysr.networks.generators.video.spynet import SpyNet
from raysr.networks.motion import pixel_grid, read_at


class _Trunk(nn.Module):
    """Carries features from frame to frame, in one direction."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.width = width
        self.main = nn.Sequential(
            conv3x3(3 + width, width), nn.LeakyReLU(SLOPE, inplace=True), residual_blocks(width, blocks)
        )

    def carry(self, frames: Sequence[Tensor], spynet: SpyNet) -> Iterator[Tensor]:
        """Each frame's features. Flows are found one at a time, since SpyNet needs much memory."""
        count, _, height, width = frames[0].shape
        features = frames[0].new_zeros(count, self.width, height, width)
        for index, frame in enumerate(frames):
            if index:
                places = pixel_grid(frame) + spynet(frame, frames[index - 1])
                features = read_at(features, places, padding="zeros")
            features = self.main(torch.cat((frame, features), dim=1))
            yield features


class BasicVSR(ShuffleHead):
    """For clips: features follow the optical flow backwards and forwards, and every frame is enlarged.
    `spynet_path` has the flow's starting weights."""

    def __init__(
        self,
        num_feat: Count = 64,
        num_block: Natural = 30,
        spynet_path: Location | None = None,
        upscale: Count = 4,
        num_in_ch: Count = 3,
    ) -> None:
        super().__init__()
        if num_in_ch != 3:
            raise InputError("basicvsr takes only RGB. Use `data.channels: 3`, or edvr or lightvsr.")
        self.clip_form = ClipForm()
        self.upscale = upscale
        self.spynet = SpyNet()
        self.backward_trunk = _Trunk(num_feat, num_block)
        self.forward_trunk = _Trunk(num_feat, num_block)
        self.fusion = nn.Conv2d(2 * num_feat, num_feat, 1)
        self.add_head(num_feat, 3, upscale)
        if spynet_path is not None:
            self.spynet.load(spynet_path)

    def forward(self, clip: Tensor) -> Tensor:
        frames, outputs = clip.unbind(1), []
        from_later = list(self.backward_trunk.carry(frames[::-1], self.spynet))
        for frame, from_earlier in zip(frames, self.forward_trunk.carry(frames, self.spynet), strict=True):
            fused = activate(self.fusion(torch.cat((from_later.pop(), from_earlier), dim=1)))
            outputs.append(self.detail(fused) + enlarged(frame, self.upscale))
        return torch.stack(outputs, dim=1)
