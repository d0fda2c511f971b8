"""`raysr compare`: several models on several sets, with what each costs and, for the page, its outputs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from raysr.config.fields import resolve_location
from raysr.config.reader import read_yaml
from raysr.errors import InputError
from raysr.models.bicubic import Bicubic
from raysr.models.cost import Cost, device_name, measure_cost
from raysr.models.score import ScoredSet, score
from raysr.redaction import redact
from raysr.storage.paths import StoredPath, near
from raysr.system.long_tasks import with_progress
from raysr.training.interface.saved_model import EvalSet, FolderUpscaler, Overrides, SavedModel, Upscaling

# A set in such a folder is named with the folder above it, as in `set5/x4`.
_COMMON_NAME = re.compile(r"x\d+|hr|gt|lr|images|val|test", re.IGNORECASE)
_DEFAULT_SIZE = (256, 256)


class ComparedModel(NamedTuple):
    """A row of the table. Bicubic has only a name."""

    name: str
    file: str | None = None
    step: int | None = None
    cost: Cost | None = None


@dataclass
class ModelComparison:
    models: list[ComparedModel]
    sets: list[ScoredSet]
    scale: int | None
    """None for models that do not upscale."""
    size: tuple[int, int] | None
    """The width and height of the input that upscalers' costs are for."""
    device: str


def compare_models(
    named: Mapping[str, SavedModel],
    sets: Sequence[EvalSet],
    flags: Mapping[str, Any],
    overrides: Overrides,
    *,
    size: tuple[int, int] | None,
    pictures: Path | None,
) -> ModelComparison:
    """The arguments are those of `score`, but a set's folder is still named `images` for every style."""
    models = list(named.values())
    if bursts := [model for model in models if isinstance(model, FolderUpscaler)]:
        raise bursts[0].refusal("enlarge single images, as `raysr compare` needs")
    if others := [model for model in models if not isinstance(model, Upscaling)]:
        if size is not None:
            raise InputError(f"{others[0].refusal('take inputs of any size')}. Leave out --size.")
    else:
        size, sets = size or _DEFAULT_SIZE, [_as_pairs(each) for each in sets]
    scoring = score(models, sets, flags, overrides, baseline=False, pictures=pictures)
    rows = []
    for name, model in with_progress(named.items(), "Measuring models", len(named)):
        if isinstance(model, Bicubic):
            rows.append(ComparedModel(name))
        else:
            rows.append(ComparedModel(name, near(model.file), model.card.step, measure_cost(model, size)))
    scored = list(scoring)
    return ModelComparison(
        rows, scored, scored[0].reports[0].get("scale"), size, device_name(models[0].device)
    )


def find_sets(locations: Sequence[str]) -> list[EvalSet]:
    """Each is a folder or a mapping of keys, and gets a short name that no other has."""
    if not all(location.strip() for location in locations):
        raise InputError("--set needs a folder, and one is empty")
    folders = iter(_name_folders([each for each in locations if not _is_mapping(each)]))
    sets: dict[str, EvalSet] = {}
    for location in locations:
        found = _read_mapping(location) if _is_mapping(location) else next(folders)
        if sets.setdefault(found.name, found) is not found:
            raise InputError(f"two sets are named '{found.name}'. Give one another `name`.")
    return list(sets.values())


def _is_mapping(location: str) -> bool:
    return location.startswith("{") and location.endswith("}") and ": " in location


def _read_mapping(text: str) -> EvalSet:
    keys = read_yaml(text, f"--set {text}", numbered=False).values
    if not isinstance(keys, dict) or not keys.get("name") or len(keys) == 1:
        raise InputError(
            f"--set {redact(text)} needs a `name`, and the keys of the set, such as `hr` and `lr`"
        )
    name = str(keys.pop("name"))
    return EvalSet(name, f"--set {name}", keys)


def _name_folders(locations: Sequence[str]) -> list[EvalSet]:
    places = [resolve_location(location) for location in locations]
    paths = [redact(place).partition("?")[0].strip("/").split("/") for place in places]
    sets = []
    for place, path in zip(places, paths, strict=True):
        if paths.count(path) > 1:
            raise InputError(f"--set {place} is given twice")
        length = 1
        while length < len(path) and (
            _COMMON_NAME.fullmatch(path[-length])
            or sum(other[-length:] == path[-length:] for other in paths) > 1
        ):
            length += 1
        sets.append(EvalSet("/".join(path[-length:]), flags={"images": place}))
    return sets


def _as_pairs(given: EvalSet) -> EvalSet:
    """A folder's `hr` and `lr`, as far as it has them. Any other is HR itself."""
    if (place := given.flags.get("images")) is None:
        return given
    folder = StoredPath(place)
    names = [] if place.startswith("builtin:") or folder.is_file() else folder.names()
    inside = {name.lower(): (folder / name).uri for name in names if name.lower() in ("hr", "lr")}
    return given._replace(flags=inside or {"hr": place})
