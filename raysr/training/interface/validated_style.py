"""The base of the styles that leave scoring and pictures to a `Validator` for each set."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from raysr.data.overlap import refuse_overlap
from raysr.errors import under_key
from raysr.networks.tiling import Network
from raysr.records.reports import Scores
from raysr.training.interface.components import Components
from raysr.training.interface.style import ConfigT, Style
from raysr.training.interface.validator import Validator, ValidatorFactory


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
