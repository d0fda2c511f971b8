"""Running a network on one burst, scoring the result and showing it."""

import statistics
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import Tensor

from raysr.errors import InputError
from raysr.metrics.linear import linear_scores, smallest_side
from raysr.metrics.registration import FLOW_METHOD, register
from raysr.networks.bayer import enlarge_first_frame
from raysr.networks.tiling import run_within_memory
from raysr.styles.burst.data.camera import to_srgb
from raysr.styles.burst.data.photos import BurstPair

Network = Callable[[Tensor], Any]

CAPTIONS = ("input: frame 0, demosaiced", "output", "ground truth")
_PICTURED_SIDE = 256


def restore(network: Network, bursts: Tensor, scale: int) -> Tensor:
    """The network's image for `[B, N, 4, h, w]`. Of several outputs, the image is the first."""
    output = network(bursts)
    output = output[0] if isinstance(output, tuple | list) and output else output
    expected = [len(bursts), 3, *(side * 2 * scale for side in bursts.shape[-2:])]
    if not isinstance(output, Tensor) or list(output.shape) != expected:
        gave = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise InputError(
            f"it turned bursts of shape {list(bursts.shape)} into {gave}, but at scale {scale} the image is "
            f"{expected}: packed planes are half the size of the mosaic.",
            key="generator",
        )
    return output


class BurstScorer:
    def __init__(self, *, scale: int, boundary_ignore: int) -> None:
        self._scale = scale
        self._boundary_ignore = boundary_ignore
        self.min_size = smallest_side(boundary_ignore)
        self.tile: int | None = None
        """Set once memory has run out, in packed pixels."""

    def output(self, network: Network, pair: BurstPair) -> Tensor:
        output, self.tile = run_within_memory(
            lambda bursts: restore(network, bursts, self._scale),
            pair.burst[None],
            scale=2 * self._scale,
            tile=self.tile,
        )
        return output[0].float()

    def baseline(self, pair: BurstPair) -> Tensor:
        return enlarge_first_frame(pair.burst[None], self._scale)[0]

    def score(self, output: Tensor, pair: BurstPair, *, aligned: bool) -> dict[str, float]:
        valid = None
        if not aligned:
            output, valid = (batch[0] for batch in register(output[None], pair.hr[None], pair.burst[:1]))
        try:
            return linear_scores(output, pair.hr, self._boundary_ignore, valid)
        except InputError as error:
            raise InputError(f"{pair.name}: {error}") from None

    def protocol(self, *, aligned: bool) -> dict[str, Any]:
        protocol = {"channel": "linear rgb", "boundary_ignore": self._boundary_ignore}
        return protocol if aligned else protocol | {"flow": FLOW_METHOD}

    def compare(self, network: Network, pair: BurstPair) -> list[Tensor]:
        """The middle of the images that `CAPTIONS` names, as sRGB."""
        top, left = (max(0, (side - _PICTURED_SIDE) // 2) for side in pair.hr.shape[-2:])
        images = (self.baseline(pair), self.output(network, pair), pair.hr)
        middles = (image[:, top : top + _PICTURED_SIDE, left : left + _PICTURED_SIDE] for image in images)
        return [to_srgb(middle.cpu(), pair.camera) for middle in middles]


def mean_scores(rows: Iterable[Mapping[str, float]]) -> dict[str, float]:
    rows = list(rows)
    return {metric: statistics.fmean(row[metric] for row in rows) for metric in rows[0]}
