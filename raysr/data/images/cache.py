"""The folder of decoded images that every worker and trial on a node shares."""

import hashlib
import logging
import math
import os
import shutil
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from raysr.data.images.codec import BadImageError
from raysr.data.images.pack import DamagedPackError, Decoded, Pack, write_pack
from raysr.errors import InputError, RunError
from raysr.process.cores import usable_cores
from raysr.storage.paths import cache_root

logger = logging.getLogger(__name__)

# Raise this when the file format changes, or the pixels that decoding or shrinking give.
VERSION = 1
DEFAULT_LIMIT_GB = 50

# One set may take this share of the free space. The rest is for its LR images and the validation sets.
_SHARE_OF_ROOM = 0.75
_MAX_THREADS = 16
_QUIET_WAIT_SECONDS = 10


class CacheEntry(NamedTuple):
    """One line of `raysr cache list`."""

    path: Path
    label: str
    """The images' location, and what was done to them."""
    images: int
    stored: int
    """How many of the images are held. The others are decoded on demand."""
    size: int
    """In bytes."""


def cache_folder() -> Path:
    return cache_root() / "images"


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


def list_cache() -> list[CacheEntry]:
    entries = []
    for path in cache_folder().glob("*.pack"):
        try:
            pack = Pack(path)
        except DamagedPackError:
            entries.append(CacheEntry(path, "(damaged)", 0, 0, path.stat().st_size))
        else:
            entries.append(CacheEntry(path, pack.about["label"], len(pack.records), pack.stored, pack.size))
    return sorted(entries, key=lambda entry: entry.label)


def clear_cache() -> int:
    """Delete every entry, and return the bytes freed. Runs in progress keep the ones they have open."""
    folder = cache_folder()
    if not folder.is_dir():
        return 0
    with _exclusive(folder):
        paths = [*folder.glob("*.pack"), *folder.glob("*.partial")]
        freed = sum(path.stat().st_size for path in paths)
        for path in paths:
            path.unlink()
    return freed


def open_pack(label: str, fingerprint: str, count: int, load: Callable[[int], np.ndarray]) -> Pack:
    """The entry called `label`, built from `load(0)` ... `load(count - 1)` unless it has `fingerprint`."""
    path = cache_folder() / f"{hashlib.sha256(os.fsencode(label)).hexdigest()[:32]}.pack"
    identity = {"version": VERSION, "label": label, "fingerprint": fingerprint}
    pack = _open_if_current(path, identity)
    if pack is None:
        with _exclusive(path.parent):
            # Whoever held the lock may have built the very same entry.
            pack = _open_if_current(path, identity) or _build(path, identity, count, load)
    if pack.bytes_left_out:
        logger.warning(
            f"The image cache lacks room for {pack.bytes_left_out / 1e9:.2g} GB of {label}. Those images are "
            f"decoded at each use, which is slow. Raise RAYSR_CACHE_GB (now {cache_limit() / 1e9:g}), empty "
            f"{path.parent}, or point RAYSR_CACHE at a larger disk."
        )
    return pack


def _open_if_current(path: Path, identity: dict[str, object]) -> Pack | None:
    try:
        pack = Pack(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError, DamagedPackError):
        return None  # the build that follows replaces it, or reports why it cannot
    if any(pack.about.get(key) != value for key, value in identity.items()):
        return None
    if pack.bytes_left_out:
        would_fit_now = _room(path) >= pack.size + pack.bytes_left_out * 1.01
        if would_fit_now or cache_limit() > pack.about["limit"]:
            return None
    return pack


def _room(path: Path) -> int:
    """The bytes that a new entry may take, once it has replaced the one at `path`."""
    sizes = {}
    for other in path.parent.glob("*.pack"):
        try:
            sizes[other] = other.stat().st_size
        except FileNotFoundError:  # another process is replacing it
            continue
    own = sizes.pop(path, 0)
    left = min(cache_limit() - sum(sizes.values()), shutil.disk_usage(path.parent).free + own)
    return int(max(left, 0) * _SHARE_OF_ROOM)


def _build(path: Path, identity: dict[str, object], count: int, load: Callable[[int], np.ndarray]) -> Pack:
    # Under the lock, a partial file can only be what a killed process left.
    for stale in [path, *path.parent.glob("*.partial")]:
        stale.unlink(missing_ok=True)
    partial = path.with_suffix(".partial")
    try:
        with closing(_decode_all(load, count)) as images:
            write_pack(partial, images, count, _room(path), identity | {"limit": cache_limit()})
        partial.replace(path)
    except OSError as error:
        raise RunError(
            f"could not decode {identity['label']} into {path.parent}: {error}. "
            "If that disk is at fault, point RAYSR_CACHE at another."
        ) from error
    finally:
        partial.unlink(missing_ok=True)
    return Pack(path)


def _decode_all(load: Callable[[int], np.ndarray], count: int) -> Generator[Decoded | str, None, None]:
    """Decodes in several threads and yields in order, with only a few images in memory at a time."""

    def decode(index: int) -> Decoded | str:
        try:
            return Decoded(load(index))
        except BadImageError as error:
            return error.reason

    threads = min(usable_cores(), _MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Decoded | str]] = deque()
        for index in range(count):
            pending.append(pool.submit(decode, index))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    """Locks the whole cache, so that two builds cannot both count on the same free space."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / "lock")
        try:
            lock.acquire(timeout=_QUIET_WAIT_SECONDS)
        except Timeout:
            logger.warning(f"Waiting for another process that is decoding images into {folder}.")
            lock.acquire()
    except OSError as error:
        raise InputError(
            f"cannot write the image cache {folder}: {error.strerror}. Set RAYSR_CACHE to a writable folder."
        ) from error
    try:
        yield
    finally:
        lock.release()
