"""A saved `generative` model, which samples images and is scored against real ones."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from raysr.config.fields import resolve_location
from raysr.config.reader import Document, read_yaml
from raysr.config.user_code import importing_only
from raysr.config.validation import validate
from raysr.errors import InputError
from raysr.styles.generative.config import (
    TRAINING_SET,
    ImagesConfig,
    NoiseGeneratorConfig,
    SampleScoringConfig,
    SquaresConfig,
)
from raysr.styles.generative.data import held_out_part
from raysr.styles.generative.generation import normal_noise
from raysr.styles.generative.validator import DistributionValidatorFactory
from raysr.training.interface.components import Components
from raysr.training.interface.saved_model import EvalSet, Overrides, SavedModel, TensorSignature, keys_under
from raysr.training.interface.validator import Validator

log = logging.getLogger(__name__)

_EXTRACTOR, _SAMPLES = "scoring.extractor", "scoring.samples"


class GeneratorValues(BaseModel):
    """What the card of a `generative` model holds."""

    network: dict[str, Any]
    noise_size: int
    class_names: list[str]
    data: dict[str, Any] = {}
    """The keys of `SquaresConfig`."""
    scoring: dict[str, Any] = {}


class GenerativeModel(SavedModel):
    """Maps noise, and a class if it is conditional, to images in [-1, 1]."""

    flags: ClassVar[Mapping[str, str | None]] = {
        "images": None,
        "split": None,
        "samples": _SAMPLES,
        "extractor": _EXTRACTOR,
    }

    @cached_property
    def saved(self) -> GeneratorValues:
        return self.values_as(GeneratorValues)

    @property
    def class_names(self) -> list[str]:
        return self.saved.class_names

    def build(self) -> nn.Module:
        network: nn.Module = NoiseGeneratorConfig.model_validate(self.saved.network).build()
        return network

    def signature(self) -> tuple[list[TensorSignature], TensorSignature]:
        noise = TensorSignature("noise", (-1, self.saved.noise_size))
        labels = [TensorSignature("label", (-1,), "int64")] if self.class_names else []
        return [noise, *labels], TensorSignature("image", (-1, -1, -1, -1))

    def example_inputs(self, count: int) -> list[Tensor]:
        labels = [torch.randint(len(self.class_names), (count,))] if self.class_names else []
        return [torch.randn(count, self.saved.noise_size), *labels]

    def sample(self, seed: int, positions: range, labels: Tensor | None) -> Tensor:
        noise = normal_noise(seed, positions, "sample", self.saved.noise_size).to(self.device)
        images: Tensor = self.module(noise) if labels is None else self.module(noise, labels)
        return (images.float() + 1) / 2

    @cached_property
    def image_shape(self) -> tuple[int, int]:
        """The channels and the side of its images."""
        labels = torch.zeros(1, dtype=torch.long, device=self.device) if self.class_names else None
        _, channels, side, _ = self.sample(0, range(1), labels).shape
        return channels, side

    def scored_with(self) -> dict[str, Any]:
        saved, protocol = self.saved, self.protocol
        scoring = {"repeats": 1, "stretch": False} | (saved.scoring or self.run_values.get("scoring", {}))
        if protocol:
            scoring |= {
                "samples": protocol["generated"],
                **{key: protocol[key] for key in ("repeats", "stretch")},
            }
        cropping = {"data.crop": saved.data.get("crop", "center"), "data.resize": saved.data.get("resize")}
        return {f"scoring.{key}": value for key, value in scoring.items() if key != "enabled"} | cropping

    def own_sets(self, values: Mapping[str, Any]) -> list[EvalSet]:
        training = {key: value for key, value in values["data"]["train"].items() if key != "flip"}
        return super().own_sets(values) or [EvalSet(TRAINING_SET, "data.train", training)]

    @classmethod
    def validators(
        cls, models: Sequence["GenerativeModel"], given: EvalSet, overrides: Overrides
    ) -> list[Validator]:
        first = models[0]
        for other in models:
            if other.image_shape != first.image_shape:
                ours, theirs = ("{1}x{1}x{0}".format(*each.image_shape) for each in (first, other))
                raise InputError(
                    f"{first.file} makes images of {ours}, and {other.file} of {theirs}. Score them apart."
                )
        keys = cls.shared_keys(models, overrides, must_agree=(_EXTRACTOR, _SAMPLES))
        if _EXTRACTOR not in keys and (label := first.protocol.get("extractor")) not in (None, "inception"):
            raise InputError(
                f"{first.file} does not record the settings of its extractor, '{label}'. Give the run's "
                "`scoring.extractor` as --extractor, such as '{type: timm, backbone: resnet18.a1_in1k}'."
            )
        if isinstance(keys.get(_EXTRACTOR), str):
            keys[_EXTRACTOR] = read_yaml(keys[_EXTRACTOR], "--extractor", numbered=False).values
        channels, size = first.image_shape
        cropping = {
            "channels": channels,
            "size": size,
            "crop": keys.get("data.crop"),
            "resize": keys.get("data.resize"),
        }
        squares, images = validate(SquaresConfig, Document(cropping, {})), _real_images(given)
        components = Components.for_scoring(first.device)
        origins: dict[tuple[str, ...], str] = {
            (flag,): f"--{flag}" for flag in cls.flags if cls.flags[flag] in overrides
        }

        def trusts(name: str) -> bool:
            return _EXTRACTOR in overrides or first.trusts(name)  # what the user typed needs no --trust

        with importing_only(trusts, first.file):
            scoring = validate(SampleScoringConfig, Document(keys_under("scoring", keys), origins))
        factory, validators = DistributionValidatorFactory(scoring, squares, first.saved.noise_size), []
        reference = factory.open(images, given.key or "--images")
        try:
            with importing_only(trusts, first.file):
                for model in models:
                    factory.noise_size, factory.classes = model.saved.noise_size, len(model.class_names)
                    validators.append(factory.create("", components, reference))
        except InputError as error:
            if factory.extractor is None:
                error.message += " In this command, --extractor takes the value of `scoring.extractor`."
            raise
        as_trained = given.key == "data.train" and len(models) == 1 and overrides.keys() == {"metrics"}
        if as_trained and first.card.facts.get("real_features") not in (
            None,
            validators[0].features_key[:16],
        ):
            log.warning(f"The images or the extractor have changed since {first.file} was scored.")
        return [*validators]


def _real_images(given: EvalSet) -> ImagesConfig:
    if given.section is None:
        section = {"images": resolve_location(given.flags["images"]), "split": given.flags.get("split")}
    elif "split" in given.flags:
        raise InputError("--split goes with --images. Without that, the run's own sets are scored.")
    else:
        section = dict(given.section)
    images = validate(ImagesConfig, Document(section, {(): given.key or "--images"}))
    return (held_out_part(images) if given.key == "data.train" else None) or images
