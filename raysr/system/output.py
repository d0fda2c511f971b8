"""Standard output and error that can be closed, full or gone without holding up a run."""

import contextlib
import io
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, TextIO

_MOST_WAITING_WRITES = 20_000
_LAST_WAIT_SECONDS = 5


class _Writer:
    """Writes from a thread. What nobody takes is dropped, the oldest first: the run's log has it too."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[int, bytes]] = deque(maxlen=_MOST_WAITING_WRITES)
        self._wake = threading.Event()
        self._open = True
        self._pid = os.getpid()
        self._wrote_at = 0.0
        self._thread = threading.Thread(target=self._write_all, daemon=True)
        self._thread.start()

    def put(self, descriptor: int, content: bytes) -> None:
        if self._open and os.getpid() == self._pid:
            self._waiting.append((descriptor, content))
            self._wake.set()
        else:  # a forked loader has no such thread, and a log handler can outlive it
            self._write(descriptor, content)

    def _write_all(self) -> None:
        while self._open or self._waiting:
            self._wake.clear()
            while self._waiting:
                self._write(*self._waiting.popleft())
            if self._open:
                self._wake.wait()

    def _write(self, descriptor: int, content: bytes) -> None:
        with contextlib.suppress(OSError):  # there is nowhere to report it
            while content:
                content = content[os.write(descriptor, content) :]
                self._wrote_at = time.monotonic()

    def close(self) -> None:
        """Wait for as long as someone reads."""
        self._open, self._wrote_at = False, time.monotonic()
        self._wake.set()
        while self._thread.is_alive() and time.monotonic() - self._wrote_at < _LAST_WAIT_SECONDS:
            self._thread.join(0.1)


class _Stream(io.RawIOBase):
    """A file descriptor whose writes go through a `_Writer`."""

    def __init__(self, descriptor: int, writer: _Writer) -> None:
        self._descriptor = descriptor
        self._writer = writer

    def write(self, content: Any) -> int:
        self._writer.put(self._descriptor, bytes(content))
        return len(content)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)


@contextlib.contextmanager
def harmless_output() -> Iterator[None]:
    """Inside the block, printing never fails and never waits. A notebook's streams are left alone."""
    if sys.stdout is not sys.__stdout__ or sys.stderr is not sys.__stderr__:
        yield
        return

    def replacement(stream: TextIO | None) -> TextIO | None:
        if stream is None:  # it was closed before Python started
            return None
        with contextlib.suppress(OSError):
            stream.flush()
        raw: Any = _Stream(stream.fileno(), writer)
        return io.TextIOWrapper(raw, stream.encoding, "backslashreplace", write_through=True)

    with (
        contextlib.closing(_Writer()) as writer,
        contextlib.redirect_stdout(replacement(sys.stdout)),
        contextlib.redirect_stderr(replacement(sys.stderr)),
    ):
        yield
