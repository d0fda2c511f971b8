"""The `burst` style's step."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from raysr.data.source import Batch, BatchSource
from raysr.errors import under_key
from raysr.metrics.registration import FLOW_METHOD, register
from raysr.styles.burst.config import BurstConfig
from raysr.styles.burst.data.sets import TrainBursts
from raysr.styles.burst.preview import preview_bursts
from raysr.styles.burst.saved_model import BurstModel
from raysr.styles.burst.validator import BurstValidator, BurstValidatorFactory, burst_protocol, restore
from raysr.styles.common import trained_losses
from raysr.training.interface.components import Components
from raysr.training.interface.validated_style import ValidatedStyle
from raysr.training.updater import Terms


class Burst(ValidatedStyle[BurstConfig]):
    """Trains one network to merge a burst of raw frames into a larger RGB image."""

    Config = BurstConfig
    Model = BurstModel
    data: TrainBursts
    validators: dict[str, BurstValidator]

    @classmethod
    def training_data(cls, config: BurstConfig) -> BatchSource:
        with under_key("data.train"):
            return config.data.train.open_training(
                config.synthesis, config.seed, config.train.batch_size, config.data.held_out
            )

    @classmethod
    def validator_factory(cls, config: BurstConfig) -> BurstValidatorFactory:
        return BurstValidatorFactory(config.synthesis, config.scoring.boundary_ignore)

    @classmethod
    def preview(cls, config: BurstConfig, data: BatchSource, batch: Batch) -> Tensor:
        return preview_bursts(data, batch, config.scale)

    def __init__(self, config: BurstConfig, components: Components, data: TrainBursts) -> None:
        super().__init__(config, components, data)
        self.validators = self.open_validators(self.validator_factory(config))
        with under_key("generator"):
            generator = config.generator.create(**config.supplied)
        self.generator = components.add_network("generator", generator, ema=config.train.ema)
        self.losses = components.add_losses(config.losses)
        trained = {"generator": (generator, config.optimizers.generator)}
        self.updater = components.add_updater(
            "generator", trained | trained_losses(config.losses, self.losses)
        )

    def step(self, step: int, batches: Iterator[list[Batch]]) -> None:
        micro_batches = next(batches)
        open_losses = [name for name, section in self.config.losses.items() if section.is_open(step)]
        if open_losses and self.updater.is_active(step):
            self.updater.update(step, micro_batches, partial(self._terms, open_losses))

    def _terms(self, names: list[str], batch: Batch) -> Terms:
        output, hr = restore(self.generator, batch["burst"], self.config.scale), batch["hr"]
        if not self.data.aligned:
            output, valid = register(output, hr, batch["burst"][:, 0])
            self.components.meter.add("train/matched_share", valid)
            # So any loss ignores the unmatched pixels. An output that is not finite matches nowhere, and must
            # still show in the loss.
            output = torch.where(valid | ~output.isfinite(), output, hr)
        terms = {}
        for name in names:
            with under_key(f"losses.{name}"):
                terms[name] = self.config.losses[name].weight * self.losses[name](output, hr)
        return terms

    def facts(self) -> dict[str, Any]:
        aligned = all(validator.bursts.aligned for validator in self.validators.values())
        protocol = burst_protocol(self.config.scoring.boundary_ignore, aligned=aligned)
        return {"protocol": protocol, "validation_sets": self.fingerprints()}

    def describe(self) -> list[str]:
        sets = {"train": self.data, **{f"val.{name}": one.bursts for name, one in self.validators.items()}}
        matched = f", matched to their ground truth by {FLOW_METHOD} flow"
        return [
            f"data.{key}: {len(bursts):,} bursts of {self.config.data.frames} frame(s)"
            + ("" if bursts.aligned else matched)
            for key, bursts in sets.items()
        ]

    def saved_model(self) -> tuple[nn.Module, dict[str, Any]]:
        config = self.config
        return self.components.scored("generator"), {
            "network": config.generator.describe(**config.supplied),
            "scale": config.scale,
            "frames": config.data.frames,
            "synthesis": config.data.synthesis.model_dump(),
        }
