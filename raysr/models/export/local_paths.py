"""Keeping this machine's folders, and so its users' names, out of a file that is handed on."""

import re
from pathlib import Path
from typing import Any

from raysr.config.repository import is_file_reference, portable_reference

# The first group is a source such as timm's `local-dir:`. Two slashes begin a remote address.
_ABSOLUTE = re.compile(r"(?:file://|([\w-]+:)?(?!//))(~?/.+)", re.DOTALL)


def without_local_paths(values: Any) -> Any:
    """JSON values, with each absolute path made relative to the current folder, or cut to its last name."""
    if isinstance(values, dict):
        return {
            # Open Images calls its classes such as /m/01g317.
            without_local_paths(key): value if key == "class_names" else without_local_paths(value)
            for key, value in values.items()
        }
    if isinstance(values, list | tuple):
        return [without_local_paths(value) for value in values]
    if isinstance(values, str) and values.startswith(("/", "~")) and is_file_reference(values):
        return portable_reference(values)
    if isinstance(values, str) and (found := _ABSOLUTE.fullmatch(values)):
        return (found[1] or "") + _shortened(Path(found[2]))
    return values


def _shortened(path: Path) -> str:
    here, home = Path.cwd(), Path.home()
    if path == home:
        return "."
    # From above the home folder, a relative path would still spell out the user's name.
    if path.is_relative_to(here) and here not in home.parents:
        return path.relative_to(here).as_posix()
    return path.name
