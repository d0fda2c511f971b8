"""Trying again while storage is away."""

import logging
import math
import time
from collections.abc import Callable
from typing import TypeVar

from raysr.errors import RunError
from raysr.redaction import redact
from raysr.system.heartbeat import beat

log = logging.getLogger(__name__)

T = TypeVar("T")

_QUICK_SECONDS = 2
_OUTAGE_SECONDS = 600
_INTERRUPTED_SECONDS = 20
_LONGEST_PAUSE = 16


class Patience:
    """How long a failing call to storage is tried again: by default ten minutes, with growing pauses.

    Once `interrupted` is true, at most 20 seconds remain. `failing` is true while a call is retried.
    """

    def __init__(self, seconds: float | None = None, interrupted: Callable[[], bool] = lambda: False) -> None:
        self.seconds = _OUTAGE_SECONDS if seconds is None else seconds
        self.failing = False
        self._interrupted = interrupted

    def retry(self, what: str, call: Callable[[], T]) -> T:
        """`what` completes "could not ..." in the messages."""
        began, pause, limit = time.monotonic(), 0, math.inf
        try:
            while True:
                try:
                    result = call()
                    break
                except (OSError, RunError) as error:
                    reason = redact(getattr(error, "strerror", None) or str(error)).rstrip(".")
                    waited = time.monotonic() - began
                    if waited >= min(limit, self.seconds):
                        raise RunError(
                            f"could not {what} in {waited:.0f} s of trying: {reason}. What was saved earlier "
                            "is intact. Free space or mend the storage, then run the same command again."
                        ) from error
                if not pause:
                    log.warning("could not %s (%s); trying again for up to %g s", what, reason, self.seconds)
                self.failing, pause = True, min(2 * pause or 1, _LONGEST_PAUSE)
                next_try = waited + pause
                while (waited := time.monotonic() - began) < min(next_try, limit, self.seconds):
                    if self._interrupted():
                        limit = min(limit, waited + _INTERRUPTED_SECONDS)
                    beat()
                    time.sleep(0.5)
        finally:
            self.failing = False
        if pause:
            log.info("the storage is back: it took %.0f s to %s", time.monotonic() - began, what)
        return result


QUICK = Patience(_QUICK_SECONDS)
"""For short commands and the checks before step 1."""
