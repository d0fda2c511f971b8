"""The `generative` style's step: `n_dis` updates of the discriminator, then one of the generator."""

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from raysr.data.images.sheets import contact_sheet
from raysr.data.source import Batch, BatchSource
from raysr.errors import InputError, under_key
from raysr.losses.adversarial import AdversarialLoss
from raysr.losses.penalties import Penalty
from raysr.networks.catalog import NetworkConfig
from raysr.storage.formats import RESULT
from raysr.storage.paths import StoredPath
from raysr.styles.common import describe_output, trained_losses
from raysr.styles.generative.config import SCORED_SET, GenerativeConfig
from raysr.styles.generative.data import TrainingImages
from raysr.styles.generative.generation import as_saved, chunks, grid, stretched
from raysr.styles.generative.saved_model import GenerativeModel
from raysr.styles.generative.validator import DistributionValidator
from raysr.training.components import Components
from raysr.training.randomness import seeded
from raysr.training.reports import Scores
from raysr.training.updater import Terms
from raysr.training.validated_style import ValidatedStyle

_PICTURED = 64
_CLASSES_LISTED = 12


class Generative(ValidatedStyle[GenerativeConfig]):
    """Trains a generator of images from noise against a discriminator."""

    Config = GenerativeConfig
    Model = GenerativeModel
    validators: dict[str, DistributionValidator]

    @classmethod
    def training_data(cls, config: GenerativeConfig) -> BatchSource:
        return TrainingImages(config)

    @classmethod
    def preview(cls, config: GenerativeConfig, data: BatchSource, batch: Batch) -> Tensor:
        assert isinstance(data, TrainingImages)
        captions = [
            [data.class_names[label]] if data.class_names else [] for label in batch["label"].tolist()
        ]
        return contact_sheet([[image] for image in batch["image"]], captions)

    @classmethod
    def batches_per_step(cls, config: GenerativeConfig) -> int:
        return config.n_dis

    def __init__(self, config: GenerativeConfig, components: Components, data: TrainingImages) -> None:
        super().__init__(config, components, data)
        self.data = data
        self.class_names = data.class_names
        self._supplied = {
            "image_size": config.data.size,
            "noise_size": config.noise_size,
            "num_in_ch": config.data.channels,
            "num_out_ch": config.data.channels,
            "num_classes": len(self.class_names),
        }
        generator = self._create("generator", config.generator)
        discriminator = self._create("discriminator", config.discriminator)
        self.generator = components.add_network("generator", generator, ema=config.train.ema)
        self.discriminator = components.add_network("discriminator", discriminator, discriminator=True)
        self.losses = components.add_losses(config.losses)
        penalties = {name: loss for name, loss in self.losses.items() if isinstance(loss, Penalty)}
        others = {name: loss for name, loss in self.losses.items() if name not in penalties}
        self.generator_updater = components.add_updater(
            "generator",
            {"generator": (generator, config.optimizers.generator), **trained_losses(config.losses, others)},
        )
        self.discriminator_updater = components.add_updater(
            "discriminator",
            {
                "discriminator": (discriminator, config.optimizers.discriminator),
                **trained_losses(config.losses, penalties),
            },
        )
        self.validators = {
            name: DistributionValidator(
                config.scoring, components, data, began_stretched=_began_stretched(config)
            )
            for name in config.set_names()
        }

    def _create(self, name: str, section: NetworkConfig) -> nn.Module:
        """Under a seed of its own, so that `baseline` can make the untrained generator again."""
        conditional = self.config.conditional
        with under_key(name), seeded(self.components.device, self.config.seed, name):
            network = section.create(**self._supplied)
            try:
                inspect.signature(network.forward).bind(*[None] * (1 + conditional))
            except TypeError:
                inputs = ("noise" if name == "generator" else "images") + (", labels" if conditional else "")
                raise InputError(
                    f"with `conditional: {str(conditional).lower()}` it is called as forward({inputs}), "
                    f"which '{section.type}' does not accept"
                ) from None
        return network

    def step(self, step: int, batches: Iterator[list[Batch]]) -> None:
        sections = self.config.losses
        adversarial = [
            name for name in sections if sections[name].is_adversarial and sections[name].spans(step)
        ]
        open_losses = [name for name in sections if sections[name].is_open(step)]
        penalties = [name for name in open_losses if isinstance(self.losses[name], Penalty)]
        for _ in range(self.config.n_dis):
            micro_batches = next(batches)
            if adversarial and self.discriminator_updater.is_active(step):
                objective = partial(self._discriminator_terms, adversarial, penalties)
                self.discriminator_updater.update(step, micro_batches, objective)
        own = [name for name in open_losses if name not in penalties]
        if own and self.generator_updater.is_active(step):
            self.generator_updater.update(step, micro_batches, partial(self._generator_terms, own))

    def _discriminator_terms(self, adversarial: list[str], penalties: list[str], batch: Batch) -> Terms:
        real = batch["image"] * 2 - 1
        with torch.no_grad():
            fake = self._generate(batch["discriminator_noise"], batch["discriminator_label"])
        logits = {
            "real": self._discriminate(real, batch["label"]),
            "fake": self._discriminate(fake, batch["discriminator_label"]),
        }
        terms: dict[str, Tensor] = {}
        sides = zip(*(self.losses[name].discriminator(*logits.values()) for name in adversarial), strict=True)
        for (side, logit), values in zip(logits.items(), sides, strict=True):
            terms[f"discriminator/{side}"] = torch.stack(values).sum()
            self.components.meter.add(f"discriminator/{side}_logit", logit)
            self.components.meter.add(f"discriminator/{side}_probability", logit.detach().sigmoid())
        for name in penalties:
            critic = partial(self._discriminate, labels=batch["label"])
            penalty = self.losses[name](critic, real, fake, batch["mix"], self.discriminator_updater.scaler)
            terms[name] = self.config.losses[name].weight * penalty
        return terms

    def _generator_terms(self, names: list[str], batch: Batch) -> Terms:
        real = batch["image"] * 2 - 1
        fake = self._generate(batch["generator_noise"], batch["generator_label"])
        terms = {}
        for name in names:
            loss = self.losses[name]
            if isinstance(loss, AdversarialLoss):
                real_logits = self._discriminate(real, batch["label"]) if loss.needs_real else None
                value = loss.generator(self._discriminate(fake, batch["generator_label"]), real_logits)
            else:
                value = loss(fake, real)
            terms[name] = self.config.losses[name].weight * value
        return terms

    def _generate(self, noise: Tensor, labels: Tensor) -> Tensor:
        images = self.generator(noise, labels) if self.config.conditional else self.generator(noise)
        data = self.config.data
        wanted = [len(noise), data.channels, data.size, data.size]
        if not isinstance(images, Tensor) or list(images.shape) != wanted:
            raise InputError(
                f"it gave {describe_output(images)}, but the real images are {wanted}. "
                "Check `data.size` and `data.channels`.",
                key="generator",
            )
        return images

    def _discriminate(self, images: Tensor, labels: Tensor) -> Tensor:
        logits = self.discriminator(images, labels) if self.config.conditional else self.discriminator(images)
        if not isinstance(logits, Tensor) or logits.shape[:1] != images.shape[:1]:
            raise InputError(
                f"it must give logits for each of {len(images)} images, but gave {describe_output(logits)}",
                key="discriminator",
            )
        return logits

    def baseline(self) -> Scores:
        """The scores of the generator before step 1."""
        if not self.validators:
            return {}
        untrained = self.components.place(self._create("generator", self.config.generator)).eval()
        return self.scores_by_set(lambda validator: validator.evaluate(untrained))

    def starting_scores(self, baseline: Scores) -> Scores:
        return baseline

    def pictures(self, step: int) -> dict[str, Tensor]:
        generator = self.data.seeded(self.scored_network(), self.components.device)
        stretch = any(validator.stretch for validator in self.validators.values())
        pictures = {}
        for key, purpose in {"fixed": "fixed", "fresh": f"fresh/{step}"}.items():
            images = torch.cat(
                [generator.images(self.config.seed, purpose, part) for part in chunks(_PICTURED)]
            )
            pictures[key] = grid(stretched(images, *images.aminmax()) if stretch else as_saved(images))
        return pictures

    def describe(self) -> list[str]:
        config, names = self.config, self.class_names
        lines = [f"a step: {config.n_dis} discriminator update(s) on fresh batches, then the generator's"]
        if names:
            more = ", ..." if len(names) > _CLASSES_LISTED else ""
            lines.append(f"{len(names):,} classes: {', '.join(names[:_CLASSES_LISTED])}{more}")
        if self.validators:
            counts = "{generated:,} generated and {real:,} real images".format(**self.facts()["protocol"])
            lines.append(f"scores: {', '.join(each.name for each in config.scoring.metrics())}, of {counts}")
        return lines

    def facts(self) -> dict[str, Any]:
        if not self.validators:
            return {}
        validator = self.validators[SCORED_SET]
        return {"protocol": validator.protocol, "real_features": validator.features_key[:16]}

    def saved_model(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.components.scored("generator"), {
            "network": self.config.generator.describe(**self._supplied),
            "noise_size": self.config.noise_size,
            "class_names": self.class_names,
        }


def _began_stretched(config: GenerativeConfig) -> bool:
    """Whether the run's recorded protocol predates `scoring.stretch`, when all images were stretched."""
    record = StoredPath(config.output) / config.name / "result.json"
    protocol = RESULT.read_json(record).get("facts", {}).get("protocol", {}) if record.is_file() else {}
    return "generated" in protocol and "stretch" not in protocol
