"""A validation set, whole or as queries and a gallery, and the checks that it can be scored."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from raysr.data.levels import as_float
from raysr.data.sets import fingerprint
from raysr.errors import InputError, some_of
from raysr.metrics.retrieval import relevant_counts
from raysr.styles.metric.datasets import ClassSet, SourceSet

log = logging.getLogger(__name__)

ROLES = ("query", "gallery")


def searching_itself(images: SourceSet) -> ClassSet:
    if len(images.class_names) == 1:
        raise InputError(f"there is only one class. {images.advice}")
    if len(images.class_names) == len(images.labels):
        raise InputError("no class has two images, so there is nothing to retrieve. Add more.")
    return images


class SearchedGallery(ClassSet):
    """The queries, and then the rest of the gallery. An image that is in both is held once."""

    queries: Tensor
    gallery: Tensor

    def __init__(self, query: SourceSet, gallery: SourceSet) -> None:
        self.parts = query, gallery
        asked, offered = (
            list(zip(part.origins(), (part.class_names[label] for label in part.labels), strict=True))
            for part in self.parts
        )
        places = {image: place for place, image in enumerate(asked)}
        self.rest = [index for index, image in enumerate(offered) if image not in places]
        self.queries = torch.arange(len(asked))
        shared = sorted({places[image] for image in offered if image in places})
        self.gallery = torch.tensor([*shared, *range(len(asked), len(asked) + len(self.rest))])
        classes = [name for _, name in asked] + [offered[index][1] for index in self.rest]
        numbers = {name: number for number, name in enumerate(dict.fromkeys(classes))}
        self.class_names, self.labels = list(numbers), np.array([numbers[name] for name in classes])
        self.names = query.names + [gallery.names[index] for index in self.rest]
        known = query.digests and gallery.digests
        self.digests = query.digests + [gallery.digests[index] for index in self.rest] if known else []
        self.by_digest = {**gallery.by_digest, **query.by_digest}
        self.named_digests = [*query.named_digests, *gallery.named_digests]
        self.fingerprint = fingerprint(
            repr((query.fingerprint, gallery.fingerprint, shared, self.labels.tolist()))
        )
        self._check()

    def _check(self) -> None:
        query, gallery = self.parts
        if len(gallery.class_names) == 1:
            raise InputError(f"the gallery has only one class. {gallery.advice}")
        matched = relevant_counts(torch.from_numpy(self.labels), self.gallery)[self.queries] > 0
        if not matched.any():
            raise InputError(
                f"no query has another image of its class in the gallery. The queries' classes are "
                f"{some_of(query.class_names)}, and the gallery's are {some_of(gallery.class_names)}."
            )
        if lone := [name for name, found in zip(query.names, matched.tolist(), strict=True) if not found]:
            log.warning(
                f"{len(lone):,} of {len(matched):,} queries have no image of their class in the gallery, "
                f"and are left out of the rankings: {some_of(lone)}."
            )

    def plain(self, indices: Sequence[int]) -> Tensor:
        query, gallery = self.parts
        count = len(self.queries)
        images = [
            query.plain([index]) if index < count else gallery.plain([self.rest[index - count]])
            for index in indices
        ]
        mixed = len({image.dtype for image in images}) > 1
        return torch.cat([as_float(image) for image in images] if mixed else images)


def refuse_copied_queries(images: ClassSet, way_out: str = "") -> None:
    """Only the very same file is left out of its own search, so a copy would always be found first."""
    count = len(images.labels if images.queries is None else images.queries)
    pixels = set(images.digests[count:])
    asked = zip(images.names, images.digests[:count], strict=False)
    if copies := [name for name, digest in asked if digest in pixels]:
        raise InputError(
            f"the gallery has a copy of {len(copies):,} of the queries ({some_of(copies)}), so its scores "
            f"would flatter the model. Remove them from the gallery, or make the queries links.{way_out}"
        )
