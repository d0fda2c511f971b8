"""The base of the styles that leave scoring and pictures to a `Validator` for each set."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from raysr.data.source import BatchSource
from raysr.networks.tiling import Network
from raysr.records.reports import Scores
from raysr.training.interface.components import Components
from raysr.training.interface.style import ConfigT, Style
from raysr.training.interface.validator import Validator


class ValidatedStyle(Style[ConfigT]):
    """A style that fills `validators`, and so scores in training as `raysr eval` does afterwards."""

    def __init__(self, config: ConfigT, components: Components, data: BatchSource) -> None:
        super().__init__(config, components, data)
        self.validators: Mapping[str, Validator] = {}
        """By set name."""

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
