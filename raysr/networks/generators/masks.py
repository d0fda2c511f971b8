"""Keeping the attention masks of spandrel's window transformers on the device.

At any size but the one they were built for, they make their masks on the CPU, in every block and at every
call. Each copy to a GPU then waits for all the work that is queued there.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

# Outside training, a mask of more numbers than this is for one large image, and not worth its memory.
_LARGEST_KEPT = 2**23


class MaskCache:
    """One network's masks for its latest input size. Blocks with the same windows share them."""

    def __init__(self) -> None:
        self._latest: tuple[str, dict[str, Any]] = ("", {})

    def fetch(self, block: nn.Module, make: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        # A graph must compute its own masks: an exported one for any size, a CUDA graph in its own memory.
        if torch.jit.is_tracing() or torch.compiler.is_compiling():
            return make(*arguments, **options)
        device = next(block.parameters()).device
        call = repr((arguments, options, device))
        windows = repr([getattr(block, name, None) for name in ("window_size", "split_size", "shift_size")])
        latest_call, kept = self._latest
        if call != latest_call:
            kept = {}
            self._latest = call, kept
        if windows in kept:
            return kept[windows]
        masks = tree_map(lambda mask: mask.to(device), make(*arguments, **options))
        if block.training or sum(mask.numel() for mask in tree_leaves(masks)) <= _LARGEST_KEPT:
            kept[windows] = masks
        return masks


class KeepsMasks(nn.Module):
    """For a module with one of these methods. GRL has the second, and the others the first."""

    METHODS = ("calculate_mask", "set_table_index_mask")
    masks: MaskCache

    def calculate_mask(self, *arguments: Any, **options: Any) -> Any:
        return self.masks.fetch(self, super().calculate_mask, *arguments, **options)  # type: ignore[misc]

    def set_table_index_mask(self, *arguments: Any) -> Any:
        return self.masks.fetch(self, super().set_table_index_mask, *arguments)  # type: ignore[misc]
