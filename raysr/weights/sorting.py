"""Sorting that gives equal values the same order on every device."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_SORTS = (torch.sort, torch.argsort, Tensor.sort, Tensor.argsort)


class StableSort(TorchFunctionMode):
    """Inside the block torch sorts stably. ATD groups its pixels by sorting their classes."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _SORTS and args:  # beside `stable`, torch takes the other options only by name
            options = dict(zip(("dim", "descending"), args[1:], strict=False))
            return func(args[0], **options | kwargs | {"stable": True})
        return func(*args, **kwargs)
