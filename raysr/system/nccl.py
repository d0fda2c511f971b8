"""What NCCL says: its errors, and the log that `NCCL_DEBUG` asks for."""

import logging
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

log = logging.getLogger(__name__)

_READ_SECONDS = 0.2
_ERROR = re.compile(r"NCCL [Ee]rror|NCCL communicator was aborted|\bnccl[A-Z]\w+:")
# A wrong call or setting, or a node that is set up so that NCCL cannot work on it.
_PERMANENT = re.compile(
    r"invalid usage|invalid argument|no socket interface found|No space left on device"
    r"|Cannot allocate memory|driver version is insufficient|peer access is not supported"
)
_log_file: IO[str] | None = None


class NcclError(NamedTuple):
    text: str
    """On one line, since torch puts the cause on the last of several."""
    permanent: bool
    """Whether new workers would meet it again."""


def nccl_error(message: str) -> NcclError | None:
    """What an exception's message says, if it comes from NCCL."""
    if not _ERROR.search(message):
        return None
    return NcclError(" ".join(message.split()), bool(_PERMANENT.search(message)))


def debug_variables() -> dict[str, str]:
    """Those by which this process asks for NCCL's log."""
    return {name: value for name, value in os.environ.items() if name.startswith("NCCL_DEBUG")}


def capture_log() -> None:
    """Call this before NCCL is used. It would write to standard output, which nobody sees of a worker."""
    global _log_file
    if os.environ.get("NCCL_DEBUG") and "NCCL_DEBUG_FILE" not in os.environ:
        _log_file = tempfile.TemporaryFile("r", errors="replace")  # noqa: SIM115 (it lasts as the process does)
        os.environ["NCCL_DEBUG_FILE"] = f"/proc/{os.getpid()}/fd/{_log_file.fileno()}"


@contextmanager
def showing_log() -> Iterator[None]:
    """Logs NCCL's captured lines as they come, and the last ones before the block's error leaves it."""
    if (file := _log_file) is None:
        yield
        return
    ended = threading.Event()

    def show() -> None:
        last_round = False
        while not last_round:
            last_round = ended.wait(_READ_SECONDS)
            for line in filter(str.strip, file.readlines()):
                log.info("%s", line.strip())

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
