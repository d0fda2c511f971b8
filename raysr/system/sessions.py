"""Killing every process of a Unix session, which includes orphans and frozen processes.

Windows has no sessions. There Ray ends its processes through a job object.
"""

import os
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import psutil


def kill_sessions(sessions: Collection[int]) -> None:
    if sys.platform == "win32":
        return
    killed = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):  # it has ended meanwhile, or is another user's
            if os.getsid(process.pid) in sessions:
                process.kill()
                killed.append(process)
    psutil.wait_procs(killed, timeout=1)


@contextmanager
def killed_with_us(sessions: Collection[int]) -> Iterator[None]:
    """Kill these sessions if this process dies inside the block."""
    if sys.platform == "win32":
        yield
        return
    # `read` returns when the pipe closes, which is when we die. The shell then runs this file.
    command = ["sh", "-c", 'read _; exec "$@"', "sh", sys.executable, "-P", __file__, *map(str, sessions)]
    null = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=null, stderr=null, process_group=0) as shell:
        try:
            yield
        finally:
            shell.kill()


if __name__ == "__main__":
    kill_sessions([int(session) for session in sys.argv[1:]])
