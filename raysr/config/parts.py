"""Sections with a `type`: a name from a catalog, or a user's own `module:Class` or `module:function`."""

import functools
import importlib
import inspect
import itertools
import pkgutil
import re
import traceback
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from pydantic import (
    BaseModel,
    ConfigDict,
    SecretStr,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic.errors import PydanticUserError
from pydantic.fields import FieldInfo

from raysr.config.fields import Section, as_mistake, check_null, completed, sections_in, with_variables
from raysr.config.file_import import import_file, program_of
from raysr.config.marks import Mark, has_mark
from raysr.config.repository import is_file_reference, locate
from raysr.config.user_code import check_trusted, is_reference
from raysr.config.variables import check_written, expanded, names_a_variable, unmasked, unset_variables
from raysr.errors import InputError, suggest
from raysr.redaction import MASK, is_secret
from raysr.system.memory import is_out_of_memory, memory_allowance

Factory = Callable[..., Any]

_BYTES_OF_A_LAYER = 2000  # Python's objects for one parameter, roughly


def import_object(reference: str) -> Any:
    """The object that a user's `module:Name` or `path/to/file.py:Name` names."""
    check_trusted(reference)
    module_name, _, attribute = reference.partition(":")
    module = _import_path(reference) if is_file_reference(reference) else _import_module(module_name)
    if not hasattr(module, attribute):
        public = [name for name in vars(module) if not name.startswith("_")]
        raise InputError(f"'{module_name}' has no '{attribute}'. {suggest(attribute, public)}")
    return getattr(module, attribute)


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise InputError(
            f"cannot import '{name}' ({type(error).__name__}: {error}). "
            "The module must be installed, or lie in the folder that the command is started in."
        ) from error


def _import_path(reference: str) -> ModuleType:
    path = reference.partition(":")[0]
    if (source := locate(reference)) is None:
        raise InputError(
            f"there is no file {path}. A relative path starts from the folder that the command is started "
            "in. For a saved model, name your copy of the file with --trust, or add code=saved after it."
        )
    try:
        return import_file(source)
    except Exception as error:
        raise InputError(f"cannot import {path}: {_import_failure(error)}") from error


def _import_failure(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [each for each in frames if not re.search(r"^<|/raysr/config/", each.filename)]
    place = f" ({theirs[-1].filename}:{theirs[-1].lineno})" if theirs else ""
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        return f"it needs the package `{error.name}`, which is not installed{place}. Install it."
    return f"{type(error).__name__}: {error}{place}"


@dataclass(frozen=True)
class Catalog:
    """The built-in types of one kind of part, such as all losses, by the names that a file can use."""

    kind: str
    entries: Mapping[str, Factory | str]
    """Lower-case name to a class or function, or to its `module:Name` where importing it is slow."""
    supplied: frozenset[str] = field(default_factory=frozenset)
    """Arguments that `Part.build` is given by its caller, so that a file need not state them."""
    called: bool = field(default=False, kw_only=True)
    """Whether such a part is called, as a loss is. A function can then be the part itself."""

    def names(self) -> list[str]:
        """Every name that `find` knows, which can be more than `entries` has."""
        return list(self.entries)

    def find(self, name: str) -> Factory:
        if is_reference(name):
            factory = import_object(name)
        elif (entry := self.entries.get(name.lower())) is not None:
            factory = pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
        else:
            raise InputError(
                f"unknown {self.kind} '{name}'. {suggest(name, self.names())} "
                "For a class of your own, write module:Class or path/to/file.py:Class."
            )
        if not callable(factory):
            raise InputError(f"'{name}' is not a class or function")
        return typing.cast(Factory, factory)


def signature_of(function: Factory) -> inspect.Signature:
    """With annotations evaluated where that is possible."""
    try:
        return inspect.signature(function, eval_str=True)
    except NameError:  # annotations whose imports are for type checkers only
        return inspect.signature(function)
    except ValueError:  # a compiled function, such as torch.tanh
        return inspect.signature(lambda first, /, *others, **named: None)


@functools.cache
def named_parameters(factory: Factory) -> dict[str, inspect.Parameter]:
    """The arguments that can be passed by name."""
    return {
        name: parameter
        for name, parameter in signature_of(factory).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def takes_any_name(factory: Factory) -> bool:
    if inspect.isclass(factory) and factory.__init__.__qualname__ == "Module.__init__":
        return False  # torch's default constructor declares **kwargs only to refuse them
    return any(p.kind is p.VAR_KEYWORD for p in signature_of(factory).parameters.values())


def _inputs(factory: Factory, given: Collection[str]) -> list[str]:
    """What a function that is the part itself is called with. Empty for one that makes the part."""
    if inspect.isclass(factory):
        return []
    returned = signature_of(factory).return_annotation
    if inspect.isclass(returned) and "__call__" in dir(returned):
        return []
    parameters = signature_of(factory).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    unset = itertools.takewhile(lambda p: p.default is p.empty and p.name not in given, positional)
    return [parameter.name for parameter in unset]


@functools.cache
def argument_adapter(factory: Factory, name: str) -> TypeAdapter[Any]:
    annotation = named_parameters(factory)[name].annotation
    # BasicSR and redux check no annotation, so their networks need not keep to them.
    if annotation is inspect.Parameter.empty or isinstance(annotation, str) or program_of(factory):
        return TypeAdapter(Any)
    try:
        return TypeAdapter(annotation)
    except PydanticUserError:  # YAML cannot express this type, so the class checks the value
        return TypeAdapter(Any)


def _accepts_none(factory: Factory, name: str) -> bool:
    if name not in named_parameters(factory):
        return False
    return bool(argument_adapter(factory, name).validator.isinstance_python(None))


def _check_argument(factory: Factory, name: str, value: Any, context: Any) -> Any:
    adapter = argument_adapter(factory, name)
    if type(named_parameters(factory)[name].default) is int and isinstance(value, float) and value % 1 == 0:
        value = int(value)  # `1e3` for an argument without annotation
    if value == MASK and is_secret(name, value):
        return value
    try:
        typed = adapter.validate_python(value, context=context)
        if isinstance(typed, SecretStr):  # its dump is a row of stars
            return value
        return with_variables(typed, adapter.dump_python(typed, mode="json", by_alias=True))
    except ValidationError as error:
        first: dict[str, Any] = dict(error.errors()[0])
        place, cause = first["loc"], first.get("ctx", {}).get("error")
        # Only a key of a section is named. Any other place is a position, or a member of a union.
        if not (getattr(cause, "key", None) or (len(place) > 1 and isinstance(place[0], int))):
            first, place = first | {"input": value}, ()
        raise as_mistake(first | {"loc": (name, *place)}) from None


class Part(Section):
    """A section that describes an object to build, such as a network, a loss or an optimizer.

    `type` names the class or function. Keys that the section does not declare itself are its arguments,
    and are checked against its signature.
    """

    model_config = ConfigDict(extra="allow")
    catalog: ClassVar[Catalog]

    type: str
    """A built-in name, `module:Class` or `module:function`."""

    @model_validator(mode="before")
    @classmethod
    def _check_arguments(cls, values: Any, info: ValidationInfo) -> Any:
        if isinstance(values, str):
            values = {"type": values}
        if not isinstance(values, dict):
            return values
        declared = {field.alias or name for name, field in cls.model_fields.items()}
        default = cls.model_fields["type"].default
        name = values.get("type", default)
        if not isinstance(name, str):
            raise InputError(f"needs a `type`. Choose from: {', '.join(cls.catalog.entries)}.")
        try:
            factory = cls.catalog.find(name)
        except InputError as error:
            raise InputError(error.message, key="type") from error
        parameters = named_parameters(factory)
        checked = {**values, "type": name if is_reference(name) else name.lower()}
        for key in (key for key in values if key not in declared):
            if values[key] is None and not _accepts_none(factory, key):
                if given := parameters.get(key):
                    check_null(key, FieldInfo.from_annotated_attribute(given.annotation, given.default))
                del checked[key]  # null restores the default
            elif key in parameters:
                if not is_reference(name):  # a user's class may mean something by a mapping
                    checked[key] = completed(key, values[key], parameters[key].default)
                checked[key] = _check_argument(factory, key, checked[key], info.context)
            elif not takes_any_name(factory):
                valid = [*parameters, *sorted(declared)]
                raise InputError(f"unknown key for '{name}'. {suggest(key, valid)}", key=str(key))
        arguments = {key: value for key, value in checked.items() if key not in declared}
        check_written(arguments, foreign=not is_reference(name) and not info.context)
        known = {*checked, *declared, *cls.supplied_to(factory, checked.keys() - declared)}
        for key, parameter in parameters.items():
            if parameter.default is parameter.empty and key not in known:
                raise InputError(f"'{name}' needs the key `{key}`")
        return checked

    @classmethod
    def supplied_to(cls, factory: Factory, given: Collection[str]) -> Collection[str]:
        """The arguments that a file need not state, where it states those in `given`."""
        supplied = cls.catalog.supplied
        return {*supplied, *_inputs(factory, {*given, *supplied})} if cls.catalog.called else supplied

    def off_switch(self) -> str | None:
        can_be_identity = "identity" in self.catalog.entries and self.type != "identity"
        return "identity" if can_be_identity else super().off_switch()

    @property
    def arguments(self) -> dict[str, Any]:
        """The type's own arguments, as the file gives them."""
        return dict(self.model_extra or {})

    @property
    def is_user_code(self) -> bool:
        return is_reference(self.type)

    @property
    def factory(self) -> Factory:
        return self.catalog.find(self.type)

    @property
    def is_function(self) -> bool:
        """Whether the type is a function that is the part itself, and not one that makes it."""
        given = {*self.arguments, *self.catalog.supplied}
        return self.catalog.called and bool(_inputs(self.factory, given))

    def is_a(self, kind: Any) -> bool:
        """Whether the part will be of this class. A function says so by its return annotation."""
        made = self.factory if inspect.isclass(self.factory) else signature_of(self.factory).return_annotation
        return inspect.isclass(made) and issubclass(made, kind)

    def arguments_with(self, **supplied: Any) -> dict[str, Any]:
        """The file's arguments, completed by those of `supplied` that the type accepts."""
        parameters = named_parameters(self.factory)
        return {key: value for key, value in supplied.items() if key in parameters} | self.arguments

    def typed_arguments(self, **supplied: Any) -> dict[str, Any]:
        """The same, with variables read, and converted to the types that they are annotated with."""
        factory, left_out = self.factory, self._missing_secrets()
        arguments = {k: v for k, v in self.arguments_with(**supplied).items() if k not in left_out}
        for key in self.arguments.keys() - left_out.keys():
            if names_a_variable(written := unmasked({key: arguments[key]})):
                if error := next(unset_variables(written), None):
                    raise InputError(f"'{self.type}' needs `{error.key}`, but {error.message}")
                arguments |= expanded(written, for_user_code=self.is_user_code)
            if key in named_parameters(factory):
                arguments[key] = argument_adapter(factory, key).validate_python(arguments[key])
        return arguments

    def _missing_secrets(self) -> dict[str, InputError]:
        """The optional arguments that a stored file has masked. A saved model can often do without them."""
        parameters = named_parameters(self.factory)
        required = {name for name, each in parameters.items() if each.default is each.empty}
        masked = {key: MASK for key, value in self.arguments.items() if value == MASK and key not in required}
        return {str(error.key): error for error in unset_variables(masked)}

    def build(self, **supplied: Any) -> Any:
        missing = next(iter(self._missing_secrets().values()), None)
        try:
            return self._build(self.typed_arguments(**supplied))
        except Exception as error:
            if missing is None:
                raise
            raise InputError(
                f"'{self.type}' failed without `{missing.key}` ({error}); {missing.message}"
            ) from error

    def _build(self, arguments: dict[str, Any]) -> Any:
        factory = self.factory
        if self.is_function:
            return functools.partial(factory, **arguments)
        try:
            with _limiting_memory():
                return factory(**arguments)
        except InputError:
            raise
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise self._too_large(arguments) from None
        except ModuleNotFoundError as error:
            raise InputError(f"'{self.type}' cannot be built: {_import_failure(error)}") from error
        except FileNotFoundError as error:
            raise InputError(
                f"'{self.type}' cannot be built: {error}. Relative paths start at {Path.cwd()}."
            ) from error
        except (ValueError, TypeError, AssertionError) as error:  # constructors raise these for bad arguments
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise InputError(
                f"'{self.type}' cannot be built with these arguments: {type(error).__name__}: {error} "
                f"({place.filename}:{place.lineno})"
            ) from error

    def _too_large(self, arguments: dict[str, Any]) -> InputError:
        """Blames the whole number that is furthest above its default."""
        defaults = {key: parameter.default for key, parameter in named_parameters(self.factory).items()}
        growth = {key: _largest(value) / _largest(defaults.get(key)) for key, value in arguments.items()}
        message = f"'{self.type}' does not fit in this machine's memory"
        key = max(growth, key=growth.__getitem__, default=None)
        if key is None or growth[key] <= 1:
            return InputError(f"{message}. Choose a smaller one.")
        if key not in self.arguments:
            return InputError(
                f"{message}. The rest of the file gives it `{key}: {arguments[key]}`. Lower that."
            )
        return InputError(f"with {arguments[key]!s:.80} here, {message}. Lower it.", key=key)


def _largest(value: Any) -> int:
    """The largest whole number in an argument, and at least 1."""
    items = value if isinstance(value, list | tuple) else [value]
    return max([1, *(item for item in items if type(item) is int)])


@contextmanager
def _limiting_memory() -> Iterator[None]:
    """Stops a network that grows past the allowance, before the system kills this process or another."""
    from torch.nn.modules.module import register_module_parameter_registration_hook

    left = memory_allowance()

    # A layer registers its weights before it fills them, so the last one has taken no memory yet.
    def count(module: Any, name: str, parameter: Any) -> None:
        nonlocal left
        if type(parameter).__name__ == "Parameter" and parameter.is_cpu:  # not a lazy one
            left -= parameter.nbytes + _BYTES_OF_A_LAYER
        if left < 0:
            raise MemoryError

    with register_module_parameter_registration_hook(count):
        yield


def paths_in(config: BaseModel) -> Iterator[tuple[str, str]]:
    """The key and path of each local file or folder that a config reads."""
    for key, section in sections_in(config):
        types = {name: field.rebuild_annotation() for name, field in type(section).model_fields.items()}
        if isinstance(section, Part):
            types = {
                name: each.annotation for name, each in named_parameters(section.factory).items()
            } | types
        for name, value in section:
            if has_mark(types.get(name), Mark.READ):
                paths = value if isinstance(value, list | tuple) else [value]
                local = (path for path in paths if isinstance(path, str) and path.startswith("/"))
                yield from ((f"{key}.{name}".lstrip("."), path) for path in local)
