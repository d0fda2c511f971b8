"""Scoring a network on one validation set, during training and in `raysr eval`."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Sized
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

from torch import Tensor, nn

from raysr.data.images.sheets import sheet
from raysr.errors import InputError, under_key
from raysr.metrics.catalog import Metric, Scorer
from raysr.networks.tiling import Network, run_within_memory
from raysr.storage.paths import StoredPath
from raysr.training.components import Components
from raysr.training.reports import Scores

_PICTURED_SAMPLES = 4

SampleT = TypeVar("SampleT", bound=tuple[Any, ...])


class Validator(ABC):
    """Scores networks on one set. Scores are keyed by metric, and equal on every rank."""

    fingerprint: str
    """A hash of the set's content."""
    protocol: dict[str, Any]
    """How it scores, as JSON values."""

    def __init__(self, name: str, components: Components) -> None:
        """`name` is the set's in the experiment file. In `raysr eval` it is empty."""
        self.name = name
        self.key = f"data.val.{name}" if name else ""
        self.components = components

    @abstractmethod
    def evaluate(self, network: Network, step: int | None = None, *, brief: bool = False) -> Scores:
        """Every rank must call this together. With `brief`, use as little data as will do.

        `step` is given where the network is the trial's own, whose outputs may be saved.
        """

    def baseline(self) -> Scores:
        """The scores of a method that needs no training. Every rank must call this together."""
        return {}

    def pictures(self, network: Network, step: int) -> dict[str, Tensor]:
        return {}

    def report(self, network: Network | None) -> dict[str, Any]:
        """What `raysr eval` prints for a network, or with None for the baseline."""
        return self.baseline() if network is None else self.evaluate(network)

    def outputs_folder(self, step: int | None, brief: bool) -> StoredPath | None:
        """Where this validation's outputs are saved, if they are."""
        saving = self.components.train.save_outputs and step is not None and not brief
        return self.components.folder / f"validation/step-{step:09d}" if saving else None


def create_scorers(
    metrics: Iterable[Metric], settings: Mapping[str, Any], components: Components
) -> dict[Metric, Scorer]:
    """The scorer of each per-image metric whose section has a value in `settings`."""
    scorers = {}
    for metric in metrics:
        if metric.create and metric.section and settings.get(metric.section) is not None:
            with under_key(metric.section):
                scorer = metric.create(settings[metric.section])
            scorers[metric] = components.place(scorer).eval() if isinstance(scorer, nn.Module) else scorer
    return scorers


class ImageValidator(Validator, Generic[SampleT]):
    """Scores each output image on one rank, and averages. A sample begins with a name, input and target."""

    captions: ClassVar[Sequence[str]]
    """Of the images that `panels` gives."""

    def __init__(
        self, name: str, components: Components, samples: Sized, scorers: Mapping[Metric, Scorer]
    ) -> None:
        super().__init__(name, components)
        self.scorers = scorers
        self._count = len(samples)
        self._tile: int | None = None

    @abstractmethod
    def load(self, index: int) -> SampleT: ...

    @abstractmethod
    def output(self, network: Network | None, sample: SampleT) -> Tensor:
        """The network's CHW output for the sample, or with None the baseline's."""

    @abstractmethod
    def encode(self, output: Tensor, sample: SampleT) -> dict[str, bytes]:
        """The files that `train.save_outputs` writes, by suffix."""

    @abstractmethod
    def panels(self, network: Network, sample: SampleT) -> list[Tensor]:
        """One row of the picture."""

    def scorer_arguments(self, output: Tensor, sample: SampleT) -> tuple[Tensor, ...]:
        return output, sample[2].to(output.device)

    def run(self, network: Network, image: Tensor, scale: int) -> Tensor:
        """The output for one input. Once memory has run out, every input is tiled."""
        output, self._tile = run_within_memory(
            network, image[None].to(self.components.device), scale=scale, tile=self._tile
        )
        return output[0].float()

    def evaluate(self, network: Network, step: int | None = None, *, brief: bool = False) -> Scores:
        rows = self._score_all(network, 1 if brief else self._count, self.outputs_folder(step, brief))
        if self._tile is not None:
            self.components.meter.add("train/validation_tile", self._tile)
        return self._means(rows)

    def baseline(self) -> Scores:
        return self._means(self._score_all(None, self._count))

    def report(self, network: Network | None) -> dict[str, Any]:
        self._tile = None
        rows = self._score_all(network, self._count)
        return {**self._means(rows), "images": len(rows), "per_image": rows}

    def pictures(self, network: Network, step: int) -> dict[str, Tensor]:
        samples = map(self._load, range(min(self._count, _PICTURED_SAMPLES)))
        return {self.name: sheet([self.panels(network, sample) for sample in samples], self.captions)}

    def _load(self, index: int) -> SampleT:
        with under_key(self.key):
            return self.load(index)

    def _score_all(
        self, network: Network | None, count: int, folder: StoredPath | None = None
    ) -> dict[str, Scores]:
        return dict(self.components.map_shared(count, partial(self._score, network, folder)))

    def _score(self, network: Network | None, folder: StoredPath | None, index: int) -> tuple[str, Scores]:
        sample = self._load(index)
        name, output = sample[0], self.output(network, sample)
        if folder is not None:
            for suffix, content in self.encode(output, sample).items():
                (folder / f"{self.name}/{name}{suffix}").write(content)
        arguments = self.scorer_arguments(output, sample)
        try:
            return name, {
                metric.name: scorer(*arguments) if metric.needs_reference else scorer(output)
                for metric, scorer in self.scorers.items()
            }
        except InputError as error:
            raise InputError(f"{name}: {error}", key=self.key) from None

    def _means(self, rows: Mapping[str, Scores]) -> Scores:
        return {each.name: statistics.fmean(row[each.name] for row in rows.values()) for each in self.scorers}
