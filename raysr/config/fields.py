"""The base of every config section, and the value types that sections share."""

import json
import math
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic.fields import FieldInfo

from raysr.config.marks import Mark
from raysr.config.variables import check_written, expanded, map_texts, names_a_variable, unmasked
from raysr.errors import InputError, suggest
from raysr.redaction import names_a_secret, redact, redact_values

_LONGEST_NAME = 255
_EPOCHS = re.compile(r"\s*(\d+(?:\.\d+)?(?:e[-+]?\d+)?)\s*epochs?\s*", re.IGNORECASE)
_TIME_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(d(?:ays?)?|h(?:ours?)?|m(?:in(?:utes?)?)?|s(?:ec(?:onds?)?)?)")
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SCHEME = re.compile(r"[a-z][a-z0-9+]*://|builtin:", re.IGNORECASE)


class Section(BaseModel):
    """The base class of every mapping in an experiment file. It is frozen, and refuses unknown keys.

    The docstrings under its fields become the pages of docs/reference.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )
    short_for: ClassVar[tuple[str, ...]] = ("enabled", "type")
    """For the JSON schema: the keys whose value can be written in place of the whole mapping."""
    reads_variables: ClassVar[bool] = True
    """False where the values are only handed on to other sections, which read their `${env:NAME}`."""

    _written: dict[str, Any] = PrivateAttr(default_factory=dict)
    """The fields that hold a variable's value, as they were written."""

    @model_validator(mode="before")
    @classmethod
    def _read_keys(cls, values: Any) -> Any:
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        if isinstance(values, bool) and "enabled" in fields:
            values = {"enabled": values}
        elif isinstance(values, str) and "type" in fields:
            values = {"type": values}
        if not isinstance(values, dict):
            return values
        read = dict(values)
        for key, value in values.items():
            if key not in fields:
                if cls.model_config["extra"] == "forbid":
                    raise InputError(f"unknown key. {suggest(key, fields)}", key=str(key))
            elif value is None:  # null restores the default
                check_null(key, fields[key])
                del read[key]
            elif isinstance(value, dict) and get_origin(fields[key].annotation) is dict:
                read[key] = {name: entry for name, entry in value.items() if entry is not None}
            elif isinstance(value, str) and get_origin(fields[key].annotation) is Literal:
                read[key] = _choose(value, get_args(fields[key].annotation), key)
            elif get_origin(fields[key].annotation) is tuple:
                read[key] = completed(key, value, fields[key].default)
        return read

    @model_validator(mode="after")
    def _read_variables(self, info: ValidationInfo) -> Self:
        """A variable that is not set stays as written: only a process that uses the key needs it."""
        if not self.reads_variables:
            return self
        for name in self.model_fields_set & vars(self).keys():
            value = vars(self)[name]
            if names_a_secret(name):
                value = unmasked({name: value})[name]
            if not names_a_variable(value):
                continue
            is_users = not type(self).__module__.startswith("raysr.")
            check_written({name: value}, foreign=not is_users and not info.context)
            self._written[name] = map_texts(vars(self)[name], str)
            adapter = TypeAdapter[Any](type(self).model_fields[name].rebuild_annotation())
            filled = expanded({name: value}, for_user_code=is_users)[name]
            vars(self)[name] = adapter.validate_python(filled, context=info.context)
        return self

    def unread_variables(self) -> list[str]:
        """The fields whose variable was not set when the section was read."""
        return [name for name in self._written if names_a_variable(vars(self)[name])]

    def off_switch(self) -> str | None:
        """What a file writes in place of this section to switch it off. None if it is off, or cannot be."""
        fields = type(self).model_fields
        if "enabled" in fields:
            return "false" if vars(self)["enabled"] else None
        types = get_args(fields["type"].annotation) if "type" in fields else ()
        return "none" if "none" in types and vars(self)["type"] != "none" else None

    def as_stored(self, **options: Any) -> dict[str, Any]:
        """As JSON data, with variables as written and secrets masked. `options` are `model_dump`'s."""
        dumped = self.model_dump(mode="json", by_alias=True, **options)
        return dict(redact_values(with_variables(self, dumped)))


