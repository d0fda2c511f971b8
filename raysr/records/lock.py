"""The lock that lets only one command at a time use a run folder."""

import logging
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import filelock

from raysr.errors import InputError, RunError
from raysr.records.folder import LEASE_FILE, LOCK_FILE
from raysr.storage.paths import StoredPath

log = logging.getLogger(__name__)

RENEW_SECONDS = 4.0
_RENEWALS_MISSED = 5
_LOCK_WAIT_SECONDS = 0.25  # `is_locked` holds a free lock for an instant
_CLOCK_SKEW_SECONDS = 40
_OURS: set[str] = set()


@contextmanager
def locked(folder: StoredPath, on_lost: Callable[[], object]) -> Iterator[None]:
    """A killed command never blocks the next. `on_lost` is called if another takes a remote folder over."""

    def lose() -> None:
        _OURS.discard(str(folder))
        on_lost()

    with _lock(folder, lose):
        _delete_partial_files(folder)
        _OURS.add(str(folder))
        try:
            yield
        finally:
            _OURS.discard(str(folder))
        _delete_partial_files(folder)  # of workers that were killed meanwhile


def is_held_here(folder: StoredPath) -> bool:
    """Whether this process holds the folder."""
    return str(folder) in _OURS


def _delete_partial_files(folder: StoredPath) -> None:
    try:
        for file in folder.partial_files():
            file.delete()
    except (OSError, RunError) as error:
        log.warning("could not delete the half-written files in %s: %s", folder, error)


def _lock(folder: StoredPath, on_lost: Callable[[], object]) -> AbstractContextManager[object]:
    if folder.local is None:
        return _leased(folder, on_lost)
    try:
        folder.local.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(folder.local / LOCK_FILE).acquire(_LOCK_WAIT_SECONDS)
    except filelock.Timeout:
        raise _in_use(folder) from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}", key="output") from None


def is_locked(folder: StoredPath) -> bool:
    """Whether a command holds the folder. Where that cannot be found out, it is assumed to."""
    if folder.local is None:
        lease = (folder / LEASE_FILE).walk().get("")
        oldest = time.time() - _RENEWALS_MISSED * RENEW_SECONDS - _CLOCK_SKEW_SECONDS
        return lease is not None and lease.modified > oldest
    try:
        with filelock.FileLock(folder.local / LOCK_FILE).acquire(_LOCK_WAIT_SECONDS):
            return False
    except filelock.Timeout:
        return True
    except OSError:  # the disk is read-only, or the folder is another user's
        return _is_held(folder.local / LOCK_FILE)


def _is_held(file: Path) -> bool:
    """Try the lock without writing, which `filelock` cannot."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        with file.open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    return False


def _in_use(folder: StoredPath) -> InputError:
    return InputError(f"{folder} is in use by another command. Wait for it, or use a new `name`.")


def _read(file: StoredPath) -> bytes | None:
    try:
        return file.read()
    except FileNotFoundError:
        return None


@contextmanager
def _leased(folder: StoredPath, on_lost: Callable[[], object]) -> Iterator[None]:
    """An object store has no locks, so the holder keeps rewriting a file. No clocks need to agree."""
    file, owner = folder / LEASE_FILE, uuid.uuid4().hex.encode()

    def is_ours() -> bool:
        return (_read(file) or owner).startswith(owner)

    try:
        _wait_until_abandoned(file, folder)
        file.write(owner)
    except RunError as error:
        raise InputError(f"cannot write to {folder}: {error.__cause__ or error}", key="output") from None
    time.sleep(RENEW_SECONDS / 4)  # of two that began together, the later writer wins
    if not is_ours():
        raise _in_use(folder)
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(RENEW_SECONDS):
            try:
                if not is_ours():
                    log.warning("another command has taken over %s, so this one stops", folder)
                    on_lost()
                    return
                file.write(owner + uuid.uuid4().hex.encode())
            except RunError as error:
                log.warning("could not renew the claim on %s: %s", folder, error.__cause__ or error)

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        ended.set()
        renewer.join()
        with suppress(RunError, OSError):  # a lease that is left only costs the next command a wait
            if is_ours():
                file.delete()


def _wait_until_abandoned(file: StoredPath, folder: StoredPath) -> None:
    if (first := _read(file)) is None:
        return
    patience = _RENEWALS_MISSED * RENEW_SECONDS
    log.info("waiting up to %g s to see whether the last command in %s still runs", patience, folder)
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 8)
        if (now := _read(file)) is None:
            return
        if now != first:
            raise _in_use(folder)
