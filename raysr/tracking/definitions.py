"""The classes of a script or notebook, pickled for an MLflow model without the secrets that they use.

A class is pickled by value, with every global that its methods name, such as `TOKEN = os.environ[...]`.
Such a pickle outlives the raysr that wrote it, so loading it must not depend on any private name.
"""

import copy
import dataclasses
import importlib
import io
import linecache
import operator
import os
import pickle
import re
import sys
import types
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle
from pydantic import BaseModel

import raysr
from raysr.errors import InputError
from raysr.redaction import SHORTEST_SOUGHT, VARIABLE, hide, is_secret, names_a_secret


def dump_definitions(definitions: dict[str, Any]) -> bytes:
    content = io.BytesIO()
    _Pickler(content).dump(definitions)
    return content.getvalue()


def load_definitions(content: bytes) -> tuple[dict[str, Any], list[str]]:
    """Also gives the names of the secrets that they were saved without, and that are not set here."""
    unpickler = _Unpickler(io.BytesIO(content))
    definitions = unpickler.load()
    for each in unpickler.memo.copy().values():
        if isinstance(each, BaseModel):  # one of raysr's sections may have gained keys since
            for name, field in type(each).model_fields.items():
                if not field.is_required():
                    vars(each).setdefault(name, field.get_default(call_default_factory=True))
    return definitions, sorted(unpickler.unset)


