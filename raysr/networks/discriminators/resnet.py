"""The ResNet discriminators of SNGAN and WGAN-GP, with the state-dict keys of torch-mimicry."""

import math
from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count
from raysr.errors import InputError
from raysr.networks.discriminators.spectral import SpectralLayer, normalised_together

# For each image size: the default width, how often it is halved in each block, and how many blocks pool.
_LAYOUTS = {
    8: (128, (0, 0), 1),
    16: (128, (0, 0, 0), 2),
    32: (128, (0, 0, 0, 0), 2),
    48: (1024, (4, 3, 2, 1, 0), 4),
    **dict.fromkeys((64, 96), (1024, (4, 3, 2, 1, 0), 5)),
    **dict.fromkeys((128, 192), (1024, (4, 3, 2, 1, 0, 0), 5)),
    **dict.fromkeys((256, 384), (1024, (4, 3, 2, 1, 1, 0, 0), 6)),
    512: (1024, (4, 4, 3, 2, 1, 1, 0, 0), 7),
}

_Layer = nn.Conv2d | nn.Linear | nn.Embedding
_Prepare = Callable[[_Layer, float | None], nn.Module]


class _Block(nn.Module):
    def __init__(
        self,
        width_in: int,
        width_out: int,
        *,
        first: bool,
        pools: bool,
        prepare: _Prepare,
        shortcut_gain: float | None,
    ) -> None:
        super().__init__()
        self.first = first
        self.pools = pools
        hidden = width_out if first else width_in
        self.c1 = prepare(nn.Conv2d(width_in, hidden, 3, padding=1), math.sqrt(2))
        self.c2 = prepare(nn.Conv2d(hidden, width_out, 3, padding=1), math.sqrt(2))
        learned = pools or width_in != width_out
        self.c_sc = prepare(nn.Conv2d(width_in, width_out, 1), shortcut_gain) if learned else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        if not self.first:
            features = F.relu(features)  # for the shortcut too, as published weights expect
        residual: Tensor = self.c2(F.relu(self.c1(features)))
        if self.pools:
            # A 1x1 convolution commutes with pooling, so it runs at the smaller size.
            features, residual = F.avg_pool2d(features, 2), F.avg_pool2d(residual, 2)
        shortcut: Tensor = self.c_sc(features)
        return residual + shortcut


class ResNetDiscriminator(nn.Module):
    """SNGAN's layers without spectral norm; `num_feat` is as for `sngan`."""

    spectral_norm = False
    averages = False
    shortcut_gain: float | None = 1.0

    def __init__(
        self, num_feat: Count | None = None, *, image_size: int = 32, num_in_ch: int = 3, num_classes: int = 0
    ) -> None:
        super().__init__()
        if image_size not in _LAYOUTS:
            raise InputError(
                f"the built-in networks take images of {', '.join(map(str, _LAYOUTS))} pixels, not "
                f"{image_size}. Change `data.size`, or use a network of your own."
            )
        published, halvings, pooling = _LAYOUTS[image_size]
        widths = [num_in_ch, *(max(1, (num_feat or published) >> times) for times in halvings)]
        self.depth = len(halvings)
        for index in range(self.depth):
            block = _Block(
                widths[index],
                widths[index + 1],
                first=index == 0,
                pools=index < pooling,
                prepare=self._prepare,
                shortcut_gain=self.shortcut_gain,
            )
            self.add_module(f"block{index + 1}", block)
        last = "l5" if image_size == 48 else f"l{self.depth + 1}"  # torch-mimicry's names
        self.add_module(last, self._prepare(nn.Linear(widths[-1], 1), 1.0))
        if num_classes:
            self.l_y = self._prepare(nn.Embedding(num_classes, widths[-1]), 1.0)

    def _prepare(self, layer: _Layer, gain: float | None) -> nn.Module:
        if gain is not None:
            nn.init.xavier_uniform_(layer.weight, gain)
        return SpectralLayer(layer) if self.spectral_norm else layer

    def forward(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        """One logit for each image in [-1, 1], as a column."""
        with normalised_together(self):
            return self._logits(images, labels)

    def _logits(self, images: Tensor, labels: Tensor | None) -> Tensor:
        layers = list(self.children())
        features = images
        for block in layers[: self.depth]:
            features = block(features)
        features = F.relu(features)
        pooled = features.mean((2, 3)) if self.averages else features.sum((2, 3))
        logits: Tensor = layers[self.depth](pooled)
        if labels is not None:
            logits = logits + (self.l_y(labels) * pooled).sum(1, keepdim=True)
        return logits


class SpectralDiscriminator(ResNetDiscriminator):
    """SNGAN's discriminator; `num_feat` is its widest layer, by default 128 up to 32 pixels, 1024 above."""

    spectral_norm = True


class WassersteinDiscriminator(ResNetDiscriminator):
    """WGAN-GP's critic: no norm at all, and the mean over positions where SNGAN takes the sum."""

    averages = True
    shortcut_gain = None
