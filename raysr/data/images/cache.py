"""The folder of decoded images that every worker and trial on a node shares."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from raysr.data.images.codec import BadImageError
from raysr.data.images.pack import DamagedPackError, Decoded, Pack, to_planes, write_pack
from raysr.errors import InputError, RunError
from raysr.storage.cache_budget import (
    add,
    cache_limit,
    entries,
    hold,
    locks_folder,
    make_room,
    packs_folder,
    room,
)
from raysr.storage.private_cache import make_private, prepare_cache
from raysr.system.cores import usable_cores
from raysr.system.long_tasks import holding_lock, with_progress
from raysr.system.threads import in_threads

logger = logging.getLogger(__name__)

# Raise this when the file format changes, or the pixels that decoding or shrinking give.
VERSION = 1

# One set may take this share of the free space. The rest is for its LR images and the validation sets.
_SHARE_OF_ROOM = 0.75
_MAX_THREADS = 16
_WORTH_DECODING_AGAIN = 10**8  # bytes of further room
_BYTES_BETWEEN_LOOKS = 256 * 2**20  # other processes add to the cache meanwhile
_GROWTH = 1.25  # allowed for when judging whether a changed folder's entry fits beside its earlier one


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
    return packs_folder()


def _own_files(suffix: str) -> list[Path]:
    return [entry.path for entry in entries(cache_folder()) if entry.path.suffix == suffix]


def list_cache() -> list[CacheEntry]:
    found = []
    for path in _own_files(".pack"):
        try:
            pack = Pack(path)
        except FileNotFoundError:  # evicted meanwhile
            continue
        except DamagedPackError:
            found.append(CacheEntry(path, "(damaged)", 0, 0, path.stat().st_size))
        else:
            found.append(CacheEntry(path, pack.about["label"], len(pack.records), pack.stored, pack.size))
    return sorted(found, key=lambda entry: entry.label)


def clear_cache() -> int:
    """Delete every entry, and return the bytes freed. Runs in progress keep the ones they have open."""
    folder = cache_folder()
    if not folder.is_dir():
        return 0
    with _exclusive(folder):
        found = entries(folder)
        for entry in found:
            entry.path.unlink(missing_ok=True)
    return sum(entry.size for entry in found)


def open_pack(label: str, keys: Sequence[str], load: Callable[[int], np.ndarray]) -> Pack:
    """The entry called `label`, with an image for each key. A key must change whenever its image does.

    `load(row)` is called only for the keys that the entry does not have yet.
    """
    name = hashlib.sha256(os.fsencode(label)).hexdigest()[:32]
    fingerprint = hashlib.sha256(os.fsencode("\0".join(keys))).hexdigest()
    identity = {"version": VERSION, "label": label, "fingerprint": fingerprint}
    prepare_cache(cache_folder())
    pack = _open_if_current(_newest(name), identity)
    if pack is None:
        with _exclusive(cache_folder()):
            # Whoever held the lock may have built the very same entry.
            path = _newest(name)
            pack = _open_if_current(path, identity) or _build(path, identity, keys, load)
    locks = (cache_folder() / "lock", cache_folder() / "lock.busy", *locks_folder().glob("*.lock"))
    make_private(*_own_files(".pack"), *locks)
    if pack.bytes_left_out:
        logger.warning(
            f"The image cache lacks room for {pack.bytes_left_out / 1e9:.2g} GB of {label}. Those images are "
            f"decoded at each use, which is slow. Raise RAYSR_CACHE_GB (now {cache_limit() / 1e9:g}), point "
            "RAYSR_CACHE at a larger disk, or train on shards from `raysr data prepare --shards`."
        )
    return pack


def _generation(path: Path) -> int:
    return int(path.stem.partition("-")[2] or 0)


def _newest(name: str) -> Path:
    """An entry that is built again gets a new file, since Windows cannot replace one that is mapped."""
    folder = cache_folder()
    return max(folder.glob(f"{name}*.pack"), key=_generation, default=folder / f"{name}.pack")


def _delete_earlier(path: Path) -> None:
    for earlier in path.parent.glob(f"{path.stem.partition('-')[0]}*.pack"):
        if earlier != path:
            with suppress(
                PermissionError
            ):  # on Windows, while a run has it mapped; the next build tries again
                earlier.unlink(missing_ok=True)


def _open(path: Path) -> Pack | None:
    try:
        pack = Pack(hold(path))
    except (FileNotFoundError, NotADirectoryError, PermissionError, DamagedPackError):
        return None  # the build that follows replaces it, or reports why it cannot
    return pack if pack.about.get("version") == VERSION else None


def _open_if_current(path: Path, identity: dict[str, object]) -> Pack | None:
    pack = _open(path)
    return pack if pack and identity.items() <= pack.about.items() and not _can_grow(pack, path) else None


def _can_grow(pack: Pack, path: Path) -> bool:
    """Whether there is now room for images that the pack had to leave out."""
    if not pack.bytes_left_out:
        return False
    available = _room(path)
    fits = available >= pack.size + pack.bytes_left_out * 1.01
    much_more = available > 2 * pack.about.get("room", pack.size) + _WORTH_DECODING_AGAIN
    return fits or much_more or cache_limit() > pack.about["limit"]


def _room(path: Path) -> int:
    """The bytes that a new entry may take, once it has replaced the one at `path`."""
    return int(room(replacing=path) * _SHARE_OF_ROOM)


def _build(
    old_path: Path, identity: dict[str, object], keys: Sequence[str], load: Callable[[int], np.ndarray]
) -> Pack:
    # Under the lock, a partial file can only be what a killed process left.
    for stale in _own_files(".partial"):
        stale.unlink(missing_ok=True)
    earlier, available = _open(old_path), _room(old_path)
    about = identity | {"limit": cache_limit(), "room": available}
    rows = _reusable_rows(earlier, keys, old_path)
    path = old_path.with_stem(f"{old_path.stem.partition('-')[0]}-{_generation(old_path) + 1}")
    # The earlier pack stays until the new one is whole, unless the disk cannot hold both.
    spare = int(shutil.disk_usage(path.parent).free * _SHARE_OF_ROOM)
    if earlier is None or not rows or spare < min(available, earlier.size * _GROWTH):
        earlier, rows = None, {}
        _delete_earlier(path)
    else:
        available = min(available, spare)

    def write(file: BinaryIO) -> None:
        with _decode_all(load, [row for row in range(len(keys)) if row not in rows]) as decoded:
            images = (
                earlier.entry(rows[row]) if earlier and row in rows else next(decoded)
                for row in range(len(keys))
            )
            counted = with_progress(images, f"Caching {identity['label']}", len(keys))
            write_pack(file, _making_room(counted, file, available, old_path), keys, available, about)

    try:
        pack = Pack(add(path, 0, write))
    except OSError as error:
        raise RunError(
            f"could not decode {identity['label']} into {path.parent}: {error}. "
            "If that disk is at fault, point RAYSR_CACHE at another."
        ) from error
    earlier = None  # which unmaps it
    _delete_earlier(path)
    return pack


def _making_room(
    images: Iterable[Decoded | str], file: BinaryIO, most: int, replaced: Path
) -> Iterator[Decoded | str]:
    """Evicts as the file grows to `most` bytes, since its size is not known before all is decoded."""
    fitting = 0
    for image in images:
        size = 0 if isinstance(image, str) or image.planes is None else image.planes.nbytes
        if fitting < file.tell() + size <= most:
            file.flush()
            free = make_room(size, replaced)
            # A cache that stays too full is not searched again for every image.
            fitting = file.tell() + (
                min(free, _BYTES_BETWEEN_LOOKS) if free >= size else _BYTES_BETWEEN_LOOKS
            )
        yield image


def _reusable_rows(earlier: Pack | None, keys: Sequence[str], path: Path) -> dict[int, int]:
    """For each image that need not be decoded again, its new row and its row in the earlier pack."""
    if earlier is None:
        return {}
    rows = {new: old for new, old in enumerate(earlier.rows_of(keys)) if old is not None}
    if _can_grow(earlier, path):
        return {new: old for new, old in rows.items() if earlier.pixels(old) is not None}
    return rows


def _decode_all(
    load: Callable[[int], np.ndarray], rows: list[int]
) -> AbstractContextManager[Iterator[Decoded | str]]:
    """Decodes in several threads and yields in order, with only a few images in memory at a time."""

    def decode(index: int) -> Decoded | str:
        try:
            return to_planes(load(index))
        except BadImageError as error:
            return error.reason

    threads = min(usable_cores(), _MAX_THREADS)
    return in_threads(decode, rows, threads=threads, ahead=2 * threads)


@contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    """Locks the whole cache, so that two builds cannot both count on the same free space."""
    with ExitStack() as stack:
        try:
            stack.enter_context(holding_lock(folder / "lock", f"decoding images into {folder}"))
        except OSError as error:
            advice = "Set RAYSR_CACHE to a writable folder."
            raise InputError(f"cannot write the image cache {folder}: {error.strerror}. {advice}") from error
        yield
