"""Whether an upscaler's output looks like its input. With a wrong argument it seldom does."""

import logging
import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.networks.channels import explaining_channels
from raysr.networks.tiling import Network

log = logging.getLogger(__name__)

UNLIKE = 0.1
"""The `mismatch` above which an output is nothing like its input."""

_BLOCK = 4


def mismatch(image: Tensor, output: Tensor) -> float:
    """The RMS difference between two NCHW images of any sizes, over the means of 4x4 pixels of the first.

    The means hide the detail that a network adds and the noise that it removes.
    """
    height, width = image.shape[-2:]
    # Squeezed to the input's size first, so that both are averaged over the same blocks.
    shrunk = F.adaptive_avg_pool2d(output.float(), (height, width)).clamp(0, 1)
    difference = F.adaptive_avg_pool2d(
        shrunk - image, (math.ceil(height / _BLOCK), math.ceil(width / _BLOCK))
    )
    return float(difference.square().mean().sqrt().nan_to_num(nan=math.inf))


def _middle_frame(batch: Tensor) -> Tensor:
    """Of NTCHW clips. Images stay as they are."""
    return batch[:, batch.shape[1] // 2] if batch.ndim == 5 else batch


def warning_if_unlike(network: Callable[..., Tensor], source: str) -> Network:
    """The network, with a warning for an output that is nothing like its input.

    A wrong network is wrong on most inputs, so it looks at ever fewer: the calls 1, 2, 4, 8 and so on.
    """
    calls = 0

    def run(image: Tensor, *further: Tensor) -> Tensor:
        nonlocal calls
        calls += 1
        with explaining_channels(source, image.shape[-3]):
            output = network(image.clone(), *further)  # a network may change its input
        if not isinstance(output, Tensor) or calls.bit_count() > 1:
            return output
        given, made = _middle_frame(image), _middle_frame(output)
        comparable = given.ndim == 4 and made.shape[:-2] == given.shape[:-2]
        if comparable and (found := mismatch(given, made)) > UNLIKE:
            log.warning(
                f"The output of {source} is nothing like its enlarged input: it is off by {found * 255:.0f} "
                "of 255 levels. Unless the model is meant to change colours, it is untrained or damaged, or "
                "was trained with other arguments, such as another `img_range`.",
                extra={"topic": ("unlike", source)},
            )
        return output

    return run


def probe_image(channels: int, side: int = 32) -> Tensor:
    """A fixed NCHW image of overlapping discs, which has a photograph's flat areas and sharp edges."""
    random, places = torch.Generator().manual_seed(0), torch.linspace(0, 1, 4 * side)
    image = torch.full((1, channels, 4 * side, 4 * side), 0.5)
    for radius in torch.linspace(0.5, 0.04, 40):
        x, y, brightness = torch.rand(3, generator=random)
        colour = 0.05 + 0.7 * brightness + 0.2 * torch.rand(channels, 1, 1, generator=random)
        image = torch.where((places - x) ** 2 + (places[:, None] - y) ** 2 < radius**2, colour, image)
    return F.interpolate(image, side, mode="bicubic", antialias=True).clamp(0, 1)
