"""Scoring a network on one validation set, during training and in `raysr eval`."""

import logging
import math
import statistics
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from itertools import chain, starmap
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import torch
from torch import Tensor

from raysr.data.images.sheets import sheet
from raysr.errors import InputError, RunError, some_of, under_key
from raysr.metrics.cache import read_baseline, write_baseline
from raysr.metrics.catalog import Direction, Metric, Scorer
from raysr.metrics.config import ScoreConfig
from raysr.networks.tiling import Network, is_out_of_memory, run_within_memory
from raysr.records.folder import TrialFolder
from raysr.records.reports import Scores
from raysr.storage.paths import StoredPath
from raysr.system.heartbeat import beat
from raysr.system.threads import in_threads
from raysr.training.interface.added_metrics import AddedMetric
from raysr.training.interface.components import Components

log = logging.getLogger(__name__)

_PICTURED_SAMPLES = 4
_BASELINE_TILE = 2048  # in output pixels
_FEWEST_BATCHED = 8
_MOST_THREADS = 8
_LONGEST_TURN = 16
_TURN_SECONDS = 0.5
_PIXELS_IN_THREADS = 2**24  # of the outputs that wait to be scored: 400 MB with their targets

T = TypeVar("T")
SampleT = TypeVar("SampleT", bound=tuple[Any, ...])
OnOutput = Callable[[str, Tensor, Any], None]
"""Called with an image's name, its CHW output and its sample: in any order, and in several threads."""
Row = tuple[str, Scores]


class Validator(ABC):
    """Scores networks on one set. Scores are keyed by metric, and equal on every rank."""

    fingerprint: str
    """A hash of the set's content."""
    opened: Any = None
    """The set, as its factory opened it."""
    protocol: dict[str, Any]
    """How it scores, as JSON values."""
    memory_advice: ClassVar[str] = "Use a smaller validation set."
    has_reference = True
    """Whether the set has a ground truth."""
    own_metrics: Sequence[Metric] = ()
    """The scores of the whole set that it gives without being asked."""
    metric_protocol: Mapping[str, Any] = {}
    """The `channel` and `border` that an added metric takes by default."""

    def __init__(self, name: str, components: Components) -> None:
        """`name` is the set's in the experiment file. In `raysr eval` it is empty."""
        self.name = name
        self.key = f"data.val.{name}" if name else ""
        self.place = f" in the validation set '{name}'" if name else ""
        self.components = components
        self.added: list[AddedMetric] = []
        self.scorers: dict[Metric, Scorer] = {}
        """Those of single images."""

    @property
    def directions(self) -> dict[str, Direction]:
        """Each of its scores, and which way is better."""
        metrics = (*self.own_metrics, *self.scorers, *self.added)
        return {metric.name: metric.direction for metric in metrics}

    @property
    def by_digest(self) -> Mapping[str, str]:
        """Its image files by the hash of their pixels. Empty for a dataset of the user's own."""
        return getattr(self.opened, "by_digest", {})

    def check_metric(self, section: ScoreConfig) -> None:
        """Refuses a `--metric` that it has nothing to call with."""
        return None

    def add(self, metrics: Iterable[AddedMetric]) -> None:
        """Score by these too, as far as the set has what they need."""
        self.added = [each for each in metrics if self.has_reference or not each.needs_reference]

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

    def report(self, network: Network | None, on_output: OnOutput | None = None) -> dict[str, Any]:
        """What `raysr eval` prints for a network, or with None for the baseline."""
        return self.baseline() if network is None else self.evaluate(network)

    @contextmanager
    def explaining_memory(self, what: str = "the images") -> Iterator[None]:
        """Lowering the training batch, the usual advice, does not help when scoring runs out of memory."""
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise RunError(
                f"memory ran out while scoring {what}{self.place}. {self.memory_advice}"
            ) from error

    def outputs_folder(self, step: int | None, brief: bool) -> StoredPath | None:
        """Where this validation's outputs are saved, if they are."""
        saving = self.components.train.save_outputs and not brief
        return (
            TrialFolder(self.components.folder).validation_outputs(step)
            if saving and step is not None
            else None
        )


