"""Scoring retrieval on a validation set, and picturing nearest neighbours."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.errors import under_key
from raysr.metrics.clustering import CLUSTERING_SCORES
from raysr.metrics.config import ScoreConfig
from raysr.metrics.retrieval import relevant_counts, retrieval_scores
from raysr.networks.tiling import Network
from raysr.records.reports import Scores
from raysr.storage.embedding_files import encode_npz
from raysr.styles.metric.config import refuse_image_metric, retrieval_metric
from raysr.styles.metric.data_config import ValidationSection
from raysr.styles.metric.datasets import ClassSet, on_device
from raysr.styles.metric.neighbours import neighbour_sheet
from raysr.styles.metric.views import InputFormat
from raysr.system.heartbeat import beat
from raysr.training.interface.added_metrics import AddedMetric
from raysr.training.interface.components import Components
from raysr.training.interface.validator import OnOutput, Validator

log = logging.getLogger(__name__)

_BASELINE_SIDE = 32
# Raw pixels have many more numbers than an embedding, so in a larger set only some of the queries search.
_WHOLE_BASELINE_IMAGES = 15_000
_BASELINE_QUERIES = 2_000
_BRIEF_CLASSES = 4


def raw_pixels(images: Tensor) -> Tensor:
    """Less each image's median, so that a drawing scores alike on white paper and on black."""
    height, width = (min(side, _BASELINE_SIDE) for side in images.shape[-2:])
    pixels = F.adaptive_avg_pool2d(images, (height, width)).flatten(1).cpu()
    # NumPy selects the median, where torch would sort.
    return F.normalize(pixels - torch.from_numpy(np.median(pixels.numpy(), axis=1, keepdims=True)))


def embedding_jobs(
    network: Network, images: ClassSet, indices: Sequence[int], batch_size: int, device: torch.device
) -> list[Callable[[], Tensor]]:
    """For each batch of these images, a function that embeds it. Ranks can share them out."""
    floats = torch.empty(0, device=device)  # for all batches, since fresh memory is slow to touch

    def embed(first: int) -> Tensor:
        beat()
        return network(on_device(images.plain(indices[first : first + batch_size]), device, floats)).cpu()

    return [partial(embed, first) for first in range(0, len(indices), batch_size)]


class _Search(NamedTuple):
    """Embeddings of some of a set's images, and which of those search which."""

    indices: Sequence[int]
    embeddings: Tensor
    queries: Tensor | None = None
    gallery: Tensor | None = None


