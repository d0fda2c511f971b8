"""The base of the styles that train an upscaler on LR/HR pairs."""

from typing import Any, TypeVar

from torch import Tensor
from torch.nn import functional

from raysr.data.degradation.filtering import sharpen
from raysr.data.degradation.pairs import DegradedTrainPairs
from raysr.data.images.sheets import contact_sheet
from raysr.data.pairs.datasets import TrainPairs, ValPairs, warn_about_overlap
from raysr.data.source import Batch, BatchSource
from raysr.styles.paired.config import PairedConfig
from raysr.styles.paired.data import training_pairs, validation_pairs
from raysr.styles.paired.validator import PairValidator
from raysr.training.style import Style
from raysr.training.validator import create_scorers

ConfigT = TypeVar("ConfigT", bound=PairedConfig)


class PairedStyle(Style[ConfigT]):
    """Supplies the data, the preview and validation. A subclass builds the networks and takes the step."""

    @classmethod
    def training_data(cls, config: ConfigT) -> BatchSource:
        return training_pairs(config)

    @classmethod
    def validation_data(cls, config: ConfigT, name: str) -> object:
        return validation_pairs(config, name)

    @classmethod
    def preview(cls, config: ConfigT, data: BatchSource, batch: Batch) -> Tensor:
        """Each sample as LR, with its pixels enlarged, beside HR and any sharpened target."""
        columns = {"LR": functional.interpolate(batch["lr"], batch["hr"].shape[-2:]), "HR": batch["hr"]}
        columns |= {"sharpened": sharpen(batch["hr"])} if config.sharpens else {}
        return contact_sheet(list(zip(*columns.values(), strict=True)), [list(columns)] * len(batch["hr"]))

    def open_validators(self, data: BatchSource) -> dict[str, PairValidator]:
        config, validators = self.config, {}
        protocol = config.scoring.for_scale(config.scale)
        scorers = create_scorers(config.scored_metrics(), dict(config, scoring=protocol), self.components)
        for name in config.data.val:
            pairs = validation_pairs(config, name)
            if isinstance(pairs, ValPairs) and isinstance(data, TrainPairs | DegradedTrainPairs):
                warn_about_overlap(data.digests, pairs, name)
            validators[name] = PairValidator(name, self.components, pairs, scorers, protocol, config.scale)
        return validators

    def hr_patch(self, data: BatchSource) -> int:
        return self.config.patch or int(data.batch(range(1))["hr"].shape[-1])

    def facts(self) -> dict[str, Any]:
        protocol, distance = self.config.scoring.for_scale(self.config.scale), self.config.feature_distance
        facts = {"protocol": protocol.as_facts(), "validation_sets": self.fingerprints()}
        return facts | ({"feature_distance": distance.model_dump(mode="json")} if distance else {})
