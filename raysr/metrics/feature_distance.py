"""The perceptual distance of an image that is too large for the backbone to take at once."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from raysr.losses.perceptual import PerceptualLoss
from raysr.metrics.fidelity import digest_of
from raysr.networks.backbones import VGG19
from raysr.networks.tiling import retry_with_smaller_tiles
from raysr.system.heartbeat import beat

_GRID = 32  # the stride of the deepest layer
_CONTEXT = 160  # VGG19 sees 134 pixels to each side
_WHOLE_PIXELS = 2**22
_TILE = 1024


class TiledDistance(PerceptualLoss):
    """The distance between features of VGG19 (by default at conv5_4) or of a timm model's inner stages."""

    better = "lower"

    @property
    def digest(self) -> str:
        return digest_of(self.extractor.state_dict().values())

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        height, width = output.shape[-2:]
        # Tiles give VGG19's very value. Another backbone may see further, so it gets them only in need.
        large = self.extractor.backbone.lower() == VGG19 and height * width > _WHOLE_PIXELS
        tile = _TILE if large else max(height, width)
        return retry_with_smaller_tiles(partial(self._in_tiles, output, target), (height, width), tile)[0]

    def _in_tiles(self, output: Tensor, target: Tensor, tile: int) -> Tensor:
        if tile >= max(output.shape[-2:]) or self.extractor.fixed_size is not None:
            return super().forward(output, target)
        parts = defaultdict(list)
        for (rows, down), (columns, across) in itertools.product(
            *(_spans(n, tile) for n in output.shape[-2:])
        ):
            beat()
            found, wanted = (self.extractor(image[..., rows, columns]) for image in (output, target))
            for tap in self.layers:
                if found[tap].ndim != 4:
                    raise MemoryError(f"layer {tap} is no feature map, so it cannot be computed in tiles")
                height, width = found[tap].shape[-2:]
                kept = ..., _cells(down, rows, height), _cells(across, columns, width)
                if count := found[tap][kept].numel():
                    parts[tap].append((self.distance(found[tap][kept], wanted[tap][kept]).item(), count))
        means = {
            tap: sum(mean * n for mean, n in each) / sum(n for _, n in each) for tap, each in parts.items()
        }
        return torch.tensor(sum(weight * means[tap] for tap, weight in self.layers.items()))


def _spans(size: int, tile: int) -> Iterator[tuple[slice, slice]]:
    """Each tile along one axis: the pixels that the backbone sees, and those among them that count."""
    tile += -tile % _GRID
    for start in range(0, size, tile):
        first = max(start - _CONTEXT, 0)
        yield slice(first, min(start + tile + _CONTEXT, size)), slice(start - first, start - first + tile)


def _cells(pixels: slice, window: slice, count: int) -> slice:
    """Those of a window's `count` feature cells that belong to these pixels."""
    stride = 2 ** round(math.log2((window.stop - window.start) / count))
    return slice(pixels.start // stride, pixels.stop // stride)