class RetrievalValidator(Validator):
    """Scores how well embeddings find images of their own class. All ranks embed, and the chief scores."""

    memory_advice = "Raise `train.accumulate`, which shrinks its batches too, or use a smaller set."

    def __init__(
        self,
        name: str,
        components: Components,
        images: ClassSet,
        shape: InputFormat,
        *,
        metrics: Sequence[str],
        batch_size: int,
    ) -> None:
        super().__init__(name, components)
        self.images = images
        self.opened, self.fingerprint, self.protocol = images, images.fingerprint, shape.as_values()
        if images.gallery is not None:
            self.protocol["gallery"] = len(images.gallery)
        self.own_metrics = [retrieval_metric(name) for name in metrics]
        self._metrics, self._batch_size = list(metrics), batch_size
        asking = torch.arange(len(images.labels)) if images.queries is None else images.queries
        self._matched = asking[relevant_counts(torch.from_numpy(images.labels), images.gallery)[asking] > 0]
        self._latest: tuple[int | None, Network, _Search] | None = None

    def check_metric(self, section: ScoreConfig) -> None:
        refuse_image_metric(section)

    def evaluate(self, network: Network, step: int | None = None, *, brief: bool = False) -> Scores:
        if brief:
            pairs = _few_pairs(self.images.labels)
            search = _Search(pairs, self._embed_together(network, pairs))
        else:
            search = self._whole(self._embed_together(network, range(len(self.images.labels))))
        if self.components.world.is_chief:
            self._latest = step, network, search
            if folder := self.outputs_folder(step, brief):
                (folder / f"{self.name}.npz").write(self._encode(search), self.components.patience)
        # A few pairs may be too few for an added metric. The baseline tries it before step 1.
        return self._score(search, self._metrics, () if brief else self.added)

    def baseline(self) -> Scores:
        """The scores of raw pixels."""
        count, matched, metrics = len(self.images.labels), self._matched, self._metrics
        if is_large := count > _WHOLE_BASELINE_IMAGES:
            metrics = [name for name in metrics if name not in CLUSTERING_SCORES]
            drawn = torch.randperm(len(matched), generator=torch.Generator().manual_seed(0))
            matched = matched[drawn[:_BASELINE_QUERIES]]
            log.info(
                f"With {count:,} images{self.place}, the baseline is estimated from {len(matched):,} "
                "queries, and is not clustered. A model's scores are those of all the queries."
            )
        search = self._whole(self._embed_together(raw_pixels, range(count)))
        return self._score(search._replace(queries=matched) if is_large else search, metrics, self.added)

    def report(self, network: Network | None, on_output: OnOutput | None = None) -> dict[str, Any]:
        return {**super().report(network), "images": len(self._matched)}

    def pictures(self, network: Network, step: int) -> dict[str, Tensor]:
        # Outside training a network does not change, and is scored without a step.
        if self._latest is None or self._latest[:2] not in ((step, network), (None, network)):
            jobs = self._jobs(network, range(len(self.images.labels)))
            self._latest = step, network, self._whole(torch.cat([job() for job in jobs]))
        return {self.name: neighbour_sheet(self.images, *self._latest[2])}

    def _whole(self, embeddings: Tensor) -> _Search:
        return _Search(range(len(embeddings)), embeddings, self.images.queries, self.images.gallery)

    def _encode(self, search: _Search) -> bytes:
        images, roles = self.images, {"queries": search.queries, "gallery": search.gallery}
        classes = [images.class_names[label] for label in images.labels]
        rows = {role: indices.numpy() for role, indices in roles.items() if indices is not None}
        return encode_npz(search.embeddings.numpy(), images.names, classes, **rows)

    def _embed_together(self, network: Network, indices: Sequence[int]) -> Tensor:
        jobs = self._jobs(network, indices)
        with under_key(self.key):
            return torch.cat(self.components.map_shared(len(jobs), lambda number: jobs[number]()))

    def _jobs(self, network: Network, indices: Sequence[int]) -> list[Callable[[], Tensor]]:
        return embedding_jobs(network, self.images, indices, self._batch_size, self.components.device)

    def _score(self, search: _Search, metrics: Sequence[str], added: Sequence[AddedMetric]) -> Scores:
        world = self.components.world
        if not world.is_chief:
            return world.from_chief({})
        indices, embeddings, queries, gallery = search
        labels = torch.from_numpy(self.images.labels[indices])
        scores = retrieval_scores(embeddings.to(world.device), labels, metrics, queries, gallery)
        return world.from_chief(scores | {each.name: each.of_set(embeddings, labels) for each in added})


@dataclass
class RetrievalValidatorFactory:
    shape: InputFormat
    metrics: Sequence[str]
    batch_size: int

    def open(self, section: ValidationSection, key: str) -> ClassSet:
        with under_key(key):
            return section.open(self.shape)

    def create(self, name: str, components: Components, images: ClassSet) -> RetrievalValidator:
        return RetrievalValidator(
            name, components, images, self.shape, metrics=self.metrics, batch_size=self.batch_size
        )


def _few_pairs(labels: np.ndarray) -> list[int]:
    largest = np.argsort(-np.bincount(labels), kind="stable")[:_BRIEF_CLASSES]
    return [int(index) for label in largest for index in np.flatnonzero(labels == label)[:2]]
