"""The `generative` style's step: `n_dis` updates of the discriminator, then one of the generator."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from raysr.data.images.sheets import contact_sheet
from raysr.data.naming import files_of
from raysr.data.overlap import refuse_overlap
from raysr.data.seeding import seeded
from raysr.data.source import Batch, BatchSource
from raysr.errors import InputError, under_key
from raysr.losses.adversarial import AdversarialLoss
from raysr.losses.auxiliary import AuxiliaryLoss, DiscriminatorPass
from raysr.losses.penalties import Penalty
from raysr.networks.catalog import NetworkConfig
from raysr.records.reports import Scores
from raysr.redaction import redact_values
from raysr.styles.common import describe_output, trained_losses
from raysr.styles.generative.augment import AdaptiveProbability, augmented
from raysr.styles.generative.config import GenerativeConfig, SquaresConfig
from raysr.styles.generative.data import ReferenceImages, TrainingImages
from raysr.styles.generative.generation import SeededGenerator
from raysr.styles.generative.saved_model import GenerativeModel
from raysr.styles.generative.validator import DistributionValidator, DistributionValidatorFactory
from raysr.training.interface.components import Components
from raysr.training.interface.validated_style import ValidatedStyle
from raysr.training.updater import Terms

_CLASSES_LISTED = 12


class Generative(ValidatedStyle[GenerativeConfig]):
    """Trains a generator of images from noise against a discriminator."""

    Config = GenerativeConfig
    Model = GenerativeModel
    data: TrainingImages
    validators: dict[str, DistributionValidator]

    @classmethod
    def training_data(cls, config: GenerativeConfig) -> BatchSource:
        return TrainingImages(config)

    @classmethod
    def validator_factory(cls, config: GenerativeConfig) -> DistributionValidatorFactory:
        return DistributionValidatorFactory(config.scoring, config.data, config.noise_size)

    @classmethod
    def validation_data(cls, config: GenerativeConfig, name: str) -> ReferenceImages | None:
        return super().validation_data(config, name) if name in config.data.val else None

    @classmethod
    def preview(cls, config: GenerativeConfig, data: BatchSource, batch: Batch) -> Tensor:
        assert isinstance(data, TrainingImages)
        columns = [batch["image"]]
        captions = [
            [data.class_names[label]] if data.class_names else [] for label in batch["label"].tolist()
        ]
        if augment := config.augmentation:
            prob = 1.0 if augment.adaptation else augment.first_prob
            seen = augmented(
                batch["image"] * 2 - 1, batch["discriminator_real_augment"], augment.policy, prob
            )
            columns.append((seen + 1) / 2)
            captions = [[*(names or ["image"]), "augmented"] for names in captions]
        return contact_sheet(list(zip(*columns, strict=True)), captions, files_of(data, batch))

    @classmethod
    def batches_per_step(cls, config: GenerativeConfig) -> int:
        return config.n_dis

    def __init__(self, config: GenerativeConfig, components: Components, data: TrainingImages) -> None:
        super().__init__(config, components, data)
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
        self._shows_labels = config.conditional and _accepts(discriminator, 2)
        self.generator = components.add_network("generator", generator, ema=config.train.ema)
        # A penalty differentiates the discriminator twice, which compiled code cannot.
        penalised = any(loss.is_a(Penalty) for loss in config.losses.values())
        self.discriminator = components.add_network(
            "discriminator", discriminator, discriminator=True, compilable=not penalised
        )
        self.losses = components.add_losses(config.losses)
        of_discriminator = {name: loss for name, loss in self.losses.items() if _trains_discriminator(loss)}
        others = {name: loss for name, loss in self.losses.items() if name not in of_discriminator}
        self.generator_updater = components.add_updater(
            "generator",
            {"generator": (generator, config.optimizers.generator), **trained_losses(config.losses, others)},
        )
        self.discriminator_updater = components.add_updater(
            "discriminator",
            {
                "discriminator": (discriminator, config.optimizers.discriminator),
                **trained_losses(config.losses, of_discriminator),
            },
        )
        self.adaptive = None
        if config.augment and (adaptation := config.augment.adaptation):
            self.adaptive = AdaptiveProbability(
                adaptation, config.augment.first_prob, components.world, config.train.batch_size
            )
        factory = replace(self.validator_factory(config), classes=len(self.class_names))
        self.validators = self.open_validators(factory)

    def _create(self, name: str, section: NetworkConfig) -> nn.Module:
        """Under a seed of its own, so that `baseline` can make the untrained generator again."""
        conditional = self.config.conditional
        with under_key(name), seeded(self.components.device, self.config.seed, name):
            network = section.create(**self._supplied)
            # ACGAN's discriminator learns the classes from a loss.
            taught = name == "discriminator" and any(
                each.is_a(AuxiliaryLoss) for each in self.config.losses.values()
            )
            if not (_accepts(network, 1 + conditional) or (taught and _accepts(network, 1))):
                inputs = ("noise" if name == "generator" else "images") + (", labels" if conditional else "")
                raise InputError(
                    f"with `conditional: {str(conditional).lower()}` it is called as forward({inputs}), "
                    f"which '{section.type}' does not accept"
                )
        return network

    def open_sets(self) -> dict[str, ReferenceImages]:
        config, references = self.config, {}
        for name in config.set_names():
            reference = self.validation_data(config, name) or self.data.reference
            assert reference is not None
            references[name] = reference
        self._trained_sets = [name for name in references if self.data.are(references[name])]
        # Beside a held-out set, the training images themselves are named on purpose, for both scores.
        others = [name for name in references if name not in self._trained_sets]
        if config.data.val and not config.data.allow_overlap:
            for name in others or references:
                with under_key(f"data.val.{name}"):
                    refuse_overlap(self.data.squares.by_digest, references[name].squares.by_digest)
        return references

    def trained_sets(self) -> list[str]:
        return list(dict.fromkeys([*self._trained_sets, *super().trained_sets()]))

    def step(self, step: int, batches: Iterator[list[Batch]]) -> None:
        sections = self.config.losses
        adversarial = [
            name for name in sections if sections[name].is_adversarial and sections[name].spans(step)
        ]
        open_losses = [name for name in sections if sections[name].is_open(step)]
        for _ in range(self.config.n_dis):
            micro_batches = next(batches)
            if adversarial and self.discriminator_updater.is_active(step):
                objective = partial(self._discriminator_terms, adversarial, open_losses)
                self.discriminator_updater.update(step, micro_batches, objective)
                if self.adaptive:
                    self.adaptive.adapt()
                    self.components.meter.add("augment/prob", self.adaptive.value)
        own = [name for name in open_losses if not isinstance(self.losses[name], Penalty)]
        if own and self.generator_updater.is_active(step):
            self.generator_updater.update(step, micro_batches, partial(self._generator_terms, own))

    def _discriminator_terms(self, adversarial: list[str], open_losses: list[str], batch: Batch) -> Terms:
        with torch.no_grad():
            generated = self._generate(batch["discriminator_noise"], batch["discriminator_label"])
        real = self._shown(batch["image"] * 2 - 1, batch["label"], batch, "discriminator_real")
        fake = self._shown(generated, batch["discriminator_label"], batch, "discriminator_fake")
        logits = {"real": _logits(real.outputs), "fake": _logits(fake.outputs)}
        terms: dict[str, Tensor] = {}
        sides = zip(*(self.losses[name].discriminator(*logits.values()) for name in adversarial), strict=True)
        for (side, logit), values in zip(logits.items(), sides, strict=True):
            terms[f"discriminator/{side}"] = torch.stack(values).sum()
            self.components.meter.add(f"discriminator/{side}_logit", logit)
            self.components.meter.add(f"discriminator/{side}_probability", logit.detach().sigmoid())
        signs = logits["real"].detach().float().reshape(len(generated), -1).mean(1).nan_to_num().sign()
        self.components.meter.add("discriminator/real_sign", signs)
        if self.adaptive:
            self.adaptive.observe(signs)

        def critic(images: Tensor) -> Tensor:
            return _logits(self._discriminate(images, real.labels))

        for name in open_losses:
            loss, section = self.losses[name], self.config.losses[name]
            if isinstance(loss, Penalty):
                value = loss(
                    critic, real.images, fake.images, batch["mix"], self.discriminator_updater.scaler
                )
                terms[name] = section.weight * (section.every if loss.lazy else 1) * value
            elif isinstance(loss, AuxiliaryLoss):
                term = loss.discriminator(self._discriminate, real, fake)
                terms |= {} if term is None else {f"discriminator/auxiliary/{name}": section.weight * term}
        return terms

    def _generator_terms(self, names: list[str], batch: Batch) -> Terms:
        images = batch["image"] * 2 - 1
        generated = self._generate(batch["generator_noise"], batch["generator_label"])
        # Most losses need no real images.
        real = cache(partial(self._shown, images, batch["label"], batch, "generator_real"))
        fake = self._shown(generated, batch["generator_label"], batch, "generator_fake")
        terms = {}
        for name in names:
            loss = self.losses[name]
            if isinstance(loss, AdversarialLoss):
                real_logits = _logits(real().outputs) if loss.needs_real else None
                value = loss.generator(_logits(fake.outputs), real_logits)
            elif isinstance(loss, AuxiliaryLoss):
                if (term := loss.generator(self._discriminate, real(), fake)) is None:
                    continue
                value = term
            else:
                value = loss(generated, images)
            terms[name] = self.config.losses[name].weight * value
        return terms

    def _shown(self, images: Tensor, labels: Tensor, batch: Batch, purpose: str) -> DiscriminatorPass:
        if augment := self.config.augmentation:
            prob = self.adaptive.value if self.adaptive else augment.first_prob
            images = augmented(images, batch[f"{purpose}_augment"], augment.policy, prob)
        return DiscriminatorPass(self._discriminate, images, labels)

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

    def _discriminate(self, images: Tensor, labels: Tensor | None = None) -> Any:
        if self._shows_labels and labels is None:
            raise InputError("it takes classes, so call `discriminate(images, labels)`", key="discriminator")
        outputs = self.discriminator(images, labels) if self._shows_labels else self.discriminator(images)
        logits = _logits(outputs)
        if not isinstance(logits, Tensor) or logits.shape[:1] != images.shape[:1]:
            raise InputError(
                f"it must give logits for each of {len(images)} images, but gave {describe_output(logits)}. "
                "With further outputs, return a tuple that begins with them, or a dict with `logits`.",
                key="discriminator",
            )
        return outputs

    def baseline(self) -> Scores:
        """The scores of the generator before step 1."""
        if not self.validators:
            return {}
        untrained = self.components.place(self._create("generator", self.config.generator)).eval()
        return self.scores_by_set(lambda validator: validator.evaluate(untrained))

    def starting_scores(self, baseline: Scores) -> Scores:
        return baseline

    def pictures(self, step: int) -> dict[str, Tensor]:
        config, device = self.config, self.components.device
        generator = SeededGenerator(self.scored_network(), device, config.noise_size, len(self.class_names))
        stretch = config.scoring.enabled and config.scoring.stretch
        return {
            key: generator.picture(config.seed, purpose, config.data.size, stretch=stretch)
            for key, purpose in {"fixed": "fixed", "fresh": f"fresh/{step}"}.items()
        }

    def describe(self) -> list[str]:
        config, names = self.config, self.class_names
        lines = [f"a step: {config.n_dis} discriminator update(s) on fresh batches, then the generator's"]
        if names:
            more = ", ..." if len(names) > _CLASSES_LISTED else ""
            lines.append(f"{len(names):,} classes: {', '.join(names[:_CLASSES_LISTED])}{more}")
        if augment := config.augmentation:
            chance = f"{'adaptive, from ' if self.adaptive else ''}{augment.first_prob:g}"
            lines.append(f"augmentation: {', '.join(augment.policy)}; probability {chance}")
        if self.validators:
            lines.append(f"scores: {', '.join(each.name for each in config.scoring.metrics())}")
        for name, validator in self.validators.items():
            counts = "{generated:,} generated and {real:,}".format(**validator.protocol)
            kind = "training" if name in self._trained_sets else "held-out"
            lines.append(f"  '{name}' compares {counts} {kind} images")
        return lines

    def facts(self) -> dict[str, Any]:
        if not self.validators:
            return {}
        first = next(iter(self.validators.values()))
        facts = {"protocol": first.protocol, "real_features": first.features_key[:16]}
        return facts | ({"validation_sets": self.fingerprints()} if self.config.data.val else {})

    def saved_model(self) -> tuple[nn.Module, dict[str, Any]]:
        config = self.config
        return self.components.scored("generator"), {
            "network": config.generator.describe(**self._supplied),
            "noise_size": config.noise_size,
            "class_names": self.class_names,
            # So that `raysr eval` scores as the run did.
            "data": config.data.model_dump(mode="json", include=set(SquaresConfig.model_fields)),
            "scoring": redact_values(config.scoring.model_dump(mode="json")),
        }

    def state_dict(self) -> dict[str, Any]:
        return {"augment": self.adaptive.state_dict()} if self.adaptive else {}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        if self.adaptive and "augment" in saved:
            self.adaptive.load_state_dict(saved["augment"])


def _accepts(network: nn.Module, count: int) -> bool:
    try:
        inspect.signature(network.forward).bind(*[None] * count)
    except TypeError:
        return False
    return True


def _trains_discriminator(loss: object) -> bool:
    if isinstance(loss, AuxiliaryLoss):
        return type(loss).discriminator is not AuxiliaryLoss.discriminator
    return isinstance(loss, Penalty)


def _logits(outputs: Any) -> Any:
    """The logits among all that a discriminator returns."""
    if isinstance(outputs, Mapping):
        return outputs.get("logits", outputs)
    return outputs[0] if isinstance(outputs, tuple | list) and outputs else outputs
