"""Opening a validation set, whole or as queries and a gallery, and what may flatter its scores."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from raysr.data.class_lists import PUBLISHED_SPLITS, published_as
from raysr.data.classes import splits_of
from raysr.data.levels import as_float
from raysr.data.overlap import refuse_overlap
from raysr.data.sets import fingerprint
from raysr.errors import InputError, some_of, under_key
from raysr.metrics.retrieval import relevant_counts
from raysr.styles.metric.data_config import (
    ClassDataset,
    ClassFolders,
    InputFormat,
    MetricDataConfig,
    QueriesAndGallery,
)
from raysr.styles.metric.datasets import ClassSet, SourceSet, open_set

log = logging.getLogger(__name__)

ROLES = ("query", "gallery")


def open_validation_set(
    section: ClassFolders | ClassDataset | QueriesAndGallery, shape: InputFormat
) -> ClassSet:
    if isinstance(section, QueriesAndGallery):
        with under_key("query"):
            query = open_set(section.query, shape)
        with under_key("gallery"):
            gallery = open_set(section.gallery, shape)
        return _checked(_Searched(query, gallery))
    if (
        isinstance(section, ClassFolders)
        and section.split is None
        and {*ROLES} <= {*splits_of(section.images)}
    ):
        if section.classes is not None:
            raise InputError("would be counted in `query` and `gallery` apart. Leave it out.", key="classes")
        return _checked(
            _Searched(*(open_set(section.model_copy(update={"split": role}), shape) for role in ROLES))
        )
    images = open_set(section, shape)
    if len(images.class_names) == 1:
        raise InputError(f"there is only one class. {images.advice}")
    if len(images.class_names) == len(images.labels):
        raise InputError("no class has two images, so there is nothing to retrieve. Add more.")
    return images


class _Searched(ClassSet):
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

    def plain(self, indices: Sequence[int]) -> Tensor:
        query, gallery = self.parts
        count = len(self.queries)
        images = [
            query.plain([index]) if index < count else gallery.plain([self.rest[index - count]])
            for index in indices
        ]
        mixed = len({image.dtype for image in images}) > 1
        return torch.cat([as_float(image) for image in images] if mixed else images)


def _checked(images: _Searched) -> ClassSet:
    query, gallery = images.parts
    if len(gallery.class_names) == 1:
        raise InputError(f"the gallery has only one class. {gallery.advice}")
    matched = relevant_counts(torch.from_numpy(images.labels), images.gallery)[images.queries] > 0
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
    return images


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


def check_overlap(data: MetricDataConfig, name: str, images: ClassSet, trained_on: ClassSet) -> None:
    """Refuses images that are trained on. Classes that are can be meant, and only draw a warning."""
    if not data.allow_overlap:
        with under_key(f"data.val.{name}"):
            refuse_copied_queries(images, " To keep them, set `data.allow_overlap: true`.")
            if not _are_published_splits(data.train, data.val[name]):
                refuse_overlap(trained_on.by_digest, images.by_digest)
    first = _first_number(trained_on)
    if first in (0, 1) and first == _first_number(images):  # each set counts its own classes
        return
    seen = set(trained_on.class_names)
    if found := [each for each in images.class_names if each in seen]:
        log.warning(
            f"The validation set '{name}' has {len(found):,} class(es) with the name of a training class "
            f"({some_of(found)}), so its scores do not tell how the model does on new classes."
        )


def _are_published_splits(train: object, val: object) -> bool:
    """Such an archive is used as papers use it, whatever duplicates it has."""
    if not (isinstance(train, ClassFolders) and isinstance(val, ClassFolders)) or train.images != val.images:
        return False
    return (train.split, val.split) == PUBLISHED_SPLITS and published_as(train.images) is not None


def _first_number(images: ClassSet) -> int | None:
    """The lowest of the classes' names, if all are numbers."""
    return min(map(int, images.class_names)) if all(map(str.isdecimal, images.class_names)) else None
