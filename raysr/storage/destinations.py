"""The files that a command writes: checked before the work, and complete or absent after it."""

import os
import tempfile
import uuid
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from raysr.errors import InputError, RunError
from raysr.storage.paths import PARTIAL_SUFFIX, StoredPath


def identity(file: StoredPath) -> Hashable:
    """Equal for two names of one file, whether through links or letter case."""
    if file.local is None or not file.local.exists():
        return str(file)
    status = file.local.stat()
    return status.st_dev, status.st_ino


def check_writable(file: StoredPath) -> None:
    if file.local is None:
        return
    if file.local.is_dir():
        raise InputError(f"cannot write {file}: a folder has that name")
    existing = next(folder for folder in file.local.parents if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"cannot write {file}: {existing} is not a writable folder")


@contextmanager
def writing(file: StoredPath) -> Iterator[BinaryIO]:
    """As `StoredPath.write`, for content that comes bit by bit."""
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
