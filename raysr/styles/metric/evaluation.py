"""The validators of `raysr eval` and `raysr compare` for saved `metric` models."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from raysr.config.fields import Section, resolve_location
from raysr.config.reader import Document, read_yaml
from raysr.config.user_code import is_reference
from raysr.config.validation import validate
from raysr.data.classes import splits_of
from raysr.errors import InputError, under_key
from raysr.metrics.retrieval import DEFAULT_METRICS, check_metric
from raysr.styles.metric.data_config import InputFormat, ValidationSection
from raysr.styles.metric.validation_sets import ROLES, open_validation_set, refuse_copied_queries
from raysr.styles.metric.validator import RetrievalValidator
from raysr.training.interface.components import Components
from raysr.training.interface.saved_model import SavedModel
from raysr.training.interface.validator import Validator

_BATCH_SIZE = 64


class _OneSet(Section):
    set: ValidationSection


def retrieval_validators(models: Sequence[SavedModel], options: Mapping[str, Any]) -> list[Validator]:
    """Each model gets its images as in its run, and all get the scores that any of the runs had."""
    metrics = _chosen_metrics(models, options.get("metrics", ()))
    shapes = [InputFormat.model_validate(model.description["input"]) for model in models]
    values = _set_from(options)
    with _naming_flags():
        section = validate(_OneSet, Document({"set": values}, {})).set
        sets = {shape: open_validation_set(section, shape) for shape in dict.fromkeys(shapes)}
        if "set" not in options:  # a run has checked its own, or was allowed them
            refuse_copied_queries(sets[shapes[0]])
    validators: list[Validator] = []
    for model, shape in zip(models, shapes, strict=True):
        # The run's own batches, since a convolution can round otherwise in a batch of another size.
        size = model.description.get("scoring", {}).get("batch_size", _BATCH_SIZE)
        components = Components.for_scoring(model.device)
        validators.append(
            RetrievalValidator("", components, sets[shape], shape, metrics=metrics, batch_size=size)
        )
        validators[-1].protocol |= {key: values[key] for key in ("split", "classes") if values.get(key)}
    return validators


def _set_from(options: Mapping[str, Any]) -> dict[str, Any]:
    """The section of an experiment file that the options amount to."""
    chosen = {key: options[key] for key in ("split", "classes") if key in options}
    depth = {"depth": options["depth"]} if "depth" in options else {}
    if "set" in options:
        for key in [*chosen, *depth, *options.keys() & {"gallery"}]:
            raise InputError(f"--{key} goes with --images. Without that, the run's own sets are scored.")
        return dict(options["set"])
    images = resolve_location(str(options["images"]))
    if "gallery" in options:
        for key in chosen:
            raise InputError(f"--{key} is for a set that searches itself. Leave out it or --gallery.")
        places = images, resolve_location(str(options["gallery"]))
        return {role: _side(place, role) | depth for role, place in zip(ROLES, places, strict=True)}
    if not chosen and "test" in (splits := splits_of(images)) and not {*ROLES} <= {*splits}:
        chosen["split"] = "test"
    return {"images": images, **chosen, **depth}


def _side(images: str, role: str) -> dict[str, Any]:
    """Of a location with splits, the one that is named as the role, or else `test`."""
    splits = splits_of(images)
    return {"images": images} | next(({"split": each} for each in (role, "test") if each in splits), {})


@contextmanager
def _naming_flags() -> Iterator[None]:
    """Errors speak of the keys of an experiment file, and the command has flags in their place."""
    try:
        yield
    except InputError as error:
        message = re.sub(r"`(split|depth): (\w+)`", r"--\1 \2", str(error))
        raise InputError(re.sub(r"^(\S*set\.)?(split|classes|depth):", r"--\2:", message)) from None


def _chosen_metrics(models: Sequence[SavedModel], specs: Sequence[Any]) -> list[str]:
    """Those of the runs, with the built-in ones that `specs` add or set to null."""
    added = {name for model in models for name in model.description.get("facts", {}).get("metrics", {})}
    names: dict[str, None] = {}
    for description in (model.description for model in models):
        # The first release recorded only the scores.
        scored = [key.rpartition("/")[2] for key in description.get("scores", {})]
        own = description.get("scoring", {}).get("metrics") or [name for name in scored if name not in added]
        names |= dict.fromkeys(own or DEFAULT_METRICS)
    for spec in specs:
        asked = read_yaml(spec, f"--metric {spec}", numbered=False).values if isinstance(spec, str) else spec
        if isinstance(asked, str) and not is_reference(asked) and asked not in added:
            with under_key("--metric"):
                names[check_metric(asked)] = None
        elif isinstance(asked, dict):
            names = {name: None for name in names if asked.get(name, name) is not None}
    if not names:
        raise InputError("--metric leaves no retrieval score. Keep at least one.")
    return list(names)
