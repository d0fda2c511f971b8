"""The JSON schema of an experiment file, with which editors complete and check keys."""

from collections.abc import Iterable

from raysr.config.schema import REFERENCE, Schema, SchemaWriter, any_of, in_any_case, nullable, with_key
from raysr.config.stages import OF_THE_WHOLE_RUN, StageKeys
from raysr.styles.catalog import DEFAULT_STYLE, STYLES, find_style
from raysr.training.interface.style_config import StyleConfig

SCHEMA_FILE = "raysr.schema.json"

_UNKNOWN = "unknown"
_EXTENDS = {"type": ["string", "null"], "description": "A file that this one is merged over."}
_STAGES = "Runs that follow each other, by name. Each is this file with the stage's keys merged over it."


def experiment_schema(own_styles: Iterable[str] = ()) -> Schema:
    """A `module:Class` that is not in `own_styles` has the keys of every style, and can have any others."""
    writer = SchemaWriter()
    spellings = {name: in_any_case([name]) for name in STYLES}
    spellings |= {name: {"const": name} for name in own_styles if name not in STYLES}
    configs = {name: find_style(name).Config for name in spellings} | {_UNKNOWN: StyleConfig}
    style = any_of({"enum": list(spellings)}, in_any_case(STYLES), REFERENCE, {"type": "null"})
    inherited = any_of(*(writer.reference(f"file.{name}") for name in spellings))
    spellings[_UNKNOWN] = REFERENCE | {"not": {"enum": list(spellings)}}

    def by_style(kind: str, unnamed: Schema) -> Schema:
        cases = [
            {"if": with_key("style", spelling), "then": writer.reference(f"{kind}.{name}")}
            for name, spelling in spellings.items()
        ]
        return {"allOf": [*cases, {"if": with_key("style", any_of(*spellings.values())), "else": unnamed}]}

    for name, config in configs.items():
        keys = writer.keys(config)
        keys["style"] = {"description": keys["style"]["description"], **style}
        mapping = {"type": "object", "additionalProperties": name == _UNKNOWN}
        changeable = keys | dict.fromkeys(OF_THE_WHOLE_RUN, False)
        stage = writer.define(f"stage.{name}", mapping | {"properties": changeable | writer.keys(StageKeys)})
        entry = nullable(by_style("stage", unnamed=stage))
        stages = {"type": ["object", "null"], "description": _STAGES, "additionalProperties": entry}
        writer.define(
            f"file.{name}", mapping | {"properties": keys | {"extends": _EXTENDS, "stages": stages}}
        )
    default = writer.reference(f"file.{DEFAULT_STYLE}")
    unnamed = {"if": with_key("extends", {"type": "string"}), "then": inherited, "else": default}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "raysr experiment",
        **by_style("file", unnamed),
        "definitions": writer.definitions,
    }
