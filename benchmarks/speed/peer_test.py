"""Runs in BasicSR's environment: its `test.py`, with `-opt FILE`."""

import importlib
from pathlib import Path

if __name__ == "__main__":
    importlib.import_module("benchmarks.speed.peer_main")  # which lets BasicSR import with this torchvision
    importlib.import_module("basicsr.test").test_pipeline(str(Path.cwd()))