class _Pickler(cloudpickle.Pickler):
    """Stores `${env:NAME}` in place of a variable's value."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        script = vars(sys.modules["__main__"])
        self._globals = {name: text for name, text in script.items() if isinstance(text, str)}
        quoted = set(re.findall(r"""["'](\w+)["']""", _source_of(script)))
        # The environment's name for a value comes before the script's.
        names = {text: name for name, text in self._globals.items() if is_secret(name, text)}
        names |= {text: name for name, text in os.environ.items() if is_secret(name, text) or name in quoted}
        sought = (text for text in names if len(text) >= SHORTEST_SOUGHT and not _is_path(names[text], text))
        self._variables = {text: f"${{env:{names[text]}}}" for text in sorted(sought, key=len, reverse=True)}

    def reducer_override(self, value: Any) -> Any:
        """raysr's classes by their public names, and its sections by their keys."""
        if isinstance(value, type) and _is_public(value):
            return getattr, (raysr, value.__name__)
        if isinstance(value, BaseModel) and _is_public(type(value)):
            keys = value.model_dump(by_alias=True, exclude_unset=True)
            return operator.methodcaller("model_validate", keys), (type(value),)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and issubclass(value, BaseModel) and reduced is not NotImplemented:
            create, arguments, (attributes, slots), *rest = reduced
            return create, arguments, (_own_attributes(attributes), slots), *rest
        return reduced

    def persistent_id(self, value: Any) -> tuple[str, str] | None:
        if value is os.environ:
            return "environment", ""
        if type(value) not in (str, bytes):
            return None
        written = text = os.fsdecode(value)
        for secret, variable in self._variables.items():
            written = written.replace(secret, variable)
        if written == text or self._is_name_in_code(value):
            return None
        return type(value).__name__, written

    def _is_name_in_code(self, value: str | bytes) -> bool:
        """A password such as `password` is an attribute's name too. Python interns those."""
        if isinstance(value, bytes) or any(value is text for text in self._globals.values()):
            return False
        return sys.intern(value[:1] + value[1:]) is value


def _is_public(kind: type) -> bool:
    return kind.__name__ in raysr.__all__ and getattr(raysr, kind.__name__) is kind


def _is_path(name: str, text: str) -> bool:
    """A key in Base64, such as AWS's, can begin with a slash too."""
    return text.startswith("/") and (not is_secret(name, text) or os.path.lexists(text))


def _source_of(script: dict[str, Any]) -> str:
    """The text of the script, or of the cells that a notebook has run."""
    cells = script.get("_ih", ()) if "get_ipython" in script else ()
    return "".join([*linecache.getlines(script.get("__file__") or ""), *cells])


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.unset: set[str] = set()

    def find_class(self, module: str, name: str) -> Any:
        if name in ("SchemaValidator", "SchemaSerializer") and module.startswith("pydantic_core"):
            return _Gone  # they are compiled anew
        if module.partition(".")[0] == "raysr":
            return _find_in_raysr(module, name)
        found = super().find_class(module, name)
        if module.startswith("cloudpickle") and name == "subimport":
            return lambda name: _module_of_raysr(name) if name.startswith("raysr.") else found(name)
        if module.startswith("cloudpickle") and name == "_class_setstate":
            return partial(_restore_class, found)
        return found

    def persistent_load(self, stored: tuple[str, str]) -> Any:
        kind, written = stored
        if kind == "environment":
            return os.environ
        text = VARIABLE.sub(self._value_of, written)
        return os.fsencode(text) if kind == "bytes" else text

    def _value_of(self, found: re.Match[str]) -> str:
        """A trained model seldom needs a secret again. Any other variable may decide what it computes."""
        name = found[1]
        if name in os.environ:
            hide(os.environ[name], found[0])
            return os.environ[name]
        if not names_a_secret(name):
            raise InputError(f"this model's script read the environment variable {name}. Set it as it was.")
        self.unset.add(name)
        return found[0]


class _Gone:
    """Takes the place of a private part of raysr that no longer exists. A user's own code never calls one."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass

    def __call__(self, *arguments: Any) -> None:
        raise InputError(
            "this model's script uses a private part of raysr that is gone. Use the raysr that saved it."
        )


def _module_of_raysr(name: str) -> types.ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        return types.ModuleType(name)


def _find_in_raysr(module: str, name: str) -> Any:
    """Where it was, or else wherever it is now."""
    find = operator.attrgetter(name)
    with suppress(AttributeError):
        return find(_module_of_raysr(module))
    raysr.Style  # noqa: B018 (this imports all that a style's keys can name)
    for place in [each for key, each in sorted(sys.modules.items()) if key.partition(".")[0] == "raysr"]:
        with suppress(AttributeError):
            return find(place)
    return _Gone


def _own_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Of a pydantic class: what its author wrote, without what it inherits or pydantic compiled."""
    made = ("__pydantic_", "__signature__", "__hash__", "model_post_init", "metric_catalog")
    own = {key: value for key, value in attributes.items() if not key.startswith(made)}
    if getattr(hook := attributes.get("model_post_init"), "__module__", None) == "__main__":
        own["model_post_init"] = hook
    annotated = attributes.get("__annotations__", {})
    for key in ("__pydantic_fields__", "__private_attributes__"):
        own[key] = {name: each for name, each in attributes.get(key, {}).items() if name in annotated}
    decorators = own["__pydantic_decorators__"] = copy.copy(attributes["__pydantic_decorators__"])
    for kind in dataclasses.fields(decorators):
        named = getattr(decorators, kind.name)
        setattr(decorators, kind.name, {name: named[name] for name in named if name in attributes})
    return own


def _restore_class(set_state: Callable[..., Any], kind: type, state: tuple[dict[str, Any], Any]) -> Any:
    """A pydantic class arrives empty, with today's inherited keys. It gets its own, and is compiled."""
    if not issubclass(kind, BaseModel):
        return set_state(kind, state)
    own = _own_attributes(state[0])
    for key in ("__pydantic_fields__", "__private_attributes__", "__class_vars__"):
        own[key] = getattr(kind, key) | own[key]
    decorators = own.pop("__pydantic_decorators__")
    for each in dataclasses.fields(decorators):
        getattr(kind.__pydantic_decorators__, each.name).update(getattr(decorators, each.name))
    set_state(kind, (own, state[1]))
    kind.__pydantic_init_subclass__()
    if kind.__pydantic_complete__:  # any other is compiled when it is first used
        kind.model_rebuild(force=True)
    return kind
