"""Finding, among an experiment's values as they were written, those that are paths."""

import re
from collections.abc import Callable
from typing import Any

from raysr.config.composition import under_any
from raysr.config.fields import resolve_location
from raysr.config.parts import paths_in
from raysr.experiment.load import Experiment

# What comes before a key of the plain file, in a sweep or in a test set that is overrides.
_SPACE, _TEST_SET = r"^tune\.space\.", r"^data\.test\.[^.]+\."


def map_paths(experiment: Experiment, values: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """The values at a dotted key, with `change(key, text)` in place of each local path that it reads."""
    known = {pair for stage in experiment.each_stage for pair in paths_in(stage.config)}
    keys = {name for name, _ in known}
    stages = "|".join(map(re.escape, experiment.stages))

    def is_path(key: str, text: str) -> bool:
        plain = re.sub(_SPACE, "", re.sub(rf"^stages\.(?:{stages})\.", "", key))
        if under_any(plain, keys) or under_any(re.sub(_TEST_SET, "", plain), keys):
            return resolve_location(text).startswith("/")
        # A short form has the path in place of its section.
        inside = [path for name, path in known if under_any(name, [plain])]
        return bool(inside) and resolve_location(text, experiment.folder) in inside

    def mapped(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: mapped(each, f"{key}.{name}".lstrip(".")) for name, each in value.items()}
        if isinstance(value, list):
            return [mapped(each, f"{key}.{index}") for index, each in enumerate(value)]
        return change(key, value) if isinstance(value, str) and is_path(key, value) else value

    return mapped(values, key)


def is_swept(key: str) -> bool:
    return ".tune.space." in f".{key}"
