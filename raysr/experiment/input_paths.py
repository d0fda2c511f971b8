"""The local files and folders that an experiment reads."""

from collections.abc import Iterator
from typing import Any

_PATH_KEYS = ("hr", "lr", "images", "bursts", "list", "weights", "pristine")


def paths_in(values: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """The key and path of each local file or folder that a resolved experiment reads."""
    if isinstance(values, dict):
        for name, value in values.items():
            if name != "tune":
                yield from paths_in(value, f"{key}.{name}".lstrip("."))
    elif isinstance(values, list):
        for value in values:
            yield from paths_in(value, key)
    elif isinstance(values, str) and values.startswith("/") and key.rpartition(".")[2] in _PATH_KEYS:
        yield key, values
