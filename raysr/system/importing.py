"""Importing the large libraries sooner."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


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


def import_torch() -> None:
    if "torch" in sys.modules:
        return
    with without_collecting():
        import torch  # noqa: F401

        gc.freeze()  # or each full collection would stop training to walk through all of torch
