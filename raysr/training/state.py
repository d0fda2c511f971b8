"""Copying and encoding the state that goes into a checkpoint."""

import copy
import io
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from raysr.errors import InputError
from raysr.records.formats import CHECKPOINT

T = TypeVar("T")


def encode_checkpoint(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save({"format": CHECKPOINT.version, **state}, buffer)
    return buffer.getvalue()


def check_readable(state: dict[str, Any], holder: str) -> None:
    if refused := torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(encode_checkpoint(state))):
        raise InputError(
            f"{holder} holds {', '.join(refused)}, which could not be read back "
            "without running code. Keep state in tensors, numbers, text, lists and dicts."
        )


def snapshot(state: T) -> T:
    """A copy on the CPU that later steps cannot change."""
    tensors = (leaf for leaf in tree_leaves(state) if isinstance(leaf, Tensor))
    return copy.deepcopy(state, {id(tensor): tensor.detach().to("cpu", copy=True) for tensor in tensors})
