"""Draws a degradation's plans on the CPU, and carries them out on a batch of images."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from raysr.data.custom import random_state_restored, seed_global_generators
from raysr.data.degradation import real_esrgan, steps
from raysr.data.degradation.config import Degradation
from raysr.data.degradation.filtering import convolve, sharpen, unsharp_mask
from raysr.data.degradation.jpeg import compress
from raysr.data.degradation.noise import add_noise
from raysr.data.degradation.plan import Operation, Plan, Size
from raysr.data.degradation.resizing import Resizing, resize
from raysr.data.degradation.webp import compress_webp
from raysr.errors import InputError, under_key

BatchFunction = Callable[[list[Tensor], list[Any]], list[Tensor]]
"""Takes CHW images of any sizes, and a setting for each."""


def _each(function: Callable[[Tensor, Any], Tensor]) -> BatchFunction:
    return lambda images, settings: list(map(function, images, settings))


_OPERATIONS: dict[str, BatchFunction] = {
    "blur": lambda images, kernels: convolve(images, list(map(torch.from_numpy, kernels))),
    "resize": _each(resize),
    "noise": _each(add_noise),
    "jpeg": compress,
    "webp": _each(compress_webp),
    "sharpen": unsharp_mask,
    "sharpen_hr": lambda images, _: list(sharpen(torch.stack(images))),
}


class Degrader:
    """Makes LR images from HR, by Real-ESRGAN's mapping or by a list of steps."""

    def __init__(self, config: Degradation | list[steps.StepConfig], scale: int) -> None:
        self._scale = scale
        with under_key("degradation"):
            self._recipe = config if isinstance(config, Degradation) else steps.Sequence(config)
        every = {} if isinstance(self._recipe, Degradation) else dict(self._recipe.walk())
        self._resizes = any(isinstance(step, steps.Resize) for step in every.values())
        self.own_steps = {place: step for place, step in every.items() if isinstance(step, steps.OwnStep)}

    def plan(self, seed: int, position: int, hr: Size) -> Plan:
        """For an image of the size `hr`, whose sides are multiples of the scale."""
        lr = (hr[0] // self._scale, hr[1] // self._scale)
        if isinstance(self._recipe, Degradation):
            return real_esrgan.draw_plan(self._recipe, seed, position, hr, lr)
        to_lr = Operation("resize", Resizing(1.0, lr, "bicubic", antialias=True))
        drawn = self._recipe.draw(steps.Draws(seed, position, hr, lr))
        return [None if self._resizes else to_lr, *drawn, to_lr]

    def apply(self, images: Tensor, plans: Sequence[Plan]) -> Tensor:
        """LR images, rounded to 8 bits, from NCHW floats."""
        if images.device.type != "cpu":
            return self.apply_together(images, plans)
        # One image at a time stays in the cache, and rounds alike however the batch is split.
        return torch.cat(
            [self.apply_together(images[i : i + 1], plans[i : i + 1]) for i in range(len(plans))]
        )

    def apply_together(self, hr: Tensor, plans: Sequence[Plan]) -> Tensor:
        """The images are kept as a list, since their sizes differ between the steps."""
        images = list(hr)
        for operations in zip(*plans, strict=True):
            settings: dict[str, dict[int, Any]] = defaultdict(dict)
            for index, operation in enumerate(operations):
                if operation is not None:
                    settings[operation.kind][index] = operation.setting
            for kind, chosen in settings.items():
                function = _OPERATIONS.get(kind) or _each(partial(_call_own, self.own_steps[kind]))
                results = function([images[index] for index in chosen], list(chosen.values()))
                for index, result in zip(chosen, results, strict=True):
                    images[index] = result
        return torch.stack(images).clamp_(0, 1).mul_(255).round_().div_(255)


@torch.no_grad()
def _call_own(step: steps.OwnStep, image: Tensor, seed: int) -> Tensor:
    if isinstance(step.function, nn.Module):
        step.function.to(image.device)
    with random_state_restored(image.device):
        seed_global_generators(seed, 0, image.device)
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
