"""What a style's files can name, read from its config model, for `raysr list`."""

import inspect
import json
import typing
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel

from raysr.config.parts import Catalog, Part, named_parameters
from raysr.config.schema import summary_of
from raysr.metrics.config import ScoreConfig
from raysr.metrics.extractors import ExtractorConfig
from raysr.networks.catalog import NetworkConfig
from raysr.styles.catalog import find_style


class Entry(NamedTuple):
    name: str
    summary: str
    arguments: list[str]
    """Each as `key: default`, or as the key alone where it must be given."""


class Group(NamedTuple):
    topic: str
    title: str
    entries: list[Entry]


def take_inventory(style: str) -> list[Group]:
    config = find_style(style).Config
    parts = [model for model in _models_in(config, set()) if issubclass(model, Part)]
    networks = [_group("networks", part) for part in parts if issubclass(part, NetworkConfig)]
    losses = [_group("losses", part) for part in parts if part.catalog.kind.endswith("loss")]
    scores = [
        Entry(
            metric.name, metric.summary, _settings(config, metric.settings_key) if metric.settings_key else []
        )
        for metric in config.metric_catalog
    ]
    added = _group("metrics", ScoreConfig)
    added = added._replace(entries=[each for each in added.entries if each.name in config.metric_types])
    extractors = [_group("metrics", part) for part in parts if issubclass(part, ExtractorConfig)]
    own = Group("metrics", "Metrics", scores)
    return [*networks, *losses, own, *([added] if added.entries else []), *extractors]


def _models_in(annotation: Any, seen: set[type]) -> Iterator[type[BaseModel]]:
    inner = typing.get_args(annotation)
    if (
        not inner
        and inspect.isclass(annotation)
        and issubclass(annotation, BaseModel)
        and annotation not in seen
    ):
        seen.add(annotation)
        yield annotation
        inner = tuple(field.annotation for field in annotation.model_fields.values())
    for each in inner:
        yield from _models_in(each, seen)


def _group(topic: str, part: type[Part]) -> Group:
    catalog = part.catalog
    shared = [field.alias or name for name, field in part.model_fields.items() if name != "type"]
    title = f"{catalog.kind.capitalize()} types" + (
        f" (each also takes {', '.join(shared)})" if shared else ""
    )
    entries = [
        Entry(name, summary_of(catalog.find(name)), _arguments(catalog, name)) for name in catalog.entries
    ]
    return Group(topic, title, entries)


def _arguments(catalog: Catalog, name: str) -> list[str]:
    parameters = named_parameters(catalog.find(name)).items()
    return [
        _shown(key, p.default) if p.default is not p.empty else key
        for key, p in parameters
        if key not in catalog.supplied
    ]


def _settings(config: type[BaseModel], key: str) -> list[str]:
    section = next(_models_in(config.model_fields[key].annotation, set()))
    return [_shown(f"{key}.{name}", field.default) for name, field in section.model_fields.items()]


def _shown(key: str, default: Any) -> str:
    """As it would be written in a file."""
    text = json.dumps(default, default=lambda value: value.type if isinstance(value, Part) else "...")
    return f"{key}: " + (text if default == "" else text.replace('"', ""))
