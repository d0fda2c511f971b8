"""A saved model that enlarges one image."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, ClassVar

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from raysr.config.fields import Section
from raysr.config.reader import Document
from raysr.config.validation import validate
from raysr.errors import InputError
from raysr.metrics.fidelity import Protocol
from raysr.networks.catalog import GeneratorConfig
from raysr.networks.clips import ClipForm
from raysr.networks.detection import UpscalerValues
from raysr.networks.tiling import PROBE_SIDE
from raysr.styles.paired.clip_validator import ClipValidator, ClipValidatorFactory
from raysr.styles.paired.config import ValSet
from raysr.styles.paired.data import FurtherInput
from raysr.training.interface.components import Components
from raysr.training.interface.saved_model import (
    EvalSet,
    Overrides,
    SavedModel,
    TensorSignature,
    keys_under,
)
from raysr.training.interface.validator import Validator

log = logging.getLogger(__name__)

_EXAMPLE_FRAMES = 3


class _ScoringKeys(Section):
    set: ValSet
    scoring: Protocol


class _ClipValues(BaseModel):
    clips: ClipForm | None = None


class ImageUpscaler(SavedModel):
    """Maps NCHW images, or clips of them, to larger ones. It can upscale, be scored and be exported."""

    flags: ClassVar[Mapping[str, str | None]] = {
        "hr": None,
        "lr": None,
        "clips": None,
        "scale": "scale",
        "channel": "scoring.channel",
        "border": "scoring.border",
    }

    @cached_property
    def saved(self) -> UpscalerValues:
        return self.values_as(UpscalerValues)

    @property
    def scale(self) -> int:
        return self.saved.scale

    @property
    def channels(self) -> int:
        return self.saved.channels

    @cached_property
    def clips(self) -> ClipForm | None:
        """How the module is called, if it takes clips."""
        return self.values_as(_ClipValues).clips

    @property
    def further_inputs(self) -> tuple[FurtherInput, ...]:
        """What the module takes after the LR images."""
        stored = (FurtherInput(**each) for each in self.saved.further_inputs)
        return tuple(each._replace(shape=tuple(each.shape)) for each in stored)

    def build(self) -> nn.Module:
        network: nn.Module = GeneratorConfig.model_validate(self.saved.network).build()
        return network

    def signature(self) -> tuple[list[TensorSignature], TensorSignature]:
        images = (-1, self.channels, -1, -1)
        if self.clips:
            clips = (-1, self.clips.frames or -1, *images[1:])
            return [TensorSignature("lr", clips)], TensorSignature(
                "hr", images if self.clips.gives_middle else clips
            )
        further = [TensorSignature(each.name, each.shape, each.dtype) for each in self.further_inputs]
        return [TensorSignature("lr", images), *further], TensorSignature("hr", images)

    def example_inputs(self, count: int) -> list[Tensor]:
        if self.clips and self.clips.is_recurrent:
            return [torch.rand(count, _EXAMPLE_FRAMES, self.channels, PROBE_SIDE, PROBE_SIDE)]
        return super().example_inputs(count)

    def scored_with(self) -> dict[str, Any]:
        return {f"scoring.{key}": self.protocol[key] for key in Protocol.model_fields if key in self.protocol}

    @classmethod
    def validators(cls, models: Sequence[Any], given: EvalSet, overrides: Overrides) -> list[Validator]:
        """The models can be of any style that is `Upscaling`. Those that take the same inputs share one."""
        scale, channels = overrides["scale"], {model.channels for model in models}
        if len(channels) > 1:
            raise InputError("scores of grey and of colour models cannot be compared. Score them apart.")
        values = {"set": dict(given.section or given.flags)}
        forms = [getattr(model, "clips", None) for model in models]
        if given.flags.get("clips") or any(forms):
            if values["set"].get("type"):
                raise InputError("a dataset of your own cannot be scored as clips. Name videos or frames.")
            values["set"]["clips"] = True
        values["scoring"] = keys_under("scoring", cls.shared_keys(models, overrides))
        origins: dict[tuple[str, ...], str] = {("set",): given.key or "--hr, --lr", (): "the overrides"}
        keys = validate(_ScoringKeys, Document(values, origins))
        factory = ClipValidatorFactory(keys.scoring.for_scale(scale), scale, channels.pop())
        # A section is opened as in training, so that `skip_bad` skips the same images.
        pairs = factory.open(keys.set, "", any_size=not given.key)
        for model in models:
            made = {"degraded", "bicubic"} & set(model.protocol.get("lr", {}).values())
            if pairs.origin == "bicubic" and not given.key and made == {"degraded"}:
                log.warning(
                    f"{model.file} was validated on degraded images, and these are shrunk by bicubic, so the "
                    "scores differ from its run's. For those, name the run's folder without --hr."
                )

        @cache
        def validator_for(further: tuple[FurtherInput, ...], form: ClipForm | None) -> Validator:
            validator = replace(factory, further=further).create("", components, pairs)
            validator.protocol["lr"] = pairs.origin
            if isinstance(validator, ClipValidator):
                validator.form = form
            return validator

        components = Components.for_scoring(models[0].device)
        return [
            validator_for(each.further_inputs if isinstance(each, ImageUpscaler) else (), form)
            for each, form in zip(models, forms, strict=True)
        ]
