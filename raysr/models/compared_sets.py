"""The sets that `raysr compare --set` names, and their folders at each scale."""

import re
from collections.abc import Sequence

from raysr.config.fields import resolve_location
from raysr.config.reader import read_yaml
from raysr.errors import InputError
from raysr.redaction import redact
from raysr.storage.paths import StoredPath
from raysr.training.interface.saved_model import EvalSet

_SCALE_FOLDER = re.compile(r"(?:x|image_srf_)(\d+)", re.IGNORECASE)
# A set in such a folder is named with the folder above it, as in `set5/x4`.
_COMMON_NAME = re.compile(rf"{_SCALE_FOLDER.pattern}|hr|gt|lr|images|val|test", re.IGNORECASE)


def find_sets(locations: Sequence[str]) -> list[EvalSet]:
    """Each is a folder or a mapping of keys, and gets a short name that no other of its scale has."""
    if not all(location.strip() for location in locations):
        raise InputError("--set needs a folder, and one is empty")
    folders = iter(_name_folders([each for each in locations if not _is_mapping(each)]))
    sets = [_read_mapping(location) if _is_mapping(location) else next(folders) for location in locations]
    for scale in dict.fromkeys(map(_stated_scale, sets)):
        _check_names([each for each in sets if _stated_scale(each) == scale])
    return sets


def sets_by_scale(sets: Sequence[EvalSet], scales: Sequence[int]) -> dict[int, list[EvalSet]]:
    """For upscalers, the pairs that each scale is scored on."""
    found: dict[int, list[EvalSet]] = {scale: [] for scale in scales}
    for given in sets:
        fitting = {scale: at for scale in scales if (at := _at_scale(given, scale, len(scales) > 1))}
        if not fitting:
            raise InputError(f"the set '{given.name}' is for a scale that no model has. Leave it out.")
        for scale, each in fitting.items():
            found[scale].append(each)
    for scale, listed in found.items():
        if sets and not listed:
            raise InputError(f"no --set is for the scale {scale}. Add one, or leave out those models.")
        _check_names(listed)
    return found


def _check_names(sets: Sequence[EvalSet]) -> None:
    names = [each.name for each in sets]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two sets are named '{twice[0]}'. Give one another `name`.")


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


def _stated_scale(given: EvalSet) -> int | None:
    """The `scale` of a mapping of pairs. In a dataset's mapping, that would be its own argument."""
    section = given.section or {}
    scale = section.get("scale") if {"hr", "lr"} & section.keys() and "type" not in section else None
    if scale is not None and type(scale) is not int:
        raise InputError(f"`scale` is a whole number, such as 4, not {scale!r}", key=given.key)
    return scale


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


def _at_scale(given: EvalSet, scale: int, among_several: bool) -> EvalSet | None:
    """None if the set is for another scale."""
    if given.section is not None:
        if (stated := _stated_scale(given)) is None:
            return given
        section = {key: value for key, value in given.section.items() if key != "scale"}
        return given._replace(section=section) if stated == scale else None
    place, name = given.flags["images"], given.name
    if place.startswith("builtin:") or (folder := StoredPath(place)).is_file():
        return given._replace(flags={"hr": place})
    if among_several and (named := _SCALE_FOLDER.fullmatch(folder.name)):
        if int(named[1]) != scale:
            return None
        name = name.rpartition("/")[0] or name  # so that `set5/x2` and `set5/x4` share their columns
    # Without an `hr` of its own, a folder such as `x4` may well hold LR images.
    scales = {number: each for number, each in _scale_folders(folder).items() if "hr" in _sides(each)}
    if scales and not _sides(folder):
        if scale not in scales:
            return None
        folder = scales[scale]
    sides = _sides(folder)
    if "lr" in sides:
        sides["lr"] = _scale_folders(sides["lr"]).get(scale, sides["lr"])
    return given._replace(name=name, flags={side: each.uri for side, each in sides.items()} or {"hr": place})


def _sides(folder: StoredPath) -> dict[str, StoredPath]:
    return {name.lower(): folder / name for name in folder.names() if name.lower() in ("hr", "lr")}


def _scale_folders(folder: StoredPath) -> dict[int, StoredPath]:
    return {
        int(found[1]): folder / found[0] for found in map(_SCALE_FOLDER.fullmatch, folder.names()) if found
    }
