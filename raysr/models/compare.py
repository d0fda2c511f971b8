"""`raysr compare`: several models on several sets, with what each costs and, for the page, its outputs."""

import itertools
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from raysr.config.fields import Section, resolve_location
from raysr.config.reader import Document, read_yaml
from raysr.config.validation import validate
from raysr.errors import InputError, RunError
from raysr.metrics.catalog import Direction
from raysr.models.cost import Cost, device_name, measure_cost
from raysr.models.evaluate import check_options, open_validators, report_on
from raysr.models.load import default_device
from raysr.models.metric_specs import chosen_metrics
from raysr.redaction import redact
from raysr.storage.paths import StoredPath, near
from raysr.styles.paired.config import ValSet
from raysr.styles.paired.saved_model import ImageUpscaler
from raysr.system.long_tasks import with_progress
from raysr.training.device.precision import strict_fp32
from raysr.training.interface.added_metrics import AddedMetric
from raysr.training.interface.saved_model import SavedModel
from raysr.training.interface.validator import Validator

# A set in such a folder is named with the folder above it, as in `set5/x4`.
_COMMON_NAME = re.compile(r"x\d+|hr|gt|lr|images|val|test", re.IGNORECASE)
_DEFAULT_SIZE = (256, 256)


class _GivenSet(Section):
    set: ValSet


class ComparedModel(NamedTuple):
    """A row of the table. Bicubic has only a name."""

    name: str
    file: str | None = None
    step: int | None = None
    cost: Cost | None = None


class Pictures:
    """An image's input, ground truth and outputs, HWC in 8 bits. They wait on disk until they are used."""

    def __init__(self, folder: Path, models: int) -> None:
        self._stem, self._models = folder / uuid.uuid4().hex, models

    def store(self, key: str | int, image: Tensor) -> None:
        """`key` is `lr`, `hr` or a model's index."""
        levels = image.float().nan_to_num().clamp(0, 1).mul(255).round().byte()
        try:
            np.save(self._file(key), levels.permute(1, 2, 0).contiguous().cpu().numpy())
        except OSError as error:
            raise RunError(
                f"could not keep the outputs in {self._stem.parent}: {error}. Set TMPDIR to a larger disk."
            ) from error

    def _file(self, key: str | int) -> Path:
        return self._stem.with_suffix(f".{key}.npy")

    def _read(self, key: str | int) -> np.ndarray:
        return np.load(self._file(key), mmap_mode="r")

    @property
    def lr(self) -> np.ndarray:
        return self._read("lr")

    @property
    def hr(self) -> np.ndarray | None:
        return self._read("hr") if self._file("hr").exists() else None

    @property
    def outputs(self) -> list[np.ndarray]:
        return [self._read(index) for index in range(self._models)]


@dataclass
class ComparedSet:
    name: str
    directions: dict[str, Direction]
    reports: list[dict[str, Any]]
    """For each model, what `raysr eval --json` gives."""
    pictures: dict[str, Pictures]
    """By the image's name. Empty unless a page is to be made."""
    sheets: list[list[Tensor]] = field(default_factory=list)
    """In their place, for each model that does not upscale, the CHW pictures of its validation."""


@dataclass
class Comparison:
    models: list[ComparedModel]
    sets: list[ComparedSet]
    scale: int | None
    """None for models that do not upscale."""
    size: tuple[int, int] | None
    """The width and height of the input that upscalers' costs are for."""
    device: str


def compare_models(
    named: Mapping[str, SavedModel | None],
    sets: Mapping[str, str | Section],
    *,
    scale: int | None,
    options: dict[str, Any],
    size: tuple[int, int] | None,
    pictures: Path | None,
) -> Comparison:
    """None is bicubic. `options` are those of `score_models`. The outputs are kept in the folder `pictures`.

    Every set and metric is opened before any model runs.
    """
    models = list(named.values())
    trained = [model for model in models if model is not None]
    check_options(models, scale, options)
    if all(model.upscales for model in trained):
        size, folders = size or _DEFAULT_SIZE, {name: _folders_in(place) for name, place in sets.items()}
        for other in (model for model in trained if not isinstance(model, ImageUpscaler)):
            raise other.refusal("enlarge single images, as `raysr compare` needs")
    elif size is not None:
        raise InputError(f"{trained[0].refusal('take inputs of any size')}. Leave out --size.")
    elif not all(isinstance(place, str) for place in sets.values()):
        raise InputError(f"{trained[0].refusal('take pairs of folders')}. Give --set one folder.")
    else:
        folders = {name: {"images": place} for name, place in sets.items()}
    validators = {name: open_validators(models, scale, options | folders[name]) for name in sets}
    # A set without ground truth takes those of the metrics that need none.
    fullest = max((first for first, *_ in validators.values()), key=lambda each: each.has_reference)
    added = chosen_metrics(trained, options.get("metrics", ()), fullest)
    for name, (first, *_) in validators.items():
        if not (first.has_reference or pictures or any(not each.metric.needs_reference for each in added)):
            raise InputError(
                f"{name} has no `hr`, so it has no score. Add --metric niqe, or write a .html page."
            )

    rows = []
    for name in with_progress(named, "Measuring models", len(named)):
        model = named[name]
        about = (near(model.file), model.description.get("step"), measure_cost(model, size)) if model else ()
        rows.append(ComparedModel(name, *about))
    scored = [
        _score_images(name, models, each, added, scale, pictures)
        if size
        else _score_whole_set(name, trained, each, added, pictured=pictures is not None)
        for name, each in validators.items()
    ]
    return Comparison(rows, scored, scored[0].reports[0].get("scale"), size, device_name(default_device()))


