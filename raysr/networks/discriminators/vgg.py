"""The discriminator of SRGAN and ESRGAN (Ledig et al. 2017; Wang et al. 2018)."""

from torch import Tensor, nn

from raysr.config.fields import Count
from raysr.errors import InputError
from raysr.networks.blocks import conv3x3, lrelu


class VGGDiscriminator(nn.Module):
    """A VGG-style classifier with batch norm that gives one logit for a patch of a fixed size."""

    def __init__(self, num_in_ch: Count = 3, num_feat: Count = 64, input_size: Count = 128) -> None:
        super().__init__()
        if input_size % 32:
            raise InputError(
                f"the vgg discriminator needs a patch (input_size) that is a multiple of 32, not "
                f"{input_size}. Change the patch, or use the unet discriminator, which takes any size."
            )
        self.input_size = input_size
        stages = 6 if input_size >= 256 and input_size % 64 == 0 else 5
        self.conv0_0 = conv3x3(num_in_ch, num_feat)
        self.blocks: list[str] = []
        channels = num_feat
        for stage in range(stages):
            width = num_feat * min(2**stage, 8)
            if stage > 0:
                self._add_block(f"{stage}_0", conv3x3(channels, width, bias=False))
            self._add_block(f"{stage}_1", nn.Conv2d(width, width, 4, stride=2, padding=1, bias=False))
            channels = width
        self.linear1 = nn.Linear(channels * (input_size // 2**stages) ** 2, 100)
        self.linear2 = nn.Linear(100, 1)

    def _add_block(self, name: str, conv: nn.Conv2d) -> None:
        self.add_module(f"conv{name}", conv)
        self.add_module(f"bn{name}", nn.BatchNorm2d(conv.out_channels))
        self.blocks.append(name)

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[-2:]
        if height != self.input_size or width != self.input_size:
            raise InputError(
                f"the vgg discriminator was built for {self.input_size}x{self.input_size} images, but got "
                f"{width}x{height}. Make its input_size equal to the patch, or use the unet discriminator."
            )
        features = lrelu(self.conv0_0(image))
        for name in self.blocks:
            features = lrelu(getattr(self, f"bn{name}")(getattr(self, f"conv{name}")(features)))
        return self.linear2(lrelu(self.linear1(features.flatten(1))))
