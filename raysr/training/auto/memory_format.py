"""Choosing between `channels_last` and `contiguous`, for `train.memory_format: auto`."""

import json

from raysr.records.folder import TrialFolder
from raysr.records.formats import LAYOUT
from raysr.storage.paths import StoredPath
from raysr.training.interface.style_config import StyleConfig, computes_with_own_code


def fixed_format(config: StyleConfig, device_type: str) -> str | None:
    """The format, unless it is to be found by timing. Runs that must repeat cannot depend on a clock."""
    train = config.train
    if train.memory_format != "auto":
        return train.memory_format
    if computes_with_own_code(config):
        return "contiguous"  # the user's code may call `view`, which channels_last breaks
    # Compiling picks its own layouts, and would be paid for twice.
    return "channels_last" if device_type == "cpu" or train.deterministic or train.compile else None


def read_format_seconds(trial: StoredPath) -> dict[str, float] | None:
    """A step's time in each format. A trial keeps the format that was faster at its first start."""
    file = TrialFolder(trial).memory_format
    return LAYOUT.read_json(file)["seconds"] if file.is_file() else None


def write_format_seconds(trial: StoredPath, seconds: dict[str, float]) -> None:
    content = {"format": LAYOUT.version, "seconds": seconds}
    TrialFolder(trial).memory_format.write(json.dumps(content).encode())
