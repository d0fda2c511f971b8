"""The `metric` style's step: trunk, joining the ranks, embedder, collectors, selectors, losses."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from raysr.data.images.sheets import contact_sheet
from raysr.data.naming import files_of
from raysr.data.seeding import seeded
from raysr.data.source import Batch, BatchSource
from raysr.errors import InputError, under_key
from raysr.losses.comparison import Comparison
from raysr.losses.selectors import picks_only_valid
from raysr.networks.encoder import Encoder
from raysr.styles.metric.collectors import Collector, Embedded
from raysr.styles.metric.config import MetricConfig
from raysr.styles.metric.data import EXTRA, ClassBatches, are_published_apart, check_overlap
from raysr.styles.metric.datasets import ClassSet
from raysr.styles.metric.encoder import build_encoder
from raysr.styles.metric.gathering import JoinedExtras, joined
from raysr.styles.metric.parts import has_parameters
from raysr.styles.metric.saved_model import EmbeddingModel
from raysr.styles.metric.validation_sets import refuse_copied_queries
from raysr.styles.metric.validator import RetrievalValidator, RetrievalValidatorFactory, embedding_jobs
from raysr.styles.metric.wiring import describe_wiring
from raysr.training.device.precision import strict_fp32
from raysr.training.interface.components import Components, warn_if_untrained
from raysr.training.interface.validated_style import ValidatedStyle
from raysr.training.optim.optimizers import OptimizerConfig
from raysr.training.updater import Terms


class MetricLearning(ValidatedStyle[MetricConfig]):
    """Trains an encoder whose embeddings lie close together for images of one class."""

    Config = MetricConfig
    Model = EmbeddingModel
    validators: dict[str, RetrievalValidator]

    @classmethod
    def training_data(cls, config: MetricConfig) -> BatchSource:
        return ClassBatches(config)

    @classmethod
    def validator_factory(cls, config: MetricConfig) -> RetrievalValidatorFactory:
        return RetrievalValidatorFactory(config.data, config.scoring.metrics, config.compared_batch)

    @classmethod
    def preview(cls, config: MetricConfig, data: BatchSource, batch: Batch) -> Tensor:
        assert isinstance(data, ClassBatches)
        views = [batch[key] for key in ("image", "second_view") if key in batch]
        names = (data.images.class_names[label] for label in batch["label"].tolist())
        captions = [[name, "second view"][: len(views)] for name in names]
        return contact_sheet(list(zip(*views, strict=True)), captions, files_of(data, batch))

    def __init__(self, config: MetricConfig, components: Components, data: ClassBatches) -> None:
        super().__init__(config, components, data)
        self.trained_on, self._per_class = data.images, data.per_class
        factory = self.validator_factory(config)
        factory.batch_size //= components.world.size
        self._scoring = {"metrics": factory.metrics, "batch_size": factory.batch_size}
        self.validators = self.open_validators(factory)
        self._built = build_encoder(config.trunk, config.embedder, config.data)
        self.encoder = components.to_device(self._built.encoder)
        for name in ("trunk", "embedder"):
            components.add_network(name, self.encoder.get_submodule(name), ema=config.train.ema)
        self._scored = components.to_device(
            Encoder(components.scored("trunk"), components.scored("embedder"))
        )
        self._parts: dict[str, Any] = {"trunk": self.encoder.trunk, "embedder": self.encoder.embedder}
        sizes = {"num_classes": len(data.images.class_names), "embedding_size": self._built.embedding_size}
        context = {
            "encoder": self.encoder,
            "world": components.world,
            "steps_per_epoch": components.steps_per_epoch,
        }
        self.collectors: dict[str, Collector] = {
            name: self._add(f"collectors.{name}", partial(section.build, **sizes, **context))
            for name, section in config.collectors_in_use().items()
        }
        self.selectors = {
            name: self._add(f"selectors.{name}", partial(section.create, **sizes))
            for name, section in config.selectors.items()
        }
        for name, selector in self.selectors.items():
            warn_if_untrained(f"selectors.{name}", selector, "Only losses and collectors get an optimizer.")
        self.losses = {
            name: self._add(f"losses.{name}", partial(section.create, **sizes))
            for name, section in config.losses.items()
        }
        learns = {
            key: has_parameters(part) for key, part in self._parts.items() if not key.startswith("selectors.")
        }
        self._optimized = config.optimizers_for(learns)
        self._optimizers = {name: config.optimizers.get(name, OptimizerConfig()) for name in self._optimized}
        self.updater = components.add_updater(
            "metric",
            {name: (self._parts[key], self._optimizers[name]) for name, key in self._optimized.items()},
        )

    def check_held_out(self, name: str, opened: ClassSet) -> None:
        check_overlap(self.config.data, name, opened, self.trained_on)

    def open_test_set(self, name: str) -> ClassSet:
        opened: ClassSet = super().open_test_set(name)
        if not self.config.data.allow_overlap:
            with under_key(f"data.test.{name}"):
                refuse_copied_queries(opened, " To keep them, set `data.allow_overlap: true`.")
        return opened

    def are_known_apart(self, first: Any, second: Any) -> bool:
        return are_published_apart(first, second)

    def _add(self, key: str, create: partial[Any]) -> Any:
        with under_key(key):
            part = self._parts[key] = create()
            if not callable(part):
                raise InputError(
                    f"must give something to call with a Comparison, not a {type(part).__name__}"
                )
        if isinstance(part, nn.Module):
            return (
                self.components.add_network(key, part, compilable=False)
                if part.state_dict()
                else self.components.to_device(part)
            )
        return part

    def step(self, step: int, batches: Iterator[list[Batch]]) -> None:
        micro_batches = next(batches)
        losses = [name for name, section in self.config.losses.items() if section.is_open(step)]
        if not losses or not self.updater.is_active(step):
            return
        in_use = {self.config.losses[name].collector: None for name in losses}
        with seeded(self.components.device, self.config.seed, "collectors", step):
            for name in in_use:
                self.collectors[name].prepare(step, self._embed_training_set)
        objective = partial(self._terms, step, losses, list(in_use))
        self.updater.update(step, list(enumerate(micro_batches)), objective)

    def _embed_training_set(self) -> tuple[Tensor, Tensor]:
        """On every rank. Not by `map_shared`, since a step cannot be abandoned as a validation can."""
        world, labels = self.components.world, self.trained_on.labels
        batch_size = self.config.compared_batch // world.size
        jobs = embedding_jobs(self.encoder, self.trained_on, range(len(labels)), batch_size, world.device)
        self.components.share_buffers()
        with self.components.evaluating(), under_key("data.train"):
            shares = world.gather([job() for job in jobs[world.rank :: world.size]])
        unit = torch.cat([shares[number % world.size][number // world.size] for number in range(len(jobs))])
        return unit.to(world.device), torch.from_numpy(labels).to(world.device)

    def _terms(
        self, step: int, losses: list[str], collectors: list[str], numbered: tuple[int, Batch]
    ) -> Terms:
        number, batch = numbered
        world = self.components.world
        with torch.set_grad_enabled(not self._trunk_is_idle(step)):
            features = self.encoder.features(batch["image"]).float()
        # From here on every rank does the same work on the joint batch, so it must draw the same numbers.
        with seeded(world.device, self.config.seed, "joint", step, number):
            embeddings = self.encoder.embedder(joined(features, world)).float()
            self.components.meter.add("embedder/norm", embeddings.norm(dim=1))
            shares = {key.removeprefix(EXTRA): batch[key] for key in batch if key.startswith(EXTRA)}
            given: dict[str, Any] = {"extras": JoinedExtras(shares, world), "log": self._log}
            embedded = Embedded(embeddings, joined(batch["label"], world), batch.get("second_view"), **given)
            comparisons = {name: replace(self.collectors[name](embedded), **given) for name in collectors}
            # 16 bits, and TF32 too, are too coarse for cosines x 64.
            with torch.autocast(world.device.type, enabled=False), strict_fp32():
                return self._weighted_losses(losses, comparisons)

    def _log(self, name: str, value: Tensor | float) -> None:
        if not re.fullmatch(r"\w[\w-]*(/\w[\w-]*)*", name):
            raise InputError(
                f"a part logs '{name}'. Use letters, digits, '_' and '-', with '/' between words."
            )
        self.components.meter.add(f"own/{name}", value)

    def _trunk_is_idle(self, step: int) -> bool:
        """Whether the backward pass can end at the embedder, as during a warm-up."""
        idle = "trunk" in self._optimizers and not self._optimizers["trunk"].is_open(step)
        return idle and has_parameters(self.encoder.embedder)

    def _weighted_losses(self, losses: list[str], comparisons: dict[str, Comparison]) -> Terms:
        terms = {}
        seen: dict[tuple[str, str | None], Comparison] = {(name, None): c for name, c in comparisons.items()}
        for name in losses:
            section = self.config.losses[name]
            route = (section.collector, section.selector)
            if section.selector is not None and route not in seen:
                seen[route] = self._select(section.selector, comparisons[section.collector])
            terms[name] = section.weight * self.losses[name](seen[route])
            self._log_pairs(name, seen[route])
        for name in comparisons:
            if (penalty := self.collectors[name].penalty()) is not None:
                terms[f"{name}/penalty"] = penalty
        return terms

    @torch.no_grad()
    def _select(self, name: str, comparison: Comparison) -> Comparison:
        # On a copy, or the losses would get the matrices that it caches, which have no gradient.
        picks = self.selectors[name](replace(comparison))
        if not isinstance(picks, tuple | list) or len(picks) not in (3, 4):
            raise InputError(
                "must return (rows, positives, negatives) or (rows, positives, rows, negatives)",
                key=f"selectors.{name}",
            )
        return comparison.narrowed_to(tuple(picks), known_valid=picks_only_valid(self.selectors[name]))

    def _log_pairs(self, name: str, comparison: Comparison) -> None:
        cosines = comparison.similarities.detach()
        for kind, mask in {"positive": comparison.positive, "negative": comparison.negative}.items():
            self.components.meter.add(f"pairs/{name}/{kind}", mask.sum())
            self.components.meter.add(f"cosine/{name}/{kind}", (cosines * mask).sum() / mask.sum())

    def describe(self) -> list[str]:
        sets: dict[str, ClassSet] = {"data.train": self.trained_on}
        sets |= {each.key: each.images for each in self.validators.values()}
        optimizers = {key: self._optimizers[name] for name, key in self._optimized.items()}
        return describe_wiring(self.config, self._built, sets, optimizers, self._per_class)

    def facts(self) -> dict[str, Any]:
        return {"protocol": self.config.data.as_values(), "validation_sets": self.fingerprints()}

    def saved_model(self) -> tuple[nn.Module, dict[str, Any]]:
        return self._scored, self._built.description | {"scoring": self._scoring}
