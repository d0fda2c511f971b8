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
from raysr.styles.generative.batches import TrainingImages
from raysr.styles.generative.config import GenerativeConfig, NoiseGeneratorConfig
from raysr.styles.generative.sampler import Sampler, chunks, grid, stretched
from raysr.styles.generative.scorer import Scorer
from raysr.training.components import Components
from raysr.training.randomness import seeded
from raysr.training.reports import Scores
from raysr.training.style import Style
from raysr.training.updater import Terms

_PICTURED = 64
_CLASSES_LISTED = 12


class Generative(Style[GenerativeConfig]):
    Config = GenerativeConfig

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

    def __init__(self, config: GenerativeConfig, components: Components, data: BatchSource) -> None:
        super().__init__(config, components, data)
        assert isinstance(data, TrainingImages)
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
        self.discriminator = components.add_network("discriminator", discriminator)
        self.generator_updater = components.add_updater(
            "generator", {"generator": (generator, config.optimizers.generator)}
        )
        self.discriminator_updater = components.add_updater(
            "discriminator", {"discriminator": (discriminator, config.optimizers.discriminator)}
        )
        self.losses: dict[str, Any] = {}
        for name, section in config.losses.items():
            with under_key(f"losses.{name}"):
                loss = section.build()
            self.losses[name] = components.add_loss(name, section, loss)
        self.scorer = Scorer(config.scoring, components, data) if config.scoring.enabled else None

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
            "real": self._judge(real, batch["label"]),
            "fake": self._judge(fake, batch["discriminator_label"]),
        }
        terms: dict[str, Tensor] = {}
        sides = zip(*(self.losses[name].discriminator(*logits.values()) for name in adversarial), strict=True)
        for (side, logit), values in zip(logits.items(), sides, strict=True):
            terms[f"discriminator/{side}"] = torch.stack(values).sum()
            self.components.meter.add(f"discriminator/{side}_logit", logit)
            self.components.meter.add(f"discriminator/{side}_probability", logit.detach().sigmoid())
        for name in penalties:
            critic = partial(self._judge, labels=batch["label"])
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
                real_logits = self._judge(real, batch["label"]) if loss.needs_real else None
                value = loss.generator(self._judge(fake, batch["generator_label"]), real_logits)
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
                f"it gave {_describe(images)}, but the real images are {wanted}. "
                "Check `data.size` and `data.channels`.",
                key="generator",
            )
        return images

    def _judge(self, images: Tensor, labels: Tensor) -> Tensor:
        logits = self.discriminator(images, labels) if self.config.conditional else self.discriminator(images)
        if not isinstance(logits, Tensor) or logits.shape[:1] != images.shape[:1]:
            raise InputError(
                f"it must give logits for each of {len(images)} images, but gave {_describe(logits)}",
                key="discriminator",
            )
        return logits

    def _sampler(self, generator: nn.Module) -> Sampler:
        return Sampler(generator, self.components.device, self.config.noise_size, len(self.class_names))

    def evaluate(self, step: int, *, brief: bool = False) -> Scores:
        if self.scorer is None:
            return {}
        folder = f"validation/step-{step:09d}" if self.config.train.save_outputs and not brief else None
        return self.scorer.score(
            self._sampler(self.components.scored("generator")), brief=brief, folder=folder
        )

    def baseline(self) -> Scores:
        """The scores of the generator before step 1."""
        if self.scorer is None:
            return {}
        untrained = self.components.place(self._create("generator", self.config.generator)).eval()
        return self.scorer.score(self._sampler(untrained))

    def pictures(self, step: int) -> dict[str, Tensor]:
        sampler = self._sampler(self.components.scored("generator"))
        pictures = {}
        for key, purpose in {"fixed": "fixed", "fresh": f"fresh/{step}"}.items():
            images = torch.cat([sampler.draw(self.config.seed, purpose, part) for part in chunks(_PICTURED)])
            pictures[key] = grid(stretched(images, *images.aminmax()))
        return pictures

    def describe(self) -> list[str]:
        config, names = self.config, self.class_names
        lines = [f"a step: {config.n_dis} discriminator update(s) on fresh batches, then the generator's"]
        if names:
            more = ", ..." if len(names) > _CLASSES_LISTED else ""
            lines.append(f"{len(names):,} classes: {', '.join(names[:_CLASSES_LISTED])}{more}")
        if self.scorer is not None:
            counts = "{generated:,} generated and {real:,} real images".format(**self.facts()["protocol"])
            lines.append(f"scores: {', '.join(config.scoring.metrics())}, of {counts}")
        return lines

    def facts(self) -> dict[str, Any]:
        return self.scorer.facts() if self.scorer else {}

    def model(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.components.scored("generator"), {
            "network": self.config.generator.describe(**self._supplied),
            "noise_size": self.config.noise_size,
            "class_names": self.class_names,
        }

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> nn.Module:
        network: nn.Module = NoiseGeneratorConfig.model_validate(description["network"]).build()
        return network


def _describe(output: object) -> str:
    return f"shape {list(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
