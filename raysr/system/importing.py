"""Importing the large libraries sooner."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def without_collecting() -> Iterator[None]:
    """A fifth of the time to import torch and Ray goes to looking for garbage that is not there."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def import_torch(*then: str) -> None:
    """For the start of a process of raysr's own. `then` names more modules that it is sure to need."""
    if "torch" in sys.modules:
        return
    with without_collecting():
        for name in ("torch", *then):
            import_module(name)
        gc.freeze()  # or each full collection would stop training to walk through all of torch