def as_mistake(problem: Any) -> InputError:
    """One of the `errors()` of pydantic in raysr's words, under its dotted key."""
    path = [str(part) for part in problem["loc"] if part != "[key]"]
    cause, value = problem.get("ctx", {}).get("error"), problem["input"]
    if isinstance(cause, InputError):
        return InputError(cause.message, ".".join([*path, cause.key] if cause.key else path))
    if cause or problem["type"] == "missing":
        return InputError(str(cause or "this key is required"), ".".join(path))
    is_no_mapping = problem["type"] in ("model_type", "dict_type")
    message = f"{'expected a mapping of keys' if is_no_mapping else problem['msg']}, not {_shown(value)}"
    if isinstance(value, str) and names_a_variable(value):
        message += ". A variable gives only text and paths: set this key with an override, as key=$NAME."
    return InputError(message, ".".join(path))


def _shown(value: Any) -> str:
    """Masked before it is cut, since half a secret would not be recognised."""
    return redact(repr(redact_values(value)))[:80]


def completed(key: str, value: Any, default: Any) -> Any:
    """Setting `quality.1` where the file has no list gives a mapping. The default fills the rest."""
    if not (isinstance(value, dict) and isinstance(default, tuple) and default):
        return value
    entries = {str(place): entry for place, entry in enumerate(default)}
    if not value.keys() <= entries.keys():
        raise InputError(f"is a list, whose positions are {', '.join(entries)}", key=key)
    return list((entries | value).values())


def check_null(key: str, field: FieldInfo) -> None:
    """Refuses a null that reads as "off", but would bring back a default that is on."""
    default = field.default
    if isinstance(default, Section):
        off = default.off_switch()
        advice = f"Write {off} to switch it off, or {{}} to keep it." if off else None
    elif default is True:
        advice = "Write false to switch it off, or true to keep it."
    elif _is_strength(default, field.metadata):
        advice = f"Write the value that you mean; the default is {json.dumps(default, default=str)}."
    else:
        advice = None
    if advice:
        raise InputError(f"null would restore the default, which is on. {advice}", key=key)


def _is_strength(default: Any, bounds: list[Any]) -> bool:
    """A weight, a chance or a range, which nothing at all would switch off; not a size or a rate."""
    if type(default) is int:
        return bool(default) and any(getattr(bound, "ge", None) == 0 for bound in bounds)
    is_positive = any(getattr(bound, "gt", -1) >= 0 for bound in bounds)
    return isinstance(default, float | tuple) and bool(default) and not is_positive


def with_variables(value: Any, dumped: Any) -> Any:
    """The dump of a value, with each `${env:NAME}` that a section inside it has read put back."""
    if isinstance(value, Section) and isinstance(dumped, dict):
        restored = dict(dumped)
        for name, field in type(value).model_fields.items():
            if (key := field.alias or name) in dumped:
                written = value._written.get(name)
                restored[key] = written or with_variables(getattr(value, name), dumped[key])
        return restored
    if isinstance(value, dict) and isinstance(dumped, dict):
        return {key: with_variables(value.get(key), each) for key, each in dumped.items()}
    if isinstance(value, list | tuple) and isinstance(dumped, list) and len(value) == len(dumped):
        return [with_variables(*pair) for pair in zip(value, dumped, strict=True)]
    return dumped


def sections_in(value: Any, key: str = "") -> Iterator[tuple[str, BaseModel]]:
    """Every section anywhere in a config, with its dotted key."""
    if isinstance(value, BaseModel):
        yield key, value
    if isinstance(value, BaseModel | dict | list | tuple):
        items = enumerate(value) if isinstance(value, list | tuple) else dict(value).items()
        for name, item in items:
            if not isinstance(item, str | int | float):
                yield from sections_in(item, f"{key}.{name}".lstrip("."))


def _choose(value: str, options: tuple[Any, ...], key: str) -> Any:
    for option in options:
        if str(option).lower() == value.lower():
            return option
    raise InputError(f"'{value}' is not known. {suggest(value, map(str, options))}", key=key)


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise InputError(f"expected a number, not {str(value).lower()}")
    return value


Count = Annotated[int, BeforeValidator(_refuse_boolean), Field(ge=1)]
Natural = Annotated[int, BeforeValidator(_refuse_boolean), Field(ge=0)]
Number = Annotated[float, BeforeValidator(_refuse_boolean)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]


