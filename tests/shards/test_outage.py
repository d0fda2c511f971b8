"""Ctrl-C while a run waits for the storage of its shards."""

import signal
import time

import pytest

from tests.commands.processes import Command, result_of, statuses
from tests.harness import write_experiment
from tests.parts import TINY
from tests.shards.sets import numbered

pytestmark = pytest.mark.slow

AWAY_DURING_OUTAGE = """
import os
from raysr.storage.paths import StoredPath
def read_range(file, start, size, read=StoredPath.read_range):
    if os.path.exists("outage"):
        raise OSError("no route to the storage")
    return read(file, start, size)
StoredPath.read_range = read_range
from raysr.cli import main
main()
"""


@pytest.mark.parametrize(("then", "loaders"), [("mended", 0), ("again", 0), ("again", 1)])
def test_ctrl_c_saves_once_the_storage_is_back_and_a_second_does_not_wait(tmp_path, then, loaders):
    numbered(tmp_path / "set", 200)
    keys = (
        "data.train.hr=set",
        "train.steps=1000000",
        "train.checkpoint_every=10",
        f"train.loaders={loaders}",
    )
    arguments = ("train", write_experiment(tmp_path, TINY), "--local", *keys, "train.validate_every=1000000")
    uncached = {"RAYSR_CACHE_GB": "0"}
    with Command(tmp_path, *arguments, launcher=("-c", AWAY_DURING_OUTAGE), env=uncached) as command:
        command.wait_for(lambda: any(trial["checkpoints"] for trial in result_of(tmp_path)["trials"]))
        (tmp_path / "outage").touch()
        command.wait_for(lambda: "no route to the storage); trying again" in command.output)
        command.process.send_signal(signal.SIGINT)
        time.sleep(1)  # or two signals could arrive as one
        assert command.process.poll() is None
        if then == "mended":
            (tmp_path / "outage").unlink()
        else:
            command.process.send_signal(signal.SIGINT)
        assert command.process.wait(120) == 130, command.output  # well before the ten minutes of trying
        assert "Traceback" not in command.output and not command.family()
    if then == "mended":
        assert statuses(tmp_path) == ["interrupted"] and "the storage is back" in command.output
