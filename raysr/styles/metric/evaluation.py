"""The set and the scores that the flags of `raysr eval` and `raysr compare` ask of a `metric` model."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from raysr.config.fields import Section, resolve_location
from raysr.config.reader import Document, read_yaml
from raysr.config.user_code import is_reference
from raysr.config.validation import validate
from raysr.data.classes import splits_of
from raysr.errors import InputError, under_key
from raysr.metrics.retrieval import DEFAULT_METRICS, check_metric
from raysr.styles.metric.data_config import ValidationSection
from raysr.styles.metric.datasets import ClassSet
from raysr.styles.metric.validation_sets import ROLES, refuse_copied_queries
from raysr.styles.metric.views import InputFormat
from raysr.training.interface.saved_model import EvalSet


class _OneSet(Section):
    set: ValidationSection


def open_eval_set(
    given: EvalSet, shapes: Sequence[InputFormat]
) -> tuple[dict[InputFormat, ClassSet], dict[str, Any]]:
    """The set in each shape, and the keys that chose a part of its folder."""
    values = _section_of(given)
    with _naming_flags():
        section = validate(_OneSet, Document({"set": values}, {})).set
        sets = {shape: section.open(shape) for shape in dict.fromkeys(shapes)}
        if not given.is_own:  # a run has checked its own, or was allowed them
            refuse_copied_queries(sets[shapes[0]])
    return sets, {key: values[key] for key in ("split", "classes") if values.get(key)}


def _section_of(given: EvalSet) -> dict[str, Any]:
    """The section of an experiment file that the flags amount to."""
    options = given.flags
    if given.section is not None:
        if options:
            raise InputError(
                f"--{min(options)} goes with --images. Without that, the run's own sets are scored."
            )
        return dict(given.section)
    chosen = {key: options[key] for key in ("split", "classes") if key in options}
    depth = {"depth": options["depth"]} if "depth" in options else {}
    images = resolve_location(str(options["images"]))
    if "gallery" in options:
        if chosen:
            raise InputError(f"--{min(chosen)} is for a set that searches itself. Leave out it or --gallery.")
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


def chosen_scores(
    recorded: Sequence[Sequence[str]], added: Collection[str], specs: Sequence[Any]
) -> list[str]:
    """Those of the runs, with the built-in ones that `specs` add or set to null."""
    names = dict.fromkeys(name for own in recorded for name in own or DEFAULT_METRICS)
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
