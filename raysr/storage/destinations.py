"""The files that a command writes: checked before the work, and complete or absent after it."""

import json
import os
import re
import tempfile
import uuid
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote, urlsplit

from raysr.errors import InputError, RunError
from raysr.storage.paths import StoredPath, replacing

_LOOKUPS_AT_ONCE = 16
_RUN_MARKERS = ("result.json", "settings.json", "stages.json")
# The names that a run writes in its folder, and in a trial's. Any others are free for the user.
_OF_A_RUN = (
    *_RUN_MARKERS,
    *("stage.json", "experiment.yml", "report.html", "trials.csv", "best.yml"),
    *("fingerprints", "logs", ".lock", ".lease"),
)
_OF_A_TRIAL = (
    *("best.safetensors", "last.safetensors", "checkpoints", "weights", "discriminators", "pictures"),
    *("validation", "history", "profile", "started.json", "layout.json", "error.txt"),
)
_TRIAL = re.compile(r"t\d{3,}")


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
        in_trial = rest and _TRIAL.fullmatch(first) and (rest[0] in _OF_A_TRIAL or _exists(file))
        if (in_trial or first in _OF_A_RUN) and any(_is_record(folder / name) for name in _RUN_MARKERS):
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


def check_writable(target: StoredPath, *, folder: bool = False, suffixes: Collection[str] = ()) -> None:
    """Refuse an output file, or a `folder`, before the work that would be lost. Nothing is left behind.

    A file must end in one of `suffixes`, if there are any. On remote storage only a folder can be tried.
    """
    if suffixes and target.suffix not in suffixes:
        raise InputError(f"cannot write to {target}: the name must end in {' or '.join(suffixes)}")
    if target.local is not None:
        try:
            _check_local(target.local, folder)
        except OSError as error:
            raise InputError(f"cannot write to {target}: {error.strerror}") from None
    elif folder:
        probe = StoredPath(target.root) / f".raysr-check-{uuid.uuid4().hex}"
        try:
            probe.write(b"")
            probe.delete()
        except (InputError, RunError) as error:
            raise InputError(f"cannot write to {target}: {error.__cause__ or error}") from None


def _check_local(target: Path, folder: bool) -> None:
    if not folder and target.exists() and not target.is_file():
        kind = "a folder" if target.is_dir() else "a device or a pipe"
        raise InputError(f"cannot write to {target}: it is {kind}. Name a file.")
    places = (target, *target.parents) if folder else target.parents
    existing = next(place for place in places if place.exists() or place.is_symlink())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"cannot write to {target}: {existing} is not a writable folder")


@contextmanager
def writing(file: StoredPath) -> Iterator[BinaryIO]:
    """A stream whose content replaces the file only once the block has ended without an error."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            path = file.local or Path(scratch, "upload")
            with replacing(path) as partial, partial.open("wb") as stream:
                yield stream
            if file.local is None:
                file.write(path.read_bytes())
    except OSError as error:
        raise RunError(f"could not write {file}: {error.strerror or error}") from error
