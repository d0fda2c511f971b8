"""Checking a user's subclass against the methods that raysr will call."""

import inspect
from collections.abc import Iterable

from raysr.errors import InputError


def check_overrides(kind: type, base: type, methods: Iterable[str]) -> None:
    """Refuses a method that cannot be called as the base's is, and half of a pair that keeps state."""
    for name in (*methods, "state_dict", "load_state_dict"):
        ours, theirs = (inspect.getattr_static(each, name) for each in (base, kind))
        of_class = isinstance(ours, classmethod)
        if of_class and not isinstance(theirs, classmethod | staticmethod):
            raise InputError(f"{kind.__name__}.{name} is called on the class. Make it a @classmethod.")
        wanted = inspect.signature(getattr(base, name)).parameters.values()
        positional = [each.name for each in wanted if each.kind is not each.KEYWORD_ONLY]
        named = [each.name for each in wanted if each.kind is each.KEYWORD_ONLY]
        given = positional[1:] if isinstance(theirs, staticmethod) and not of_class else positional
        try:
            inspect.signature(getattr(kind, name)).bind(*given, **dict.fromkeys(named))
        except TypeError:
            arguments = ", ".join(["cls"] * of_class + positional + named)
            raise InputError(f"{kind.__name__}.{name} must be written as {name}({arguments}).") from None
    saves, loads = (
        getattr(kind, name) is not getattr(base, name) for name in ("state_dict", "load_state_dict")
    )
    if saves != loads:
        raise InputError(f"{kind.__name__} needs both state_dict and load_state_dict, or neither.")