@torch.no_grad()
@strict_fp32()
def _score_whole_set(
    name: str,
    models: Sequence[SavedModel],
    validators: Sequence[Validator],
    added: Sequence[AddedMetric],
    *,
    pictured: bool,
) -> ComparedSet:
    reports, sheets = [], []
    for model, validator in with_progress(
        zip(models, validators, strict=True), f"Scoring {name}", len(models)
    ):
        reports += report_on(
            [model], [validator], added, scale=None, directions=True, on_output=None, baseline=False
        )
        sheets.append(list(validator.pictures(model.module, 0).values()) if pictured else [])
    shared = {key: way for key, way in reports[0]["directions"].items() if all(key in r for r in reports)}
    return ComparedSet(name, shared, reports, {}, sheets)


def _score_images(
    name: str,
    models: Sequence[SavedModel | None],
    validators: Sequence[Validator],
    added: Sequence[AddedMetric],
    scale: int | None,
    folder: Path | None,
) -> ComparedSet:
    pictures: dict[str, Pictures] = {}
    progress = with_progress(itertools.count(), f"Scoring outputs for {name}")

    def receive(index: int | None, image: str, output: Tensor, sample: Any) -> None:
        next(progress)
        if folder is None or index is None:
            return
        if image not in pictures:
            pictures[image] = Pictures(folder, len(models))
            for key in ("lr", "hr") if validators[0].has_reference else ("lr",):
                pictures[image].store(key, getattr(sample, key))
        pictures[image].store(index, output)

    reports = report_on(models, validators, added, scale=scale, directions=True, on_output=receive)
    return ComparedSet(name, reports[0]["directions"], reports, pictures)


def find_sets(locations: Sequence[str]) -> dict[str, str | Section]:
    """Each set's location, or the keys of one given as a mapping, by a short name that no other has."""
    if not all(location.strip() for location in locations):
        raise InputError("--set needs a folder, and one is empty")
    folders = iter(_name_folders([each for each in locations if not _is_mapping(each)]).items())
    sets: dict[str, str | Section] = {}
    for location in locations:
        name, place = _read_mapping(location) if _is_mapping(location) else next(folders)
        if name in sets:
            raise InputError(f"two sets are named '{name}'. Give one another `name`.")
        sets[name] = place
    return sets


def _is_mapping(location: str) -> bool:
    return location.startswith("{") and location.endswith("}") and ": " in location


def _read_mapping(text: str) -> tuple[str, Section]:
    keys = read_yaml(text, f"--set {text}", numbered=False).values
    if not isinstance(keys, dict) or not keys.get("name") or len(keys) == 1:
        raise InputError(f"--set {redact(text)} needs a `name`, and `hr`, `lr` or both")
    name = str(keys.pop("name"))
    return name, validate(_GivenSet, Document({"set": keys}, {(): f"--set {name}"}), folder=Path.cwd()).set


def _name_folders(locations: Sequence[str]) -> dict[str, str]:
    places = [resolve_location(location) for location in locations]
    paths = [redact(place).partition("?")[0].strip("/").split("/") for place in places]
    sets = {}
    for place, path in zip(places, paths, strict=True):
        if paths.count(path) > 1:
            raise InputError(f"--set {place} is given twice")
        length = 1
        while length < len(path) and (
            _COMMON_NAME.fullmatch(path[-length])
            or sum(other[-length:] == path[-length:] for other in paths) > 1
        ):
            length += 1
        sets["/".join(path[-length:])] = place
    return sets


def _folders_in(place: str | Section) -> dict[str, Any]:
    """A set's `hr` and `lr` folders, as far as it has them."""
    if isinstance(place, Section):
        return {"set": place}
    folder = StoredPath(place)
    names = [] if place.startswith("builtin:") or folder.is_file() else folder.names()
    return {name.lower(): (folder / name).uri for name in names if name.lower() in ("hr", "lr")} or {
        "hr": place
    }
