"""Remote data as a local folder: each node fetches a prefix once, and after that only what has changed."""

import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from raysr.errors import InputError, RunError
from raysr.redaction import redact
from raysr.storage.cache_budget import entries, grow_mirror, hold_mirror, mirrors_folder, read_manifest
from raysr.storage.paths import RemoteFile, StoredPath
from raysr.storage.private_cache import make_private
from raysr.system.long_tasks import holding_lock, with_progress

log = logging.getLogger(__name__)

Wanted = Callable[[str], bool]
"""Chooses among a folder's files by their relative paths."""

_DOWNLOADS_AT_ONCE = 16

# A path that was handed out can be read at any time, so its copy is held until the process ends.
_held: dict[Path, BinaryIO] = {}


def local_copy(location: str | os.PathLike[str], only: Wanted | None = None) -> str:
    """A local path as it is; for a remote one, the path of its copy, which is first brought up to date.

    With `only`, a folder's other files are not fetched, and may be missing or out of date.
    """
    source = StoredPath(os.fspath(location))
    if source.local is not None:
        return source.root
    files = source.walk()
    if not files:
        raise InputError(f"there is nothing at {source}. Check the bucket and the prefix.")
    home = mirrors_folder() / hashlib.sha256(str(source).encode()).hexdigest()[:16]
    try:
        earlier, _held[home] = _held.get(home), hold_mirror(home)
        if earlier:
            earlier.close()
        with holding_lock(home.with_suffix(".lock"), f"fetching {source}"):
            _update(source, files, home, only)
            make_private(*mirrors_folder().glob(f"{home.name}*"), *home.rglob("*"))
    except OSError as error:
        raise RunError(redact(f"could not fetch {source} into {home}: {error}")) from error
    return str(home / source.name)


@contextmanager
def fetched(file: StoredPath) -> Iterator[Path]:
    """A local file as it is. A remote one that is needed only once is copied for the block."""
    if file.local is not None:
        yield file.local
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, file.name)
        try:
            file.copy_to(copy)
        except OSError as error:
            raise RunError(redact(f"could not fetch {file} into {scratch}: {error}")) from error
        yield copy


def list_mirrors() -> list[tuple[str, int]]:
    """Each copy's source and bytes."""
    copies = entries(mirrors_folder())
    return sorted((read_manifest(each.path).get("source", "(unfinished)"), each.size) for each in copies)


def clear_mirrors() -> int:
    """Delete every copy, and give the bytes freed."""
    copies = entries(mirrors_folder())
    for copy in copies:
        with FileLock(copy.path.with_suffix(".lock")):
            shutil.rmtree(copy.path)
    return sum(copy.size for copy in copies)


def _update(source: StoredPath, files: dict[str, RemoteFile], home: Path, only: Wanted | None) -> None:
    folder = home / source.name
    present = [path for path in folder.rglob("*") if path.is_file()]
    unwanted_bytes = 0
    for path in present:
        name = path.relative_to(folder).as_posix()
        if name not in files:
            path.unlink()
        elif only and not only(name):
            unwanted_bytes += path.stat().st_size
    if "" in files:
        wanted = {folder: ""}
    else:
        folder.mkdir(exist_ok=True)
        # Through StoredPath, which refuses a name that leads out of the folder.
        wanted = {Path(str(StoredPath(str(folder)) / name)): name for name in filter(only, files)}
    missing = {path: name for path, name in wanted.items() if not _is_current(path, files[name])}
    size = sum(files[name].size for name in missing.values())
    whole = unwanted_bytes + sum(files[name].size for name in wanted.values())
    # Nothing is evicted for a copy that could not fit even then.
    others = sum(each.size for each in entries() if each.path != home) if missing else 0
    _check_disk(source, home, size, evictable=others)
    grow_mirror(home, str(source), whole, size)
    if missing:
        _check_disk(source, home, size)
        log.info("fetching %s file(s), %.1f MB, from %s", f"{len(missing):,}", size / 1e6, source)

        def fetch(path: Path) -> None:
            name = missing[path]
            path.parent.mkdir(parents=True, exist_ok=True)
            (source / name if name else source).copy_to(path)
            os.utime(path, (files[name].modified,) * 2)  # last, so that half a file is never current

        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            list(with_progress(pool.map(fetch, missing), f"Fetching {source}", len(missing)))


def _check_disk(source: StoredPath, home: Path, size: int, evictable: int = 0) -> None:
    free = shutil.disk_usage(home).free
    if size > free + evictable:
        raise RunError(
            f"{source} needs {size / 1e9:.1f} GB in {home}, which has {free / 1e9:.1f} GB free. "
            "Point RAYSR_CACHE at a larger disk."
        )


def _is_current(path: Path, file: RemoteFile) -> bool:
    status = path.stat() if path.is_file() else None
    return status is not None and status.st_size == file.size and abs(status.st_mtime - file.modified) < 1e-3
