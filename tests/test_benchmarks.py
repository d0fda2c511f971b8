"""The benchmarks are too long for the tests, but must at least start."""

import re

import pytest

from tests.commands.processes import ROOT, run


@pytest.mark.slow
def test_each_benchmark_starts_as_the_makefile_calls_it(tmp_path):
    calls = re.findall(r"/python ((?:-m )?benchmarks\S+)", (ROOT / "Makefile").read_text())
    assert calls
    for folder in ("benchmarks", "tests"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    for call in calls:
        assert "usage:" in run(tmp_path, "--help", launcher=call.split(), env={"PYTHONPATH": ""}), call
