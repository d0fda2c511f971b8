"""Running one command of either tool, and what is measured from outside it."""

import contextlib
import os
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.speed.clock import read_ticks

ROOT = Path(__file__).parents[2]


@dataclass
class Run:
    folder: Path
    began: float
    seconds: float
    output: str
    private_mb: float
    """The peak over all its processes together, if that was watched."""

    @property
    def trials(self):
        return sorted(trial for process in read_ticks(self.folder) for trial in process)

    @property
    def steps_per_second(self):
        """Of the first trial, after its first fifth."""
        ticks = self.trials[0][len(self.trials[0]) // 5 :]
        return (len(ticks) - 1) / (ticks[-1] - ticks[0])

    @property
    def seconds_to_first_step(self):
        return self.trials[0][0] - self.began


def run(command, folder, *, env=None, watch_memory=False):
    log, peak = folder / "output.log", 0
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    with log.open("w") as file:
        began = time.time()
        process = psutil.Popen(
            list(map(str, command)), cwd=folder, env=environment, stdout=file, stderr=subprocess.STDOUT
        )
        while watch_memory and process.poll() is None:
            peak = max(peak, private_mb(process))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.5)
        status = process.wait()
    if status:
        raise RuntimeError(f"{command} ended with {status}:\n{log.read_text()[-3000:]}")
    return Run(folder, began, time.time() - began, log.read_text(), peak)


def private_mb(process):
    """Anonymous memory, which leaves out the mapped cache and libraries that processes share."""
    total = 0
    for member in (process, *process.children(recursive=True)):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{member.pid}/status").read_text())
            total += int(found[1]) if found else 0
    return total / 1000