def expecting(what: str) -> WrapValidator:
    """For a union: one error that says what is expected, where pydantic gives one for each member."""

    def check(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise InputError(f"expected {what}, not {_shown(value)}") from None

    return WrapValidator(check)


class Epochs(int):
    """A duration written as `3 epochs`. It is converted to steps once the size of the data is known."""

    count: float

    def __new__(cls, count: float) -> Self:
        duration = super().__new__(cls, math.ceil(count))
        duration.count = count
        return duration

    def __str__(self) -> str:
        return f"{self.count:g} epochs"


def in_epochs(*durations: int | None) -> bool:
    """Whether any of the durations is still in epochs, and so cannot be compared yet."""
    return any(isinstance(duration, Epochs) for duration in durations)


def _read_duration(value: Any, check: ValidatorFunctionWrapHandler, info: ValidationInfo) -> int:
    written = _EPOCHS.fullmatch(str(value)) if isinstance(value, str | Epochs) else None
    if written is None or math.isinf(float(written[1])):
        return int(check(value))
    epochs = Epochs(float(written[1]))
    check(int(epochs))
    steps_per_epoch = (info.context or {}).get("steps_per_epoch")
    return math.ceil(round(epochs.count * steps_per_epoch, 6)) if steps_per_epoch else epochs


_write_duration = PlainSerializer(lambda value: str(value) if isinstance(value, Epochs) else value)

_InEpochs = Annotated[str, Field(pattern=r"^[-+.\deE\s]+[eE][pP][oO][cC][hH][sS]?\s*$")]

# A number of steps, or `N epochs`. Styles only ever see steps.
Steps = Annotated[Natural, WrapValidator(_read_duration, Natural | _InEpochs), _write_duration]
Interval = Annotated[Count, WrapValidator(_read_duration, Count | _InEpochs), _write_duration, Mark.LENGTH]


def _read_start(value: Any, check: ValidatorFunctionWrapHandler, info: ValidationInfo) -> int:
    steps = _read_duration(value, check, info)
    converted = isinstance(value, str) and _EPOCHS.fullmatch(value) and not isinstance(steps, Epochs)
    return steps + 1 if converted else steps


# The step at which something begins. `2 epochs` is the first step of the third epoch.
Start = Annotated[Natural, WrapValidator(_read_start, Natural | _InEpochs), _write_duration]


def _read_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    parts = _TIME_PART.findall(value.lower())
    if not parts or _TIME_PART.sub("", value.lower()).strip():
        raise InputError(f"'{value}' is not a length of time. Write seconds, or such as 45m, 1h30m or 2d.")
    return sum(float(count) * _SECONDS_IN[unit[0]] for count, unit in parts)


# A length of time: a number of seconds, or text such as `1h30m`.
Seconds = Annotated[Positive, BeforeValidator(_read_seconds, Positive | str)]


def resolve_location(value: str, folder: Path | None = None) -> str:
    """An absolute path, with a relative one starting from `folder`. A URI is returned as it is."""
    if not value.strip():
        raise InputError("the path is empty")
    if _SCHEME.match(value) or names_a_variable(value):  # that comes here again once it has been read
        return value
    if max(map(len, os.path.normpath(value).split("/"))) > _LONGEST_NAME:
        raise InputError(f"{value:.80}...: File name too long")
    # Path.expanduser would raise for a `~name` that is not a user.
    return os.path.normpath((folder or Path.cwd()) / os.path.expanduser(value))  # noqa: PTH111


def _resolve_location(value: str, info: ValidationInfo) -> str:
    return resolve_location(value, (info.context or {}).get("folder"))


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) or type(value) is int else value


# An absolute path or a URI that a run may write to.
Destination = Annotated[str, BeforeValidator(_as_text, str | int), AfterValidator(_resolve_location)]
# One that it reads, which can also be `builtin:...`.
Location = Annotated[Destination, Mark.READ]


def _check_name(value: str, *, marks: bool = False) -> str:
    value = unicodedata.normalize("NFC", value)  # macOS writes accents as separate characters
    letters = "".join("x" if marks and unicodedata.category(c)[0] == "M" else c for c in value)
    if not re.fullmatch(r"\w([\w\-. ]{0,98}[\w\-])?", letters):
        raise InputError(
            f"'{value:.120}' cannot be a name, since names become folders and MLflow keys. Use up to 100 "
            "letters, digits, spaces, '_', '-' and '.', beginning with a letter or digit."
        )
    return value


# Safe as a file name and as a part of an MLflow key.
Name = Annotated[str, BeforeValidator(_as_text, str | int), AfterValidator(lambda value: _check_name(value))]
# A run's name is in no MLflow key, so it can also hold the combining marks of Hindi, Thai and other scripts.
RunName = Annotated[
    str, BeforeValidator(_as_text, str | int), AfterValidator(lambda value: _check_name(value, marks=True))
]


def _read_auto(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() == "auto" else value


# For `Annotated[X | None, Auto]`: the word `auto` is read as None.
Auto = BeforeValidator(_read_auto)
