import logging
import os
import time

import psutil
import pytest

from raysr.errors import InputError, RunError
from raysr.system import mapping
from raysr.system.mapping import InProcess, OnAllCores, Work


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(mapping, "usable_cores", lambda: 2)


def test_results_come_in_order_from_a_process_for_each_core_that_sets_up_once(tmp_path):
    def setup():
        (tmp_path / f"setup-{os.getpid()}").touch(exist_ok=False)

        def square(number):
            while number == 0 and not (tmp_path / "last").exists():  # the first item ends last
                time.sleep(0.01)
            if number == 19:
                (tmp_path / "last").touch()
            return number**2

        return square

    assert list(OnAllCores().map(Work(setup), range(20))) == [number**2 for number in range(20)]
    processes = [int(file.name.partition("-")[2]) for file in tmp_path.glob("setup-*")]
    assert len(processes) == 2 and not any(map(psutil.pid_exists, processes))


@pytest.mark.parametrize("mapper", [InProcess(), OnAllCores()])
def test_notes_and_refusals_come_back(mapper, caplog):
    def refuse(name):
        logging.getLogger("raysr.some.module").warning("about to refuse")
        raise InputError(f"{name} is wrong", key="some.key")

    with pytest.raises(InputError, match=r"^some\.key: [ab] is wrong"):
        list(mapper.map(Work(lambda: refuse), "ab"))
    assert caplog.messages == ["about to refuse"]
    assert list(mapper.map(Work(lambda: 1 / 0), [])) == []


def test_a_process_that_dies_ends_the_map():
    with pytest.raises(RunError, match="a worker process ended"):
        list(OnAllCores().map(Work(lambda: os._exit), [1, 1]))