class ValidatorFactory(Protocol):
    """How a style scores. Training makes one from the config, and `eval` from a card and its overrides."""

    def open(self, section: Any, key: str) -> Any:
        """The set that a section describes. Its problems are blamed on `key`."""

    def create(self, name: str, components: Components, opened: Any, /) -> Validator:
        """The validator of a set that `open` gave."""


def create_scorers(metrics: Iterable[Metric], settings: Any) -> dict[Metric, Scorer]:
    """The scorer of each per-image metric, made from the style's `scoring`."""
    return {metric: metric.create(settings) for metric in metrics if metric.create}


def _mapped(
    function: Callable[[Any], T], items: Iterable[Any], threads: int
) -> AbstractContextManager[Iterator[T]]:
    """Without threads, each result is computed as it is asked for."""
    if not threads:
        return nullcontext(map(function, items))
    return in_threads(function, items, threads=threads, ahead=threads)


def _in_turns(items: Iterator[T], most: int) -> Iterator[T]:
    """Draws several items before it gives any, so that a network and the scoring take turns on a CPU.

    The threads of a network wait for each other at every layer, so all stall while one lacks its core.
    """
    turn: deque[T] = deque()
    ends = time.monotonic() + _TURN_SECONDS
    for item in items:
        turn.append(item)
        if len(turn) == most or time.monotonic() > ends:
            while turn:
                yield turn.popleft()
            ends = time.monotonic() + _TURN_SECONDS
    yield from turn


