"""Downloads a published archive, checks it, unpacks it, and only then moves its folders into place."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from raysr.data.download.http import OnProgress, download
from raysr.data.download.published import Archive
from raysr.data.download.unpacking import unpack
from raysr.errors import InputError, RunError

BeginStage = Callable[[str], OnProgress]
"""Begins a stage of the work, such as `downloading`."""

_LIMIT_WITHOUT_SIZE = 2 * 10**9
_CHUNK_BYTES = 2**22


def fetch(
    archive: Archive, destination: Path, stage: BeginStage, *, overwrite: bool = False
) -> dict[Path, bool]:
    """Returns each of the archive's folders, and whether it was written.

    One that is not empty is kept. With `overwrite`, the archive's files replace those of their names in it.
    """
    home = destination / archive.home
    places = {folder: home / folder for folder in archive.folders}
    try:
        if not overwrite and not _missing(places):  # also on a read-only disk
            return dict.fromkeys(places.values(), False)
        home.mkdir(parents=True, exist_ok=True)
        lock = FileLock(destination / ".fetch.lock")
        lock.acquire(timeout=0)
    except Timeout:
        raise RunError(
            f"another `raysr data fetch` is writing to {destination}. Wait for it to end."
        ) from None
    except OSError as error:
        raise InputError(f"cannot use {error.filename}: {error.strerror}. Choose another --to.") from error
    try:
        # Whoever held the lock may have fetched them.
        missing = places if overwrite else _missing(places)
        if missing:
            _install(archive, missing, destination, stage)
    except OSError as error:
        raise RunError(
            f"could not write {archive.name} into {destination}: {error}. "
            "Free some space or mend that, then run the same command again."
        ) from error
    finally:
        lock.release()
    return {place: folder in missing for folder, place in places.items()}


def _missing(places: dict[str, Path]) -> dict[str, Path]:
    return {
        folder: place for folder, place in places.items() if not (place.exists() and any(place.iterdir()))
    }


def _install(archive: Archive, places: dict[str, Path], destination: Path, stage: BeginStage) -> None:
    by_hand, partial = destination / archive.name, destination / f"{archive.name}.partial"
    if by_hand.exists():
        file = by_hand
        if mismatch := _mismatch(file, archive, stage):
            raise InputError(
                f"{file} is not the published file: {mismatch}. Remove it to have it downloaded."
            )
    else:
        file = partial
        _check_room(archive, partial)
        try:
            download(
                archive.url, file, limit=archive.size or _LIMIT_WITHOUT_SIZE, advance=stage("downloading")
            )
        except RunError as error:
            raise RunError(f"{error} A copy from elsewhere is used if you save it as {by_hand}.") from error
        if mismatch := _mismatch(file, archive, stage):
            file.unlink()
            raise RunError(
                f"what {archive.url} sent is not the published file, and was deleted: {mismatch}. Run the "
                "command again. If this repeats the file has changed, so download and unpack it yourself."
            )

    # Hidden, and on the same disk, so that a folder appears whole or not at all.
    staging = destination / archive.home / ".unpacking"
    try:
        if staging.exists():  # left by a killed process
            shutil.rmtree(staging)
        unpack(file, list(places), staging, stage("unpacking"))
        for folder, place in places.items():
            _move_into(staging / folder, place)
    finally:
        if staging.exists():
            shutil.rmtree(staging)
    partial.unlink(missing_ok=True)


def _move_into(source: Path, place: Path) -> None:
    """Files in `place` that the archive does not have stay."""
    if source.is_dir() and place.is_dir() and any(place.iterdir()):
        for entry in list(source.iterdir()):
            _move_into(entry, place / entry.name)
    else:
        place.parent.mkdir(parents=True, exist_ok=True)
        source.replace(place)


def _check_room(archive: Archive, partial: Path) -> None:
    """The disk must hold the archive and its content, which is about as large."""
    needed = 2 * (archive.size or 0) - (partial.stat().st_size if partial.exists() else 0)
    free = shutil.disk_usage(partial.parent).free
    if needed > free:
        raise RunError(
            f"{archive.name} needs {needed / 1e9:.1f} GB in {partial.parent}, which has {free / 1e9:.1f} GB "
            "free. Make room, or choose another --to."
        )


def _mismatch(file: Path, archive: Archive, stage: BeginStage) -> str | None:
    algorithm, _, expected = archive.checksum.partition(":")
    digest = hashlib.new(algorithm, usedforsecurity=False)
    advance, size = stage("checking"), file.stat().st_size
    with file.open("rb") as content:
        while chunk := content.read(_CHUNK_BYTES):
            digest.update(chunk)
            advance(content.tell(), size)
    found = digest.hexdigest()
    return None if found == expected else f"its {algorithm} is {found}, not {expected}"
