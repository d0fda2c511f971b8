"""The discriminator of Real-ESRGAN (Wang et al. 2021)."""

from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count
from raysr.errors import InputError
from raysr.networks.blocks import conv3x3, lrelu
from raysr.networks.discriminators.spectral import SpectralConv2d, normalised_together

_SMALLEST_SIDE = 8


class UNetDiscriminator(nn.Module):
    """A U-Net with spectral norm that gives a logit for every pixel, at any image size."""

    def __init__(self, num_in_ch: Count = 3, num_feat: Count = 64, skip_connection: bool = True) -> None:
        super().__init__()
        self.skip_connection = skip_connection
        self.conv0 = conv3x3(num_in_ch, num_feat)
        self.conv1 = SpectralConv2d(num_feat, 2 * num_feat, 4, stride=2)
        self.conv2 = SpectralConv2d(2 * num_feat, 4 * num_feat, 4, stride=2)
        self.conv3 = SpectralConv2d(4 * num_feat, 8 * num_feat, 4, stride=2)
        self.conv4 = SpectralConv2d(8 * num_feat, 4 * num_feat, 3)
        self.conv5 = SpectralConv2d(4 * num_feat, 2 * num_feat, 3)
        self.conv6 = SpectralConv2d(2 * num_feat, num_feat, 3)
        self.conv7 = SpectralConv2d(num_feat, num_feat, 3)
        self.conv8 = SpectralConv2d(num_feat, num_feat, 3)
        self.conv9 = conv3x3(num_feat, 1)

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[-2:]
        if min(height, width) < _SMALLEST_SIDE:
            raise InputError(
                f"the unet discriminator needs at least {_SMALLEST_SIDE} pixels a side, "
                f"but got {width}x{height}. Use a larger patch."
            )
        with normalised_together(self):
            return self._logits(image)

    def _logits(self, image: Tensor) -> Tensor:
        features = lrelu(self.conv0(image))
        skips = []
        for conv in (self.conv1, self.conv2, self.conv3):
            skips.append(features)
            features = lrelu(conv(features))
        for conv in (self.conv4, self.conv5, self.conv6):
            skip = skips.pop()
            # To the skip's size rather than by two, so that odd sizes work.
            features = lrelu(conv(F.interpolate(features, size=skip.shape[-2:], mode="bilinear")))
            if self.skip_connection:
                features = features + skip
        return self.conv9(lrelu(self.conv8(lrelu(self.conv7(features)))))
