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
from raysr.styles.paired.saved_model import ImageUpscaler
from raysr.training.precision import strict_fp32

TIMING_SECONDS = 1.0
_MOST_TIMINGS = 20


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
def measure_cost(model: ImageUpscaler, width: int, height: int) -> Cost:
    module = as_deployed(model.module)
    try:
        image = torch.rand(1, model.channels, height, width, generator=torch.Generator().manual_seed(0))
        image = image.to(model.device)
        # The counter does not know the CPU's fused attention. This pass also warms up the timed ones.
        with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
            module(image.clone())
        seconds = _median_seconds(module, image)
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise RunError(
                f"memory ran out while {model.file} ran on {width}x{height} pixels. Give a smaller --size."
            ) from error
        raise InputError(
            f"{model.file} cannot take {width}x{height} pixels: {error}. Give another --size."
        ) from error
    parameters = sum(parameter.numel() for parameter in module.parameters())
    return Cost(parameters, counter.get_total_flops() // 2, seconds)


def _median_seconds(module: nn.Module, image: Tensor) -> float:
    device = torch.get_device_module(image.device)
    timings: list[float] = []
    while not timings or (sum(timings) < TIMING_SECONDS and len(timings) < _MOST_TIMINGS):
        given = image.clone()  # a network may change its input
        device.synchronize(image.device)
        began = time.perf_counter()
        module(given)
        device.synchronize(image.device)
        timings.append(time.perf_counter() - began)
    return statistics.median(timings)
