"""Calls a user's degradation step, with random numbers that follow from the sample and the frame."""

import itertools
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from raysr.data.degradation.steps import OwnDraws, OwnStep
from raysr.data.seeding import random_state_restored, seed_each, seeded
from raysr.errors import InputError


class _FreshNoise(TorchDispatchMode):
    """Gives a frame its own numbers wherever torch draws one for each pixel. Smaller draws are choices."""

    def __init__(self, draws: OwnDraws, pixels: int) -> None:
        super().__init__()
        self._draws, self._pixels, self._numbers = draws, pixels, itertools.count()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Noise too is first drawn as in frame 0, so that the choices after it get that frame's numbers.
        result = func(*args, **(kwargs or {}))
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if is_random and isinstance(result, Tensor) and result.numel() >= self._pixels:
            with seeded(result.device, *self._draws, next(self._numbers)):
                return func(*args, **(kwargs or {}))
        return result


@torch.no_grad()
def call_own(step: OwnStep, image: Tensor, draws: OwnDraws) -> Tensor:
    if isinstance(step.function, nn.Module):
        step.function.to(image.device)
    noise = _FreshNoise(draws, image[0].numel()) if draws.frame else nullcontext()
    given = image.clamp(0, 1).contiguous()  # a copy, so that a step that works in place leaves HR alone
    with random_state_restored(image.device):
        seed_each(image.device, draws.seed, 0)
        with noise:
            result = step.function(given)
    is_tensor = isinstance(result, Tensor)
    if not (is_tensor and result.is_floating_point() and result.dim() == 3 and len(result) == len(image)):
        gave = f"{result.dtype} of shape {list(result.shape)}" if is_tensor else f"a {type(result).__name__}"
        raise InputError(
            f"the degradation step '{step.name}' gave {gave}. Return a CHW float tensor in [0, 1] with "
            f"{len(image)} channel(s), as it is given."
        )
    return result.to(image.device, image.dtype)
