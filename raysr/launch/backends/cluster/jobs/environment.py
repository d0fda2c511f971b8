"""What every process of a job does first. Ray imports this in each of them, so it must stay light."""

import json
import os
import sys
from pathlib import Path

ENVIRONMENT_FILE = "raysr-environment.json"
PYTHON_VARIABLE = "RAYSR_PYTHON"


def package_root() -> Path:
    return Path(__file__).parents[5]


def is_submitted() -> bool:
    return (package_root() / ENVIRONMENT_FILE).is_file()


def enter() -> None:
    """Set the job's variables. They come in the package, since Ray logs those of a runtime environment."""
    os.environ.update(json.loads((package_root() / ENVIRONMENT_FILE).read_text()))
    # The job's command inherits this. The `python` on a node's PATH need not be the one that runs Ray.
    os.environ[PYTHON_VARIABLE] = sys.executable
