"""A command's outputs may replace neither its inputs nor a run's files."""

import json
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote, urlsplit

from raysr.errors import InputError
from raysr.records.folder import RUN_MARKERS, RUN_NAMES, TRIAL_ID, TRIAL_NAMES
from raysr.storage.destinations import check_writable
from raysr.storage.paths import StoredPath

_LOOKUPS_AT_ONCE = 16


def check_outputs(
    targets: Sequence[StoredPath], inputs: Iterable[StoredPath], *, overwrite: bool, advice: str = ""
) -> set[StoredPath]:
    """Refuse a target that cannot be written, is an input or belongs to a run. Gives those that exist.

    Without `overwrite`, any that exists is refused too, and `advice` is a further way out. `inputs` is
    iterated only if a target exists, so it can be a generator that lists folders.
    """
    for target in targets:
        check_writable(target)
    existing = _existing(targets)
    if by_identity := {_identity(target): target for target in existing}:
        for file in inputs:
            if (key := _identity(file)) in by_identity:
                raise InputError(
                    f"this would overwrite {by_identity[key]}, which is an input. Choose another output."
                )
    for target in targets:
        if (run := _owning_run(target)) is not None:
            raise InputError(f"{target} is a file of the run {run}. Choose another output.")
    if existing and not overwrite:
        count = f" ({len(existing):,} of the outputs do)" if len(existing) > 1 else ""
        raise InputError(
            f"{existing[0]} already exists{count}. Choose another output, or add --overwrite.{advice}"
        )
    return set(existing)


def _existing(targets: Sequence[StoredPath]) -> list[StoredPath]:
    if all(target.local for target in targets):
        return [target for target in targets if _exists(target)]
    with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
        return [target for target, found in zip(targets, pool.map(_exists, targets), strict=True) if found]


def _exists(file: StoredPath) -> bool:
    """A link counts even if it leads nowhere."""
    return os.path.lexists(file.local) if file.local else file.is_file()


def _identity(file: StoredPath) -> Hashable:
    """A value that is equal for two names of the same file, as with links or a case-insensitive disk."""
    if (path := _on_this_machine(file)) is None:
        # Neither the options nor the credentials of a URI change which object it names.
        return unquote(re.sub(r"(?<=://)[^/]*@", "", file.uri.partition("?")[0]))
    try:
        status = path.stat()
    except OSError:  # reading or writing it says why
        return path
    return status.st_dev, status.st_ino


def _on_this_machine(file: StoredPath) -> Path | None:
    if file.root.lower().startswith("file://"):
        return Path(unquote(urlsplit(file.root).path), *file.parts)
    return file.local


def _owning_run(file: StoredPath) -> StoredPath | None:
    """The run that has written this file or may yet write it.

    Callbacks write in a trial's folder too, so all that exists there counts.
    """
    for folder, names in _folders_above(file):
        first, *rest = (name.lower() for name in names)
        in_trial = rest and TRIAL_ID.fullmatch(first) and (rest[0] in TRIAL_NAMES or _exists(file))
        if (in_trial or first in RUN_NAMES) and any(_is_record(folder / name) for name in RUN_MARKERS):
            return folder
    return None


def _folders_above(file: StoredPath) -> Iterator[tuple[StoredPath, Sequence[str]]]:
    """Each with the names that lead from it to the file, both as written and with links followed."""
    if (written := _on_this_machine(file)) is not None:
        for path in dict.fromkeys([written, Path(os.path.realpath(written))]):
            for depth, folder in enumerate(path.parents, 1):
                yield StoredPath(str(folder)), path.parts[-depth:]
        return
    address, mark, options = file.root.partition("?")
    scheme, _, place = address.rstrip("/").partition("://")
    names = [*place.split("/"), *file.parts]
    for depth in range(1, len(names)):
        yield StoredPath(f"{scheme}://{'/'.join(names[:-depth])}{mark}{options}"), names[-depth:]


def _is_record(file: StoredPath) -> bool:
    """Other programs write a `result.json` too, but not with the version of a raysr format."""
    try:
        content = json.loads(file.read()) if file.is_file() else None
    except (OSError, ValueError):  # a run has several such files, so one may be damaged
        return False
    return isinstance(content, dict) and isinstance(content.get("format"), int)
