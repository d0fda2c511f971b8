"""The Python functions that run and export saved models. Each does what its command does."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Literal, overload

import numpy as np

from raysr.config.composition import Overrides, as_written, parse_overrides
from raysr.data.video.formats import VideoEncoding
from raysr.errors import InputError
from raysr.launch.bundle import export_bundle
from raysr.launch.mapping import open_cluster
from raysr.models import load
from raysr.models.export.formats import BUNDLE_SUFFIX, check_format, export_model
from raysr.models.export.onnx_export import OnnxOptions
from raysr.models.interface import Location, Model, Trust, references, using
from raysr.models.score import as_json_value, evaluate_models
from raysr.models.upscale.encoding import ENCODERS
from raysr.models.upscale.files import Cluster, check_encodings, run_tasks, skipping_error, write_picture
from raysr.models.upscale.plan import plan_tasks
from raysr.models.upscale.sizing import FinalSize, Size
from raysr.models.upscale.upscaler import Upscaler
from raysr.records.outputs import check_outputs
from raysr.storage.destinations import check_writable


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
    address: str | None = None,
    **options: Any,
) -> Any:
    """What `raysr eval --json` prints: a dict, or for several models or sets a list of them.

    `metrics` is one score or a list: a type, a class or function, or a mapping as under `metrics` in a file.
    `overrides` are the command's KEY=VALUE, as a list or a mapping, and `options` its other flags.
    With an `address`, a Ray cluster does the scoring.
    """
    given: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    if not given:
        raise InputError("the list of models is empty")
    if metrics is not None and not isinstance(metrics, list | tuple):
        metrics = [metrics]
    options = as_written({"hr": hr, "lr": lr, "images": images, "metrics": metrics, **options})
    with ExitStack() as stack:
        models = [
            stack.enter_context(using(each, trust, weights, on_cpu=address is not None)) for each in given
        ]
        changes = {key: value for key, value, _ in parse_overrides(overrides)}
        cluster = stack.enter_context(open_cluster(address))
        return as_json_value(evaluate_models(models, options, changes, cluster))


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
    address: str | None = None,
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
    address: str | None = None,
) -> np.ndarray | list[str]:
    """Do what `raysr upscale` does, and give the paths that were written.

    `source` can be a NumPy image too: HW or HWC, of uint8, uint16 or floats in [0, 1]. Without a
    `destination` the result is then such an array. With an `address`, a Ray cluster does a folder's files.
    """
    final, encoding = FinalSize.asked(scale, size), VideoEncoding(codec, crf)
    if not isinstance(source, str | os.PathLike | np.ndarray):
        raise InputError(
            f"`source` is a path or a NumPy array of HW or HWC pixels, not a {type(source).__name__}"
        )
    with using(model, trust, weights, on_cpu=address is not None) as loaded:
        upscaler = Upscaler(loaded, final=final, tile=tile, ensemble=ensemble)
        if isinstance(source, np.ndarray):
            encoding.refuse()
            if skip_existing or address is not None:
                option = "skip_existing" if skip_existing else "address"
                raise InputError(f"`{option}` is for a path as `source`. Leave it out.")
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
        with open_cluster(address) as mapper:
            cluster = Cluster(mapper, origin, out) if mapper else None
            failures = run_tasks(upscaler, tasks, encoding, cluster=cluster)
        if failures:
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
    if target.suffix == BUNDLE_SUFFIX and isinstance(model, str | os.PathLike):
        choice = None if weights is None else str(weights)
        return export_bundle(load.stored_path(model), target, references(trust), choice, overwrite=overwrite)
    with using(model, trust, weights) as loaded:
        check_outputs([target], [loaded.file], overwrite=overwrite)
        return export_model(loaded, target, options)
