"""The Python functions for saved models. Each runs the code of the command of its name."""

import copy
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, overload
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import nn

from raysr.config.composition import Overrides, as_written, parse_overrides
from raysr.data.video.formats import VideoEncoding
from raysr.errors import InputError
from raysr.models import load
from raysr.models.bicubic import Bicubic
from raysr.models.export.formats import check_format, export_model
from raysr.models.export.onnx_export import OnnxOptions
from raysr.models.score import as_json_value, evaluate_models
from raysr.models.upscale.encoding import ENCODERS
from raysr.models.upscale.files import check_encodings, run_tasks, skipping_error, write_picture
from raysr.models.upscale.plan import plan_tasks
from raysr.models.upscale.sizing import FinalSize, Size
from raysr.models.upscale.upscaler import Upscaler
from raysr.records.outputs import check_outputs
from raysr.storage.destinations import check_writable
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


def evaluate(
    model: Model | Sequence[Model],
    *,
    hr: Location | None = None,
    lr: Location | None = None,
    images: Location | None = None,
    metrics: Any = None,
    overrides: Overrides = (),
    trust: Trust = (),
    weights: str | int | None = None,
    **options: Any,
) -> Any:
    """What `raysr eval --json` prints: a dict, or for several models or sets a list of them.

    `metrics` is one score or a list: a type, a class or function, or a mapping as under `metrics` in a file.
    `overrides` are the command's KEY=VALUE, as a list or a mapping, and `options` its other flags.
    """
    given: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    if not given:
        raise InputError("the list of models is empty")
    if metrics is not None and not isinstance(metrics, list | tuple):
        metrics = [metrics]
    options = as_written({"hr": hr, "lr": lr, "images": images, "metrics": metrics, **options})
    with ExitStack() as stack:
        models = [stack.enter_context(using(each, trust, weights)) for each in given]
        changes = {key: value for key, value, _ in parse_overrides(overrides)}
        return as_json_value(evaluate_models(models, options, changes))


@overload
def upscale(
    model: Model,
    source: np.ndarray,
    destination: None = None,
    *,
    scale: float | None = None,
    size: Size | None = None,
    tile: int | None = None,
    ensemble: bool = False,
    trust: Trust = (),
    weights: str | int | None = None,
) -> np.ndarray: ...


@overload
def upscale(
    model: Model,
    source: Location | np.ndarray,
    destination: Location,
    *,
    scale: float | None = None,
    size: Size | None = None,
    tile: int | None = None,
    ensemble: bool = False,
    codec: str | None = None,
    crf: int | None = None,
    overwrite: bool = False,
    skip_existing: bool = False,
    trust: Trust = (),
    weights: str | int | None = None,
) -> list[str]: ...


def upscale(
    model: Model,
    source: Location | np.ndarray,
    destination: Location | None = None,
    *,
    scale: float | None = None,
    size: Size | None = None,
    tile: int | None = None,
    ensemble: bool = False,
    codec: str | None = None,
    crf: int | None = None,
    overwrite: bool = False,
    skip_existing: bool = False,
    trust: Trust = (),
    weights: str | int | None = None,
) -> np.ndarray | list[str]:
    """Do what `raysr upscale` does, and give the paths that were written.

    `source` can be a NumPy image too: HW or HWC, of uint8, uint16 or floats in [0, 1]. Without a
    `destination` the result is then such an array.
    """
    final, encoding = FinalSize.asked(scale, size), VideoEncoding(codec, crf)
    if not isinstance(source, str | os.PathLike | np.ndarray):
        raise InputError(
            f"`source` is a path or a NumPy array of HW or HWC pixels, not a {type(source).__name__}"
        )
    with using(model, trust, weights) as loaded:
        upscaler = Upscaler(loaded, final=final, tile=tile, ensemble=ensemble)
        if isinstance(source, np.ndarray):
            encoding.refuse()
            if skip_existing:
                raise InputError("`skip_existing` is for a path as `source`. Leave it out.")
            if destination is None:
                return upscaler.enlarge_array(source)
            target = load.stored_path(destination)
            check_writable(target, suffixes=ENCODERS)
            check_outputs([target], [loaded.file], overwrite=overwrite)
            write_picture(upscaler, upscaler.read_array(source), target)
            return [str(target)]
        if destination is None:
            raise InputError("a path as `source` needs a `destination`: a file or a folder")
        origin, out = load.stored_path(source), load.stored_path(destination)
        tasks, done = plan_tasks(loaded, origin, out, overwrite=overwrite, skip_existing=skip_existing)
        check_encodings(encoding, tasks + done)
        if failures := run_tasks(upscaler, tasks, encoding):
            listed = "".join(f"\n  {name}: {error}" for name, error in failures.items())
            raise skipping_error(failures, len(tasks), f", and the rest written:{listed}")
        return [str(task.target) for task in tasks]


def export(
    model: Model,
    path: Location,
    *,
    precision: Literal["fp32", "fp16"] = "fp32",
    size: Size | None = None,
    opset: int | None = None,
    overwrite: bool = False,
    trust: Trust = (),
    weights: str | int | None = None,
) -> list[str]:
    """Do what `raysr export` does, and give its sentences on what was checked."""
    target, options = load.stored_path(path), OnnxOptions.asked(precision, size, opset)
    check_format(target, options)
    with using(model, trust, weights) as loaded:
        check_outputs([target], [loaded.file], overwrite=overwrite)
        return export_model(loaded, target, options)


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
