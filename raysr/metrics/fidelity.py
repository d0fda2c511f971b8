"""How close an output is to its target: PSNR and SSIM as papers compute them."""

import functools
import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from raysr.config.fields import Natural, Section
from raysr.errors import InputError

_PEAK = 255
_MIDDLE = 128
# ITU-R BT.601's 65.481, 128.553 and 24.966, for the studio range that starts at 16, as whole numbers.
_LUMA_WEIGHTS = (21827, 42851, 8322)
_LUMA_UNIT = 0.003 / _PEAK
_WINDOW = 11
_GAUSSIAN = [math.exp(-((tap - _WINDOW // 2) ** 2) / (2 * 1.5**2)) for tap in range(_WINDOW)]
_TAPS = [weight / sum(_GAUSSIAN) for weight in _GAUSSIAN]
_C1 = (0.01 * _PEAK) ** 2
_C2 = (0.03 * _PEAK) ** 2
# Images are scored in strips, which bound the memory. The small ones fit a CPU's cache, for SSIM's speed.
_SMALL_STRIP_PIXELS = 2**16
_LARGE_STRIP_PIXELS = 2**21
_FEWEST_ROWS = 32
_ALIGNMENT = 16  # values in a line of the cache
_BLOCK = 8  # the rows or columns that one matrix product blurs
# From this size on, a CPU scores in float32, which takes half the time.
_MANY_PIXELS = 2**17
# SSIM's rounding error grows with the squared error, so a strip beyond this mean gets float64 all the same.
_LARGE_ERROR = 32**2


class Protocol(Section):
    """How images are prepared for PSNR and SSIM, after rounding to 8 bits."""

    channel: Literal["y", "rgb"] = "y"
    """Score the luma of YCbCr, or all three colours. One-channel images are scored as they are."""
    border: Natural | None = None
    """Pixels left out on every side. By default, as many as the scale."""

    def for_scale(self, scale: int) -> Self:
        return self if self.border is not None else self.model_copy(update={"border": scale})

    def as_facts(self) -> dict[str, Any]:
        return {**self.model_dump(), "bits": 8}

    @property
    def smallest_side(self) -> int:
        """Of an image that can be scored."""
        return _WINDOW + 2 * (self.border or 0)


def psnr(output: Tensor, target: Tensor, protocol: Protocol) -> float:
    """Decibels, for CHW images in [0, 1]: infinite if they are equal, NaN if a pixel is not finite."""
    _check_shapes(output, target, protocol, "PSNR", smallest=1)
    return _compare(output, target, protocol, with_ssim=False)[0]


def ssim(output: Tensor, target: Tensor, protocol: Protocol) -> float:
    """Structural similarity (Wang et al. 2004) of CHW images in [0, 1]; NaN if a pixel is not finite."""
    _check_shapes(output, target, protocol, "SSIM", smallest=_WINDOW)
    return _compare(output, target, protocol, with_ssim=True)[1]


def psnr_and_ssim(output: Tensor, target: Tensor, protocol: Protocol) -> dict[str, float]:
    """Both by name, for the cost of SSIM alone."""
    _check_shapes(output, target, protocol, "PSNR", smallest=1)
    _check_shapes(output, target, protocol, "SSIM", smallest=_WINDOW)
    return dict(zip(("psnr", "ssim"), _compare(output, target, protocol, with_ssim=True), strict=True))


def _compare(output: Tensor, target: Tensor, protocol: Protocol, *, with_ssim: bool) -> tuple[float, float]:
    """PSNR and SSIM. They are computed on the output's device, which is waited for once."""
    output = output.detach().cpu() if output.is_mps else output.detach()  # which has no float64
    target = target.detach().to(output.device)
    border, overlap = protocol.border or 0, _WINDOW - 1 if with_ssim else 0
    height, width = inside_border(output, border).shape[-2:]
    dtype = torch.float32 if output.is_cpu and height * width >= _MANY_PIXELS else torch.float64
    unit, middle = _scale_of(output, protocol)
    totals = output.new_zeros(3, dtype=torch.float64)
    error, similarity, everything = totals
    everything += output.sum(dtype=torch.float32) + target.sum(dtype=torch.float32)  # carries any NaN or inf
    for number, strips in enumerate(strips_of((output, target), border, overlap)):
        first, second = (_whole_levels(strip, protocol, dtype) for strip in strips)
        for x, y in zip(first, second, strict=True):
            moments = _moments(x, y, unit)
            error += (of_strip := _total(moments[3, overlap if number else 0 :]))
            if with_ssim:
                if dtype == torch.float32 and of_strip > _LARGE_ERROR * x.numel():
                    moments = _moments(x.double(), y.double(), unit)
                similarity += _total(_similarity(moments, middle)[: len(x) - overlap, : width - overlap])
    squares, similarities, checked = totals.tolist()
    if not math.isfinite(checked):
        return math.nan, math.nan
    decibels = 10 * math.log10(_PEAK**2 * len(first) * height * width / squares) if squares else math.inf
    return decibels, similarities / (len(first) * (height - overlap) * (width - overlap))


def _total(plane: Tensor) -> Tensor:
    """By rows, so that the number of threads changes no bit."""
    return plane.sum(-1).sum(dtype=torch.float64)


def inside_border(image: Tensor, border: int) -> Tensor:
    return image[..., border : image.shape[-2] - border, border : image.shape[-1] - border]


def digest_of(tensors: Iterable[Tensor]) -> str:
    """A hash of a metric's weights."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()


def _check_shapes(output: Tensor, target: Tensor, protocol: Protocol, metric: str, smallest: int) -> None:
    if output.shape != target.shape or output.ndim != 3:
        raise InputError(
            f"{metric} needs two images of one shape (channels, height, width), but the output is "
            f"{list(output.shape)} and the target {list(target.shape)}. Check the scale and the channels."
        )
    if protocol.channel == "y" and len(output) not in (1, 3):
        raise InputError(f"an image of {len(output)} channels has no Y channel. Set `channel: rgb`.")
    border = protocol.border or 0
    check_size(output, f"{metric} with a border of {border}", smallest + 2 * border, "a smaller `border`")


def check_size(image: Tensor, metric: str, needed: int, way_out: str = "") -> None:
    """Refuses an image with a side below `needed`. `way_out` is what to use, other than larger images."""
    height, width = image.shape[-2:]
    if min(height, width) < needed:
        raise InputError(
            f"a {width}x{height} image is too small for {metric}, which needs {needed} pixels a side. "
            f"Use larger images{way_out and f', or {way_out}'}."
        )


def strips_of(images: Sequence[Tensor], border: int, overlap: int) -> Iterator[list[Tensor]]:
    """Views of the same rows of each image, inside the border. Neighbours share `overlap` rows."""
    height, width = images[0].shape[-2:]
    inside = [inside_border(image.detach(), border) for image in images]
    pixels = _SMALL_STRIP_PIXELS if images[0].is_cpu else _LARGE_STRIP_PIXELS
    rows = max(_FEWEST_ROWS, pixels // (width - 2 * border) // _BLOCK * _BLOCK)
    for top in range(0, height - 2 * border - overlap, rows):
        yield [image[..., top : top + rows + overlap, :] for image in inside]


def mean_of(parts: Iterable[Tensor]) -> float:
    """Over all their values, with one part in memory at a time. NaN if there are none."""
    # As floats, since small tensors that outlive large ones keep the allocator from reusing their memory.
    sums, counts = zip(*((part.sum(dtype=torch.float64).item(), part.numel()) for part in parts), strict=True)
    return (torch.tensor(sums, dtype=torch.float64).sum() / sum(counts)).item()


def scored_levels(image: Tensor, protocol: Protocol) -> Tensor:
    """The levels that are scored, in float64 on a scale of 0 to 255."""
    if image.is_mps:  # which has no float64
        image = image.cpu()
    unit, middle = _scale_of(image, protocol)
    return _whole_levels(image, protocol, torch.float64).contiguous().mul_(unit).add_(middle)


def _has_luma(image: Tensor, protocol: Protocol) -> bool:
    return protocol.channel == "y" and len(image) > 1


def _scale_of(image: Tensor, protocol: Protocol) -> tuple[float, float]:
    """What a step of `_whole_levels` stands for, and what their 0 does."""
    if _has_luma(image, protocol):
        return _LUMA_UNIT, 16 + _MIDDLE * sum(_LUMA_WEIGHTS) * _LUMA_UNIT
    return 1, _MIDDLE


def _whole_levels(image: Tensor, protocol: Protocol, dtype: torch.dtype) -> Tensor:
    """The scored levels as whole numbers around 0, which float32 holds exactly."""
    levels = image.float().clamp(0, 1).mul_(_PEAK).round_().to(dtype)
    if not _has_luma(image, protocol):
        return levels.sub_(_MIDDLE)
    luma = levels.new_full((1, *levels.shape[1:]), -_MIDDLE * sum(_LUMA_WEIGHTS))
    for plane, weight in zip(levels, _LUMA_WEIGHTS, strict=True):
        luma.add_(plane, alpha=weight)
    return luma


def similarity_map(x: Tensor, y: Tensor) -> Tensor:
    """The SSIM of every window that lies wholly inside two float planes whose white is 1."""
    if x.is_cuda:  # where a product in float32 could be rounded to TF32
        x, y = x.double(), y.double()
    height, width = (side - _WINDOW + 1 for side in x.shape)
    return _similarity(_moments(x - 0.5, y - 0.5, _PEAK), _PEAK / 2)[:height, :width]


def _moments(x: Tensor, y: Tensor, unit: float) -> Tensor:
    """The sum and the difference of two planes and the squares of those, padded with 0 to whole blocks.

    SSIM follows from these without subtracting one large variance from another.
    """
    height, width = x.shape
    rows, columns = (side + (_WINDOW - 1 - side) % _BLOCK for side in x.shape)
    moments = x.new_empty(4, rows, columns + -columns % _ALIGNMENT)
    moments[:2, height:] = moments[:2, :, width:] = 0
    torch.add(x, y, out=moments[0, :height, :width])
    torch.sub(x, y, out=moments[1, :height, :width])
    moments[:2] *= unit
    torch.mul(moments[:2], moments[:2], out=moments[2:])
    return moments


def _similarity(moments: Tensor, middle: float) -> Tensor:
    """The SSIM of every window that lies wholly inside the planes of `_moments`."""
    blurred = _blur(moments)
    means, variances = blurred[:2], blurred[2:]
    variances.addcmul_(means, means, value=-1)
    means[0] += 2 * middle
    means.square_()
    # Luminance and contrast then have one form: (sum - difference + 2 C) / (sum + difference + 2 C).
    means[0] += 2 * _C1
    variances[0] += 2 * _C2
    of_sum, of_difference = blurred[::2], blurred[1::2]
    luminance, contrast = (of_sum - of_difference).div_(of_sum.add_(of_difference))
    return luminance.mul_(contrast)


def _blur(planes: Tensor) -> Tensor:
    """As products with a band matrix, which are several times faster than a convolution of one channel."""
    count, height, width = planes.shape
    band, reach = _band(planes.dtype, planes.device), _BLOCK + _WINDOW - 1
    rows = planes.new_empty(count * (height - _WINDOW + 1), width)
    _multiply(band, planes.unfold(1, reach, _BLOCK).mT, rows.view(count, -1, _BLOCK, width))
    blocks = rows.unfold(1, reach, _BLOCK)
    blurred = planes.new_empty(*blocks.shape[:2], _BLOCK)
    _multiply(blocks.transpose(0, 1), band.T.contiguous(), blurred.transpose(0, 1))
    return blurred.view(count, height - _WINDOW + 1, -1)


@functools.cache
def _band(dtype: torch.dtype, device: torch.device) -> Tensor:
    rows = [[0.0] * row + _TAPS + [0.0] * (_BLOCK - 1 - row) for row in range(_BLOCK)]
    return torch.tensor(rows, dtype=dtype, device=device)


def _multiply(left: Tensor, right: Tensor, out: Tensor) -> None:
    if out.is_cpu:  # NumPy reads overlapping views in place, where torch copies them
        np.matmul(left.numpy(), right.numpy(), out=out.numpy())
    else:
        out.copy_(left @ right)
