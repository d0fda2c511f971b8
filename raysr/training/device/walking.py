"""Listing a network's tensors at every step, while a GPU waits for the host.

`Module.parameters` builds each one's dotted name through nested generators, which takes milliseconds in a
deep network. Nothing is cached here, since a step may add layers or replace buffers.
"""

from collections.abc import Iterable

from torch import Tensor, nn


class Contents:
    """What some modules hold now, each tensor once. Modules that are built alike give the same order."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._parts = parts = list(modules)
        for part in parts:  # it grows meanwhile
            if part._modules:
                parts += [child for child in part._modules.values() if child is not None]

    def parameters(self) -> list[nn.Parameter]:
        found = {id(each): each for part in self._parts for each in part._parameters.values()}
        return [each for each in found.values() if each is not None]

    def buffers(self, *, ending: tuple[str, ...] = ()) -> list[Tensor]:
        """All, or those whose dotted name has such an `ending`."""
        found = {
            id(each): each
            for part in self._parts
            if part._buffers
            for name, each in part._buffers.items()
            if not ending or f".{name}".endswith(ending)
        }
        return [each for each in found.values() if each is not None]
