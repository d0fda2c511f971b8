"""Ctrl-C, SIGTERM and a hang-up as a request to save and stop."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

HANG_UP = getattr(signal, "SIGHUP", None)
# `timeout` and job managers send one SIGTERM both to a process and to its group.
_SAME_SIGTERM_SECONDS = 0.3
_CLEAN_UP_SECONDS = 10

if hasattr(os, "register_at_fork"):  # or a forked child's Ctrl-C would count as our second
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))


def _stop_signals() -> list[int]:
    """Under `nohup` a hang-up is ignored, and must stay so."""
    hang_up = [HANG_UP] if HANG_UP and signal.getsignal(HANG_UP) != signal.SIG_IGN else []
    return [signal.SIGINT, signal.SIGTERM, *hang_up]


class StopRequest:
    """True once the user has asked the command to stop. `signal` is the number that it exits with."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._asked_at = 0.0

    def __bool__(self) -> bool:
        return self.signal is not None

    def ask(self, number: int = signal.SIGTERM) -> bool:
        """Whether this insists on an earlier request. A hang-up never does: a closing shell sends several."""
        if self.signal is None:
            self.signal, self._asked_at = number, time.monotonic()
            return False
        late = time.monotonic() - self._asked_at > _SAME_SIGTERM_SECONDS
        return number == signal.SIGINT or (number == signal.SIGTERM and late)

    @contextmanager
    def catching_signals(self, *, patient: bool) -> Iterator[None]:
        """A signal raises KeyboardInterrupt, except that while `patient` only a second one does."""

        def handle(number: int, frame: FrameType | None) -> None:
            first = not self
            if self.ask(number) or (first and not patient):
                raise KeyboardInterrupt

        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = {number: signal.signal(number, handle) for number in _stop_signals()}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


@contextmanager
def exiting_on_interrupt() -> Iterator[StopRequest]:
    """For a command that continues where it was when it is run again."""
    stop = StopRequest()
    with stop.catching_signals(patient=False), _watching_for_a_second_signal():
        try:
            yield stop
        except KeyboardInterrupt:
            print("Interrupted. Run the same command again to continue.", file=sys.stderr)
            sys.exit(128 + (stop.signal or signal.SIGINT))


@contextmanager
def _watching_for_a_second_signal() -> Iterator[None]:
    """Ends the process soon after it, even if the main thread is stuck where no handler can run."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    receiver, sender = socket.socketpair()
    sender.setblocking(False)

    def watch(numbers: list[int]) -> None:
        stop = StopRequest()
        with receiver:
            while received := receiver.recv(1):
                if received[0] in numbers and stop.ask(received[0]):
                    time.sleep(_CLEAN_UP_SECONDS)
                    os._exit(128 + (stop.signal or signal.SIGINT))

    threading.Thread(target=watch, args=[_stop_signals()], daemon=True).start()
    before = signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        sender.close()
