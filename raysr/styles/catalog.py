"""The styles by name. Each is imported only when a file asks for it."""

import pkgutil
from typing import Any

from raysr.errors import InputError, suggest
from raysr.storage.paths import StoredPath
from raysr.training.saved_model import SavedModel
from raysr.training.style import Style

STYLES = {
    "sr": "raysr.styles.sr.style:SuperResolution",
    "graph": "raysr.styles.graph.style:Graph",
    "generative": "raysr.styles.generative.style:Generative",
    "burst": "raysr.styles.burst.style:Burst",
    "metric": "raysr.styles.metric.style:MetricLearning",
}
DEFAULT_STYLE = "sr"
SINGLE_UPSCALER_STYLE = "sr"
"""The style whose model is one upscaling network. Other programs' weights and option files become this."""


def find_style(name: object) -> type[Style[Any]]:
    if not isinstance(name, str) or name.lower() not in STYLES:
        raise InputError(f"unknown style '{name}'. {suggest(name, STYLES)}", key="style")
    style: type[Style[Any]] = pkgutil.resolve_name(STYLES[name.lower()])
    return style


def saved_model(description: dict[str, Any], file: StoredPath) -> SavedModel:
    """The model that a weights file describes, not yet loaded."""
    return find_style(description["style"]).Model(description, file)
