"""The training batches, and what a validation set may share with them."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from raysr.data.class_lists import PUBLISHED_SPLITS, published_as
from raysr.data.overlap import refuse_overlap
from raysr.data.shards.opening import open_whole_images
from raysr.data.source import Batch
from raysr.errors import InputError, some_of, under_key
from raysr.styles.metric.balanced import Order
from raysr.styles.metric.config import MetricConfig
from raysr.styles.metric.data_config import ClassFolders, MetricDataConfig
from raysr.styles.metric.datasets import ClassSet
from raysr.styles.metric.sampling import SampledOrder
from raysr.styles.metric.streamed import StreamedSet
from raysr.styles.metric.validation_sets import refuse_copied_queries

log = logging.getLogger(__name__)

_USUAL_GROUP = 4

EXTRA = "extra/"
"""Begins the batch's key for each further value of a dataset's item or a list's row."""


class ClassBatches:
    """A `BatchSource` of `image` and `label`, with `second_view` if a collector needs it."""

    def __init__(self, config: MetricConfig) -> None:
        section = config.data.train
        with under_key("data.train"):
            self.images = _streamed(config) or section.open_images(
                config.data, config.uses_labels, config.data.held_out
            )
            if len(self.images.class_names) == 1 and config.uses_labels:
                raise InputError(f"there is only one class. {self.images.advice}")
        self.digests, self.named_digests = self.images.digests, list(self.images.named_digests)
        self.by_digest = self.images.by_digest
        self.per_class = _group_size(config, self.images.class_sizes)
        """None where batches are not made of groups."""
        self._with_extras = config.has_own_parts
        self._seed = config.seed
        self._views = ["image"]
        if any(collector.needs_second_view for collector in config.collectors.values()):
            self._views.append("second_view")
        self._order: Order | None = None
        if config.data.sampler is not None or self.per_class is not None:
            self.images = self.images.for_own_order()
        if (sampler := config.data.sampler) is not None:
            with under_key("data.sampler"):
                self._order = SampledOrder(
                    sampler,
                    self.images.labels,
                    self.images.extras,
                    batch_size=config.train.batch_size,
                    seed=config.seed,
                )
        elif self.per_class is not None:
            self._order = self.images.balanced_order(
                per_class=self.per_class,
                batch_size=config.train.batch_size,
                share=section.per_epoch or "mean",
                seed=config.seed,
            )
        # Ranks take their shares first and cut micro-batches second. Ordering the samples the other way
        # round keeps a joined micro-batch the same for any number of workers.
        places = np.arange(config.train.batch_size)
        self._batch_order = (
            places.reshape(config.train.accumulate, config.resources.workers, -1).swapaxes(0, 1).ravel()
        )

    def __len__(self) -> int:
        return len(self._order or self.images)

    def _samples(self, positions: Sequence[int]) -> np.ndarray:
        batches, places = np.divmod(np.asarray(positions), len(self._batch_order))
        return batches * len(self._batch_order) + self._batch_order[places]

    def sample_names(self, positions: Sequence[int]) -> list[str]:
        return self.images.names_of(self.images.draw(self._seed, self._samples(positions), self._order))

    def batch(self, positions: range) -> Batch:
        samples = self._samples(positions)
        indices = self.images.draw(self._seed, samples, self._order)
        batch = {"label": torch.from_numpy(self.images.labels_of(indices))}
        for view in self._views:
            batch[view], extras = self.images.augmented(indices.tolist(), samples, self._seed, view)
            if view == "image" and self._with_extras:
                batch |= {EXTRA + key: values for key, values in extras.items()}
        return batch


def _streamed(config: MetricConfig) -> StreamedSet | None:
    """The training set, if it is shards."""
    section, shape = config.data.train, config.data
    if not isinstance(section, ClassFolders):
        return None
    keys = {key: getattr(section, key) for key in ("classes", "root", "depth", "extensions")}
    images = open_whole_images(
        section.images, section.split, channels=shape.channels, batch_size=config.train.batch_size, **keys
    )
    return None if images is None else StreamedSet(images, shape, section.augmentation)


def _group_size(config: MetricConfig, sizes: np.ndarray) -> int | None:
    """`data.train.per_class`, or its default. That must not depend on the number of workers."""
    asked, batch = config.data.train.per_class, config.compared_batch
    # Not among the file's checks, since `raysr check` plays several workers as micro-batches.
    if asked == batch and (needy := config.pair_losses()):
        raise InputError(
            f"leaves a micro-batch of {batch} without negative pairs, which losses.{needy[0]} needs. "
            "Lower this, or `train.accumulate`.",
            key="data.train.per_class",
        )
    if asked or config.data.sampler or not config.compares_images:
        return asked or None
    positives = (batch - 1) * float((sizes * (sizes - 1.0)).sum()) / float(sizes.sum()) ** 2
    dividing = [size for size in range(2, batch // 2 + 1) if batch % size == 0]
    if asked is None and dividing:
        group = min(dividing, key=lambda size: abs(size - _USUAL_GROUP))
        return group if positives < group - 1 else None
    if positives < 1 and (needy := config.pair_losses()):
        problem = (
            f"losses.{needy[0]} needs positive pairs, but an image finds only {positives:.2f} of its class "
            "in a batch on average"
        )
        if asked is None:
            raise InputError(
                f"{problem}, and {batch} images cannot be parted into groups. Use a multiple of "
                f"{_USUAL_GROUP * config.train.accumulate}, or set `data.train.per_class: false`.",
                key="train.batch_size",
            )
        log.warning(f"{problem}. Set `data.train.per_class: 4`.")
    return None


def check_overlap(data: MetricDataConfig, name: str, images: ClassSet, trained_on: ClassSet) -> None:
    """Refuses images that are trained on. Classes that are can be meant, and only draw a warning."""
    if not data.allow_overlap:
        with under_key(f"data.val.{name}"):
            refuse_copied_queries(images, " To keep them, set `data.allow_overlap: true`.")
            if not are_published_apart(data.train, data.val[name]):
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


def are_published_apart(one: object, other: object) -> bool:
    """Whether they are other classes of one published archive, which papers use with its duplicates."""
    if not (isinstance(one, ClassFolders) and isinstance(other, ClassFolders)) or one.images != other.images:
        return False
    if one.split == other.split and one.classes and other.classes:
        apart = one.classes[1] < other.classes[0] or other.classes[1] < one.classes[0]
    else:
        apart = {one.split, other.split} == {*PUBLISHED_SPLITS}
    return apart and published_as(one.images) is not None


def _first_number(images: ClassSet) -> int | None:
    """The lowest of the classes' names, if all are numbers."""
    return min(map(int, images.class_names)) if all(map(str.isdecimal, images.class_names)) else None
