"""The files that a command writes: checked before the work, and complete or absent after it."""

import os
import tempfile
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from raysr.errors import InputError, RunError
from raysr.storage.paths import PARTIAL_SUFFIX, StoredPath, replacing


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
def sweeping_partials(files: Iterable[StoredPath]) -> Iterator[str]:
    """Gives a name for other processes to write the files under, and deletes what killed ones have left."""
    writer = uuid.uuid4().hex[:16]
    try:
        yield writer
    finally:
        for folder in {file.local.parent for file in files if file.local}:
            for partial in folder.glob(f".{writer}*{PARTIAL_SUFFIX}"):
                partial.unlink(missing_ok=True)


@contextmanager
def writing(file: StoredPath, writer: str = "") -> Iterator[BinaryIO]:
    """A stream whose content replaces the file only once the block has ended without an error.

    `writer` is a name from `sweeping_partials`.
    """
    name = f".{(writer + uuid.uuid4().hex)[:32]}{PARTIAL_SUFFIX}"
    try:
        with tempfile.TemporaryDirectory() as scratch:
            path = file.local or Path(scratch, "upload")
            with replacing(path, path.with_name(name)) as partial, partial.open("wb") as stream:
                yield stream
            if file.local is None:
                file.write(path.read_bytes())
    except OSError as error:
        raise RunError(f"could not write {file}: {error.strerror or error}") from error
