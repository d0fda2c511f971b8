"""Labelled images from shards, for training."""

from collections.abc import Hashable, Sequence
from functools import cached_property, partial

import numpy as np
from torch import Tensor

from raysr.data.sets import fingerprint
from raysr.data.shards.images import ShardedImages
from raysr.data.source import Batch, uniform_draws
from raysr.styles.metric.balanced import ClassShare, Order, StreamedBalancedOrder
from raysr.styles.metric.datasets import SourceSet, as_batch
from raysr.styles.metric.views import (
    DRAWS_PER_VIEW,
    Augmentation,
    InputFormat,
    flip_and_warp,
    middle_view,
    random_crop,
)


class StreamedSet(SourceSet):
    """Shuffled batches read whole blocks. Balanced and sampled ones fetch each image on its own."""

    advice = "Make the shards from a folder for each class, or give `raysr data index` a --label."

    def __init__(self, images: ShardedImages, shape: InputFormat, augmentation: Augmentation) -> None:
        self._originals, self._shape, self._augmentation = images, shape, augmentation
        self._middle = partial(middle_view, size=shape.sides, resize=shape.resized)
        recipe = "middle {size} of {resize}".format(**shape.as_values())
        self._images = images if augmentation.crop is not None else images.derive(recipe, self._middle)
        self.class_names = images.class_names or ["images"]
        self.digests, self.named_digests = images.digests, images.named_digests
        self.by_digest = images.by_digest
        self.fingerprint = fingerprint(repr(self.digests))

    def __len__(self) -> int:
        return len(self._images)

    @property
    def class_sizes(self) -> np.ndarray:
        return self._images.class_sizes

    @cached_property
    def labels(self) -> np.ndarray:  # type: ignore[override]
        """Only a user's sampler asks for these, and a collector that embeds the whole set."""
        return self._images.all_labels()

    def for_own_order(self) -> "StreamedSet":
        return StreamedSet(self._originals.by_class(), self._shape, self._augmentation)

    def balanced_order(self, *, per_class: int, batch_size: int, share: ClassShare, seed: int) -> Order:
        sizes = self.class_sizes
        return StreamedBalancedOrder(
            sizes, per_class=per_class, batch_size=batch_size, share=share, seed=seed
        )

    def draw(self, seed: int, samples: np.ndarray, order: Order | None) -> np.ndarray:
        if order is None:
            return self._images.draw(seed, samples)
        return self._images.draw_by(order.indices, samples)

    def labels_of(self, indices: np.ndarray) -> np.ndarray:
        return self._images.labels_of(indices)

    def names_of(self, indices: np.ndarray) -> list[str]:
        return self._images.names_of(indices)

    def origins(self) -> list[Hashable]:
        return [(self.fingerprint, index) for index in range(len(self))]

    def plain(self, indices: Sequence[int]) -> Tensor:
        self._images.fetch(indices)
        images = [self._images[index] for index in indices]
        return as_batch(images if self._augmentation.crop is None else list(map(self._middle, images)))

    def augmented(
        self, indices: Sequence[int], positions: np.ndarray, seed: int, view: str
    ) -> tuple[Tensor, Batch]:
        draws, crop = uniform_draws(seed, positions, view, DRAWS_PER_VIEW), self._augmentation.crop
        images = [self._images[index] for index in indices]
        if crop is not None:
            images = [
                random_crop(each, self._shape.sides, crop, row)
                for each, row in zip(images, draws, strict=True)
            ]
        return flip_and_warp(as_batch(images), self._augmentation, draws), {}
