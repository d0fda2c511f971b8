"""The `burst` style's step, and how its saved models are scored."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from raysr.data.source import Batch, BatchSource
from raysr.errors import under_key
from raysr.metrics.registration import FLOW_METHOD, register
from raysr.styles.burst.config import BurstConfig, BurstGeneratorConfig
from raysr.styles.burst.data.sets import TrainBursts, open_training_set
from raysr.styles.burst.evaluation import score_folder
from raysr.styles.burst.preview import preview_bursts
from raysr.styles.burst.scorer import restore
from raysr.styles.burst.validation import BurstValidation
from raysr.training.components import Components
from raysr.training.reports import Scores
from raysr.training.style import Style
from raysr.training.updater import Terms


class Burst(Style[BurstConfig]):
    Config = BurstConfig

    @classmethod
    def training_data(cls, config: BurstConfig) -> BatchSource:
        with under_key("data.train"):
            return open_training_set(config.data.train, config.synthesis, config.seed)

    @classmethod
    def preview(cls, config: BurstConfig, data: BatchSource, batch: Batch) -> Tensor:
        return preview_bursts(data, batch, config.scale)

    def __init__(self, config: BurstConfig, components: Components, data: TrainBursts) -> None:
        super().__init__(config, components, data)
        self.data = data
        self.validation = BurstValidation(config, components, data)
        with under_key("generator"):
            generator = config.generator.create(**config.supplied)
        self.generator = components.add_network("generator", generator, ema=config.train.ema)
        self.losses: dict[str, Any] = {}
        for name, section in config.losses.items():
            with under_key(f"losses.{name}"):
                loss = section.build()
            self.losses[name] = components.add_loss(name, section, loss)
        self.updater = components.add_updater(
            "generator", {"generator": (generator, config.optimizers.generator)}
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

    def evaluate(self, step: int, *, brief: bool = False) -> Scores:
        return self.validation.evaluate(self.components.scored("generator"), step, brief=brief)

    def baseline(self) -> Scores:
        return self.validation.baseline()

    def pictures(self, step: int) -> dict[str, Tensor]:
        return self.validation.pictures(self.components.scored("generator"))

    def facts(self) -> dict[str, Any]:
        return self.validation.facts()

    def describe(self) -> list[str]:
        sets = {"train": self.data, **{f"val.{name}": one for name, one in self.validation.sets.items()}}
        matched = f", matched to their ground truth by {FLOW_METHOD} flow"
        return [
            f"data.{key}: {len(bursts):,} bursts of {self.config.data.frames} frame(s)"
            + ("" if bursts.aligned else matched)
            for key, bursts in sets.items()
        ]

    def model(self) -> tuple[nn.Module, dict[str, Any]]:
        config = self.config
        return self.components.scored("generator"), {
            "network": config.generator.describe(**config.supplied),
            "scale": config.scale,
            "frames": config.data.frames,
            "synthesis": config.data.synthesis.model_dump(),
        }

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> nn.Module:
        network: nn.Module = BurstGeneratorConfig.model_validate(description["network"]).build()
        return network

    score_folder = staticmethod(score_folder)
