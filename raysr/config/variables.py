"""`${env:NAME}` in an experiment: text that is read where it is used, and stored as written."""

import os
import re
import socket
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

from pydantic import SecretStr

from raysr.errors import InputError, RunError
from raysr.redaction import MASK, VARIABLE, hide, is_secret, map_secrets

_OPENING = "${env:"
_FOR_A_MASK = "RAYSR_SECRET_"


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """The value with each text in it changed. A section inside it is left alone."""
    if isinstance(value, dict):
        return {key: map_texts(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [map_texts(each, change) for each in value]
    text = _text_of(value)
    return value if text is None else change(text)


def _text_of(value: Any) -> str | None:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return str(value) if isinstance(value, str | PurePath) else None


def _texts_in(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text, with its dotted key."""
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for name, each in items:
            yield from _texts_in(each, f"{key}.{name}" if key else str(name))
    elif (text := _text_of(value)) is not None:
        yield key, text


def names_a_variable(value: Any) -> bool:
    return any(_OPENING in text for _, text in _texts_in(value))


def unmasked(values: dict[str, Any]) -> dict[str, Any]:
    """The values, with each masked secret replaced by the variable that can give it back."""

    def variable(key: str, secret: Any) -> Any:
        name = re.sub(r"\W", "_", key, flags=re.ASCII).upper()
        return f"${{env:{_FOR_A_MASK}{name}}}" if secret == MASK else secret

    return dict(map_secrets(values, variable))


def unset_variables(values: dict[str, Any]) -> Iterator[InputError]:
    """An error for each variable that the values need, and that this process lacks."""
    for key, text in _texts_in(unmasked(values)):
        for name in VARIABLE.findall(text):
            if name in os.environ:
                continue
            if name.startswith(_FOR_A_MASK):
                message = f"this secret was stored as {MASK}. Give it in the environment variable {name}."
            else:
                message = (
                    f"the environment variable {name} is not set on {socket.gethostname()}. Set it there, "
                    f"or give it to `raysr submit` with --env {name}."
                )
            yield InputError(message, key)


def check_written(values: dict[str, Any], *, foreign: bool) -> None:
    """Refuses a misspelt variable. `foreign` values come from a stored file, which anyone may have made."""
    for key, text in _texts_in(values):
        rest = VARIABLE.sub("", text)
        if _OPENING in rest:
            raise InputError("write a variable as ${env:NAME}, with letters, digits and '_' in its name", key)
        if foreign and rest != text and ":" in rest:
            # Not an InputError, which pydantic would wrap on its way to a caller that expects no mistake.
            raise RunError(
                f"{key}: a stored file cannot put a variable into an address, since {text:.100} would send "
                "its value there. Give the address yourself."
            )


def expanded(values: dict[str, Any], *, for_user_code: bool) -> dict[str, Any]:
    """The values, with each variable that is set filled in. Messages hide what may be a secret."""

    def value_of(found: re.Match[str]) -> str:
        value = os.environ.get(found[1], found[0])
        if is_secret(found[1], value) or (for_user_code and not value.startswith("/")):
            hide(value, found[0])
        return value

    return dict(map_texts(unmasked(values), lambda text: VARIABLE.sub(value_of, text)))
