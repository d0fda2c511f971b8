"""Simulates JPEG compression on tensors: 4:2:0 chroma subsampling and a quantised 8x8 DCT."""

import functools
import math

import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.data.levels import LUMA

_BLOCK = 8
# ITU-T T.81, tables K.1 and K.2.
_LUMA_STEPS = (
    (16, 11, 10, 16, 24, 40, 51, 61),
    (12, 12, 14, 19, 26, 58, 60, 55),
    (14, 13, 16, 24, 40, 57, 69, 56),
    (14, 17, 22, 29, 51, 87, 80, 62),
    (18, 22, 37, 56, 68, 109, 103, 77),
    (24, 35, 55, 64, 81, 104, 113, 92),
    (49, 64, 78, 87, 103, 121, 120, 101),
    (72, 92, 95, 98, 112, 100, 103, 99),
)
_CHROMA_CORNER = ((17, 18, 24, 47), (18, 21, 26, 66), (24, 26, 56, 99), (47, 66, 99, 99))
_RED, _GREEN, _BLUE = LUMA
_BLUE_SPAN, _RED_SPAN = 2 * (1 - _BLUE), 2 * (1 - _RED)


def compress(image: Tensor, quality: float) -> Tensor:
    """An RGB or grey CHW image. The quality runs from 1 to 100, as in libjpeg."""
    height, width = image.shape[-2:]
    padding = (0, whole_blocks(width) - width, 0, whole_blocks(height) - height)
    padded = F.pad(image, padding, "replicate")[None]
    return compress_blocks(padded, torch.tensor([step_factor(quality)]))[0, :, :height, :width]


def whole_blocks(length: int) -> int:
    """Rounded up to what a block of the halved chroma covers."""
    return length + -length % (2 * _BLOCK)


def step_factor(quality: float) -> float:
    return 50 / quality if quality < 50 else 2 - quality / 50


def compress_blocks(images: Tensor, factors: Tensor) -> Tensor:
    """NCHW images whose sides are `whole_blocks`, each with its `step_factor`. It overwrites them."""
    levels = images.clamp_(0, 1).mul_(255).sub_(128)
    if levels.shape[1] == 1:
        restored = _quantised(levels, factors, chroma=False)
    else:
        restored = _compress_colours(levels, factors)
    return restored.add_(128).div_(255).clamp_(0, 1)


def _compress_colours(levels: Tensor, factors: Tensor) -> Tensor:
    red, green, blue = levels.split(1, dim=1)
    luma = (red * _RED).add_(green, alpha=_GREEN).add_(blue, alpha=_BLUE)
    chroma = torch.cat([_halved(blue - luma) / _BLUE_SPAN, _halved(red - luma) / _RED_SPAN], dim=1)
    chroma = _quantised(chroma, factors, chroma=True)
    blue, red = chroma[:, :1] * _BLUE_SPAN, chroma[:, 1:] * _RED_SPAN
    tints = torch.cat([red, -(_RED * red + _BLUE * blue) / _GREEN, blue], dim=1)
    return F.interpolate(tints, scale_factor=2).add_(_quantised(luma, factors, chroma=False))


def _halved(planes: Tensor) -> Tensor:
    rows = planes[..., ::2, :] + planes[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 4


def _quantised(planes: Tensor, factors: Tensor, *, chroma: bool) -> Tensor:
    cosines, steps = _tables(planes.device, chroma)
    steps = (steps * factors.view(-1, 1, 1)).clamp_(1, 255)
    count, channels, height, width = planes.shape
    blocks = planes.reshape(count, -1, _BLOCK, width // _BLOCK, _BLOCK).transpose(2, 3)
    amounts = blocks.reshape(count, -1, _BLOCK**2) @ cosines.T
    rounded = amounts.div_(steps).round_().mul_(steps) @ cosines
    return rounded.view(blocks.shape).transpose(2, 3).reshape(count, channels, height, width)


@functools.cache
def _tables(device: torch.device, chroma: bool) -> tuple[Tensor, Tensor]:
    """The orthonormal transform of a flattened block, and the step of each of its cosines at quality 50."""
    places = torch.arange(_BLOCK, dtype=torch.float64)
    cosines = F.normalize(torch.cos(places[:, None] * (places + 0.5) * math.pi / _BLOCK))
    steps = (
        F.pad(torch.tensor(_CHROMA_CORNER), (0, 4, 0, 4), value=99) if chroma else torch.tensor(_LUMA_STEPS)
    )
    return torch.kron(cosines, cosines).float().to(device), steps.flatten().float().to(device)
