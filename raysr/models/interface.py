"""The Python functions that load saved models, and what they share with `raysr/model_api.py`."""

import copy
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from raysr.config.composition import as_written
from raysr.errors import InputError
from raysr.models import load
from raysr.models.bicubic import Bicubic
from raysr.training.interface.saved_model import SavedModel
from raysr.training.modes import modes_of, set_modes

Location = str | os.PathLike[str]
Model = Location | nn.Module
"""A weights file, a run folder, or what `load_model` or `Result.best_model` gave."""
Trust = str | Callable[..., Any] | Collection[str | Callable[..., Any]]
"""Classes and functions of your own that a model may use: they themselves, or their `module:Name`."""

# What each module that was handed out was loaded as.
_loaded: WeakKeyDictionary[nn.Module, SavedModel] = WeakKeyDictionary()


def load_model(
    path: Location,
    *,
    trust: Trust = (),
    weights: str | int | None = None,
    arguments: Mapping[str, Any] | None = None,
    device: str | torch.device = "cpu",
) -> nn.Module:
    """The network of a weights file or a run folder, in eval mode and without gradients.

    `weights` is `best`, `last` or a step. `arguments` say what another program's weights do not show.
    The module's `saved_values` is the dict that its style stored with it, such as the class names.
    """
    model = _open(path, trust, weights, arguments, torch.device(device))
    if isinstance(model, Bicubic):
        raise InputError(
            "bicubic has no weights to load. Pass the word itself to raysr.evaluate or raysr.upscale."
        )
    module = model.module
    vars(module).setdefault("saved_values", copy.deepcopy(model.card.values))
    del model.module  # or the module would never be freed
    _loaded[module] = model
    return module


def references(trust: Trust) -> list[str]:
    """Each as `module:Name`. A class also under each package above it that offers it, as `torch.nn` does."""
    given = [trust] if isinstance(trust, str) or callable(trust) else list(trust)
    names = list(as_written(given))
    for each in (each for each in given if not isinstance(each, str)):
        package = each.__module__
        while package := package.rpartition(".")[0]:
            if getattr(sys.modules.get(package), each.__name__, None) is each:
                names.append(f"{package}:{each.__name__}")
    return names


def _open(
    path: Location,
    trust: Trust,
    weights: str | int | None,
    arguments: Mapping[str, Any] | None = None,
    device: torch.device | None = None,
) -> SavedModel:
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"expected a weights file or a run folder, such as result.folder, not a {type(path).__name__}"
        )
    if weights is not None and not re.fullmatch(r"best|last|[0-9]{1,12}", str(weights)):
        raise InputError(f"`weights` is 'best', 'last', or a step such as 4000, not {weights!r}")
    choice = None if weights is None else str(weights)
    return load.load_model(path, references(trust), as_written(arguments), weights=choice, device=device)


@contextmanager
def using(
    model: Model, trust: Trust, weights: str | int | None, *, on_cpu: bool = False
) -> Iterator[SavedModel]:
    """A module is used with its present weights, and is left as it was."""
    if not isinstance(model, nn.Module):
        yield _open(model, trust, weights, device=torch.device("cpu") if on_cpu else None)
        return
    if model not in _loaded:
        raise InputError(
            f"this {type(model).__name__} does not say its style and scale. Pass a weights file, a run "
            "folder, or the very module that raysr.load_model or Result.best_model gave."
        )
    if weights is not None:
        raise InputError("`weights` chooses among a run folder's files. Give it to raysr.load_model.")
    saved, also = copy.copy(_loaded[model]), references(trust)
    trusts, modes = saved.trusts, modes_of(model)
    device = next((tensor.device for tensor in model.state_dict().values()), torch.device("cpu"))
    saved.module, saved.device = model.eval(), device
    saved.trusts = lambda reference: reference in also or trusts(reference)
    try:
        yield saved
    finally:
        model.to(device)
        set_modes(modes)
