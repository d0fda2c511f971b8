"""The styles, by name or as `module:Class`. Each is imported only when a file asks for it."""

import inspect
import pkgutil
from typing import Any

from raysr.config.parts import import_object
from raysr.config.user_code import is_reference
from raysr.errors import InputError, suggest, under_key
from raysr.records.card import ModelCard
from raysr.storage.paths import StoredPath
from raysr.training.interface.overrides import check_overrides
from raysr.training.interface.saved_model import SavedModel
from raysr.training.interface.style import HOOKS, Style
from raysr.training.interface.style_config import StyleConfig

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
    if isinstance(name, str) and is_reference(name):
        with under_key("style"):
            return _checked(name, import_object(name))
    if not isinstance(name, str) or name.lower() not in STYLES:
        advice = f"{suggest(name, STYLES)} For a style of your own, write module:Class."
        raise InputError(f"unknown style '{name}'. {advice}", key="style")
    style: type[Style[Any]] = pkgutil.resolve_name(STYLES[name.lower()])
    return style


def style_name(name: str) -> str:
    """As it is recorded: a built-in name in lower case, and `module:Class` as it is."""
    return name if is_reference(name) else name.lower()


def _checked(reference: str, style: Any) -> type[Style[Any]]:
    if not (inspect.isclass(style) and issubclass(style, Style)):
        raise InputError(f"'{reference}' must be a class that extends raysr.Style")
    name, config = style.__name__, style.Config
    if inspect.isabstract(style):
        raise InputError(f"{name} must define {' and '.join(sorted(style.__abstractmethods__))}")
    for attribute, base, public in (
        ("Config", StyleConfig, "StyleConfig"),
        ("Model", SavedModel, "StyleModel"),
    ):
        if not (inspect.isclass(held := getattr(style, attribute)) and issubclass(held, base)):
            raise InputError(f"{name}.{attribute} must be a class that extends raysr.{public}")
    if "scores" in config.model_fields:
        raise InputError(
            f"`scores` of {name}.Config must be no key. Write it without a type, or as a ClassVar."
        )
    if style.evaluate is not Style.evaluate and not config.metric_catalog:
        raise InputError(
            f"{name} has an `evaluate`, but its `Config` declares no score. Add such as "
            "scores = {'error': 'lower'}, or {'accuracy': 'higher'}."
        )
    check_overrides(style, Style, HOOKS)
    return style


def saved_model(card: ModelCard, file: StoredPath) -> SavedModel:
    """The model that a card describes, not yet loaded."""
    style = find_style(card.style)
    return style.Model(card, file, style)
