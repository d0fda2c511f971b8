"""Choosing between `channels_last` and `contiguous`, for `train.memory_format: auto`."""

import json
from collections.abc import Callable

from raysr.records.formats import LAYOUT
from raysr.storage.paths import StoredPath
from raysr.training.device.world import World
from raysr.training.interface.style import StyleConfig, computes_with_own_code

_FORMATS = ("channels_last", "contiguous")


def fixed_format(config: StyleConfig, device_type: str) -> str | None:
    """The format, unless it is to be found by timing. Runs that must repeat cannot depend on a clock."""
    train = config.train
    if train.memory_format != "auto":
        return train.memory_format
    if computes_with_own_code(config):
        return "contiguous"  # the user's code may call `view`, which channels_last breaks
    # Compiling picks its own layouts, and would be paid for twice.
    return "channels_last" if device_type == "cpu" or train.deterministic or train.compile else None


def timed_format(trial: StoredPath, world: World, seconds_in: Callable[[str], float]) -> str:
    """The faster format. It is stored with the trial, which then keeps it. Every rank must call this."""
    file = trial / "layout.json"
    stored = world.from_chief(LAYOUT.read_json(file) if world.is_chief and file.is_file() else None)
    if stored is None:
        # There and back, so that neither gains from a device that is warming up or cooling down.
        timings = [(name, seconds_in(name)) for name in (*_FORMATS, *reversed(_FORMATS))]
        seconds = world.from_chief({name: min(s for n, s in timings if n == name) for name in _FORMATS})
        stored = {"format": LAYOUT.version, "seconds": seconds}
        if world.is_chief:
            file.write(json.dumps(stored).encode())
    return str(min(_FORMATS, key=stored["seconds"].get))
