"""How much an output changes from frame to frame where its target does not."""

import math

from torch import Tensor

from raysr.metrics.catalog import Metric
from raysr.metrics.fidelity import Protocol, inside_border, scored_levels

FLICKER = Metric(
    "flicker", "min", "For clips: how much the error changes from frame to frame, in 8-bit levels.", "scoring"
)


class Flicker:
    """Is given a clip's frames in turn.

    Its value is the RMS of (output[t] - output[t-1]) - (target[t] - target[t-1]), averaged over t. Motion
    that the output follows adds nothing, so no optical flow is needed. A single frame has none.
    """

    def __init__(self, protocol: Protocol) -> None:
        self._protocol = protocol
        self._error: Tensor | None = None
        self._total, self._count = 0.0, 0

    def add(self, output: Tensor, target: Tensor) -> None:
        ours, theirs = (
            scored_levels(inside_border(image, self._protocol.border or 0), self._protocol)
            for image in (output, target.to(output.device))
        )
        error = ours - theirs
        if not output.isfinite().all():  # rounding to levels would hide an infinity
            self._total = math.nan
        if self._error is not None:
            self._total += float((error - self._error).square_().mean().sqrt())
            self._count += 1
        self._error = error

    @property
    def value(self) -> float:
        return self._total / max(self._count, 1)
