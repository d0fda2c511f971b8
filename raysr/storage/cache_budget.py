"""One limit, RAYSR_CACHE_GB, over a node's decoded images, copies of remote files and shards.

What was least recently used is evicted to make room. A process holds an entry by keeping its file open under
a shared lock. A held entry is never evicted, and a process that is killed holds nothing.

A copy does not count while it is held. It has to be whole whatever the limit, and would leave no room to
decode its own images.
"""

import errno
import json
import math
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from filelock import FileLock

from raysr.errors import InputError
from raysr.storage.paths import PARTIAL_SUFFIX, cache_root
from raysr.storage.private_cache import prepare_cache

if sys.platform != "win32":  # where a file that is open cannot be deleted anyway
    import fcntl

DEFAULT_LIMIT_GB = 50
MANIFEST = ".manifest.json"
"""In the folder of a remote copy. It has the copy's `source` and `bytes`, and is the file that is held."""

_SPARE_DISK_BYTES = 10**9  # checkpoints are often on the same disk
_SHARE_BETWEEN_COUNTS = 0.02
_SECONDS_BETWEEN_TRIES = 0.005
# RAYSR_CACHE may name a folder that has the user's files too, so only these names are raysr's.
_PACK = re.compile(r"[0-9a-f]{32}(-\d+)?\.(pack|partial)")
_SHARD = re.compile(r"[0-9a-f]{32}(-\d+)?\..+")
_MIRROR = re.compile(r"[0-9a-f]{16}")


class Entry(NamedTuple):
    """A file of the cache, or the folder of a remote copy."""

    path: Path
    size: int
    used: int
    """When it was last used, in nanoseconds since 1970."""


def packs_folder() -> Path:
    return cache_root() / "images"


def mirrors_folder() -> Path:
    return cache_root() / "remote"


def shards_folder() -> Path:
    """Its files are named by 32 hexadecimal digits and a suffix."""
    return cache_root() / "shards"


def locks_folder() -> Path:
    return cache_root() / "locks"


def cache_limit() -> int:
    """RAYSR_CACHE_GB, in bytes."""
    text = os.environ.get("RAYSR_CACHE_GB") or str(DEFAULT_LIMIT_GB)
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = math.nan
    if not 0 <= gigabytes < math.inf:
        raise InputError(f"RAYSR_CACHE_GB is '{text}'. Set it to a number of gigabytes, such as 20.")
    return round(gigabytes * 1e9)


def entries(*folders: Path) -> list[Entry]:
    """What these folders of the cache hold, or else all of them. The least recently used comes first."""
    names = {packs_folder(): _PACK, mirrors_folder(): _MIRROR, shards_folder(): _SHARD}
    found = []
    for folder in folders or names:
        for path in folder.glob("*"):
            if names[folder].fullmatch(path.name):
                with suppress(FileNotFoundError):  # another process has just removed it
                    found.append(_entry(path))
    return sorted(found, key=lambda entry: entry.used)


def _entry(path: Path) -> Entry:
    status = path.stat()
    if not path.is_dir():
        return Entry(path, status.st_size, status.st_mtime_ns)
    if manifest := read_manifest(path):
        return Entry(path, manifest["bytes"], (path / MANIFEST).stat().st_mtime_ns)
    return Entry(path, sum(file.stat().st_size for file in path.rglob("*") if file.is_file()), 0)


