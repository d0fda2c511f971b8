"""Losses on colour and lightness."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count, NonNegative
from raysr.errors import InputError
from raysr.losses.pixel import Criterion, as_float_pair, penalty

_DARKEST = 1e-12  # black has no hue, and no direction
# The rows X, Y and Z of linear sRGB.
_XYZ = (
    (0.4123907993, 0.3575843394, 0.1804807884),
    (0.2126390059, 0.7151686788, 0.0721923154),
    (0.0193308187, 0.1191947798, 0.9505321522),
)
_WHITE_U, _WHITE_V = 0.1978300066, 0.4683199949
# CIE lightness is a straight line of this slope up to this luminance, and a cube root above.
_DARK_SLOPE, _DARK_END = 24389 / 27, 216 / 24389
# Below this saturation a pixel counts as grey, and within this of no or full lightness as black or white.
_NEUTRAL = 0.1


def _rgb_pair(name: str, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    output, target = as_float_pair(output, target)
    if output.shape[1] != 3:
        raise InputError(f"the {name} loss needs RGB, not {output.shape[1]} channel(s). Remove it.")
    return output, target


def _linear(images: Tensor) -> Tensor:
    """Undoes sRGB's curve."""
    images = images.clamp(_DARKEST, 1)
    return torch.where(images <= 0.04045, images / 12.92, ((images + 0.055) / 1.055) ** 2.4)


def _lightness(luminance: Tensor, dark: Tensor) -> Tensor:
    """CIE's L*, from 0 to 100. `dark` is its value before the cube root begins."""
    root = luminance.clamp(min=_DARK_END) ** (1 / 3)
    return torch.where(luminance > _DARK_END, 116 * root - 16, dark)


class ColourLoss(nn.Module):
    """The difference in Cb and Cr (full-range BT.601), after averaging squares of `pool` pixels a side."""

    def __init__(self, pool: Count = 1, criterion: Criterion = "l1") -> None:
        super().__init__()
        self.pool = pool
        self.criterion = criterion

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        # In the studio range around 0.5, where equal colours round to the same number and so get no gradient.
        red, green, blue = torch.cat(_rgb_pair("color", output, target)).unbind(1)
        chroma = (-37.797 * red - 74.203 * green + 112 * blue, 112 * red - 93.786 * green - 18.214 * blue)
        found, wanted = F.avg_pool2d(
            (torch.stack(chroma, dim=1) + 128) / 255, self.pool, ceil_mode=True
        ).chunk(2)
        return penalty((found - wanted) * (255 / 224), self.criterion).mean()


class CosineLoss(nn.Module):
    """One minus the cosine between each pixel's RGB and its target's, which brightness does not change.

    `clamp` first limits both to [0, 1], and takes black for grey. Without it, any channels are compared.
    """

    def __init__(self, clamp: bool = True) -> None:
        super().__init__()
        self.clamp = clamp

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        if not self.clamp:
            return 1 - F.cosine_similarity(*as_float_pair(output, target), dim=1).mean()
        output, target = (image.clamp(_DARKEST, 1) for image in _rgb_pair("cosine", output, target))
        return 1 - F.cosine_similarity(output, target, dim=1, eps=1e-20).mean()


class LightnessLoss(nn.Module):
    """The difference in CIE's L*, from 0 to 1. As in traiNNer-redux, the darkest 8% count as nearly black."""

    def __init__(self, criterion: Criterion = "l1") -> None:
        super().__init__()
        self.criterion = criterion

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        linear = _linear(torch.cat(as_float_pair(output, target)))
        red, green, blue = linear.expand(-1, 3, -1, -1).unbind(1)
        luminance = 0.2126 * red + 0.7152 * green + 0.0722 * blue
        found, wanted = (_lightness(luminance, _DARK_SLOPE * luminance.square()) / 100).chunk(2)
        return penalty(found - wanted, self.criterion).mean()


