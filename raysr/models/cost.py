"""What it costs to run a model: its parameters, its multiply-adds and its time."""

import statistics
import time
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from raysr.errors import InputError, RunError
from raysr.networks.generators.adapting import as_deployed
from raysr.networks.tiling import is_out_of_memory
from raysr.training.device.precision import strict_fp32
from raysr.training.interface.saved_model import SavedModel, TensorSignature

TIMING_SECONDS = 1.0
_MOST_TIMINGS = 20
_RECURRENT_FRAMES = 10


class Cost(NamedTuple):
    """The last two are for one input of a stated size."""

    parameters: int
    multiply_adds: int
    seconds: float


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.get_num_threads()} CPU thread(s)"


@torch.no_grad()
@strict_fp32()
def measure_cost(model: SavedModel, size: tuple[int, int] | None) -> Cost | None:
    """For a batch of one. `size` is the width and height of an upscaler's input."""
    if not (signature := model.signature()):
        return None
    if size is not None and len(signature[0]) > 1:  # the sizes of an upscaler's other inputs are not known
        return None
    module, form = as_deployed(model.module), getattr(model, "clips", None)
    # A recurrent model's cost is that of a clip, shared among its frames.
    frames = _RECURRENT_FRAMES if form and form.is_recurrent else 1
    try:
        inputs = [_one_input(each, size).to(model.device) for each in signature[0]]
        inputs = [each.repeat(1, frames, 1, 1, 1) for each in inputs] if frames > 1 else inputs
        # The counter does not know the CPU's fused attention. This pass also warms up the timed ones.
        with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
            module(*(each.clone() for each in inputs))
        seconds = _median_seconds(module, inputs, model.device)
    except (RuntimeError, MemoryError) as error:
        if size is None:
            raise
        width, height = size
        if is_out_of_memory(error):
            raise RunError(
                f"memory ran out while {model.file} ran on {width}x{height} pixels. Give a smaller --size."
            ) from error
        raise InputError(
            f"{model.file} cannot take {width}x{height} pixels: {error}. Give another --size."
        ) from error
    parameters = sum(parameter.numel() for parameter in module.parameters())
    return Cost(parameters, counter.get_total_flops() // (2 * frames), seconds / frames)


def _one_input(signature: TensorSignature, size: tuple[int, int] | None) -> Tensor:
    shape = [abs(side) for side in signature.shape]
    if size is not None:
        shape[-2:] = size[::-1]
    # As integers, such as a class, these are all 0.
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(getattr(torch, signature.dtype))


def _median_seconds(module: nn.Module, inputs: list[Tensor], device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    timings: list[float] = []
    while not timings or (sum(timings) < TIMING_SECONDS and len(timings) < _MOST_TIMINGS):
        given = [each.clone() for each in inputs]  # a network may change its input
        synchronize(device)
        began = time.perf_counter()
        module(*given)
        synchronize(device)
        timings.append(time.perf_counter() - began)
    return statistics.median(timings)