def read_manifest(home: Path) -> dict[str, Any]:
    """Empty for what a killed process has left."""
    try:
        return dict(json.loads((home / MANIFEST).read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def hold(path: Path) -> BinaryIO:
    """Opens a file of the cache, which is not evicted until this and every `mmap` of it are closed.

    Raises `FileNotFoundError` if it has been evicted.
    """
    file = path.open("rb")
    if sys.platform != "win32":
        with suppress(OSError):  # on a disk without locks, `_claiming` fails too, and so nothing is evicted
            fcntl.flock(file, fcntl.LOCK_SH)
    try:
        if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
            raise FileNotFoundError(path)
    except OSError:  # it was evicted between the opening and the lock
        file.close()
        raise
    _mark_used(path)
    return file


def fetch_and_hold(path: Path, fetch: Callable[[], bytes]) -> BinaryIO | bytes:
    """Holds the file. If it is missing, one process of the node adds it, and the others wait.

    If what is held, or a full disk, leaves no room for it, its content is given in its place.
    """
    with suppress(FileNotFoundError):
        return hold(path)
    with _locked(path.name[:2]):  # 256 locks serve any number of files, and never need deleting
        with suppress(FileNotFoundError):
            return hold(path)
        content = fetch()
        try:
            return add(path, len(content), lambda file: file.write(content), may_exceed=False)
        except OSError as error:
            # A quota does not show in the disk's free space, so only the write meets it.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            return content


def add(path: Path, size: int, write: Callable[[BinaryIO], object], *, may_exceed: bool = True) -> BinaryIO:
    """Makes room for about `size` bytes, has the file written, and holds it. It is whole or absent.

    The limit is exceeded if what is held leaves no room, so whoever has a choice asks `room` first.
    """
    partial = path.with_suffix(PARTIAL_SUFFIX)
    prepare_cache(path.parent)
    try:
        with _locked():
            partial.unlink(missing_ok=True)
            if size and not _take(size) and not may_exceed:
                raise OSError(errno.ENOSPC, "the cache has no room", str(path))
            partial.touch(mode=0o600)
            os.truncate(partial, size)  # so that other processes count it at once
            reserved = hold(partial)
        with reserved, partial.open("r+b") as file:
            write(file)
            file.truncate()
            os.fsync(file.fileno())  # or a power cut could leave an empty file that counts as whole
            with _locked():  # Windows cannot rename a file that is open
                file.close()
                reserved.close()
                partial.replace(path)
                return hold(path)
    finally:
        partial.unlink(missing_ok=True)


def hold_mirror(home: Path) -> BinaryIO:
    """Holds the folder of a remote copy, which is made if it is missing."""
    prepare_cache(home.parent)
    with _locked():
        home.mkdir(exist_ok=True)
        (home / MANIFEST).touch(mode=0o600)
        return hold(home / MANIFEST)


def grow_mirror(home: Path, source: str, size: int, missing: int) -> None:
    """Records the size of a held copy, and makes room for the bytes of it that are `missing`."""
    with _locked():
        # In place, since it is the file that is held.
        (home / MANIFEST).write_text(json.dumps({"source": source, "bytes": size - missing}))
        if missing:
            _evict_for(missing)
            (home / MANIFEST).write_text(json.dumps({"source": source, "bytes": size}))


def room(replacing: Path | None = None) -> int:
    """The bytes that can be added by evicting all that is not held, and the entry `replacing`.

    It opens every entry, so it is for planning, and not for each small file.
    """
    with _locked():
        found = entries()
        held = [each for each in found if each.path != replacing and _is_held(each.path)]
        counted = _counted_bytes(held)
    freed = sum(each.size for each in found) - sum(each.size for each in held)
    return max(min(cache_limit() - counted, shutil.disk_usage(cache_root()).free + freed), 0)


def make_room(size: int, replacing: Path | None = None) -> int:
    """Evicts until `size` more bytes fit, as far as it can, and gives the bytes that fit."""
    with _locked():
        return _evict_for(size, replacing)


def clear_shards() -> int:
    """Deletes the shards that no process holds, and gives the bytes freed."""
    if not shards_folder().is_dir():
        return 0
    with _locked():
        return sum(each.size for each in entries(shards_folder()) if _evict(each.path))


def _take(size: int) -> bool:
    """Makes room, and a little more. That is noted, so that not every small file has all others counted."""
    limit = cache_limit()
    noted_limit, _, noted = (_ledger().read_text() if _ledger().exists() else "").partition(" ")
    free = int(noted) if noted_limit == str(limit) and noted.isdecimal() else 0
    if free < size:
        wanted = size + int(limit * _SHARE_BETWEEN_COUNTS)
        free = min(_evict_for(wanted), wanted)
    _ledger().touch(mode=0o600)
    _ledger().write_text(f"{limit} {max(free - size, 0)}")
    return free >= size


def _ledger() -> Path:
    return locks_folder() / "free"


def _evict_for(size: int, replacing: Path | None = None) -> int:
    _ledger().unlink(missing_ok=True)  # the caller is about to take room that may be noted there
    found = [each for each in entries() if each.path != replacing]
    on_disk = shutil.disk_usage(cache_root()).free - _SPARE_DISK_BYTES
    free = min(cache_limit() - _counted_bytes(found), on_disk)
    for entry in found:
        if free >= size:
            break
        if _evict(entry.path):
            free += entry.size
    return free


def _counted_bytes(found: list[Entry]) -> int:
    return sum(each.size for each in found if not (each.path.is_dir() and _is_held(each.path)))


def _evict(path: Path) -> bool:
    """Deletes an entry, unless it is held."""
    file = _held_file(path)
    try:
        with _claiming(file):
            file.unlink(missing_ok=True)
    except OSError:
        _mark_used(file)  # a run of days has opened it only once
        return False
    if path.is_dir():
        shutil.rmtree(path)
    return True


def _is_held(path: Path) -> bool:
    try:
        with _claiming(_held_file(path)):
            return False
    except OSError:
        return True


def _held_file(path: Path) -> Path:
    return path / MANIFEST if path.is_dir() else path


@contextmanager
def _claiming(path: Path) -> Iterator[None]:
    """Nobody can begin to hold the file during the block. Raises `OSError` if somebody holds it."""
    if sys.platform == "win32" or not path.exists():
        yield
        return
    with path.open("r+b") as file:  # NFS gives an exclusive lock only to a writer
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing would leave it to a process that was forked meanwhile


def _mark_used(path: Path) -> None:
    with suppress(OSError):  # a cache can be read where it cannot be written
        os.utime(path)


def _locked(name: str = "budget") -> AbstractContextManager[object]:
    """Without a name, the lock under which room is counted and taken."""
    folder = locks_folder()
    prepare_cache(folder)
    return FileLock(folder / f"{name}.lock", mode=0o600).acquire(poll_interval=_SECONDS_BETWEEN_TRIES)
