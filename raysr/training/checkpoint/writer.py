"""Writing files in a background thread, so that training need not wait for storage."""

import logging
import threading
from collections.abc import Callable
from types import TracebackType
from typing import NamedTuple

from raysr.storage.patience import Patience

log = logging.getLogger(__name__)


_MOST_WAITING = 50
_POLL_SECONDS = 0.1
_LAST_WRITE_SECONDS = 3


class _Job(NamedTuple):
    run: Callable[[], None]
    checkpoint: int | None


class BackgroundWriter:
    """Runs jobs in order in one thread. After one has failed, the later ones do not run.

    As a context manager, it waits at the end of the block until all is written.
    """

    def __init__(self, patience: Patience) -> None:
        self._patience = patience
        self._jobs: list[_Job] = []  # the first is running
        self._changed = threading.Condition()
        self._error: Exception | None = None

    def submit(self, run: Callable[[], None], checkpoint: int | None = None) -> None:
        """A job that writes a checkpoint gives its step."""
        with self._changed:
            self.raise_if_failed()
            self._jobs.append(_Job(run, checkpoint))
            if len(self._jobs) == 1:  # a daemon, since a write to storage that is away may never return
                threading.Thread(target=self._work, name="raysr-writer", daemon=True).start()

    def _work(self) -> None:
        while True:
            try:
                self._jobs[0].run()
            except Exception as error:
                self._error = error
            with self._changed:
                self._jobs = [] if self._error else self._jobs[1:]
                self._changed.notify_all()
                if not self._jobs:
                    return

    def drop_waiting_checkpoints(self, keep: int | None) -> None:
        with self._changed:
            self._jobs[1:] = [job for job in self._jobs[1:] if job.checkpoint in (None, keep)]

    def raise_if_failed(self) -> None:
        if self._error is not None:
            raise self._error

    def catch_up(self) -> None:
        """Wait for storage that is slow, but not for storage that is away, unless too many jobs wait."""
        with self._changed:
            while self._jobs and not (self._patience.failing and len(self._jobs) < _MOST_WAITING):
                self._changed.wait(_POLL_SECONDS)

    def finish(self) -> None:
        """Wait until all is written, even for storage that is away."""
        with self._changed:
            self._changed.wait_for(lambda: not self._jobs)
        self.raise_if_failed()

    @property
    def idle(self) -> bool:
        """Whether all that was submitted is on storage."""
        return not self._jobs and self._error is None

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        with self._changed:
            try:
                if error is None or isinstance(error, Exception):
                    self._changed.wait_for(lambda: not self._jobs)
            finally:  # jobs are left only after a second Ctrl-C, which must not wait for the storage
                del self._jobs[1:]
                self._patience.seconds = 0
                self._changed.wait_for(lambda: not self._jobs, _LAST_WRITE_SECONDS)
        if error is None:
            self.raise_if_failed()
        elif self._error not in (None, error):
            log.warning("%s", self._error)
