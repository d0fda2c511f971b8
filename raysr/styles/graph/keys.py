"""The names in a graph: of state keys, networks, steps, injectors and losses."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from raysr.errors import InputError


def _check_key(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,59}", value):
        raise InputError(
            f"'{value}' cannot be a name in a graph. Use up to 60 letters, digits, '_' and '-', "
            "beginning with a letter."
        )
    return value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


# Safe in a state dict, a dotted override, a file name and an MLflow key.
Key = Annotated[str, AfterValidator(_check_key)]
# One name, or a list of them.
Keys = Annotated[tuple[Key, ...], BeforeValidator(_as_list, Key | list[Key])]
