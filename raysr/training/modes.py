"""Switching networks between training and evaluation, always through their own `train` and `eval`.

A re-parameterised network folds and unfolds its layers in those methods, so setting the flag is not enough.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from torch import nn


def modes_of(module: nn.Module) -> dict[nn.Module, bool]:
    """Whether each of its parts is training, with every parent before its children."""
    return {part: part.training for part in module.modules()}


def set_modes(modes: Mapping[nn.Module, bool]) -> None:
    """A parent's call switches its children too, so only those that then differ get their own."""
    for part, training in modes.items():
        if part.training != training:
            _switch(part, training)


@contextmanager
def in_mode(modules: Iterable[nn.Module], *, training: bool) -> Iterator[None]:
    """Each part's own mode comes back afterwards."""
    modules = list(modules)
    before = {part: mode for module in modules for part, mode in modes_of(module).items()}
    try:
        for module in modules:
            _switch(module, training)
        yield
    finally:
        set_modes(before)


def folding_parts(module: nn.Module) -> list[nn.Module]:
    """The outermost parts that have a `train` or an `eval` of their own."""
    if type(module).train is not nn.Module.train or type(module).eval is not nn.Module.eval:
        return [module]
    return [part for child in module.children() for part in folding_parts(child)]


def _switch(module: nn.Module, training: bool) -> None:
    if training:
        module.train()
    else:
        module.eval()
