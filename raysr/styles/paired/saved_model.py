"""A saved model that enlarges one image."""

import copy
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from raysr.errors import InputError
from raysr.metrics.catalog import IMAGE_METRICS
from raysr.metrics.fidelity import Protocol
from raysr.styles.paired.config import read_validation_set
from raysr.styles.paired.data import FurtherInput, open_validation_set
from raysr.styles.paired.validator import PairValidator
from raysr.training.interface.components import Components
from raysr.training.interface.saved_model import SavedModel, TensorSignature
from raysr.training.interface.validator import Validator, create_scorers

log = logging.getLogger(__name__)


class ImageUpscaler(SavedModel):
    """Maps NCHW images to larger ones. It can upscale, be scored and be exported."""

    scoring_options = ("hr", "lr", "channel", "border")

    @property
    def channels(self) -> int:
        return int(self.description["channels"])

    @property
    def further_inputs(self) -> list[FurtherInput]:
        """What the module takes after the LR images."""
        return [FurtherInput(**each) for each in self.description.get("further_inputs", ())]

    def require_lr_alone(self) -> None:
        if names := [each.name for each in self.further_inputs]:
            raise InputError(
                f"{self.file} reads {', '.join(names)} beside the LR image, which this command cannot "
                f"give it. Call `raysr.load_model(path)(lq, {', '.join(names)})` from Python."
            )

    def input_shape(self, side: int) -> tuple[int, ...]:
        self.require_lr_alone()
        return 1, self.channels, side, side

    def signature(self) -> tuple[list[TensorSignature], TensorSignature]:
        images = (-1, self.channels, -1, -1)
        further = [TensorSignature(each.name, tuple(each.shape), each.dtype) for each in self.further_inputs]
        return [TensorSignature("lr", images), *further], TensorSignature("hr", images)

    def as_network(self) -> "ImageUpscaler | None":
        """The model as one plain network, which other programs can know; None if it is more than that."""
        return self

    def validators(self, models: Sequence[SavedModel | None], options: Mapping[str, Any]) -> list[Validator]:
        trained = [model for model in models if model is not None]
        for model in trained:
            if not isinstance(model, ImageUpscaler):
                return model.validators(models, options)  # which says why they cannot be compared
        common = pair_validator(trained, self.scale, self.device, options)
        validators: list[Validator] = [common] * len(models)
        for index, each in enumerate(models):
            if isinstance(each, ImageUpscaler) and each.further_inputs:
                validators[index] = own = copy.copy(common)
                own.further, own.scorers = each.further_inputs, dict(common.scorers)
        return validators


def pair_validator(
    models: Sequence[SavedModel], scale: int, device: torch.device, options: Mapping[str, Any]
) -> PairValidator:
    """For `raysr eval`: one validator for all these upscalers and for bicubic."""
    channels = {model.description["channels"] for model in models} or {3}
    if len(channels) > 1:
        raise InputError("scores of grey and of colour models cannot be compared. Score them apart.")
    protocol = _common_protocol(models, options).for_scale(scale)
    section = read_validation_set(options.get("set") or {key: options.get(key) for key in ("hr", "lr")})
    min_size = protocol.smallest_side if "set" in options else 1  # so that `skip_bad` skips the same images
    pairs = open_validation_set(section, scale, channels.pop(), min_size)
    for model in models if pairs.origin == "bicubic" and "set" not in options else ():
        if {"degraded", "bicubic"} & set(model.protocol.get("lr", {}).values()) == {"degraded"}:
            log.warning(
                f"{model.file} was validated on degraded images, and these are shrunk by bicubic, so the "
                "scores differ from its run's. For those, name the run's folder without --hr."
            )
    scorers = create_scorers(IMAGE_METRICS, protocol)
    validator = PairValidator("", Components.for_scoring(device), pairs, scorers, protocol, scale)
    validator.protocol["lr"] = pairs.origin
    return validator


def _common_protocol(models: Sequence[SavedModel], options: Mapping[str, Any]) -> Protocol:
    """The one that the models were validated with, as far as they agree and the options say nothing."""
    chosen = {key: options[key] for key in Protocol.model_fields if key in options}
    for key in [key for key in Protocol.model_fields if key not in chosen]:
        own = {model.protocol[key] for model in models if key in model.protocol}
        if len(own) == 1:
            chosen[key] = own.pop()
        elif own:
            log.warning(
                f"The models were validated with different `{key}`s, so all get the default. --{key} sets it."
            )
    return Protocol.model_validate(chosen)
