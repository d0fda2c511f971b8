"""Files on a local disk or any pyarrow filesystem, written whole or not at all."""

import os
import re
import shutil
import string
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote

from raysr.errors import InputError, RunError
from raysr.redaction import redact
from raysr.storage.patience import QUICK, Patience
from raysr.system.heartbeat import beat, transferring

_OBJECT_STORES = ("s3", "gcs", "abfs")
_COPY_BYTES = 16 * 2**20
_COPY_SECONDS = 300
_GCS_RETRY_SECONDS = 15
PARTIAL_SUFFIX = ".partial"


def cache_root() -> Path:
    """Where this machine keeps what it can make or fetch again."""
    return Path(os.environ.get("RAYSR_CACHE") or "~/.cache/raysr").expanduser().absolute()


def partial_name() -> str:
    """A name for a file while it is being written."""
    return f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"


def is_partial(name: str) -> bool:
    """Whether `partial_name` gave this name. Other programs use the suffix too."""
    return re.fullmatch(r"\.[0-9a-f]{32}" + re.escape(PARTIAL_SUFFIX), name) is not None


class RemoteFile(NamedTuple):
    size: int
    modified: float


def with_retry_limit(uri: str) -> str:
    """For pyarrow, which would try each failing call to Google's storage again for 15 minutes."""
    if not uri.startswith(("gs://", "gcs://")) or "retry_limit_seconds=" in uri:
        return uri
    return f"{uri}{'&' if '?' in uri else '?'}retry_limit_seconds={_GCS_RETRY_SECONDS}"


def _open_filesystem(uri: str) -> tuple[Any, str]:
    """Each process has its own, since a forked one would share its parent's connections."""
    return _filesystem_in(os.getpid(), uri)


@cache
def _filesystem_in(_process: int, uri: str) -> tuple[Any, str]:
    from pyarrow import ArrowException, fs

    try:
        # pyarrow takes spaces and accents only in their escaped form.
        return fs.FileSystem.from_uri(quote(with_retry_limit(uri), safe=string.punctuation))
    except (ArrowException, OSError) as error:
        raise InputError(redact(f"cannot open {uri}: {error}")) from None


