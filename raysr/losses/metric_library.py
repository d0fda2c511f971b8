"""pytorch-metric-learning's losses and miners on a `Comparison`, and what they are built with, by name."""

import inspect
import itertools
from collections.abc import Mapping
from typing import Any

import torch
from pytorch_metric_learning import distances, losses, miners, reducers, regularizers
from torch import Tensor, nn

from raysr.config.parts import import_object
from raysr.config.user_code import is_reference
from raysr.errors import InputError, suggest, under_key
from raysr.losses.comparison import Comparison, Picks
from raysr.losses.embedding import LibraryLoss

# Base classes, and classes that take no labels or keep state outside their state dict.
_UNUSABLE = {
    "BaseMetricLossFunction",
    "GenericPairLoss",
    "VICRegLoss",
    "ManifoldLoss",
    "DynamicSoftMarginLoss",
    "BaseMiner",
    "EmbeddingsAlreadyPackagedAsTriplets",
    "BaseDistance",
    "BaseReducer",
    "DoNothingReducer",
    "BaseRegularizer",
}
_FUNCTION_ARGUMENTS = ("weight_init_func", "aggregation_func")
_SIZES = {
    "num_classes": "num_classes",
    "embedding_size": "embedding_size",
    "descriptors_dim": "embedding_size",
}
_WITHOUT_PICKS = (losses.RankedListLoss, losses.InstanceLoss, losses.PNPLoss, losses.P2SGradLoss)
# NCALoss goes by labels alone, so it would count a sample's own slot in a bank.
_WITH_ANY_COLUMNS = tuple(
    getattr(losses, name) for name in losses.CrossBatchMemory.supported_losses() if name != "NCALoss"
)


def _offered(module: Any, base: type) -> dict[str, type]:
    return {
        name: value
        for name, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, base) and name not in _UNUSABLE
    }


LIBRARY_LOSSES = _offered(losses, losses.BaseMetricLossFunction)
LIBRARY_MINERS = _offered(miners, miners.BaseMiner)
# The classes that each of these arguments takes.
_OBJECTS = {
    "distance": _offered(distances, distances.BaseDistance),
    **dict.fromkeys(("reducer", "default_reducer"), _offered(reducers, reducers.BaseReducer)),
    **dict.fromkeys(
        ("embedding_regularizer", "weight_regularizer"), _offered(regularizers, regularizers.BaseRegularizer)
    ),
}


def is_from_library(factory: Any) -> bool:
    """Whether it is one of the library's losses or miners, or a subclass of one."""
    return inspect.isclass(factory) and issubclass(factory, losses.BaseMetricLossFunction | miners.BaseMiner)


def takes_picks(loss: type) -> bool:
    return not issubclass(loss, _WITHOUT_PICKS)


def takes_any_columns(loss: type) -> bool:
    """Whether it can compare a batch with other embeddings. A user's own loss is assumed to."""
    return issubclass(loss, _WITH_ANY_COLUMNS) or not issubclass(loss, tuple(LIBRARY_LOSSES.values()))


def _argument_names(part: type) -> list[str]:
    """The constructor's arguments, with those of the bases that it passes `**kwargs` to."""
    names: list[str] = []
    for base in itertools.takewhile(lambda base: base not in (nn.Module, object), part.__mro__):
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names += [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
    return names


def build_from_library(part: type, arguments: Mapping[str, Any], **sizes: int) -> nn.Module:
    """The loss or miner, taking a `Comparison`. `sizes` are `num_classes` and `embedding_size`."""
    built = _build(part, arguments, sizes)
    return _Miner(built) if isinstance(built, miners.BaseMiner) else _Loss(built)


def _build(part: type, arguments: Mapping[str, Any], sizes: Mapping[str, int]) -> nn.Module:
    names = _argument_names(part)
    given: dict[str, Any] = {name: sizes[size] for name, size in _SIZES.items() if name in names}
    for key, value in arguments.items():
        with under_key(key):
            if key in _FUNCTION_ARGUMENTS:
                raise InputError("is a Python object. Set it in a subclass, named as module:Class.")
            if key in _SIZES:
                raise InputError("is filled in. Leave it out.")
            if key not in names:
                valid = [name for name in names if name not in (*_FUNCTION_ARGUMENTS, *_SIZES)]
                raise InputError(f"unknown key for '{part.__name__}'. {suggest(key, valid)}")
            given[key] = _argument(part, key, value, sizes)
    try:
        built: nn.Module = part(**given)
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(f"{part.__name__} refuses these arguments: {error}") from error
    return built


def _argument(part: type, key: str, value: Any, sizes: Mapping[str, int]) -> Any:
    if key in _OBJECTS and value is not None:
        return _named_object(_OBJECTS[key], value, sizes)
    if issubclass(part, reducers.MultipleReducers) and key == "reducers" and isinstance(value, dict):
        return {term: _named_object(_OBJECTS["reducer"], each, sizes) for term, each in value.items()}
    if issubclass(part, reducers.ClassWeightedReducer) and key == "weights":
        if not (isinstance(value, list) and all(isinstance(weight, int | float) for weight in value)):
            raise InputError("expected a list with a number for each class")
        if len(value) < sizes["num_classes"]:
            raise InputError(f"has {len(value):,} numbers for {sizes['num_classes']:,} classes")
        return torch.tensor(value, dtype=torch.float32)
    return value


def _named_object(offered: Mapping[str, type], section: Any, sizes: Mapping[str, int]) -> nn.Module:
    """From a class's name or a `module:Class`, alone or as the `type` beside its arguments."""
    arguments = dict(section) if isinstance(section, dict) else {"type": section}
    if not isinstance(name := arguments.pop("type", None), str):
        raise InputError(f"needs a `type`. Choose from: {', '.join(offered)}.")
    known = {each.lower(): part for each, part in offered.items()}
    part = import_object(name) if is_reference(name) else known.get(name.lower())
    if not inspect.isclass(part):
        raise InputError(f"'{name}' is no such class. {suggest(name, offered)}")
    return _build(part, arguments, sizes)


class _Loss(LibraryLoss):
    """Many of the library's losses take no columns, so the batch itself is given as labels alone."""

    def forward(self, comparison: Comparison) -> Tensor:
        rows, labels, picks = comparison.rows, comparison.row_labels, comparison.picks
        if comparison.columns is rows and (picks is not None or self._labels_suffice(comparison)):
            return self.loss(rows, labels, picks)
        return super().forward(comparison)

    def _labels_suffice(self, comparison: Comparison) -> bool:
        """The library makes its pairs from the labels, but a user's collector may have masks of its own."""
        if not takes_any_columns(type(self.loss)):  # it is allowed no such collector
            return True
        plain = Comparison.within(comparison.rows, comparison.row_labels)
        return comparison.positive.equal(plain.positive) and comparison.negative.equal(plain.negative)


class _Miner(nn.Module):
    def __init__(self, miner: nn.Module) -> None:
        super().__init__()
        self.miner = miner

    def forward(self, comparison: Comparison) -> Picks:
        if comparison.columns is comparison.rows:
            return self.miner(comparison.rows, comparison.row_labels)
        return self.miner(
            comparison.rows, comparison.row_labels, comparison.columns, comparison.column_labels
        )
