"""Starts Python programs by forking a process that has imported the large libraries already.

That saves each about eight seconds. The program is a real process with its own session, environment and
folder, and it ends as any Python program does. raysr, Ray and MLflow are not imported beforehand, since they
read the environment as they load.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import os
import runpy
import signal
import socket
import subprocess
import sys
import types
import uuid
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

PRELOADED = (
    "torch._dynamo",
    "cv2",
    "pandas",
    "scipy.stats",
    "matplotlib.figure",
    "pydantic.main",
    "sqlalchemy.orm",
    "alembic",
    "requests",
)
MARK = uuid.uuid4().hex
"""Other processes see the server's environment in a forked one, with this as RAYSR_TEST_MARK."""


class Forked:
    """A forked program, with the methods of `subprocess.Popen`. `arguments` are those of `python`.

    `stdin` and `stdout` are file descriptors, and `stdout` can be `PIPE`. It takes the errors too.
    """

    def __init__(self, arguments, *, cwd, env, stdin=0, stdout=1):
        self.args, self.returncode = [str(argument) for argument in arguments], None
        self._watcher, theirs = Pipe()
        with theirs, contextlib.ExitStack() as closing:
            if stdout == subprocess.PIPE:
                reading, stdout = os.pipe()
                self.stdout = os.fdopen(reading, "rb")
                closing.callback(os.close, stdout)
            socket.send_fds(_server(), [b"."], [theirs.fileno(), stdin, stdout, stdout])
        self._watcher.send((self.args, str(cwd), dict(env)))
        self.pid = self._watcher.recv()

    def wait(self, timeout=None):
        if self.returncode is None:
            if not self._watcher.poll(timeout):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._watcher:
                self.returncode = self._watcher.recv()
        return self.returncode

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def _server():
    """The socket to the server, which starts at the first call and ends when this process does."""
    ours, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=theirs,
            env=os.environ | {"PYTHONPATH": "", "RAYSR_TEST_MARK": MARK},
            start_new_session=True,
        )
    atexit.register(lambda: (ours.close(), server.wait()))
    return ours


def _serve():
    """Returns only in a forked program, with its arguments."""
    gc.disable()
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that ended watchers do not stay as zombies
    while files := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            return _fork_and_watch(Connection(files[0]), files[1:])
        for file in files:
            os.close(file)
    os._exit(0)


def _fork_and_watch(client, streams):
    """Only a parent learns an exit status, so this process stays behind to pass it on."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    arguments, folder, environment = client.recv()
    pid = os.fork()
    if pid:
        try:
            for stream in streams:
                os.close(stream)
            client.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    os.setsid()
    with client:
        client.send(os.getpid())
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    # Or every program would draw the same numbers, which would hide one that forgets to seed.
    sys.modules["torch"].default_generator.seed()
    sys.modules["numpy"].random.seed()
    return arguments


def _run(first, *rest):
    """What `python` does with these arguments."""
    sys.path[:0] = ["", *(part for part in os.environ.get("PYTHONPATH", "").split(os.pathsep) if part)]
    if first == "-m":
        sys.path[0], sys.argv = str(Path.cwd()), list(rest)
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv = [first, *rest[1:]]
        sys.modules["__main__"] = main = types.ModuleType("__main__")
        exec(compile(rest[0], "<string>", "exec"), vars(main))
    else:
        sys.path[0], sys.argv = str(Path(first).resolve().parent), [first, *rest]
        runpy.run_path(str(Path(first).absolute()), run_name="__main__")


if __name__ == "__main__":
    _run(*_serve())
