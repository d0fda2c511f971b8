"""The ResNet generators of SNGAN and WGAN-GP, with the state-dict keys of torch-mimicry."""

import itertools
import math

from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count
from raysr.errors import InputError

# For each image size: the default width, and how often it has been halved at the first size, at twice that,
# and so on. The first size is 4 or 6 pixels.
_LAYOUTS = {
    8: (256, (0, 0)),
    16: (256, (0, 0, 0)),
    32: (256, (0, 0, 0, 0)),
    48: (512, (0, 1, 2, 3)),
    **dict.fromkeys((64, 96), (1024, (0, 1, 2, 3, 4))),
    **dict.fromkeys((128, 192), (1024, (0, 0, 1, 2, 3, 4))),
    **dict.fromkeys((256, 384), (1024, (0, 0, 1, 1, 2, 3, 4))),
    512: (1024, (0, 0, 1, 1, 2, 3, 4, 4)),
}


class _ConditionalNorm(nn.Module):
    """Batch norm with a scale and a shift for each class."""

    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__()
        self.bn = nn.BatchNorm2d(width, affine=False)
        self.embed = nn.Embedding(num_classes, 2 * width)
        scale, shift = self.embed.weight.detach().chunk(2, dim=1)
        scale.normal_(1, 0.02)
        shift.zero_()

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        scale, shift = self.embed(labels).to(features.dtype)[..., None, None].chunk(2, dim=1)
        normalised: Tensor = self.bn(features)
        return normalised * scale + shift


class _DoublingBlock(nn.Module):
    def __init__(self, width_in: int, width_out: int, num_classes: int) -> None:
        super().__init__()
        self.c1 = nn.Conv2d(width_in, width_out, 3, padding=1)
        self.c2 = nn.Conv2d(width_out, width_out, 3, padding=1)
        self.c_sc = nn.Conv2d(width_in, width_out, 1)
        self.b1, self.b2 = (
            _ConditionalNorm(width, num_classes) if num_classes else nn.BatchNorm2d(width)
            for width in (width_in, width_out)
        )
        for conv in (self.c1, self.c2):
            nn.init.xavier_uniform_(conv.weight, math.sqrt(2))

    def forward(self, features: Tensor, *labels: Tensor) -> Tensor:
        residual: Tensor = self.c1(_doubled(F.relu(self.b1(features, *labels))))
        residual = self.c2(F.relu(self.b2(residual, *labels)))
        # A 1x1 convolution commutes with resizing, so it runs at the smaller size.
        # The residual comes first because a sum takes its first term's memory format.
        return residual + _doubled(self.c_sc(features))


def _doubled(features: Tensor) -> Tensor:
    return F.interpolate(features, scale_factor=2, mode="bilinear")


class ResNetGenerator(nn.Module):
    """SNGAN's generator; `num_feat` is its widest layer, by default 256, 512 at 48 pixels, 1024 above."""

    xavier_everywhere = True

    def __init__(
        self,
        num_feat: Count | None = None,
        *,
        image_size: int = 32,
        noise_size: int = 128,
        num_out_ch: int = 3,
        num_classes: int = 0,
    ) -> None:
        super().__init__()
        if image_size not in _LAYOUTS:
            raise InputError(
                f"the built-in networks make images of {', '.join(map(str, _LAYOUTS))} pixels, not "
                f"{image_size}. Change `data.size`, or use a network of your own."
            )
        published, halvings = _LAYOUTS[image_size]
        widths = [max(1, (num_feat or published) >> times) for times in halvings]
        self.first_side = image_size >> (len(widths) - 1)
        self.l1 = nn.Linear(noise_size, widths[0] * self.first_side**2)
        blocks = {
            f"block{number}": _DoublingBlock(width_in, width_out, num_classes)
            for number, (width_in, width_out) in enumerate(itertools.pairwise(widths), start=2)
        }
        last = len(widths) + 1
        to_image = nn.Conv2d(widths[-1], num_out_ch, 3, padding=1)
        for name, layer in {**blocks, f"b{last}": nn.BatchNorm2d(widths[-1]), f"c{last}": to_image}.items():
            self.add_module(name, layer)
        nn.init.xavier_uniform_(self.l1.weight)
        if self.xavier_everywhere:
            for conv in (*(block.c_sc for block in blocks.values()), to_image):
                nn.init.xavier_uniform_(conv.weight)

    def forward(self, noise: Tensor, *labels: Tensor) -> Tensor:
        """Images in [-1, 1]. A network with classes takes their numbers after the noise."""
        linear, *blocks, norm, to_image = self.children()
        features: Tensor = linear(noise).unflatten(1, (-1, self.first_side, self.first_side))
        for block in blocks:
            features = block(features, *labels)
        images: Tensor = to_image(F.relu(norm(features)))
        return images.tanh()


class WassersteinGenerator(ResNetGenerator):
    """WGAN-GP's generator: SNGAN's, with torch's own starting weights in the shortcuts and the last layer."""

    xavier_everywhere = False
