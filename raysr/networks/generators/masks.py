"""Keeping the attention masks of spandrel's window transformers on the device.

At any size but the one they were built for, they make their masks on the CPU, in every block and at every
call. Each copy to a GPU then waits for all the work that is queued there.
"""

from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

# Outside training, a mask of more numbers than this is for one large image, and not worth its memory.
_LARGEST_KEPT = 2**23
# All that spandrel's methods read of their module. The last five are GRL's.
_SETTINGS = (
    *("window_size", "split_size", "shift_size"),
    *("stripe_size", "stripe_groups", "anchor_window_down_factor"),
    *("pretrained_window_size", "pretrained_stripe_size"),
)


def _original(kind: type, method: str) -> Any:
    return getattr(super(KeepsMasks, kind), method)


def _on_device(
    kind: type, method: str, settings: dict[str, Any], device: torch.device, *arguments: Any, **options: Any
) -> tuple[Any]:
    """It takes the settings and not their module, so that networks of equal shapes share compiled code.

    The masks come in tuples, since torch can compile neither a constant dict nor two bare constant tensors.
    """
    masks = _original(kind, method)(SimpleNamespace(**settings), *arguments, **options)
    masks = tree_map(lambda mask: mask.to(device), masks)
    return (tuple(masks.items()) if isinstance(masks, dict) else masks,)


# `torch.compile` then calls it once, and its graph holds the masks. This is all that
# `torch.compiler.assume_constant_result` does, after seconds of importing the compiler.
_on_device._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _numbers_in(masks: Any) -> int:
    return sum(each.numel() for each in tree_leaves(masks) if isinstance(each, torch.Tensor))


class MaskCache:
    """One network's masks for its latest input size. Blocks with the same windows share them."""

    def __init__(self) -> None:
        self._latest: tuple[str, dict[str, Any]] = ("", {})

    def fetch(self, block: nn.Module, method: str, *arguments: Any, **options: Any) -> Any:
        if torch.jit.is_tracing() or torch.compiler.is_exporting():  # such a graph is for any size
            return _original(type(block), method)(block, *arguments, **options)
        device = next(block.parameters()).device
        settings = {name: vars(block)[name] for name in _SETTINGS if name in vars(block)}
        if torch.compiler.is_compiling():
            return _on_device(type(block), method, settings, device, *arguments, **options)[0]
        call, windows = repr((arguments, options, device)), repr(settings)
        latest_call, kept = self._latest
        if call != latest_call:
            kept = {}
            self._latest = call, kept
        if windows in kept:
            return kept[windows]
        (masks,) = _on_device(type(block), method, settings, device, *arguments, **options)
        if block.training or _numbers_in(masks) <= _LARGEST_KEPT:
            kept[windows] = masks
        return masks


class KeepsMasks(nn.Module):
    """For a module with one of these methods. GRL has the second, and the others the first."""

    METHODS = ("calculate_mask", "set_table_index_mask")
    masks: MaskCache

    def calculate_mask(self, *arguments: Any, **options: Any) -> Any:
        return self.masks.fetch(self, "calculate_mask", *arguments, **options)

    def set_table_index_mask(self, *arguments: Any) -> Any:
        return dict(self.masks.fetch(self, "set_table_index_mask", *arguments))
