"""Remote data as a local folder: each node fetches a prefix once, and after that only what has changed."""

import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from raysr.errors import InputError, RunError
from raysr.redaction import redact
from raysr.storage.paths import RemoteFile, StoredPath, cache_root
from raysr.storage.private_cache import make_private, prepare_cache
from raysr.system.long_tasks import holding_lock, with_progress

log = logging.getLogger(__name__)

_DOWNLOADS_AT_ONCE = 16
_MANIFEST = ".manifest.json"
_HOMES = "[0-9a-f]" * 16  # the cache may lie in a folder that has other things


def mirrors_folder() -> Path:
    return cache_root() / "remote"


def local_copy(location: str | os.PathLike[str]) -> str:
    """A local path as it is; for a remote one, the path of its copy, which is first brought up to date."""
    source = StoredPath(os.fspath(location))
    if source.local is not None:
        return source.root
    files = source.walk()
    if not files:
        raise InputError(f"there is nothing at {source}. Check the bucket and the prefix.")
    home = mirrors_folder() / hashlib.sha256(str(source).encode()).hexdigest()[:16]
    prepare_cache(mirrors_folder())
    try:
        home.mkdir(exist_ok=True)
        with holding_lock(home.with_suffix(".lock"), f"fetching {source}"):
            _update(source, files, home)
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
    manifests = (json.loads(file.read_text()) for file in mirrors_folder().glob(f"{_HOMES}/{_MANIFEST}"))
    return sorted((each["source"], each["bytes"]) for each in manifests)


def clear_mirrors() -> int:
    """Delete every copy, and give the bytes freed."""
    freed = sum(size for _, size in list_mirrors())
    for home in mirrors_folder().glob(f"{_HOMES}/"):
        with FileLock(home.with_suffix(".lock")):
            shutil.rmtree(home)
    return freed


def _update(source: StoredPath, files: dict[str, RemoteFile], home: Path) -> None:
    folder = home / source.name
    # Through StoredPath, which refuses a name that leads out of the folder.
    wanted = {Path(str(StoredPath(str(folder)) / name)) if name else folder: name for name in files}
    for stale in [path for path in folder.rglob("*") if path.is_file() and path not in wanted]:
        stale.unlink()
    missing = {path: name for path, name in wanted.items() if not _is_current(path, files[name])}
    if missing:
        size, free = sum(files[name].size for name in missing.values()), shutil.disk_usage(home).free
        if size > free:
            raise RunError(
                f"{source} needs {size / 1e9:.1f} GB in {home}, which has {free / 1e9:.1f} GB free. "
                "Point RAYSR_CACHE at a larger disk."
            )
        log.info("fetching %s file(s), %.1f MB, from %s", f"{len(missing):,}", size / 1e6, source)

        def fetch(path: Path) -> None:
            name = missing[path]
            path.parent.mkdir(parents=True, exist_ok=True)
            (source / name if name else source).copy_to(path)
            os.utime(path, (files[name].modified,) * 2)  # last, so that half a file is never current

        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            list(with_progress(pool.map(fetch, missing), f"Fetching {source}", len(missing)))
    about = {"source": str(source), "bytes": sum(file.size for file in files.values())}
    (StoredPath(str(home)) / _MANIFEST).write(json.dumps(about).encode())


def _is_current(path: Path, file: RemoteFile) -> bool:
    status = path.stat() if path.is_file() else None
    return status is not None and status.st_size == file.size and abs(status.st_mtime - file.modified) < 1e-3