class ImageValidator(Validator, Generic[SampleT]):
    """Scores each output image on one rank, and averages. A sample is a name, an input and any target."""

    captions: ClassVar[Sequence[str]]
    """Of the images that `panels` gives."""
    memory_advice = "Crop or shrink the image, or free some memory. The training batch makes no difference."

    def __init__(
        self, name: str, components: Components, samples: Sized, scorers: Mapping[Metric, Scorer]
    ) -> None:
        super().__init__(name, components)
        self.scorers = dict(scorers)
        self.image_count = len(samples)
        self._tile: int | None = None

    def add(self, metrics: Iterable[AddedMetric]) -> None:
        super().add(metrics)
        self.scorers |= {each: partial(self.score_by, each) for each in self.added}

    def score_by(self, added: AddedMetric, *arguments: Tensor) -> float:
        return added.of_image(*arguments)

    @property
    def left_out(self) -> Sequence[str]:
        """The images that are scored but count in no mean."""
        return ()

    @property
    def output_sizes(self) -> Sequence[tuple[int, int]]:
        """Each output's height and width. Giving them lets images be batched, and scored in threads.

        All but the network and the added metrics must then be safe in threads, and use no global generator.
        """
        return ()

    def fits_a_batch(self, size: tuple[int, int]) -> int:
        """How many outputs of this size `outputs` makes at once."""
        return 1

    @property
    def baseline_key(self) -> str | None:
        """All that the baseline's scores depend on, if they may be cached."""
        return None

    @abstractmethod
    def load(self, index: int) -> SampleT: ...

    @abstractmethod
    def output(self, network: Network | None, sample: SampleT) -> Tensor:
        """The network's CHW output for the sample, or with None the baseline's."""

    def outputs(self, network: Network, samples: Sequence[SampleT]) -> Iterable[Tensor]:
        """For a batch of samples."""
        return (self.output(network, sample) for sample in samples)

    @abstractmethod
    def encode(self, output: Tensor, sample: SampleT) -> dict[str, bytes]:
        """The files that `train.save_outputs` writes, by suffix."""

    @abstractmethod
    def panels(self, network: Network, sample: SampleT) -> list[Tensor]:
        """One row of the picture."""

    def scorer_arguments(self, output: Tensor, sample: SampleT) -> tuple[Tensor, ...]:
        return (output, sample[2].to(output.device)) if self.has_reference else (output,)

    def run(self, network: Network, image: Tensor, scale: int) -> Tensor:
        """The output for one input. Once memory has run out, every input is tiled."""

        def run_tile(tile: Tensor) -> Tensor:
            beat()
            return network(tile)

        batch = image[None].to(self.components.device)
        output, self._tile = run_within_memory(run_tile, batch, scale=scale, tile=self._tile)
        return output[0]

    def interpolate(self, resize: Network, image: Tensor, scale: int) -> Tensor:
        """The baseline's output. Interpolation gives the same values in tiles, and needs less memory so."""
        batch = image[None].to(self.components.device)
        return run_within_memory(resize, batch, scale=scale, tile=_BASELINE_TILE // scale)[0][0]

    def evaluate(self, network: Network, step: int | None = None, *, brief: bool = False) -> Scores:
        folder = self.outputs_folder(step, brief)
        if folder is None and not self.scorers:
            return {}
        save = None if folder is None else partial(self._save, folder)
        rows = self._score_all(network, [[0]] if brief else self.batches, save)
        if self._tile is not None:
            self.components.meter.add("train/validation_tile", self._tile)
        return self._means(rows)

    def baseline(self) -> Scores:
        return self._means(self._baseline_rows()) if self.scorers else {}

    def report(self, network: Network | None, on_output: OnOutput | None = None) -> dict[str, Any]:
        self._tile = None
        if network is None:
            return self.report_of(self._baseline_rows(on_output))
        return self.report_of(self._score_all(network, self.batches, on_output))

    @cached_property
    def batches(self) -> list[list[int]]:
        """The images that run together. The ranks have no say in it, so that they change no score."""
        if not self.output_sizes:
            return [[index] for index in range(self.image_count)]
        by_size: dict[tuple[int, int], list[int]] = {}
        for index, size in enumerate(self.output_sizes):
            by_size.setdefault(size, []).append(index)
        batches = []
        for size, indices in by_size.items():
            most = self.fits_a_batch(size) if len(indices) >= _FEWEST_BATCHED else 1
            batches += [indices[first : first + most] for first in range(0, len(indices), most)]
        return sorted(batches)

    def score_batch(self, network: Network | None, number: int) -> list[Row]:
        """The rows of one of `batches`, whichever this process has scored before."""
        self._tile = None
        with self._scoring(network, [self.batches[number]], None) as scored:
            return next(scored)

    def in_order(self, scored: Iterable[Iterable[Row]]) -> dict[str, Scores]:
        """The rows of `batches`, in the order of the set."""
        numbered = zip(chain.from_iterable(self.batches), chain.from_iterable(scored), strict=False)
        return dict(row for _, row in sorted(numbered))

    def report_of(self, rows: Mapping[str, Scores]) -> dict[str, Any]:
        """The report for the scores of all images, by name."""
        counts = {"images": len(rows) - len(self.left_out), "per_image": rows}
        return {**self._means(rows), **counts, **({"left_out": self.left_out} if self.left_out else {})}

    def pictures(self, network: Network, step: int) -> dict[str, Tensor]:
        samples = map(self._load, range(min(self.image_count, _PICTURED_SAMPLES)))
        # Copies, since a view would keep its whole image in memory.
        rows = [[panel.clone() for panel in self.panels(network, sample)] for sample in samples]
        return {self.name: sheet(rows, self.captions[: len(rows[0])])}

    def _load(self, index: int) -> SampleT:
        with under_key(self.key):
            return self.load(index)

    def _save(self, folder: StoredPath, name: str, output: Tensor, sample: SampleT) -> None:
        for suffix, content in self.encode(output, sample).items():
            (folder / f"{self.name}/{name}{suffix}").write(content, self.components.patience)

    def _baseline_rows(self, on_output: OnOutput | None = None) -> dict[str, Scores]:
        world = self.components.world
        key = self.baseline_key if world.is_chief else None
        rows = world.from_chief(read_baseline(key) if key else None)
        if rows is None:
            rows = self._score_all(None, self.batches, on_output)
            if key:
                write_baseline(key, rows)
        elif on_output is not None:
            self._score_all(None, self.batches, on_output, scorers={})
        return rows

    def _score_all(
        self,
        network: Network | None,
        batches: Sequence[list[int]],
        on_output: OnOutput | None = None,
        scorers: Mapping[Metric, Scorer] | None = None,
    ) -> dict[str, Scores]:
        mine = [batches[number] for number in self.components.own_share(len(batches))]
        with self._scoring(network, mine, on_output, scorers) as scored:
            return self.in_order(self.components.gather_shares(len(batches), scored))

    @contextmanager
    def _scoring(
        self,
        network: Network | None,
        batches: Sequence[list[int]],
        on_output: OnOutput | None,
        scorers: Mapping[Metric, Scorer] | None = None,
    ) -> Iterator[Iterator[list[Row]]]:
        """Each batch's rows. Threads load ahead of the network, and on a CPU they score behind it."""
        if not self.output_sizes:
            yield ([self._score(network, on_output, index) for index in batch] for batch in batches)
            return
        wanted = self.scorers if scorers is None else scorers
        added: dict[Metric, Scorer] = {each: wanted[each] for each in self.added if each in wanted}
        own = {metric: scorer for metric, scorer in wanted.items() if metric not in added}

        def run(samples: list[SampleT]) -> list[tuple[SampleT, Tensor | None, Scores]]:
            if network is None and not added:  # the threads make the baseline's outputs too
                return [(sample, None, {}) for sample in samples]
            with self.explaining_memory(samples[0][0]):
                made = self.outputs(network, samples) if network is not None else map(baseline, samples)
                # Copies, since they are scored later, and a network may write its next output over its last.
                return [
                    (sample, output.clone(), self._score_output(output, sample, added))
                    for sample, output in zip(samples, made, strict=True)
                ]

        def finish(sample: SampleT, output: Tensor | None, scores: Scores) -> Row:
            with self.explaining_memory(sample[0]):
                output = baseline(sample) if output is None else output
                if on_output is not None:
                    on_output(sample[0], output, sample)
                return sample[0], self._score_output(output, sample, own) | scores

        baseline = partial(self.output, None)
        room = _PIXELS_IN_THREADS // max(math.prod(size) for size in self.output_sizes)
        on_cpu = self.components.device.type == "cpu"
        threads = min(room, _MOST_THREADS, torch.get_num_threads()) if on_cpu else 0
        with _mapped(lambda batch: list(map(self._load, batch)), batches, min(room, 2)) as loaded:
            ran: Iterator[Any] = map(run, loaded)
            if threads > 1 and network is not None:
                ran = _in_turns(ran, min(room, _LONGEST_TURN))
            with _mapped(lambda batch: list(starmap(finish, batch)), ran, threads) as scored:
                yield scored

    def _score(self, network: Network | None, on_output: OnOutput | None, index: int) -> Row:
        sample = self._load(index)
        with self.explaining_memory(sample[0]):
            output = self.output(network, sample)
            if on_output is not None:
                on_output(sample[0], output, sample)
            return sample[0], self._score_output(output, sample, self.scorers)

    def _score_output(self, output: Tensor, sample: SampleT, scorers: Mapping[Metric, Scorer]) -> Scores:
        arguments = self.scorer_arguments(output, sample) if scorers else ()
        scores: Scores = {}
        try:
            for metric, scorer in scorers.items():
                if metric.name not in scores:
                    found = scorer(*arguments) if metric.needs_reference else scorer(output)
                    scores |= found if isinstance(found, dict) else {metric.name: found}
        except InputError as error:
            raise InputError(f"{sample[0]}: {error}", key=self.key) from None
        return scores

    def _means(self, rows: Mapping[str, Scores]) -> Scores:
        # A brief evaluation may have met only images that are left out.
        rows = {name: row for name, row in rows.items() if name not in self.left_out} or rows
        means = {}
        for metric in self.scorers:
            if exact := [name for name, row in rows.items() if row[metric.name] > metric.ceiling]:
                log.warning(
                    f"An output equals its target{self.place}: {some_of(exact)}. "
                    f"Its {metric.name} counts as {metric.ceiling:g} in the mean, which flatters the model.",
                    extra={"topic": ("exact output", self.name)},
                )
            undefined = [name for name, row in rows.items() if math.isnan(row[metric.name])]
            if 0 < len(undefined) < len(rows):
                log.warning(
                    f"The {metric.name} of {some_of(undefined)}{self.place} is not a number, "
                    "so neither is the mean.",
                    extra={"topic": ("undefined score", self.name, metric.name)},
                )
            means[metric.name] = statistics.fmean(
                min(row[metric.name], metric.ceiling) for row in rows.values()
            )
        return means
