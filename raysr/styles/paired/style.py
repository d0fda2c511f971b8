"""The base of the styles that train an upscaler on LR/HR pairs."""

from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from raysr.data.degradation.filtering import sharpen
from raysr.data.images.sheets import contact_sheet
from raysr.data.naming import files_of
from raysr.data.source import Batch, BatchSource
from raysr.errors import InputError
from raysr.records.scores import ScoreKey
from raysr.styles.paired.clip_validator import ClipValidatorFactory
from raysr.styles.paired.config import PairedConfig
from raysr.styles.paired.data import training_pairs
from raysr.styles.paired.validator import PairValidator, PairValidatorFactory
from raysr.training.interface.validated_style import ValidatedStyle

ConfigT = TypeVar("ConfigT", bound=PairedConfig)


class PairedStyle(ValidatedStyle[ConfigT]):
    """Supplies the data, the preview and validation. A subclass builds the networks and takes the step."""

    validators: dict[str, PairValidator]

    @classmethod
    def training_data(cls, config: ConfigT) -> BatchSource:
        _refuse_identity(config)
        return training_pairs(config)

    @classmethod
    def validator_factory(cls, config: ConfigT) -> PairValidatorFactory:
        protocol = config.scoring.for_scale(config.scale)
        return ClipValidatorFactory(protocol, config.scale, config.data.channels)

    @classmethod
    def preview(cls, config: ConfigT, data: BatchSource, batch: Batch) -> Tensor:
        """Each sample as LR, with its pixels enlarged, beside HR and any sharpened target."""
        if batch["hr"].dim() == 5:
            return _clips_sheet(batch, files_of(data, batch))
        columns = {"LR": functional.interpolate(batch["lr"], batch["hr"].shape[-2:]), "HR": batch["hr"]}
        columns |= {"sharpened": sharpen(batch["hr"])} if config.sharpens else {}
        samples = list(zip(*columns.values(), strict=True))
        return contact_sheet(samples, [list(columns)] * len(samples), files_of(data, batch))

    def hr_patch(self, data: BatchSource) -> int:
        return self.config.patch or int(data.batch(range(1))["hr"].shape[-1])

    def facts(self) -> dict[str, Any]:
        protocol = self.config.scoring.for_scale(self.config.scale)
        made = {name: self.validators[name].pairs.origin for name in self.config.data.val}
        facts = {"protocol": protocol.as_facts() | {"lr": made}, "validation_sets": self.fingerprints()}
        # Only where it changes an objective, since other facts make a run's best score start again.
        deciding = {ScoreKey.parse(score).set for score in self.config.objectives()}
        counts = {name: len(each.left_out) for name, each in self.validators.items()}
        if left_out := {name: count for name, count in counts.items() if count and name in deciding}:
            facts["left_out"] = left_out
        return facts


def _clips_sheet(batch: Batch, files: list[str]) -> Tensor:
    """Each sample as a row of LR frames, with their pixels enlarged, above a row of HR frames."""
    samples = []
    for lr, hr in zip(batch["lr"], batch["hr"], strict=True):
        enlarged = functional.interpolate(lr, hr.shape[-2:])
        if len(hr) < len(lr):  # only the middle frame has a ground truth
            hr = functional.pad(hr, (0,) * 6 + (len(lr) // 2,) * 2, value=1.0)
        samples.append(list(torch.cat((enlarged, hr), dim=-2)))
    captions = [f"frame {number}" for number in range(1, len(samples[0]) + 1)]
    return contact_sheet(samples, [captions] * len(samples), files)


def _refuse_identity(config: PairedConfig) -> None:
    """At scale 1, an LR image that is made by bicubic is the HR image itself."""
    if config.scale > 1 or config.alters_pairs:
        return
    deciding = ScoreKey.parse(config.deciding_score() or "").set
    sections = {"train": config.data.train, f"val.{deciding}": config.data.val.get(deciding)}
    for key, section in sections.items():
        if section is not None and section.shrinks_hr:
            effect = "learn to copy it" if key == "train" else "score best by copying it"
            raise InputError(
                f"at `scale: 1` the input would be the HR image itself, and the network would {effect}. "
                "Give this set `lr` images, or a `degradation` such as `{}`.",
                key=f"data.{key}",
            )
