"""Running raysr as a user does, and finding every process that it started."""

import contextlib
import json
import os
import signal
import subprocess
import time
import uuid
from pathlib import Path

import psutil

from tests import forkserver

ROOT = Path(__file__).parents[2]

# Under `nohup`, the commands would inherit an ignored hang-up. A handler is not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return found


class Command:
    """A process in a session of its own. Use it in `with`, which ends whatever of it is left.

    It is forked with torch and other libraries imported already. Give `python`, such as `sys.executable`, for
    a new interpreter: to test what gets imported, or a variable that Python or torch reads as it starts.
    """

    def __init__(self, folder, *arguments, launcher=("-m", "raysr"), python=None, env=None, to=None):
        """`to`, a file descriptor or `subprocess.PIPE`, takes the output in place of the log file."""
        self.mark = uuid.uuid4().hex
        self.log = Path(folder, f"{self.mark}.log")
        inherited = {k: v for k, v in os.environ.items() if k not in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI")}
        # Ray renames its workers, which by default overwrites their environment and so the mark.
        ours = {"PYTHONPATH": str(ROOT), "RAYSR_TEST_MARK": self.mark, "SPT_NOENV": "1"}
        arguments = [*launcher, *map(str, arguments)]
        with self.log.open("w") as log:
            options = {"cwd": folder, "env": inherited | ours | (env or {})}
            options["stdout"] = log.fileno() if to is None else to
            if python is None:
                self.process = forkserver.Forked(arguments, **options)
            else:
                options |= {"stderr": subprocess.STDOUT, "start_new_session": True}
                self.process = subprocess.Popen([python, *arguments], **options)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    @property
    def output(self):
        return self.log.read_text()

    def family(self):
        """Its living processes, including orphans."""
        found = psutil.process_iter(["environ", "status"])
        return [each for each in found if each.info["status"] != psutil.STATUS_ZOMBIE and self._started(each)]

    def _started(self, process):
        mark = (process.info["environ"] or {}).get("RAYSR_TEST_MARK")
        with contextlib.suppress(ProcessLookupError):
            return mark == self.mark or (
                mark == forkserver.MARK and os.getsid(process.pid) == self.process.pid
            )

    def command_lines(self):
        """Those of its living processes, as one text. Ray's workers put their actor's name there."""
        lines = []
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                lines.append(" ".join(process.cmdline()))
        return "\n".join(lines)

    def addresses(self):
        """Every address that its processes listen on or are connected to."""
        seen = set()
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                seen |= {(each.raddr or each.laddr).ip for each in process.net_connections()}
        return {address.removeprefix("::ffff:") for address in seen}

    def wait_for(self, condition):
        def met():
            found = condition()
            assert found or self.process.poll() is None, self.output
            return found

        return wait_until(met)

    def expect(self, status):
        assert self.process.wait(500) == status, self.output
        return self.output


def run(folder, *arguments, status=0, **options):
    """The output of a command that ends with this status and leaves no process behind."""
    with Command(folder, *arguments, **options) as command:
        output = command.expect(status)
        # The trackers of a pool of processes begin to end only once the command has, and take a moment.
        wait_until(lambda: "resource_tracker" not in command.command_lines(), 60)
        assert [process.cmdline() for process in command.family()] == []
    return output


def result_of(folder, name="tiny"):
    file = Path(folder, "runs", name, "result.json")
    return json.loads(file.read_text()) if file.exists() else {"trials": []}


def statuses(folder, name="tiny"):
    return [trial["status"] for trial in result_of(folder, name)["trials"]]


def killed_at_rename(ending, after="."):
    """A launcher for raysr that is killed just as it would publish a file, its content being written."""
    return (
        "-c",
        f"""
import os, signal, sys
def hook(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith({ending!r}):
        if os.path.exists({after!r}):
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
from raysr.cli import main
main()
""",
    )
