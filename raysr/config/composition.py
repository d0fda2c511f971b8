"""Merges an experiment file, the files that it extends and the overrides into one document."""

import copy
import inspect
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from raysr.config.domains import DOMAIN_KINDS
from raysr.config.fields import resolve_location
from raysr.config.reader import MAX_BYTES, Document, KeyPath, decode_text, read_yaml, value_at
from raysr.config.variables import expanded
from raysr.errors import InputError, suggest
from raysr.redaction import names_a_secret, redact

Overrides = Iterable[str] | Mapping[str, Any]

_MAPPING_FILE = "mapping.yml"
_SPACE = ("tune", "space")


def read_file(
    path: Path, folder: Path, extending: tuple[Path, ...] = (), *, repeats: list[str] | None = None
) -> Document:
    """`path` merged over the file that it extends. `folder` is where the command was started."""
    shown = os.path.relpath(path, folder) if path.is_relative_to(folder) else str(path)
    text = _read_text(path, shown)
    document = read_yaml(text, shown, repeats=repeats)
    if not isinstance(document.values, dict):
        raise InputError(f"{shown}: expected keys such as `name:` and `data:`. `raysr init` writes examples.")
    document.files = {path: text}
    return _extended(document, path.parent, folder, (*extending, path.resolve()))


def read_mapping(values: Mapping[str, Any], folder: Path) -> Document:
    """`read_file` for what a file would hold, given as Python values."""
    written = as_written(values)
    text = yaml.safe_dump(json.loads(json.dumps(written, default=str)), sort_keys=False, allow_unicode=True)
    document = Document(written, {(): "the mapping"}, {folder / _MAPPING_FILE: text})
    return _extended(document, folder, folder, ())


def _extended(document: Document, beside: Path, folder: Path, extending: tuple[Path, ...]) -> Document:
    parent = document.values.pop("extends", None)
    if parent is None:
        return document
    where = document.locate(("extends",))
    if not isinstance(parent, str) or not parent.strip():
        raise InputError(f"{where}: `extends` takes the path of one file")
    named = expanded({"extends": parent}, for_user_code=False)["extends"]
    candidates = [Path(resolve_location(named, base)).resolve() for base in (beside, folder)]
    found = next((candidate for candidate in candidates if candidate.is_file()), None)
    if found is None:
        raise InputError(f"{where}: there is no '{parent}' beside this file or in {folder}")
    if found in extending:
        raise InputError(f"{where}: '{parent}' leads back to this file. Remove one `extends`.")
    return merge(read_file(found, folder, extending), document)


def _read_text(path: Path, shown: str) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {shown}: {error.strerror}. `raysr init` writes examples.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{shown} is over {MAX_BYTES:,} bytes, the limit for an experiment file")
    return decode_text(content, shown)


def merge(base: Document, over: Document) -> Document:
    values = _merge(base.values, over.values, ())
    return Document(values, base.origins | over.origins, over.files | base.files)


def _is_space(path: KeyPath) -> bool:
    """The file's `tune.space`, or a stage's."""
    return (path[2:] if path[:1] == ("stages",) else path) == _SPACE


def _merge(base: Any, over: Any, path: KeyPath) -> Any:
    is_domain = _is_space(path[:-1])  # replaced whole, since a key cannot have a range and a choice
    if isinstance(base, str) and isinstance(over, dict) and not is_domain:
        base = {"type": base}
    if not (isinstance(base, dict) and isinstance(over, dict)) or is_domain:
        return over
    if path[-1:] == ("schedule",) and over.get("type", base.get("type")) != base.get("type"):
        return over  # schedules of different types share no arguments
    merged = base | {key: _merge(base.get(key), value, (*path, key)) for key, value in over.items()}
    if path == ("stages",):  # null removes an earlier file's stage. Any other empty one is a mistake
        return {name: stage for name, stage in merged.items() if stage is not None or name not in base}
    return merged


