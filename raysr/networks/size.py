"""Finding an absurdly large network within seconds. Building it would take minutes, and all the memory."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from raysr.system.memory import is_out_of_memory, memory_allowance

# The largest published networks here have some 3,000.
_MOST_PARAMETERS = 20_000
_MOST_ITEMS = 1_000_000
_USUAL_WITHOUT_DEFAULT = 128


def growth(arguments: Mapping[str, Any], defaults: Mapping[str, Any]) -> float:
    """How many times its default the whole number is that lies furthest above it."""
    ratios = [
        _largest(value) / (_largest(defaults.get(key)) or _USUAL_WITHOUT_DEFAULT)
        for key, value in arguments.items()
    ]
    return max(ratios, default=0.0)


def _largest(value: Any) -> int:
    if isinstance(value, dict | list | tuple):
        return max(map(_largest, value.values() if isinstance(value, dict) else value), default=0)
    return max(value, 0) if type(value) is int else 0


def is_too_large(build: Callable[[], object]) -> bool:
    """Tries `build` on tensors that have shapes but no memory."""
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            torch.random.fork_rng([]),
            _counting_parameters(),
            torch.device("meta"),
            _ShapesOnly(),
        ):
            build()
    except Exception as error:  # the real build will meet any other, unless it came from having no values
        return is_out_of_memory(error) or isinstance(error, OverflowError)
    return False


@contextmanager
def _counting_parameters() -> Iterator[None]:
    count, left = 0, memory_allowance()

    def add(module: nn.Module, name: str, parameter: Tensor) -> None:
        nonlocal count, left
        count += 1
        left -= 0 if nn.parameter.is_lazy(parameter) else parameter.nbytes
        if count > _MOST_PARAMETERS or left < 0:
            raise MemoryError

    with register_module_parameter_registration_hook(add):
        yield


class _ShapesOnly(TorchFunctionMode):
    """Skips the filling of tensors, reads each value as 0, and stops at a tensor that would not fit."""

    def __init__(self) -> None:
        super().__init__()
        self._allowance = memory_allowance()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
        if any(each.is_meta for each in tensors):
            tensor = tensors[0]
            if name in ("unbind", "tolist") and tensor.numel() > _MOST_ITEMS:
                raise MemoryError
            if name in ("item", "tolist"):
                return func(torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu"))
            if name.endswith(("uniform_", "normal_", "constant_", "fill_", "zero_")):
                return tensor
            # `torch.Tensor([...])` ignores the default device, as in RCAN's mean shift.
            args = tree_map_only(Tensor, lambda each: each.to("meta"), args)
        result = func(*args, **kwargs)
        if type(result) is Tensor and result.is_meta and result.nbytes > self._allowance:
            raise MemoryError
        return result
