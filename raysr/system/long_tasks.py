"""Keeps long work, such as decoding a folder of images, from looking like a hang."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from raysr.system.heartbeat import ThreadWatch, beat

log = logging.getLogger(__name__)

FIRST_NOTE_SECONDS = 3.0
SECONDS_BETWEEN_NOTES = 15.0
SIGN_SECONDS = 1.0

T = TypeVar("T")


def with_progress(items: Iterable[T], task: str, total: int | None = None) -> Iterator[T]:
    """Yields the items, tells the stall watchdog of each, and logs the count now and then."""
    due = time.monotonic() + FIRST_NOTE_SECONDS
    for done, item in enumerate(items, 1):
        beat()
        if time.monotonic() >= due:
            due = time.monotonic() + SECONDS_BETWEEN_NOTES
            log.info(f"{task}: {done:,} {f'of {total:,}' if total else 'so far'}")
        yield item


@contextmanager
def holding_lock(file: Path, task: str) -> Iterator[None]:
    """Holds a lock for a long task. Waiting for it counts as progress while its holder makes some."""
    lock, sign = FileLock(file), file.with_suffix(".busy")
    seen = _modified(sign)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=FIRST_NOTE_SECONDS)
        except Timeout:
            log.info(f"Waiting for another process that is {task}.")
            if seen != (seen := _modified(sign)):
                beat()
    watch, ended = ThreadWatch(), threading.Event()

    def show_progress() -> None:
        while not ended.wait(SIGN_SECONDS):
            if watch.look().moved:
                with suppress(OSError):  # a full disk is reported by the task itself
                    sign.touch()

    threading.Thread(target=show_progress, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        lock.release()


def _modified(file: Path) -> int:
    return file.stat().st_mtime_ns if file.exists() else 0
