"""A saved `metric` model, which embeds images."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel
from torch import Tensor, nn

from raysr.networks.encoder import Encoder
from raysr.styles.metric.datasets import as_batch, on_device
from raysr.styles.metric.evaluation import chosen_scores, open_eval_set
from raysr.styles.metric.parts import EmbedderConfig, TrunkConfig
from raysr.styles.metric.validator import RetrievalValidatorFactory
from raysr.styles.metric.views import InputFormat, middle_view
from raysr.training.interface.components import Components
from raysr.training.interface.saved_model import EvalSet, Overrides, SavedModel, TensorSignature
from raysr.training.interface.validator import Validator


class _Scoring(BaseModel):
    metrics: list[str] = []
    batch_size: int = 64
    """The run's own, since a convolution can round otherwise in a batch of another size."""


class EncoderValues(BaseModel):
    """What the card of a `metric` model holds."""

    trunk: dict[str, Any]
    embedder: dict[str, Any]
    input: InputFormat
    scoring: _Scoring = _Scoring()


class EmbeddingModel(SavedModel):
    """Maps images of one size to unit vectors."""

    flags = dict.fromkeys(("images", "gallery", "split", "classes", "depth"))

    @cached_property
    def saved(self) -> EncoderValues:
        return self.values_as(EncoderValues)

    @property
    def channels(self) -> int:
        return self.saved.input.channels

    def signature(self) -> tuple[list[TensorSignature], TensorSignature]:
        images = (-1, self.channels, *self.saved.input.sides)
        return [TensorSignature("image", images)], TensorSignature("embedding", (-1, -1))

    def build(self) -> nn.Module:
        trunk = TrunkConfig.model_validate(self.saved.trunk).bare()
        embedder = EmbedderConfig.model_validate(self.saved.embedder).bare()
        return Encoder(trunk.create(), embedder.create())

    def embed(self, images: Iterator[np.ndarray]) -> Tensor:
        shape = self.saved.input
        views = [middle_view(pixels, shape.sides, shape.resized) for pixels in images]
        embeddings: Tensor = self.module(on_device(as_batch(views), self.device))
        return embeddings

    @classmethod
    def validators(
        cls, models: Sequence["EmbeddingModel"], given: EvalSet, overrides: Overrides
    ) -> list[Validator]:
        """Each model gets its images as in its run, and all get the scores that any of the runs had."""
        added = {name for model in models for name in model.card.facts.get("metrics", {})}
        metrics = chosen_scores(
            [model.saved.scoring.metrics for model in models], added, overrides["metrics"]
        )
        sets, chosen = open_eval_set(given, [model.saved.input for model in models])
        validators: list[Validator] = []
        for model in models:
            factory = RetrievalValidatorFactory(model.saved.input, metrics, model.saved.scoring.batch_size)
            validators.append(factory.create("", Components.for_scoring(model.device), sets[factory.shape]))
            validators[-1].protocol |= chosen
        return validators
