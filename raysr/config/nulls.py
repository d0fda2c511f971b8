"""Warns where `null` looks like "off" but restores a default that is on."""

import json
import logging
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from raysr.config.composition import split_key
from raysr.config.fields import Section, sections_in
from raysr.config.parts import Part, argument_adapter, named_parameters
from raysr.config.reader import Document, value_at

log = logging.getLogger(__name__)


def warn_about_nulls(config: Section, document: Document) -> None:
    for key, section in sections_in(config):
        path = split_key(document.values, key) if key else ()
        written = value_at(document.values, path)
        for name in [name for name in written if written[name] is None] if isinstance(written, dict) else ():
            for off in _ways_to_switch_off(section, name):
                advice = f"null restores the default, which is on. To switch it off, write {off}."
                log.warning(document.describe((*path, name), advice))
                break


def _ways_to_switch_off(section: BaseModel, name: str) -> Iterator[str]:
    """The values such as `false` and `0` that the key accepts, and that differ from the one in force."""
    if field := type(section).model_fields.get(name):
        value, adapter = getattr(section, name), TypeAdapter(field.rebuild_annotation())
    elif isinstance(section, Part) and name in named_parameters(section.factory):
        value = section.arguments.get(name, named_parameters(section.factory)[name].default)
        adapter = argument_adapter(section.factory, name)
        if isinstance(value, int) and not isinstance(value, bool):  # a size, not a strength
            return
    else:
        return
    for off in _off_values(value):
        try:
            if adapter.validate_python(off) != value:
                yield json.dumps(off).strip('"')
        except ValidationError:
            continue


def _off_values(value: Any) -> list[Any]:
    if isinstance(value, BaseModel):
        return [False, "none", "identity"]
    if isinstance(value, tuple):
        return [[0] * len(value)]
    return [False] if isinstance(value, bool) else [0] if isinstance(value, int | float) else []
