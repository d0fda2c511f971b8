"""Ctrl-C and SIGTERM as a request to save and stop."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class StopRequest:
    """True once the user has asked the command to stop. `signal` is the number that it exits with."""

    def __init__(self) -> None:
        self.signal: int | None = None

    def __bool__(self) -> bool:
        return self.signal is not None

    def ask(self) -> None:
        self.signal = self.signal or signal.SIGTERM

    @contextmanager
    def catching_signals(self, *, patient: bool) -> Iterator[None]:
        """A signal raises KeyboardInterrupt, except that while `patient` only a second Ctrl-C does."""

        def handle(number: int, frame: FrameType | None) -> None:
            repeated = self.signal is not None
            self.signal = self.signal or number
            if (repeated and number == signal.SIGINT) or not (patient or repeated):
                raise KeyboardInterrupt

        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


@contextmanager
def exiting_on_interrupt() -> Iterator[StopRequest]:
    """For a command that continues where it was when it is run again."""
    stop = StopRequest()
    with stop.catching_signals(patient=False):
        try:
            yield stop
        except KeyboardInterrupt:
            print("Interrupted. Run the same command again to continue.", file=sys.stderr)
            sys.exit(128 + (stop.signal or signal.SIGINT))