@dataclass(frozen=True)
class StoredPath:
    """A local or remote file or folder. `parts` are kept apart because a URI can end in `?options`."""

    root: str
    parts: tuple[str, ...] = ()

    def __truediv__(self, relative: str) -> "StoredPath":
        parts = tuple(relative.split("/"))
        if any(part in ("", ".", "..") or os.sep in part for part in parts):
            raise InputError(f"the path '{relative}' would lead out of {self}")
        return StoredPath(self.root, self.parts + parts)

    def __str__(self) -> str:
        return redact(self.uri) if self.local is None else str(self.local)

    @property
    def uri(self) -> str:
        """The full path or URI. It can hold credentials, so show `str(path)` instead."""
        if self.local is not None:
            return str(self.local)
        base, mark, options = self.root.partition("?")
        return "/".join((base.rstrip("/"), *self.parts)) + mark + options

    @property
    def name(self) -> str:
        if self.local is not None:
            return self.local.name
        return self.parts[-1] if self.parts else self.root.partition("?")[0].rstrip("/").rpartition("/")[2]

    @property
    def suffix(self) -> str:
        """The name's extension, in lower case."""
        return PurePosixPath(self.name).suffix.lower()

    @property
    def local(self) -> Path | None:
        """The path on this machine; None where the storage is remote."""
        return None if "://" in self.root else Path(self.root, *self.parts)

    def _remote(self) -> tuple[Any, str]:
        filesystem, root = _open_filesystem(self.root)
        return filesystem, "/".join((root.rstrip("/"), *self.parts))

    @contextmanager
    def _reading(self) -> Iterator[tuple[Any, str]]:
        try:
            yield self._remote()
        except FileNotFoundError:
            raise
        except OSError as error:
            advice = "Check the address, and this machine's storage keys."
            raise RunError(redact(f"cannot read {self}: {error}. {advice}")) from None

    def is_file(self) -> bool:
        if self.local is not None:
            return self.local.is_file()
        with self._reading() as (filesystem, path):
            return bool(filesystem.get_file_info(path).is_file)

    def names(self) -> list[str]:
        """What the folder holds, sorted; nothing if there is no such folder."""
        if self.local is not None:
            return sorted(entry.name for entry in self.local.iterdir()) if self.local.is_dir() else []
        from pyarrow.fs import FileSelector

        with self._reading() as (filesystem, path):
            return sorted(info.base_name for info in filesystem.get_file_info(FileSelector(path, True)))

    def walk(self) -> dict[str, RemoteFile]:
        """Every file below a remote folder, by its relative path. A file gives itself, under ""."""
        from pyarrow.fs import FileSelector

        with self._reading() as (filesystem, path):
            found = [filesystem.get_file_info(path)]
            if not found[0].is_file:
                found = filesystem.get_file_info(FileSelector(path, True, recursive=True))
        return {
            info.path[len(path) + 1 :]: RemoteFile(info.size, (info.mtime_ns or 0) / 1e9)
            for info in found
            if info.is_file
        }

    def modified(self) -> float:
        """When the file was last written, in seconds since 1970."""
        return self.local.stat().st_mtime if self.local is not None else self.walk()[""].modified

    def size(self) -> int:
        """The file's, in bytes."""
        return self.local.stat().st_size if self.local is not None else self.walk()[""].size

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """For reading, from any position."""
        if self.local is not None:
            with self.local.open("rb") as stream:
                yield stream
        else:
            with self._reading() as (filesystem, path), filesystem.open_input_file(path) as stream:
                yield stream

    def read(self) -> bytes:
        with self.open() as stream, nullcontext() if self.local else transferring():
            return stream.read()

    def read_range(self, start: int, size: int) -> bytes:
        """Fewer bytes where the file ends early. From an object store it is one request, after the first."""
        if self.local is not None:
            with self.local.open("rb") as stream:
                stream.seek(start)
                return stream.read(size)
        content = b""
        try:
            with self._reading(), transferring():
                file = _kept_open(self, os.getpid())
                content = file.read_at(size, start) if start < file.size() else b""
        finally:
            if len(content) < size:  # the file may have been replaced or deleted since it was opened
                _kept_open.cache_clear()
        return content

    def write(self, content: bytes, patience: Patience = QUICK) -> None:
        """Replace the file. A reader, or a crash, sees the old content or the new.

        It fails within seconds, unless it is given a `Patience()` to wait out an outage with.
        """
        patience.retry(f"write {self}", lambda: self._write_once(content))

    def _write_once(self, content: bytes) -> None:
        if self.local is not None:
            return _write_local(self.local, content)
        filesystem, path = self._remote()
        # An object store publishes an upload only when it is complete; other filesystems need a rename.
        atomic = filesystem.type_name in _OBJECT_STORES
        folder = path.rpartition("/")[0]
        target = path if atomic else f"{folder}/{partial_name()}"
        if not atomic:
            filesystem.create_dir(folder)
        with transferring(), filesystem.open_output_stream(target, compression=None) as stream:
            stream.write(content)
        if not atomic:
            filesystem.move(target, path)

    def delete(self) -> None:
        """Remove the file, if it is there."""
        if self.local is not None:
            self.local.unlink(missing_ok=True)
        elif self.is_file():
            filesystem, path = self._remote()
            filesystem.delete_file(path)

    def delete_folder(self) -> None:
        """Remove the folder and all in it, if it is there."""
        if self.local is None:
            for name in self.walk():
                (self / name).delete()
        elif self.local.is_dir():
            shutil.rmtree(self.local)

    def partial_files(self) -> list["StoredPath"]:
        """What writers that were killed have left anywhere in this folder."""
        if self.local is not None:
            files = self.local.rglob(f"*{PARTIAL_SUFFIX}")
            return [StoredPath(str(file)) for file in files if is_partial(file.name)]
        if self._remote()[0].type_name in _OBJECT_STORES:
            return []
        return [self / name for name in self.walk() if is_partial(name.rpartition("/")[2])]

    def copy_to(self, destination: Path) -> None:
        if self.local is not None:
            shutil.copyfile(self.local, destination)
            return
        with self._reading() as (filesystem, path):
            stream = filesystem.open_input_stream(path, compression=None)
        with stream, destination.open("wb") as file:
            while chunk := stream.read(_COPY_BYTES):
                file.write(chunk)
                beat()

    def other_bucket(self, bucket: str) -> "StoredPath":
        """A bucket of the same object store, reached with the same keys and options."""
        base, mark, options = self.root.partition("?")
        scheme, _, rest = base.partition("://")
        keys, at, _ = rest.partition("/")[0].rpartition("@")
        return StoredPath(f"{scheme}://{keys}{at}{bucket}{mark}{options}")

    def copy_within_storage(self, destination: "StoredPath") -> None:
        """Has S3 copy the file itself, which it does for up to 5 GB."""
        # The request goes to the destination's region.
        _patient_s3(destination.root).copy_file(self._remote()[1], destination._remote()[1])


@lru_cache(maxsize=512)
def _kept_open(file: StoredPath, _process: int) -> Any:
    filesystem, path = file._remote()
    return filesystem.open_input_file(path)


@cache
def _patient_s3(uri: str) -> Any:
    """A store may say nothing until it has made a copy, and pyarrow would give up after three seconds."""
    rebuild, (options,) = _open_filesystem(uri)[0].__reduce__()  # no URI can set this option
    return rebuild(options | {"request_timeout": _COPY_SECONDS})


def near(path: StoredPath) -> str:
    """The path to show: relative to the current folder if it lies inside it."""
    local, here = path.local, Path.cwd()
    return str(local.relative_to(here) if local and local.is_relative_to(here) else path)


@contextmanager
def replacing(path: Path, partial: Path | None = None) -> Iterator[Path]:
    """Gives a path to write to, whose file replaces `path` once the block has ended without an error.

    A caller that writes alone can name the `partial` file. What a kill leaves is then replaced next time.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial or path.with_name(partial_name())
    partial.unlink(missing_ok=True)
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())  # or a power cut could leave an empty file that counts as done
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)  # also after a rename, which keeps both links to the same file


def _write_local(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)
