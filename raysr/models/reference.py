"""A model's own outputs, to which an exported or blended form of it is compared."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.data.seeding import seeded
from raysr.errors import InputError, RunError
from raysr.networks.channels import explaining_channels
from raysr.networks.clips import ClipForm
from raysr.training.interface.saved_model import SavedModel, Upscaling

TOLERANCE = 1e-3
"""A quarter of an 8-bit level."""

Function = Callable[..., Tensor]
Inputs = list[Tensor]

# Batch, height and width. One needs padding for every network, and one for none.
_TRIED_SHAPES = ((1, 45, 35), (1, 32, 64))
_TRIED_COUNTS = (1, 7)
_TRIED_FRAMES = 3


class Mismatch(RunError):
    """Another form of a model gives another output than the model."""


@dataclass(frozen=True)
class Reference:
    """Sets of arguments, and the model's own output for each."""

    inputs: Sequence[Inputs]
    outputs: Sequence[Tensor]

    @classmethod
    def of(cls, model: SavedModel, inputs: Sequence[Inputs], network: Function | None = None) -> "Reference":
        """`network` is the model's module, unless it is given."""
        with explaining_channels(str(model.file), getattr(model, "channels", 3)):
            outputs = [_run(network or model.module, each) for each in inputs]
        if not all(output.isfinite().all() for output in outputs):
            raise InputError(f"the output of {model.file} is not finite. Its training may have diverged.")
        return cls(inputs, outputs)

    def difference(self, network: Function, *, clamped: bool = False) -> float:
        """The largest, as a share of the outputs' range, which an untrained network can take far beyond 1."""
        largest = 0.0
        for inputs, wanted in zip(self.inputs, self.outputs, strict=True):
            output, extent = _run(network, inputs), max(1.0, float(wanted.abs().max()))
            if output.shape != wanted.shape or not output.isfinite().all():
                return math.inf
            largest = max(
                largest, float((output - (wanted.clamp(0, 1) if clamped else wanted)).abs().max()) / extent
            )
        return largest

    def confirm(self, reader: str, network: Function, tolerance: float = TOLERANCE) -> str:
        difference = self.difference(network)
        if difference > tolerance:
            raise Mismatch(
                f"in {reader} the exported model's output differs from the original's by {difference:.2g}, "
                f"and {tolerance:g} is allowed."
            )
        return agreement(reader, difference)


def _run(network: Function, inputs: Inputs) -> Tensor:
    # Seeded for a network that draws noise, and copied for one that changes its input.
    with seeded(torch.device("cpu"), "reference"):
        output = network(*(each.clone() for each in inputs))
    return output[0] if isinstance(output, tuple | list) else output


def agreement(reader: str, difference: float) -> str:
    return f"{reader} gives the model's output, " + (
        f"to within {difference:.1e}" if difference else "exactly"
    )


def usual_inputs(model: SavedModel) -> list[Inputs]:
    """Of two sizes for an upscaler, and else of two sizes of batch."""
    if isinstance(model, Upscaling):
        model.require_lr_alone()
        return [[upscaler_input(model, shape)] for shape in _TRIED_SHAPES]
    return [example_inputs(model, count) for count in _TRIED_COUNTS]


def example_inputs(model: SavedModel, count: int) -> Inputs:
    with seeded(torch.device("cpu"), "example", count):
        return model.example_inputs(count)


def clip_form(model: SavedModel | Upscaling) -> ClipForm | None:
    return getattr(model, "clips", None)


def upscaler_input(model: Upscaling, shape: tuple[int, int, int], seed: int = 0) -> Tensor:
    """A batch of images of this count, height and width; or of clips that pan across such images."""
    if (form := clip_form(model)) is None:
        return photo_like(model.channels, shape, seed)
    (count, height, width), frames = shape, form.frames or _TRIED_FRAMES
    # By thirds of a pixel a frame, since whole pixels would leave a network's interpolation untried.
    scene = F.interpolate(
        photo_like(model.channels, (count, height + frames, width + frames), seed), scale_factor=3
    )
    crops = (scene[..., at : at + 3 * height, 2 * at : 2 * at + 3 * width] for at in range(frames))
    return torch.stack([F.avg_pool2d(crop, 3) for crop in crops], dim=1)


def photo_like(channels: int, shape: tuple[int, int, int], seed: int = 0) -> Tensor:
    """Images that are smooth with a little grain, as photographs are."""
    random = torch.Generator().manual_seed(sum(shape) + seed)
    smooth = F.interpolate(torch.rand(shape[0], channels, 6, 6, generator=random), shape[1:], mode="bilinear")
    return smooth.lerp(torch.rand(smooth.shape, generator=random), 0.15)
