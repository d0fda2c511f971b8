"""Loaded models on their way to a cluster's workers, which need neither their files nor the user's trust."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch

from raysr.config.code_copy import CodeCopy
from raysr.config.user_code import references_in
from raysr.models.bicubic import Bicubic
from raysr.models.load import default_device
from raysr.records.card import ModelCard
from raysr.storage.paths import StoredPath
from raysr.styles.catalog import saved_model
from raysr.system.mapping import Item, Result, Work
from raysr.training.interface.saved_model import SavedModel
from raysr.weights.layouts import State

_UNNAMED_CODE = "pyiqa:create_metric"  # a recorded metric can need trust in it


@dataclass(frozen=True)
class PortableModel:
    """A model with its present weights, and the code that the user trusts it with."""

    card: ModelCard
    file: StoredPath
    state: State | None
    """None for bicubic."""
    run_values: dict[str, Any]
    trusted: frozenset[str]
    code: CodeCopy = field(default_factory=CodeCopy)
    """Its run's own copy, if it was loaded with that."""

    @classmethod
    def of(cls, model: SavedModel) -> Self:
        if isinstance(model, Bicubic):
            return cls(model.card, model.file, None, {}, frozenset())
        values = {key: value for key, value in model.run_values.items() if key != "callbacks"}
        named = references_in([model.card.model_dump(), values, _UNNAMED_CODE])
        state = {key: each.cpu() if torch.is_tensor(each) else each for key, each in model.state().items()}
        return cls(model.card, model.file, state, values, frozenset(filter(model.trusts, named)), model.code)

    def load(self) -> SavedModel:
        if self.state is None:
            return Bicubic(default_device())
        with self.code.importing(self.trusted.__contains__, self.file):
            model = saved_model(self.card, self.file).load(self.state, default_device())
        model.trusts, model.run_values = self.trusted.__contains__, self.run_values
        model.code = self.code
        return model


def work_with_models(
    models: Sequence[SavedModel],
    setup: Callable[..., Callable[[Item], Result]],
    *,
    reads: Sequence[str] = (),
    writes: Sequence[str] = (),
    code: Collection[str] = (),
) -> Work[Item, Result]:
    """Each worker loads the models onto its GPU once, and calls `setup` with them."""
    portable = [PortableModel.of(model) for model in models]
    needed = sorted({*code, *(name for each in portable for name in each.trusted)})
    return Work(
        lambda: setup(*(each.load() for each in portable)),
        uses_gpu=True,
        reads=reads,
        writes=writes,
        code=needed,
    )
