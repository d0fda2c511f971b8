"""The sections that ask for a score beside a style's own, under `metrics`."""

import inspect
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator
from torch import nn

from raysr.config.parts import Catalog, Factory, Part
from raysr.errors import InputError
from raysr.metrics.catalog import Direction
from raysr.metrics.feature_distance import TiledDistance
from raysr.metrics.learned import DISTS, LPIPS, PyIQA
from raysr.metrics.multiscale import MultiScaleSSIM
from raysr.metrics.niqe import NIQE

METRICS = Catalog(
    "metric",
    {
        "lpips": LPIPS,
        "dists": DISTS,
        "ms_ssim": MultiScaleSSIM,
        "niqe": NIQE,
        "feature_distance": TiledDistance,
        "pyiqa": PyIQA,
    },
    frozenset({"channel", "border"}),
)
# Scores share a mapping with these, in `result.json`, in Tune's results and in the JSON of `raysr eval`.
_RESERVED = frozenset(
    {"step", "none", "age", "done", "config", "training_iteration", "model", "set", "scale", "protocol"}
    | {"metrics", "images", "per_image", "left_out", "baseline", "directions"}
)


class ScoreConfig(Part):
    """One score beside the style's own. A function of your own is the metric; a class makes it."""

    catalog: ClassVar[Catalog] = METRICS

    type: str
    """A built-in name, `module:Class` or `module:function`."""
    better: Literal["higher", "lower"] | None = None
    """Which scores win. A built-in type knows that, and one of your own must say."""

    @classmethod
    def supplied_to(cls, factory: Factory, given: Collection[str]) -> Collection[str]:
        return () if inspect.isclass(factory) else _inputs(factory, given)

    @model_validator(mode="after")
    def _check_metric(self) -> Self:
        if self.is_user_code and self.better is None:
            raise InputError("needs `better: higher` or `better: lower`")
        if self.better not in (None, self._known_better or self.better):
            raise InputError(f"{self._known_better} is better by this metric. Leave this out.", key="better")
        _ = self.needs_reference  # which refuses what cannot be called as a metric
        return self

    @property
    def _known_better(self) -> str | None:
        if self.type == "pyiqa":
            return "lower" if PyIQA.settings(self.arguments["name"]).get("lower_better") else "higher"
        return None if self.is_user_code else getattr(self.factory, "better", None)

    @property
    def needs_reference(self) -> bool:
        if self.type == "pyiqa":
            mode = PyIQA.settings(self.arguments["name"]).get("metric_mode")
            return (mode or self.arguments.get("metric_mode")) != "NR"
        inputs = _inputs(self.factory, () if inspect.isclass(self.factory) else self.arguments)
        if len(inputs) not in (1, 2):
            raise InputError(
                f"a metric is called as (output, target) or as (output), but '{self.type}' takes "
                f"({', '.join(inputs)}). A function's other arguments need a default, or a key here."
            )
        return len(inputs) == 2

    @property
    def takes_saved_levels(self) -> bool:
        """Whether it scores an image as it would be saved, at 8 bits."""
        return self.type != "feature_distance"

    @property
    def checks_weights(self) -> bool:
        """Whether the metric has a `digest` of its weights, so that their file is free to move."""
        return self.type in ("lpips", "dists", "niqe", "feature_distance")

    @property
    def direction(self) -> Direction:
        return "max" if (self.better or self._known_better) == "higher" else "min"

    def create(self, **protocol: Any) -> Callable[..., Any]:
        """`protocol` is the `channel` and `border` that built-in metrics take by default."""
        if not inspect.isclass(self.factory):
            arguments = self.typed_arguments()
            return partial(self.factory, **arguments) if arguments else self.factory
        metric: Callable[..., Any] = self.build(**({} if self.is_user_code else protocol))
        return metric


def check_score_name(name: str, taken: Collection[str]) -> None:
    """Scores are looked up without regard to case."""
    if name.lower() in {*_RESERVED, *map(str.lower, taken)}:
        raise InputError(f"the name '{name}' is taken. Call this score something else.")


def _inputs(metric: Any, given: Collection[str]) -> list[str]:
    """The names of the tensors that a function, or a class's instance, is called with."""
    is_class = inspect.isclass(metric)
    if issubclass(metric if is_class else type(metric), nn.Module):
        metric = metric.forward
    elif is_class:
        metric = next((vars(base)["__call__"] for base in metric.__mro__ if "__call__" in vars(base)), None)
        if metric is None:
            raise InputError("the class needs a `forward` or `__call__` method", key="type")
    parameters = list(inspect.signature(metric).parameters.values())[int(is_class) :]
    if any(each.kind is each.VAR_POSITIONAL for each in parameters[:2]):
        return ["output", "target"]
    return [
        each.name
        for index, each in enumerate(parameters)
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        and each.name not in given
        and (each.default is each.empty or index == 0 or each.name == "target")
    ]
