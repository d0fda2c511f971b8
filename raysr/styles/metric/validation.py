"""Scoring retrieval on the validation sets, and picturing nearest neighbours."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.errors import InputError, under_key
from raysr.metrics.retrieval import retrieval_scores
from raysr.styles.metric.config import MetricConfig
from raysr.styles.metric.datasets import ClassSet, open_set
from raysr.styles.metric.embedding_files import encode_npz
from raysr.styles.metric.neighbours import neighbour_sheet
from raysr.training.components import Components
from raysr.training.reports import Scores

log = logging.getLogger(__name__)

Embed = Callable[[Tensor], Tensor]

_BASELINE_SIDE = 32
_BRIEF_CLASSES = 4
_OVERLAPS_NAMED = 5

# A sweep's workers score raw pixels once, not once a trial.
_pixel_scores: dict[str, dict[str, float]] = {}


def raw_pixels(images: Tensor) -> Tensor:
    """Less each image's median, so that a drawing scores alike on white paper and on black."""
    pixels = F.adaptive_avg_pool2d(images, min(images.shape[-1], _BASELINE_SIDE)).flatten(1)
    return F.normalize(pixels - pixels.quantile(0.5, dim=1, keepdim=True))


class RetrievalValidation:
    """Each image is embedded on one rank, and the chief scores."""

    def __init__(self, config: MetricConfig, components: Components, trained_on: ClassSet) -> None:
        self._config = config
        self._components = components
        self._batch = config.compared_batch // components.world.size
        self._latest: dict[str, tuple[int, Sequence[int], Tensor]] = {}
        self.sets: dict[str, ClassSet] = {}
        for name, section in config.data.val.items():
            with under_key(f"data.val.{name}"):
                images = self.sets[name] = open_set(section, config.data)
                if len(images.class_names) == 1:
                    raise InputError("there is only one class. Put each class's images in a sub-folder.")
                if len(images.class_names) == len(images.labels):
                    raise InputError("no class has two images, so there is nothing to retrieve. Add more.")
            _warn_about_overlap(name, images, trained_on)

    def facts(self) -> dict[str, Any]:
        fingerprints = {name: images.fingerprint for name, images in self.sets.items()}
        return {"protocol": self._config.data.as_values(), "validation_sets": fingerprints}

    def evaluate(self, embed: Embed, step: int, *, brief: bool = False) -> Scores:
        scores: Scores = {}
        for name, images in self.sets.items():
            indices = _few_pairs(images.labels) if brief else range(len(images.labels))
            with under_key(f"data.val.{name}"):
                embeddings = self._embed_together(embed, images, indices)
            if self._components.world.is_chief:
                self._latest[name] = step, indices, embeddings
                if self._config.train.save_outputs and not brief:
                    file = self._components.folder / f"validation/step-{step:09d}/{name}.npz"
                    file.write(encode_npz(embeddings.numpy(), images.names))
            found = self._score(embeddings, images.labels[indices])
            scores |= {f"{name}/{metric}": value for metric, value in found.items()}
        return scores

    def baseline(self) -> Scores:
        scores: Scores = {}
        for name, images in self.sets.items():
            key = repr((images.fingerprint, self._config.data.as_values(), self._config.scoring))
            if self._components.world.any(key not in _pixel_scores):
                with under_key(f"data.val.{name}"):
                    pixels = self._embed_together(raw_pixels, images, range(len(images.labels)))
                _pixel_scores[key] = self._score(pixels, images.labels)
            scores |= {f"{name}/{metric}": value for metric, value in _pixel_scores[key].items()}
        return scores

    def pictures(self, embed: Embed, step: int) -> dict[str, Tensor]:
        pictures = {}
        for name, images in self.sets.items():
            if name not in self._latest or self._latest[name][0] != step:
                everything = range(len(images.labels))
                parts = [self._embed(embed, images, everything, n) for n in range(self._parts(everything))]
                self._latest[name] = step, everything, torch.cat(parts)
            pictures[name] = neighbour_sheet(images, *self._latest[name][1:])
        return pictures

    def embed_uninterrupted(self, embed: Embed, images: ClassSet) -> Tensor:
        """The whole set on every rank, from inside a step, which cannot be abandoned as a validation can."""
        world, everything = self._components.world, range(len(images.labels))
        numbers = range(self._parts(everything))
        shares = world.gather(
            [self._embed(embed, images, everything, n) for n in numbers[world.rank :: world.size]]
        )
        return torch.cat([shares[number % world.size][number // world.size] for number in numbers])

    def _embed_together(self, embed: Embed, images: ClassSet, indices: Sequence[int]) -> Tensor:
        return torch.cat(
            self._components.map_shared(self._parts(indices), partial(self._embed, embed, images, indices))
        )

    def _parts(self, indices: Sequence[int]) -> int:
        return -(-len(indices) // self._batch)

    def _embed(self, embed: Embed, images: ClassSet, indices: Sequence[int], part: int) -> Tensor:
        batch = images.plain(indices[part * self._batch : (part + 1) * self._batch])
        return embed(batch.to(self._components.device)).cpu()

    def _score(self, embeddings: Tensor, labels: np.ndarray) -> dict[str, float]:
        world, metrics = self._components.world, self._config.scoring.metrics
        if not world.is_chief:
            return world.from_chief({})
        return world.from_chief(
            retrieval_scores(embeddings.to(world.device), torch.from_numpy(labels), metrics)
        )


def _few_pairs(labels: np.ndarray) -> list[int]:
    largest = np.argsort(-np.bincount(labels), kind="stable")[:_BRIEF_CLASSES]
    return [int(index) for label in largest for index in np.flatnonzero(labels == label)[:2]]


def _warn_about_overlap(name: str, images: ClassSet, trained_on: ClassSet) -> None:
    seen_classes, seen_pixels = set(trained_on.class_names), set(trained_on.digests)
    overlaps = {
        "class(es) with the name of a training class": [c for c in images.class_names if c in seen_classes],
        "image(s) with the pixels of a training image": [
            images.names[index] for index, digest in enumerate(images.digests) if digest in seen_pixels
        ],
    }
    for what, found in overlaps.items():
        if found:
            listed = ", ".join(found[:_OVERLAPS_NAMED]) + (", ..." if len(found) > _OVERLAPS_NAMED else "")
            log.warning(
                f"The validation set '{name}' has {len(found):,} {what} ({listed}), "
                "so its scores may flatter the model."
            )
