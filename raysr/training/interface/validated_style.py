"""The base of the styles that leave scoring and pictures to a `Validator` for each set."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from torch import Tensor

from raysr.config.parts import Part
from raysr.data.overlap import images_of, refuse_overlap, refuse_test_overlap
from raysr.data.shards.digests import shared_with
from raysr.errors import InputError, under_key
from raysr.networks.tiling import Network
from raysr.records.exposure import SeenImages, sample_of
from raysr.records.reports import Scores
from raysr.training.interface.components import Components
from raysr.training.interface.style import ConfigT, Style
from raysr.training.interface.validator import Validator, ValidatorFactory

log = logging.getLogger(__name__)


class ValidatedStyle(Style[ConfigT]):
    """A style with sets under `data.val`, which scores in training as `raysr eval` does afterwards."""

    def __init__(self, config: ConfigT, components: Components, data: Any) -> None:
        super().__init__(config, components, data)
        self.data = data
        self.validators: Mapping[str, Validator] = {}
        """By set name. A subclass fills it from `open_validators`."""

    @classmethod
    @abstractmethod
    def validator_factory(cls, config: ConfigT) -> ValidatorFactory:
        """With the settings that the config alone decides."""

    @classmethod
    def validation_data(cls, config: Any, name: str) -> Any:
        return cls.validator_factory(config).open(config.data.val[name], f"data.val.{name}")

    def open_validators(self, factory: ValidatorFactory) -> dict[str, Any]:
        return {name: factory.create(name, self.components, each) for name, each in self.open_sets().items()}

    def open_sets(self) -> dict[str, Any]:
        """The validation sets by name, checked against the training data."""
        sets = {}
        for name in self.config.set_names():
            sets[name] = self.validation_data(self.config, name)
            self.check_held_out(name, sets[name])
        return sets

    def check_held_out(self, name: str, opened: Any) -> None:
        """Refuses a set that shares images with the training data."""
        config: Any = self.config
        if not config.data.allow_overlap:
            with under_key(f"data.val.{name}"):
                refuse_overlap(self.data.by_digest, opened.by_digest)

    def open_test_set(self, name: str) -> Any:
        """Its folder is never left out of training, since adding a test set must change no weight."""
        data, key = self.config.data, f"data.test.{name}"  # type: ignore[attr-defined]
        section = data.test[name]
        opened = self.validator_factory(self.config).open(section, key)
        others = {"data.train": (data.train, self.data.by_digest)}
        with under_key(key):
            if _same_dataset(section, data.train):
                raise InputError("is the dataset of `data.train`. Give it the arguments of a held-out part.")
            for other, validator in self.validators.items():
                images = images_of(validator.opened)
                if not images and validator.opened.fingerprint == opened.fingerprint:
                    raise InputError(f"is the validation set '{other}'. Name other data.")
                place = f"data.val.{other}" if other in data.val else "the split that validates"
                others[place] = (data.val.get(other), images)
            for place, (other_section, images) in others.items():
                if not self.are_known_apart(section, other_section):
                    refuse_test_overlap(place, images, images_of(opened))
        if not (opened.by_digest and self.data.by_digest):
            log.warning(
                f"`{key}` cannot be compared with `data.train`, since raysr does not know the images of a "
                "dataset of your own. Make sure that they share none."
            )
        return opened

    def are_known_apart(self, first: Any, second: Any) -> bool:
        """Whether the sets of two sections count as disjoint, whatever images they have."""
        return False

    def trained_sets(self) -> list[str]:
        """The validation sets that share images with the training data."""
        data: Any = self.config.data  # type: ignore[attr-defined]
        if not data.allow_overlap:
            return []
        trained = self.data.by_digest
        return [name for name, each in self.validators.items() if shared_with(trained, each.by_digest)]

    @cached_property
    def seen_images(self) -> SeenImages:
        deciding = super().seen_images.chosen_sets
        return SeenImages(
            trained_sets=self.trained_sets(),
            chosen_sets=deciding,
            trained=sample_of(self.data.by_digest),
            chosen=sample_of(digest for name in deciding for digest in self.validators[name].by_digest),
        )

    def add_metrics(self, **protocol: Any) -> None:
        first = next(iter(self.validators.values()), None)
        super().add_metrics(**(first.metric_protocol if first else protocol))
        for validator in self.validators.values():
            validator.add(self.added)

    def scored_network(self) -> Network:
        return self.saved_model()[0]

    def evaluate(self, step: int, *, brief: bool = False) -> Scores:
        network = self.scored_network()
        return self.scores_by_set(lambda validator: validator.evaluate(network, step, brief=brief))

    def baseline(self) -> Scores:
        return self.scores_by_set(lambda validator: validator.baseline())

    def scores_by_set(self, score: Callable[[Validator], Scores]) -> Scores:
        scores: Scores = {}
        for name, validator in self.validators.items():
            with validator.explaining_memory():
                scores |= {f"{name}/{metric}": value for metric, value in score(validator).items()}
        return scores

    def pictures(self, step: int) -> dict[str, Tensor]:
        pictures: dict[str, Tensor] = {}
        for validator in self.validators.values():
            with validator.explaining_memory():
                pictures |= validator.pictures(self.scored_network(), step)
        return pictures

    def fingerprints(self) -> dict[str, str]:
        return {name: validator.fingerprint for name, validator in self.validators.items()}


def _same_dataset(first: object, second: object) -> bool:
    """Nothing else tells that two datasets of the user's own are one."""
    if not (isinstance(first, Part) and isinstance(second, Part)):
        return False
    return first.is_user_code and (first.type, first.arguments) == (second.type, second.arguments)
