"""Scoring retrieval on the validation sets, and picturing nearest neighbours."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.errors import under_key
from raysr.metrics.retrieval import retrieval_scores
from raysr.networks.tiling import Network
from raysr.process.heartbeat import beat
from raysr.styles.metric.config import MetricConfig
from raysr.styles.metric.datasets import ClassSet
from raysr.styles.metric.embedding_files import encode_npz
from raysr.styles.metric.neighbours import neighbour_sheet
from raysr.training.added_metrics import AddedMetric
from raysr.training.components import Components
from raysr.training.reports import Scores
from raysr.training.validator import Validator, some_of

log = logging.getLogger(__name__)

_BASELINE_SIDE = 32
_BRIEF_CLASSES = 4

# A sweep's workers score raw pixels once, not once a trial.
_pixel_scores: dict[str, dict[str, float]] = {}


def raw_pixels(images: Tensor) -> Tensor:
    """Less each image's median, so that a drawing scores alike on white paper and on black."""
    pixels = F.adaptive_avg_pool2d(images, min(images.shape[-1], _BASELINE_SIDE)).flatten(1)
    return F.normalize(pixels - pixels.quantile(0.5, dim=1, keepdim=True))


def embedding_jobs(
    network: Network, images: ClassSet, indices: Sequence[int], batch_size: int, device: torch.device
) -> list[Callable[[], Tensor]]:
    """For each batch of these images, a function that embeds it. Ranks can share them out."""

    def embed(first: int) -> Tensor:
        beat()
        return network(images.plain(indices[first : first + batch_size]).to(device)).cpu()

    return [partial(embed, first) for first in range(0, len(indices), batch_size)]


class RetrievalValidator(Validator):
    """Scores how well embeddings find images of their own class. All ranks embed, and the chief scores."""

    memory_advice = "Raise `train.accumulate`, which shrinks its batches too, or use a smaller set."

    def __init__(self, name: str, components: Components, images: ClassSet, config: MetricConfig) -> None:
        super().__init__(name, components)
        self.images = images
        self.fingerprint, self.protocol = images.fingerprint, config.data.as_values()
        self._metrics = config.scoring.metrics
        self._batch_size = config.compared_batch // components.world.size
        self._latest: tuple[int | None, Sequence[int], Tensor] | None = None

    def evaluate(self, network: Network, step: int | None = None, *, brief: bool = False) -> Scores:
        labels = self.images.labels
        indices = _few_pairs(labels) if brief else range(len(labels))
        embeddings = self._embed_together(network, indices)
        if self.components.world.is_chief:
            self._latest = step, indices, embeddings
            if folder := self.outputs_folder(step, brief):
                content = encode_npz(embeddings.numpy(), self.images.names)
                (folder / f"{self.name}.npz").write(content, self.components.patience)
        # A few pairs may be too few for an added metric. The baseline tries it before step 1.
        return self._score(embeddings, labels[indices], () if brief else self.added)

    def baseline(self) -> Scores:
        """The scores of raw pixels."""
        key, labels = repr((self.fingerprint, self.protocol, self._metrics)), self.images.labels
        if not self.components.world.any(bool(self.added) or key not in _pixel_scores):
            return _pixel_scores[key]
        scores = self._score(self._embed_together(raw_pixels, range(len(labels))), labels, self.added)
        _pixel_scores[key] = {name: scores[name] for name in self._metrics}
        return scores

    def pictures(self, network: Network, step: int) -> dict[str, Tensor]:
        if self._latest is None or self._latest[0] != step:
            everything = range(len(self.images.labels))
            self._latest = step, everything, torch.cat([job() for job in self._jobs(network, everything)])
        return {self.name: neighbour_sheet(self.images, *self._latest[1:])}

    def _embed_together(self, network: Network, indices: Sequence[int]) -> Tensor:
        jobs = self._jobs(network, indices)
        with under_key(self.key):
            return torch.cat(self.components.map_shared(len(jobs), lambda number: jobs[number]()))

    def _jobs(self, network: Network, indices: Sequence[int]) -> list[Callable[[], Tensor]]:
        return embedding_jobs(network, self.images, indices, self._batch_size, self.components.device)

    def _score(self, embeddings: Tensor, labels: np.ndarray, added: Sequence[AddedMetric]) -> Scores:
        world, metrics = self.components.world, self._metrics
        if not world.is_chief:
            return world.from_chief({})
        classes = torch.from_numpy(labels)
        scores = retrieval_scores(embeddings.to(world.device), classes, metrics)
        return world.from_chief(
            scores | {each.metric.name: each.of_set(embeddings, classes) for each in added}
        )


def _few_pairs(labels: np.ndarray) -> list[int]:
    largest = np.argsort(-np.bincount(labels), kind="stable")[:_BRIEF_CLASSES]
    return [int(index) for label in largest for index in np.flatnonzero(labels == label)[:2]]


def warn_about_overlap(name: str, images: ClassSet, trained_on: ClassSet) -> None:
    seen_classes, seen_pixels = set(trained_on.class_names), set(trained_on.digests)
    overlaps = {
        "class(es) with the name of a training class": [c for c in images.class_names if c in seen_classes],
        "image(s) with the pixels of a training image": [
            images.names[index] for index, digest in enumerate(images.digests) if digest in seen_pixels
        ],
    }
    for what, found in overlaps.items():
        if found:
            log.warning(
                f"The validation set '{name}' has {len(found):,} {what} ({some_of(found)}), "
                "so its scores may flatter the model."
            )
