"""pytorch-metric-learning's losses and miners, by their class names, on a `Comparison`."""

import inspect
from collections.abc import Mapping
from typing import Any

from pytorch_metric_learning import losses, miners
from torch import Tensor, nn

from raysr.errors import InputError, suggest
from raysr.losses.comparison import Comparison, Picks

# Base classes, and classes that take no labels or keep state outside their state dict.
_UNUSABLE = {
    "BaseMetricLossFunction",
    "GenericPairLoss",
    "VICRegLoss",
    "ManifoldLoss",
    "DynamicSoftMarginLoss",
    "BaseMiner",
    "EmbeddingsAlreadyPackagedAsTriplets",
}
_OBJECT_ARGUMENTS = ("distance", "reducer", "embedding_regularizer", "weight_regularizer", "weight_init_func")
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
    for base in part.__mro__[: part.__mro__.index(nn.Module)]:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names += [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
    return names


def build_from_library(part: type, arguments: Mapping[str, Any], **sizes: int) -> nn.Module:
    """The loss or miner, taking a `Comparison`. `sizes` are `num_classes` and `embedding_size`."""
    names = _argument_names(part)
    for key in arguments:
        if key in _OBJECT_ARGUMENTS:
            raise InputError("is a Python object. Set it in a subclass, named as module:Class.", key=key)
        if key in _SIZES:
            raise InputError("is filled in. Leave it out.", key=key)
        if key not in names:
            valid = [name for name in names if name not in (*_OBJECT_ARGUMENTS, *_SIZES)]
            raise InputError(f"unknown key for '{part.__name__}'. {suggest(key, valid)}", key=key)
    try:
        built = part(**{name: sizes[size] for name, size in _SIZES.items() if name in names}, **arguments)
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(f"{part.__name__} refuses these arguments: {error}") from error
    return _Miner(built) if isinstance(built, miners.BaseMiner) else _Loss(built)


class _Loss(nn.Module):
    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, comparison: Comparison) -> Tensor:
        rows, labels, picks = comparison.rows, comparison.row_labels, comparison.picks
        if comparison.columns is rows:
            return self.loss(rows, labels, picks)
        if isinstance(self.loss, losses.TripletMarginLoss | losses.MarginLoss):
            picks = comparison.triplets()  # the library's own conversion needs positives x negatives bytes
        return self.loss(
            rows, labels, picks or comparison.pairs(), comparison.columns, comparison.column_labels
        )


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
