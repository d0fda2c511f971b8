"""How close an output is to its target: PSNR and SSIM as papers compute them."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor

from raysr.config.fields import Natural, Section
from raysr.errors import InputError

_PEAK = 255
_LUMA_WEIGHTS = (65.481, 128.553, 24.966)  # ITU-R BT.601, in the studio range that starts at 16
_WINDOW = 11
_GAUSSIAN = [math.exp(-((tap - _WINDOW // 2) ** 2) / (2 * 1.5**2)) for tap in range(_WINDOW)]
_TAPS = [weight / sum(_GAUSSIAN) for weight in _GAUSSIAN]
_C1 = (0.01 * _PEAK) ** 2
_C2 = (0.03 * _PEAK) ** 2
# Images are scored in strips, which bound the memory. The small ones fit a CPU's cache, for SSIM's speed.
_SMALL_STRIP_PIXELS = 2**15
_LARGE_STRIP_PIXELS = 2**21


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
    if not _all_finite(output, target):
        return math.nan
    strips = strips_of((output, target.to(output.device)), protocol.border or 0, overlap=0)
    error = mean_of(scored_levels(x, protocol).sub_(scored_levels(y, protocol)).square_() for x, y in strips)
    return 10 * math.log10(_PEAK**2 / error) if error else math.inf


def ssim(output: Tensor, target: Tensor, protocol: Protocol) -> float:
    """Structural similarity (Wang et al. 2004) of CHW images in [0, 1]; NaN if a pixel is not finite."""
    _check_shapes(output, target, protocol, "SSIM", smallest=_WINDOW)
    if not _all_finite(output, target):
        return math.nan
    pixels = _SMALL_STRIP_PIXELS if output.is_cpu else _LARGE_STRIP_PIXELS
    strips = strips_of((output, target.to(output.device)), protocol.border or 0, _WINDOW - 1, pixels)
    planes = (zip(scored_levels(x, protocol), scored_levels(y, protocol), strict=True) for x, y in strips)
    return mean_of(_similarity(x, y) for pairs in planes for x, y in pairs)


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


def _all_finite(*images: Tensor) -> bool:
    # The extremes carry any NaN or infinity, and are much cheaper to find than a mask.
    return all(math.isfinite(extreme) for image in images for extreme in torch.aminmax(image.detach()))


def strips_of(
    images: Sequence[Tensor], border: int, overlap: int, pixels: int | None = None
) -> Iterator[list[Tensor]]:
    """Views of the same rows of each image, inside the border. Neighbours share `overlap` rows."""
    height, width = images[0].shape[-2:]
    inside = [inside_border(image.detach(), border) for image in images]
    rows = max(_WINDOW, (pixels or _LARGE_STRIP_PIXELS) // (width - 2 * border))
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
    levels = image.float().clamp(0, 1).mul_(_PEAK).round_()
    if protocol.channel == "rgb" or len(image) == 1:
        return levels.to(torch.float64, memory_format=torch.contiguous_format)
    luma = levels.new_full((1, *levels.shape[1:]), 16, dtype=torch.float64)
    for plane, weight in zip(levels, _LUMA_WEIGHTS, strict=True):
        luma.add_(plane.double(), alpha=weight / _PEAK)
    return luma


def _similarity(x: Tensor, y: Tensor) -> Tensor:
    """The SSIM of every window that lies wholly inside two planes."""
    moments = torch.stack((x, y, x * x + y * y, x * y))
    mean_x, mean_y, mean_squares, mean_product = _blur(_blur(moments, dim=-2), dim=-1)
    squared_means, product_of_means = mean_x * mean_x + mean_y * mean_y, mean_x * mean_y
    variances, covariance = mean_squares - squared_means, mean_product - product_of_means
    return (2 * product_of_means + _C1) * (2 * covariance + _C2) / ((squared_means + _C1) * (variances + _C2))


def _blur(planes: Tensor, dim: int) -> Tensor:
    # Shifted sums, since torch has no fast float64 convolution on the CPU.
    length = planes.shape[dim] - _WINDOW + 1
    blurred = planes.narrow(dim, 0, length) * _TAPS[0]
    for offset in range(1, _WINDOW):
        blurred.add_(planes.narrow(dim, offset, length), alpha=_TAPS[offset])
    return blurred
