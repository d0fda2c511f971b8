"""MS-SSIM as a score."""

from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from raysr.config.fields import Count, Natural
from raysr.losses.structural import MultiScaleSSIMLoss
from raysr.metrics.fidelity import Protocol, check_size, inside_border, scored_levels
from raysr.networks.filters import SSIM_WINDOW


class MultiScaleSSIM:
    """Structural similarity at five sizes (Wang et al. 2003), on the pixels that SSIM takes."""

    better = "higher"

    def __init__(
        self,
        scales: Annotated[Count, Field(le=5)] = 5,
        channel: Literal["y", "rgb"] = "y",
        border: Natural = 0,
    ) -> None:
        self.scales, self.channel, self.border = scales, channel, border
        self.loss = MultiScaleSSIMLoss(scales)

    def __call__(self, output: Tensor, target: Tensor) -> float:
        needed = (SSIM_WINDOW << self.scales - 1) + 2 * self.border
        check_size(output, "MS-SSIM", needed, f"fewer `scales` than {self.scales}")
        images = [inside_border(image[0], self.border) for image in (output, target)]
        if self.channel == "y":
            images = [scored_levels(image, Protocol()).float() / 255 for image in images]
        return 1 - float(self.loss(*(image[None] for image in images)))
