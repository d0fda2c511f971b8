"""The `sr` style's step: the generator's update, then the discriminator's on the same output."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from raysr.data.degradation.filtering import sharpen
from raysr.data.source import Batch, BatchSource
from raysr.errors import InputError, under_key
from raysr.losses.adversarial import AdversarialLoss
from raysr.losses.artifacts import LDLLoss
from raysr.networks.clips import ClipForm
from raysr.networks.discriminators.vgg import VGGDiscriminator
from raysr.styles.common import describe_output, trained_losses
from raysr.styles.paired.clip_validator import ClipValidator
from raysr.styles.paired.saved_model import ImageUpscaler
from raysr.styles.paired.style import PairedStyle
from raysr.styles.sr.clips import (
    FRAMES_ARGUMENTS,
    check_targets,
    find_form,
    frames_from,
    with_frames_as_targets,
)
from raysr.styles.sr.config import SuperResolutionConfig
from raysr.training.interface.components import Components
from raysr.training.optim.optimizers import OptimizerConfig
from raysr.training.updater import Terms

Discriminate = Callable[[str, Tensor], Tensor]
"""The logits of the `real` or the `fake` images."""


class SuperResolution(PairedStyle[SuperResolutionConfig]):
    """Trains one generator on a weighted sum of losses, alone or against a discriminator."""

    Config = SuperResolutionConfig
    Model = ImageUpscaler

    def __init__(self, config: SuperResolutionConfig, components: Components, data: BatchSource) -> None:
        super().__init__(config, components, data)
        scale, channels = config.scale, config.data.channels
        self.validators = self.open_validators(self.validator_factory(config))
        self._supplied = {"scale": scale, "upscale": scale, "num_in_ch": channels, "num_out_ch": channels}
        if clips := config.data.clips:
            self._supplied |= dict.fromkeys(FRAMES_ARGUMENTS, clips.length)
        with under_key("generator"):
            generator = config.generator.create("generator", components.folder, **self._supplied)
        self._form = self._find_form(generator, data)
        self.generator = components.add_network("generator", generator, ema=config.train.ema)
        self.losses = components.add_losses(config.losses)
        self._real = next((loss.target for loss in config.losses.values() if loss.is_adversarial), "hr")
        trained = {"generator": (generator, config.optimizers.generator)}
        self.generator_updater = components.add_updater(
            "generator", trained | trained_losses(config.losses, self.losses)
        )
        if config.discriminator is not None:
            with under_key("discriminator"):
                critic = config.discriminator.create(num_in_ch=channels, input_size=self.hr_patch(data))
            self.discriminator = components.add_network("discriminator", critic, discriminator=True)
            optimizer = config.optimizers.discriminator or OptimizerConfig()
            self.discriminator_updater = components.add_updater(
                "discriminator", {"discriminator": (critic, optimizer)}
            )
            # Both updates can use one forward pass where a second would give the same logits, which
            # spectral norm and dropout prevent. Keeping every micro-batch's graph would undo accumulation,
            # and neither a compiled graph nor a user's own can be trusted to go backward twice.
            self._shares_logits = (
                isinstance(critic, VGGDiscriminator)
                and config.train.accumulate == 1
                and not config.train.compile
                and not any(part.is_user_code for part in (config.generator, *config.losses.values()))
            )

    def _find_form(self, generator: nn.Module, data: Any) -> ClipForm | None:
        config, clips = self.config, self.config.data.clips
        if clips is None:
            if hasattr(generator, "clip_form") and not config.data.train.has_further_inputs:
                raise InputError(
                    "takes clips. Give `data.train` their length, as `frames: 5`.", key="generator"
                )
            return None
        with under_key("generator"):
            form = find_form(
                generator,
                clips,
                scale=config.scale,
                channels=config.data.channels,
                device=self.components.device,
            )
        check_targets(form, clips, data.lacks_hr)
        for validator in self.validators.values():
            assert isinstance(validator, ClipValidator)
            validator.form = form
        return form

    def step(self, step: int, batches: Iterator[list[Batch]]) -> None:
        micro_batches = next(batches)
        if self.config.data.clips:
            micro_batches = [with_frames_as_targets(batch, self._form) for batch in micro_batches]
        if any(loss.sharpen and loss.spans(step) for loss in self.config.losses.values()):
            micro_batches = [batch | {"sharpened": sharpen(batch["hr"])} for batch in micro_batches]
        pairs: list[tuple[Tensor, Tensor]] = []
        open_losses = [name for name, section in self.config.losses.items() if section.is_open(step)]

        adversarial = [
            loss
            for name, loss in self.losses.items()
            if isinstance(loss, AdversarialLoss) and self.config.losses[name].spans(step)
        ]
        discriminating = bool(adversarial) and self.discriminator_updater.is_active(step)
        logits: dict[str, Tensor] = {}

        def discriminate(side: str, images: Tensor) -> Tensor:
            if side not in logits or not self._shares_logits:
                logits[side] = self.discriminator(images)
            return logits[side] if self._shares_logits else logits.pop(side)

        def generator_terms(batch: Batch) -> Terms:
            output = self._generate(batch)
            if discriminating:
                pairs.append((batch[self._real], output.detach()))
            return self._generator_terms(open_losses, output, batch, discriminate)

        if open_losses and self.generator_updater.is_active(step):
            reuser = self.discriminator_updater if discriminating and self._shares_logits else None
            self.generator_updater.update(step, micro_batches, generator_terms, shares_graph_with=reuser)
        if not discriminating:
            return
        if not pairs:
            with torch.no_grad(), self.generator_updater.autocast():
                pairs += [(batch[self._real], self._generate(batch)) for batch in micro_batches]
        self.discriminator_updater.update(
            step,
            pairs,
            lambda pair: self._discriminator_terms(adversarial, *pair, discriminate),
            shares_graph_with=self.generator_updater if logits else None,
        )

    def _generate(self, batch: Batch) -> Tensor:
        output = frames_from(self.generator, batch["lr"], self._form)
        if not isinstance(output, Tensor) or output.shape != batch["hr"].shape:
            raise InputError(
                f"it turned LR of shape {list(batch['lr'].shape)} into {describe_output(output)}, but HR is "
                f"{list(batch['hr'].shape)}. Check `scale` and `data.channels`.",
                key="generator",
            )
        return output

    def _generator_terms(
        self, names: list[str], output: Tensor, batch: Batch, discriminate: Discriminate
    ) -> Terms:
        terms = {}
        for name in names:
            loss, section = self.losses[name], self.config.losses[name]
            target = batch[section.target]
            if isinstance(loss, AdversarialLoss):
                real = discriminate("real", target) if loss.needs_real else None
                value = loss.generator(discriminate("fake", output), real)
            else:
                averaged = [self._average(batch)] if isinstance(loss, LDLLoss) else []
                with under_key(f"losses.{name}"):
                    value = loss(output, target, *averaged)
            terms[name] = section.weight * value
        return terms

    @torch.no_grad()
    def _average(self, batch: Batch) -> Tensor:
        return frames_from(self.components.scored("generator"), batch["lr"], self._form)

    def _discriminator_terms(
        self, losses: list[AdversarialLoss], target: Tensor, output: Tensor, discriminate: Discriminate
    ) -> Terms:
        real, fake = discriminate("real", target), discriminate("fake", output)
        self.components.meter.add("discriminator/real_logit", real)
        self.components.meter.add("discriminator/fake_logit", fake)
        on_real, on_fake = zip(*(loss.discriminator(real, fake) for loss in losses), strict=True)
        return {
            "discriminator/real": torch.stack(on_real).sum(),
            "discriminator/fake": torch.stack(on_fake).sum(),
        }

    def saved_model(self) -> tuple[nn.Module, dict[str, Any]]:
        return self.components.scored("generator"), {
            "network": self.config.generator.describe(**self._supplied),
            "scale": self.config.scale,
            "channels": self.config.data.channels,
            **({"clips": self._form.model_dump()} if self._form else {}),
        }
