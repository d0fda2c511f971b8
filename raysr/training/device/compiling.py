"""Running networks under `torch.compile`, for `train.compile`."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn

# A worker compiles the networks of many trials, and past this limit torch stops compiling.
_VARIANTS = 256


def compile_network(network: nn.Module, device: torch.device) -> None:
    """In place, so that its state dict keeps its keys. Networks of equal shapes share compiled code."""
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, _VARIANTS)
    # Fixed shapes, or an earlier trial's would change this one's kernels.
    network.compile(mode="reduce-overhead" if device.type == "cuda" else None, dynamic=False)


def uncompiled(compiling: bool) -> AbstractContextManager[Any]:
    """For validation, whose every image size would be compiled anew."""
    return torch.compiler.set_stance("force_eager") if compiling else nullcontext()