class HSLuv(nn.Module):
    """Gives the hue in turns, and the saturation and lightness from 0 to 1, as hsluv.org defines them."""

    to_xyz: Tensor
    edges: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("to_xyz", torch.tensor(_XYZ).T, persistent=False)
        # The gamut has six edges: where one of the channels is 0, and where it is 1.
        x, y, z = torch.tensor(_XYZ, dtype=torch.float64).inverse().float().repeat_interleave(2, dim=0).T
        terms = (284517 * x - 94839 * z, 838422 * z + 769860 * y + 731718 * x, 632260 * z - 126452 * y)
        edges = torch.stack((*terms, torch.arange(6.0) % 2))
        self.register_buffer("edges", edges[..., None, None, None], persistent=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with torch.autocast(images.device.type, enabled=False):
            x, y, z = (_linear(images).movedim(1, -1) @ self.to_xyz).unbind(-1)
        lightness, total = _lightness(y, _DARK_SLOPE * y), x + 15 * y + 3 * z
        u, v = 13 * lightness * (4 * x / total - _WHITE_U), 13 * lightness * (9 * y / total - _WHITE_V)
        # Grey has no angle, and no slope for its chroma. Black and white have no gamut around them.
        grey = (u.square() + v.square() < 1e-6) | (lightness < 0.01) | (lightness > 99.99)
        u, v = u.masked_fill(grey, 1), v.masked_fill(grey, 0)
        degrees = (torch.atan2(v, u) * 180 / math.pi) % 360
        largest = self._largest_chroma(lightness.masked_fill(grey, 50), degrees.deg2rad())
        saturation = ((u.square() + v.square()).sqrt() / largest).masked_fill(grey, 0).clamp(max=1)
        return degrees / 360, saturation, lightness / 100

    def _largest_chroma(self, lightness: Tensor, angle: Tensor) -> Tensor:
        """How far the nearest edge is from grey in this direction."""
        cube = (lightness + 16) ** 3 / 116**3
        y = torch.where(cube > _DARK_END, cube, lightness / _DARK_SLOPE)
        along_u, offset, along_v, level = self.edges
        reach = offset * lightness * y - 769860 * level * lightness
        approach = (along_v * y + 126452 * level) * angle.sin() - along_u * y * angle.cos()
        # Inverse distances, since an edge that is parallel or behind then counts as 0 or less.
        return 1 / (approach / reach).max(dim=0).values


class HSLuvLoss(nn.Module):
    """Hue, saturation and lightness in HSLuv, as traiNNer-redux compares them. Hue is always by L1."""

    def __init__(
        self,
        criterion: Criterion = "l1",
        hue_weight: NonNegative = 1 / 3,
        saturation_weight: NonNegative = 1 / 3,
        lightness_weight: NonNegative = 1 / 3,
        downscale_factor: Count = 1,
    ) -> None:
        super().__init__()
        self.criterion = criterion
        self.convert = HSLuv()
        self.shares = (hue_weight, saturation_weight, lightness_weight)
        self.downscale_factor = downscale_factor

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        pair = torch.cat(_rgb_pair("hsluv", output, target))
        if self.downscale_factor > 1:
            pair = F.interpolate(pair, scale_factor=1 / self.downscale_factor, mode="bicubic", antialias=True)
        # The first axis of each tells the output from the target.
        hue, saturation, lightness = (each.unflatten(0, (2, -1)) for each in self.convert(pair))
        turn, grey = (hue[0] - hue[1]).abs(), saturation < _NEUTRAL
        hues = torch.where(grey.any(dim=0), saturation.amax(dim=0), 2 * torch.minimum(turn, 1 - turn))
        hueless = grey.all(dim=0) | (lightness < _NEUTRAL).all(dim=0) | (lightness > 1 - _NEUTRAL).all(dim=0)
        # Saturation shows most at middle lightness.
        shown = torch.minimum(lightness, 1 - lightness).clamp(min=0).sum(dim=0)
        terms = (
            hues.masked_fill(hueless, 0),
            shown * penalty(saturation[0] - saturation[1], self.criterion),
            penalty(lightness[0] - lightness[1], self.criterion),
        )
        return torch.stack(
            [share * term.mean() for share, term in zip(self.shares, terms, strict=True)]
        ).sum()
