"""`make gpu-check`, on the pretend GPU."""

import re
import sys
import time
from unittest import mock

import pytest
import torch

from benchmarks.gpu_check import timing
from benchmarks.gpu_check.__main__ import main, run_part
from benchmarks.gpu_check.report import has_failed, write_report
from raysr.styles.catalog import STYLES
from tests.gpu.pretend import on_pretend_gpu

PASSED = {"kind": "test", "name": "a", "outcome": "passed"}
WRITE = "import sys, time; open(sys.argv[1].partition('=')[2], 'a').write('{\"kind\": \"a\"}\\n{\"ki'); "


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_the_check_passes_on_the_pretend_gpu_without_ray_or_mlflow(tmp_path, monkeypatch):
    for package in ("ray", "mlflow"):
        (tmp_path / f"{package}.py").write_text("raise RuntimeError('the check must not import this')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")  # the pretend GPU cannot compile
    # The rest would add minutes. To run them all: python -m tests.gpu.pretend -m pytest -m gpu
    chosen = "test_styles.py or test_timing.py or test_stream.py or test_degradation.py"
    monkeypatch.setenv("PYTEST_ADDOPTS", f"-k '{chosen}' --basetemp={tmp_path / 'tests'}")
    output, python = tmp_path / "report.md", [sys.executable, "-m", "tests.gpu.pretend"]
    status = on_pretend_gpu(main, ["--tiny", "--minutes=55", f"--output={output}"], python)
    report = output.read_text()
    assert status == 0, report
    assert re.search(r"\d+ passed, 0 failed, 0 skipped, 0 out of time", report), report
    for style in STYLES:
        assert f"| {style} | passed | passed | passed |" in report
    assert len(re.findall(r"\| (?:eager|compiled) \| [\d.]+ \| [\d.]+ \| \d+% \| bf16", report)) == 8, report


def autotuning_in_the_bare_loop(folder):
    seen = []
    experiment = timing.load_experiment("compact", folder, compiled=False, tiny=True)
    started, _ = timing.time_raysr(experiment)
    with mock.patch.object(
        timing, "_bare_step", lambda *_: lambda: seen.append(torch.backends.cudnn.benchmark)
    ):
        timing.time_bare(experiment, started)
    return seen


def test_the_bare_loop_is_timed_under_the_gpu_settings_of_training(tmp_path):
    assert set(on_pretend_gpu(autotuning_in_the_bare_loop, tmp_path)) == {True}


def test_without_a_gpu_it_says_so(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="finds no CUDA device"):
        main([])


def test_a_part_that_crashes_keeps_its_records_and_is_reported(tmp_path):
    records = run_part([sys.executable, "-c", WRITE + "sys.exit('boom')"], time.monotonic() + 300, tmp_path)
    assert [record["kind"] for record in records] == ["a", "crash"]
    report = write_report({}, [PASSED, records[1]])
    assert "FAILED" in report and "boom" in report


def test_a_part_that_hangs_is_ended_at_its_deadline(tmp_path):
    hanging = [sys.executable, "-c", "import time; time.sleep(10_000)"]
    assert run_part(hanging, time.monotonic() + 0.1, tmp_path) == []


def test_an_unfinished_test_fails_the_check_and_an_unfinished_timing_does_not():
    waiting = PASSED | {"outcome": "out of time"}
    assert not has_failed([waiting, PASSED])
    assert "--minutes 20" in write_report({}, [waiting, PASSED])
    assert has_failed([PASSED, waiting | {"name": "b"}])
    assert has_failed([])
