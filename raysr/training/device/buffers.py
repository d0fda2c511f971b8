"""Copying many small tensors in a few launches, where a copy of each would keep a GPU waiting."""

from collections.abc import Iterable

import torch
from torch import Tensor


def copy_each(pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Copy the second of each pair into the first."""
    groups: dict[torch.dtype, list[tuple[Tensor, Tensor]]] = {}
    for pair in pairs:
        groups.setdefault(pair[0].dtype, []).append(pair)
    for group in groups.values():  # torch batches only tensors of one type
        torch._foreach_copy_([target for target, _ in group], [source for _, source in group])


class BufferSnapshot:
    """The values that some buffers have now."""

    def __init__(self, buffers: Iterable[Tensor]) -> None:
        groups: dict[torch.dtype, list[Tensor]] = {}
        for buffer in buffers:
            if buffer.is_contiguous():  # any other is a view of a constant, which cannot be written
                # `data`, since a kept graph may hold the buffer and must not see a write.
                groups.setdefault(buffer.dtype, []).append(buffer.data.view(-1))
        self._groups = [(group, torch.cat(group)) for group in groups.values()]

    def restore(self, only_if: Tensor | None = None) -> None:
        """`only_if` is a flag on the device, which the host does not wait for."""
        for group, before in self._groups:
            values = before if only_if is None else torch.where(only_if, before, torch.cat(group))
            torch._foreach_copy_(group, values.split([len(buffer) for buffer in group]))
