"""Config models as JSON Schema (draft 7), in the forms that a file can give their values.

pydantic's own schema describes the validated values. It has no arguments of a part's type, no `null` and no
short forms. No key is required here, since it can come from `extends`, a stage or an override.
"""

import inspect
import json
import re
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from raysr.config.fields import Auto, Section
from raysr.config.parts import Catalog, Factory, Part, named_parameters, takes_any_name

Schema = dict[str, Any]

_NULL: Schema = {"type": "null"}
_MAPPING: Schema = {"type": "object"}
REFERENCE: Schema = {"type": "string", "pattern": r"^[^:]+:[^:]+$"}
"""A user's `module:Name`."""

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
_BOUNDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "pattern": "pattern",
}


def any_of(*forms: Schema) -> Schema:
    flat = [each for form in forms for each in (form["anyOf"] if form.keys() == {"anyOf"} else [form])]
    distinct = list({json.dumps(form): form for form in flat}.values())
    return {} if {} in distinct else distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def nullable(form: Schema) -> Schema:
    # A list of types gives editors plainer messages than alternatives do.
    is_plain = isinstance(form.get("type"), str) and form != _NULL and "enum" not in form
    return form | {"type": [form["type"], "null"]} if is_plain else any_of(form, _NULL)


def in_any_case(names: Iterable[str]) -> Schema:
    spelled = (re.sub("[a-z]", lambda m: f"[{m[0]}{m[0].upper()}]", re.escape(n.lower())) for n in names)
    pattern = f"^({'|'.join(spelled)})$".replace(r"\-", "-")  # JavaScript refuses this escape
    return {"type": "string", "pattern": pattern, "patternErrorMessage": "This name is not known."}


def with_key(key: str, form: Schema) -> Schema:
    """The condition that a mapping has this key, in this form."""
    return {"type": "object", "required": [key], "properties": {key: form}}


def summary_of(thing: Any) -> str:
    """The first paragraph of its docstring, on one line."""
    return " ".join(inspect.cleandoc(thing.__doc__ or "").partition("\n\n")[0].split())


def _described(form: Schema, description: str | None, default: Any) -> Schema:
    notes: Schema = {"description": " ".join(description.split())} if description else {}
    if isinstance(default, str | int | float | tuple | list):
        with suppress(TypeError, ValueError):  # it holds objects, or is infinite
            notes["default"] = json.loads(json.dumps(default, allow_nan=False))
    return form | notes


class SchemaWriter:
    """Turns annotations into schemas, and collects the `definitions` that those refer to."""

    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}

    def define(self, name: str, schema: Schema) -> Schema:
        self.definitions[name] = schema
        return self.reference(name)

    @staticmethod
    def reference(name: str) -> Schema:
        return {"$ref": f"#/definitions/{name}"}

    def keys(self, model: type[BaseModel]) -> dict[str, Schema]:
        """The keys that a model declares."""
        return {
            field.alias or name: _described(
                nullable(self._annotated(field.annotation, field.metadata)),
                field.description,
                field.default,
            )
            for name, field in model.model_fields.items()
        }

    def form(self, annotation: Any) -> Schema:
        """Anything is allowed for a type that YAML cannot express."""
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        kind = origin or annotation
        if origin is typing.Annotated:
            return self._annotated(arguments[0], arguments[1:])
        if origin is typing.Literal:
            words = [value for value in arguments if isinstance(value, str)]
            return any_of({"enum": list(arguments)}, *([in_any_case(words)] if words else []))
        if origin in (typing.Union, types.UnionType):
            return self._union(arguments)
        if kind in (dict, Mapping):
            entry = nullable(self.form(arguments[1])) if arguments else {}
            return {"type": "object", "additionalProperties": entry}
        if kind is tuple and arguments and arguments[-1] is not ...:
            items = [self.form(each) for each in arguments]
            return {"type": "array", "items": items, "minItems": len(items), "maxItems": len(items)}
        if kind in (list, tuple, Sequence):
            return {"type": "array", "items": self.form(arguments[0]) if arguments else {}}
        if inspect.isclass(kind) and issubclass(kind, Section):
            return self._section(kind)
        return {"type": _TYPES[kind]} if inspect.isclass(kind) and kind in _TYPES else {}

    def _annotated(self, annotation: Any, metadata: Iterable[Any]) -> Schema:
        form = self.form(annotation)
        for mark in metadata:
            inner = mark.metadata if isinstance(mark, FieldInfo) else [mark]
            for each in inner:
                written = getattr(each, "json_schema_input_type", PydanticUndefined)
                if written is not PydanticUndefined:
                    form = self.form(written)
                elif each is Auto:
                    form = any_of(form, {"const": "auto"})
                form |= {word: getattr(each, name) for name, word in _BOUNDS.items() if hasattr(each, name)}
        return form

    def _union(self, members: Sequence[Any]) -> Schema:
        """Among several sections, `type` tells the parts from the others."""
        sections = [each for each in members if inspect.isclass(each) and issubclass(each, Section)]
        parts = [each for each in sections if issubclass(each, Part)]
        if len(parts) in (0, len(sections)):
            return any_of(*map(self.form, members))
        typed, others = map(self.form, parts), (self.form(each) for each in members if each not in parts)
        return {"if": with_key("type", {"type": "string"}), "then": any_of(*typed), "else": any_of(*others)}

    def _section(self, model: type[Section]) -> Schema:
        name = f"{model.__module__.removeprefix('raysr.')}.{model.__qualname__}"
        if name not in self.definitions:
            self.definitions[name] = {}  # a section can hold others of its kind
            keys = self.keys(model)
            mapping: Schema = {"type": "object", "properties": keys}
            if issubclass(model, Part):
                keys["type"] = self._types(model.catalog)
                mapping |= self._arguments(model.catalog, list(keys))
            elif model.model_config["extra"] == "forbid":
                mapping["additionalProperties"] = False
            short = [keys[key] for key in model.short_for if key in keys]
            if short:  # editors complete a value from `anyOf`, and report a wrong key best from `then`
                mapping = {"anyOf": [_MAPPING, *short], "if": _MAPPING, "then": mapping}
            self.definitions[name] = _described(mapping, summary_of(model), None)
        return self.reference(name)

    def _types(self, catalog: Catalog) -> Schema:
        names = catalog.names()
        known = {"enum": names, "enumDescriptions": [summary_of(catalog.find(name)) for name in names]}
        forms = [known, in_any_case(names)] if names else []
        built_in = f"A built-in {catalog.kind}, " if names else ""
        description = f"{built_in}`module:Class` or `module:function`."
        return {"description": description, **any_of(*forms, REFERENCE, _NULL)}

    def _arguments(self, catalog: Catalog, declared: list[str]) -> Schema:
        """Each built-in type takes its own arguments. Without `type`, those of any of them are taken."""
        own = dict.fromkeys(declared, True)
        cases: list[Schema] = []
        every: dict[str, bool] = {}
        for name in catalog.names():
            arguments = self._parameters(factory := catalog.find(name))
            every |= dict.fromkeys(arguments, True)
            closed = {"properties": arguments | own, "additionalProperties": takes_any_name(factory)}
            cases.append({"if": with_key("type", in_any_case([name])), "then": closed})
        if not cases:
            return {}
        untyped = {"properties": every | own, "additionalProperties": False}
        return {"allOf": [*cases, {"if": with_key("type", {"type": "string"}), "else": untyped}]}

    def _parameters(self, factory: Factory) -> dict[str, Schema]:
        return {
            name: _described(nullable(self.form(parameter.annotation)), None, parameter.default)
            for name, parameter in named_parameters(factory).items()
        }
