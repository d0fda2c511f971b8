"""Draws a degradation's plans on the CPU, and carries them out on a batch of images."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from raysr.data.degradation import steps
from raysr.data.degradation.batched import filtering as batched_filtering
from raysr.data.degradation.batched import noise as batched_noise
from raysr.data.degradation.batched import resizing as batched_resizing
from raysr.data.degradation.batched.canvas import Canvas
from raysr.data.degradation.config import Degradation
from raysr.data.degradation.filtering import convolve, sharpen, unsharp_mask
from raysr.data.degradation.jpeg import compress
from raysr.data.degradation.noise import add_noise
from raysr.data.degradation.plan import Draws, ImagePlan, Size
from raysr.data.degradation.real_esrgan import RealEsrgan
from raysr.data.degradation.resizing import resize
from raysr.data.degradation.webp import compress_webp
from raysr.data.seeding import random_state_restored, seed_each
from raysr.errors import InputError, under_key
from raysr.system.memory import memory_allowance

_BYTES_A_VALUE = 12  # as float32, in a step's input, its output and a copy between them

# For each kind, what takes one CHW image and its setting.
_ALONE: dict[str, Callable[[Tensor, Any], Tensor]] = {
    "blur": convolve,
    "resize": resize,
    "noise": add_noise,
    "jpeg": compress,
    "webp": compress_webp,
    "sharpen": unsharp_mask,
    "sharpen_hr": lambda image, _: sharpen(image[None])[0],
}
# What takes a whole batch, with a setting for each image.
_BATCHED: dict[str, Callable[[Canvas, list[Any]], Canvas]] = {
    "blur": batched_filtering.convolve,
    "resize": batched_resizing.resize,
    "noise": batched_noise.add_noise,
    "jpeg": batched_filtering.compress,
    "sharpen": batched_filtering.unsharp_mask,
    "sharpen_hr": lambda canvas, _: Canvas.filled(sharpen(canvas.pixels)),
}


class Degrader:
    """Makes LR images from HR, by Real-ESRGAN's mapping or by a list of steps."""

    def __init__(self, config: Degradation | list[steps.StepConfig], scale: int) -> None:
        self._scale = scale
        with under_key("degradation"):
            self._recipe = RealEsrgan(config) if isinstance(config, Degradation) else steps.ToLr(config)
        self.own_steps = {at: step for at, step in self._recipe.walk() if isinstance(step, steps.OwnStep)}

    def check_fits(self, values: int) -> None:
        """Refuses steps that can enlarge an HR image of this many numbers beyond the machine's memory."""
        growth = self._recipe.growth(1.0, lr=1 / self._scale).peak
        if growth > max(1, math.sqrt(memory_allowance() / (values * _BYTES_A_VALUE))):
            raise InputError(
                f"its `resize` steps can make an image {growth:,.0f} times as wide as HR, which does not fit "
                "in this machine's memory. Lower their `factor`s. With `of: current` they multiply.",
                key="degradation",
            )

    def plan(self, seed: int, position: int, hr: Size) -> ImagePlan:
        """For an image of the size `hr`, whose sides are multiples of the scale."""
        lr = (hr[0] // self._scale, hr[1] // self._scale)
        return self._recipe.draw(Draws(seed, position, hr, lr))

    def apply(self, images: Tensor, plans: Sequence[ImagePlan]) -> Tensor:
        """LR images, rounded to 8 bits, from NCHW floats."""
        if images.device.type != "cpu":
            return self.apply_together(images, plans)
        # One image at a time stays in the cache, and rounds alike however the batch is split.
        return _rounded(torch.stack(list(map(self._apply_alone, images, plans))))

    def _apply_alone(self, image: Tensor, plan: ImagePlan) -> Tensor:
        for kind, setting in filter(None, plan):
            image = self._function(kind)(image, setting)
        return image

    def apply_together(self, hr: Tensor, plans: Sequence[ImagePlan]) -> Tensor:
        """As on a GPU. It differs from the CPU's way in rounding, and draws other noise."""
        canvas = Canvas.filled(hr)
        for operations in zip(*plans, strict=True):
            settings: dict[str, dict[int, Any]] = defaultdict(dict)
            for row, operation in enumerate(operations):
                if operation is not None:
                    settings[operation.kind][row] = operation.setting
            for kind, chosen in settings.items():
                part = canvas.select(list(chosen))
                if kind in _BATCHED:
                    part = _BATCHED[kind](part, list(chosen.values()))
                else:
                    part = Canvas.of(list(map(self._function(kind), part.images(), chosen.values())))
                canvas = canvas.replace(list(chosen), part)
        return _rounded(canvas.cropped())

    def _function(self, kind: str) -> Callable[[Tensor, Any], Tensor]:
        return _ALONE.get(kind) or partial(_call_own, self.own_steps[kind])


def _rounded(images: Tensor) -> Tensor:
    return images.clamp(0, 1).mul_(255).round_().div_(255)


@torch.no_grad()
def _call_own(step: steps.OwnStep, image: Tensor, seed: int) -> Tensor:
    if isinstance(step.function, nn.Module):
        step.function.to(image.device)
    with random_state_restored(image.device):
        seed_each(image.device, seed, 0)
        # A copy, so that a step that works in place leaves HR alone.
        result = step.function(image.clamp(0, 1).contiguous())
    is_tensor = isinstance(result, Tensor)
    if not (is_tensor and result.is_floating_point() and result.dim() == 3 and len(result) == len(image)):
        gave = f"{result.dtype} of shape {list(result.shape)}" if is_tensor else f"a {type(result).__name__}"
        raise InputError(
            f"the degradation step '{step.name}' gave {gave}. Return a CHW float tensor in [0, 1] with "
            f"{len(image)} channel(s), as it is given."
        )
    return result.to(image.device, image.dtype)
