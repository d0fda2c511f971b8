"""Running a network on bursts, and scoring it on linear RGB."""

from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from raysr.data.images.codec import encode_png
from raysr.errors import InputError, under_key
from raysr.metrics.catalog import LINEAR_METRICS
from raysr.metrics.fidelity import inside_border
from raysr.metrics.linear import smallest_side
from raysr.metrics.registration import FLOW_METHOD, register
from raysr.networks.bayer import enlarge_first_frame
from raysr.networks.tiling import Network
from raysr.styles.burst.data.camera import to_srgb
from raysr.styles.burst.data.kinds import BurstKind
from raysr.styles.burst.data.layouts import encode_planes
from raysr.styles.burst.data.photos import BurstPair
from raysr.styles.burst.data.sets import ValBursts
from raysr.styles.burst.data.synthesis import Synthesis
from raysr.styles.common import describe_output
from raysr.training.interface.added_metrics import AddedMetric
from raysr.training.interface.components import Components
from raysr.training.interface.validator import ImageValidator, create_scorers

_PICTURED_SIDE = 256


def restore(network: Network, bursts: Tensor, scale: int) -> Tensor:
    """The network's image for `[B, N, 4, h, w]`. Of several outputs, the image is the first."""
    output: Any = network(bursts)
    output = output[0] if isinstance(output, tuple | list) and output else output
    expected = [len(bursts), 3, *(side * 2 * scale for side in bursts.shape[-2:])]
    if not isinstance(output, Tensor) or list(output.shape) != expected:
        raise InputError(
            f"it turned bursts of shape {list(bursts.shape)} into {describe_output(output)}, but at scale "
            f"{scale} the image is {expected}: packed planes are half the size of the mosaic.",
            key="generator",
        )
    return output


def burst_protocol(boundary_ignore: int, *, aligned: bool) -> dict[str, Any]:
    protocol = {"channel": "linear rgb", "boundary_ignore": boundary_ignore}
    return protocol if aligned else protocol | {"flow": FLOW_METHOD}


class BurstValidator(ImageValidator[BurstPair]):
    """Compares a burst's restored image with its ground truth. The baseline is frame 0, demosaiced."""

    captions = ("input: frame 0, demosaiced", "output", "ground truth")
    memory_advice = "Give the set a `patch`, or use smaller images. The training batch makes no difference."

    def __init__(
        self, name: str, components: Components, bursts: ValBursts, scale: int, boundary_ignore: int
    ) -> None:
        super().__init__(name, components, bursts, create_scorers(LINEAR_METRICS, boundary_ignore))
        self.bursts, self.scale = bursts, scale
        self.metric_protocol, self._boundary = {"channel": "rgb"}, boundary_ignore
        self.protocol = burst_protocol(boundary_ignore, aligned=bursts.aligned)
        self.opened, self.fingerprint = bursts, bursts.fingerprint

    def load(self, index: int) -> BurstPair:
        return self.bursts.load(index, self.components.device)

    def output(self, network: Network | None, sample: BurstPair) -> Tensor:
        if network is None:
            return self.interpolate(
                partial(enlarge_first_frame, scale=self.scale), sample.burst, 2 * self.scale
            )
        return self.run(partial(restore, network, scale=self.scale), sample.burst, 2 * self.scale)

    def scorer_arguments(self, output: Tensor, sample: BurstPair) -> tuple[Tensor, ...]:
        if self.bursts.aligned:
            return output, sample.hr
        moved, valid = register(output[None], sample.hr[None], sample.burst[:1])
        return moved[0], sample.hr, valid[0]

    def score_by(self, added: AddedMetric, *arguments: Tensor) -> float:
        """On the pixels that PSNR takes. Those that matched nowhere are made equal to the ground truth."""
        images = [inside_border(each, self._boundary) for each in arguments]
        if len(images) == 3:
            output, target, valid = images
            images = [torch.where(valid | ~output.isfinite(), output, target), target]
        return added.of_image(*images, linear=True)

    def encode(self, output: Tensor, sample: BurstPair) -> dict[str, bytes]:
        return {".png": encode_png(to_srgb(output, sample.camera)), ".linear.png": encode_planes(output)}

    def panels(self, network: Network, sample: BurstPair) -> list[Tensor]:
        top, left = (max(0, (side - _PICTURED_SIDE) // 2) for side in sample.hr.shape[-2:])
        images = chain((self.output(each, sample) for each in (None, network)), [sample.hr])
        middles = (image[:, top : top + _PICTURED_SIDE, left : left + _PICTURED_SIDE] for image in images)
        return [to_srgb(middle.cpu(), sample.camera) for middle in middles]


@dataclass
class BurstValidatorFactory:
    synthesis: Synthesis
    boundary_ignore: int

    def open(self, section: BurstKind, key: str) -> ValBursts:
        with under_key(key):
            return section.open(self.synthesis, smallest_side(self.boundary_ignore))

    def create(self, name: str, components: Components, bursts: ValBursts) -> BurstValidator:
        return BurstValidator(name, components, bursts, self.synthesis.scale, self.boundary_ignore)
