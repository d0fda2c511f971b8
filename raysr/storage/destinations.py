"""The files that a command writes: checked before the work, and complete or absent after it."""

import os
import tempfile
import uuid
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from raysr.errors import InputError, RunError
from raysr.storage.paths import PARTIAL_SUFFIX, StoredPath


def identity(file: StoredPath) -> Hashable:
    """A value that is equal for two names of the same file, as with links or a case-insensitive disk."""
    if file.local is None or not file.local.exists():
        return str(file)
    status = file.local.stat()
    return status.st_dev, status.st_ino


def check_writable(target: StoredPath, *, folder: bool = False, suffixes: Collection[str] = ()) -> None:
    """Refuse an output file, or a `folder`, before the work that would be lost. Nothing is left behind.

    A file must end in one of `suffixes`, if there are any. On remote storage only a folder can be tried.
    """
    if suffixes and target.suffix not in suffixes:
        raise InputError(f"cannot write to {target}: the name must end in {' or '.join(suffixes)}")
    if target.local is not None:
        if target.local.is_dir() and not folder:
            raise InputError(f"cannot write to {target}: it is a folder. Name a file.")
        places = (target.local, *target.local.parents) if folder else target.local.parents
        existing = next(place for place in places if place.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise InputError(f"cannot write to {target}: {existing} is not a writable folder")
    elif folder:
        probe = StoredPath(target.root) / f".raysr-check-{uuid.uuid4().hex}"
        try:
            probe.write(b"")
            probe.delete()
        except (InputError, RunError) as error:
            raise InputError(f"cannot write to {target}: {error.__cause__ or error}") from None


@contextmanager
def writing(file: StoredPath) -> Iterator[BinaryIO]:
    """A stream whose content replaces the file only once the block has ended without an error."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = file.local.parent if file.local else Path(scratch)
        partial = folder / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as stream:
                yield stream
            if file.local:
                partial.replace(file.local)
            else:
                file.write(partial.read_bytes())
        except OSError as error:
            raise RunError(f"could not write {file}: {error.strerror or error}") from error
        finally:
            partial.unlink(missing_ok=True)
