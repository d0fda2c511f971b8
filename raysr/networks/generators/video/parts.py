"""What the networks of clips share."""

from torch import Tensor, nn
from torch.nn import functional as F

from raysr.errors import InputError
from raysr.networks.blocks import ResidualBlock, conv3x3, init_kaiming, lrelu, upsampling_stages
from raysr.networks.clips import ClipForm

SLOPE = 0.1
_HEAD_WIDTH = 64


def activate(features: Tensor) -> Tensor:
    return lrelu(features, SLOPE)


def residual_blocks(channels: int, count: int) -> nn.Sequential:
    blocks = nn.Sequential(*(ResidualBlock(channels) for _ in range(count)))
    init_kaiming(blocks, gain=0.1)
    return blocks


def enlarged(images: Tensor, scale: int) -> Tensor:
    return F.interpolate(images, scale_factor=scale, mode="bilinear")


def window_of(network: str, frames: int) -> ClipForm:
    if frames % 2 == 0:
        raise InputError(
            f"{network} gives the middle frame of a window, which {frames} frames lack. "
            "Set `data.train.frames` to an odd number."
        )
    return ClipForm(frames=frames)


class ShuffleHead(nn.Module):
    """The last layers of BasicVSR and EDVR: a base class, so that the weights keep their names."""

    def add_head(self, features: int, channels: int, scale: int) -> None:
        self.stages = {f"upconv{n}": factor for n, factor in enumerate(upsampling_stages(scale), start=1)}
        for place, (name, factor) in enumerate(self.stages.items(), start=1):
            width = _HEAD_WIDTH if place == len(self.stages) else features
            self.add_module(name, conv3x3(features, width * factor**2))
        self.conv_hr = conv3x3(_HEAD_WIDTH if self.stages else features, _HEAD_WIDTH)
        self.conv_last = conv3x3(_HEAD_WIDTH, channels)

    def detail(self, features: Tensor) -> Tensor:
        for name, factor in self.stages.items():
            features = activate(F.pixel_shuffle(getattr(self, name)(features), factor))
        return self.conv_last(activate(self.conv_hr(features)))