def parse_overrides(overrides: Overrides) -> list[tuple[str, Any, str]]:
    """The key, value and origin of each override."""
    if isinstance(overrides, Mapping):
        return [(key, as_written(value), f"override of {key}") for key, value in overrides.items()]
    if isinstance(overrides, str):
        overrides = [overrides]
    parsed = []
    for text in overrides:
        key, equals, written = text.partition("=")
        # Judged by its words, since a text that cannot be read is shown too.
        is_private = equals and any(map(names_a_secret, re.findall(r"[\w-]+", text)))
        origin = f"override of {key}" if is_private else redact(f"override '{text}'")
        if not equals or not all(key.split(".")):
            raise InputError(f"{origin}: expected key.path=value, such as train.steps=1000")
        value = read_yaml(written, origin, numbered=False).values
        if isinstance(value, str) and written.strip().startswith(f"{value} ") and " #" in written:
            value = written.strip()  # `photos #2` is a folder's name: a command line has no comments
        parsed.append((key.strip(), value, origin))
    return parsed


def as_written(value: Any) -> Any:
    """A Python value in the form that a file would give it. A class becomes `module:Name`."""
    if isinstance(value, Mapping):
        return {key: as_written(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_written(each) for each in value]
    if inspect.isclass(value) or inspect.isfunction(value):
        if not value.__qualname__.isidentifier():
            raise InputError(f"{value.__qualname__} must be defined at the top of a module or cell")
        return f"{value.__module__}:{value.__qualname__}"
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def override(document: Document, changes: Iterable[tuple[str, Any, str]]) -> Document:
    """A copy with each key set to its value. A mapping given as a value replaces the old one."""
    # `_assign` copies what it changes. The rest is shared, which keeps a sweep over a large file quick.
    changed = Document(dict(document.values), dict(document.origins), given_trials=document.given_trials)
    for key, value, origin in changes:
        path = split_key(changed.values, key)
        try:
            _check_stage_exists(changed.values, path)
            _assign(changed.values, path, copy.deepcopy(value))
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
        changed.origins = {p: o for p, o in changed.origins.items() if p[: len(path)] != path}
        for length in range(1, len(path) + 1):
            changed.origins.setdefault(path[:length], origin)
    return changed


def _check_stage_exists(values: dict[str, Any], path: KeyPath) -> None:
    """A misspelt name would add a stage, and leave the one that was meant as it is."""
    written = values.get("stages")
    stages = list(map(str, written)) if isinstance(written, dict) else []
    if path[0] == "stages" and len(path) > 2 and path[1] not in stages:
        nearest = f" {suggest(path[1], stages)}" if stages else ""
        raise InputError(
            f"there is no stage '{path[1]}'.{nearest} To add it, write 'stages.{path[1]}={{}}' first."
        )


def split_key(values: Any, key: str) -> KeyPath:
    """Splits a dotted key into a path. A name can itself hold dots, as those in `tune.space` do."""
    rest = key.split(".")
    path: KeyPath = ()
    while rest:
        if _is_space(path):
            length = len(rest) - (len(rest) > 1 and rest[-1] in DOMAIN_KINDS)
        else:
            written = values if isinstance(values, dict) else {}
            length = next((n for n in range(len(rest), 1, -1) if ".".join(rest[:n]) in written), 1)
        name, rest = ".".join(rest[:length]), rest[length:]
        path += (name,)
        values = value_at(values, (name,))
    return path


def _assign(container: Any, path: KeyPath, value: Any) -> None:
    name = path[0]
    slot: Any = name
    if isinstance(container, list):
        if not name.isdecimal() or int(name) >= len(container):
            raise InputError(f"'{name}' is not a position in a list of {len(container)}; the first is 0")
        slot = int(name)
    if len(path) == 1:
        container[slot] = value
        return
    inner = container[slot] = copy.copy(value_at(container, (name,)))
    if not isinstance(inner, dict | list):
        # `schedule: cosine` is short for `schedule: {type: cosine}`.
        inner = container[slot] = {"type": inner} if isinstance(inner, str) else {}
    if len(path) == 2 and path[1] in DOMAIN_KINDS and isinstance(inner, dict):
        for kind in DOMAIN_KINDS:
            inner.pop(kind, None)
    _assign(inner, path[1:], value)


def flatten(values: Any, prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping from dotted keys."""
    if not isinstance(values, dict) or not values:
        return {prefix: values} if prefix else {}
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}.{key}" if prefix else str(key))
    return flat


def under_any(key: str, sections: Iterable[str]) -> bool:
    """Whether the dotted key is one of the sections or lies inside one."""
    return any(key == section or key.startswith(f"{section}.") for section in sections)
