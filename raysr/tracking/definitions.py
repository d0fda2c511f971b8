"""The classes of a script or notebook, pickled for an MLflow model without the secrets that they use.

A class is pickled by value, with every global that its methods name, such as `TOKEN = os.environ[...]`.
"""

import io
import linecache
import os
import pickle
import re
import sys
from typing import Any

import cloudpickle

from raysr.errors import InputError
from raysr.redaction import SHORTEST_SOUGHT, VARIABLE, hide, is_secret, names_a_secret


def dump_definitions(definitions: dict[str, Any]) -> bytes:
    content = io.BytesIO()
    _Pickler(content).dump(definitions)
    return content.getvalue()


def load_definitions(content: bytes) -> tuple[dict[str, Any], list[str]]:
    """Also gives the names of the secrets that they were saved without, and that are not set here."""
    unpickler = _Unpickler(io.BytesIO(content))
    return unpickler.load(), sorted(unpickler.unset)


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
