"""Output that nobody takes, and signals, in small processes that import no torch."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.commands.processes import Command

PRINTING = """
import pathlib, sys
from raysr.system import output
output._LAST_WAIT_SECONDS = 0.5
with output.harmless_output():
    for number in range(5000):
        print(number, "x" * 100, flush=True)
    print("the end", file=sys.stderr)
    pathlib.Path("saved").touch()
"""
STOPPING = """
import ctypes, pathlib, signal, sys, time
from raysr.system import signals
signals._CLEAN_UP_SECONDS = 0.2
with signals.exiting_on_interrupt() as stop, stop.catching_signals(patient=True):
    if "stuck" in sys.argv:  # as in a call to a GPU that never returns
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        pathlib.Path("ready").touch()
        ctypes.CDLL(None).sleep(1000)
    pathlib.Path("ready").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.01)
sys.stdout.write(f"asked by {stop.signal}\\n")  # in one piece, since a forked child writes too
"""


@pytest.mark.parametrize("fate", ["closed", "unread", "full"])
def test_printing_neither_fails_nor_waits(tmp_path, fate):
    to = os.open("/dev/full", os.O_WRONLY) if fate == "full" else subprocess.PIPE
    with Command(tmp_path, launcher=("-c", PRINTING), python=sys.executable, to=to) as command:
        if fate == "closed":
            command.process.stdout.close()
        command.expect(0)
    assert (tmp_path / "saved").exists()


def test_output_that_is_read_arrives_whole_and_in_order(tmp_path):
    with Command(tmp_path, launcher=("-c", PRINTING), python=sys.executable) as command:
        assert command.expect(0).splitlines() == [*(f"{n} {'x' * 100}" for n in range(5000)), "the end"]


@pytest.mark.parametrize(
    ("sent", "under", "status", "said"),
    [
        ([signal.SIGHUP, signal.SIGHUP], [], 0, "asked by 1"),
        ([signal.SIGHUP], ["nohup"], 0, "asked by None"),
        ([signal.SIGTERM, signal.SIGHUP], [], 0, "asked by 15"),
        ([signal.SIGTERM, signal.SIGTERM], [], 143, "Interrupted"),
        ([signal.SIGHUP, signal.SIGINT], [], 129, "Interrupted"),
    ],
)
def test_a_signal_asks_and_a_second_insists(tmp_path, sent, under, status, said):
    program, *launcher = [*under, sys.executable, "-c", STOPPING]
    with Command(tmp_path, launcher=launcher, python=program) as command:
        command.wait_for((tmp_path / "ready").exists)
        for number in sent:
            command.process.send_signal(number)
            time.sleep(0.6)
        (tmp_path / "go").touch()
        assert said in command.expect(status)


def test_one_ctrl_c_that_also_reaches_a_forked_child_is_one_request(tmp_path):
    forking = STOPPING.replace('    if "stuck"', '    import os\n    child = os.fork() == 0\n    if "stuck"')
    with Command(
        tmp_path,
        launcher=("-c", forking.replace('\n    pathlib.Path("ready")', "\n    pathlib.Path(str(child))")),
    ) as command:
        command.wait_for(lambda: (tmp_path / "True").exists() and (tmp_path / "False").exists())
        os.killpg(command.process.pid, signal.SIGINT)
        time.sleep(0.6)
        (tmp_path / "go").touch()
        assert "asked by 2" in command.expect(0)


def test_a_second_signal_ends_a_process_whose_main_thread_is_stuck(tmp_path):
    with Command(tmp_path, "stuck", launcher=("-c", STOPPING), python=sys.executable) as command:
        command.wait_for((tmp_path / "ready").exists)
        command.process.terminate()
        time.sleep(0.6)
        assert command.process.poll() is None
        command.process.terminate()
        command.expect(143)
