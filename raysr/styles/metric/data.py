"""The training batches and the validation sets."""

import logging

import numpy as np
import torch

from raysr.data.source import Batch, shuffled_indices
from raysr.errors import InputError, under_key
from raysr.styles.metric.balanced import BalancedOrder
from raysr.styles.metric.config import MetricConfig
from raysr.styles.metric.datasets import ClassSet, open_set

log = logging.getLogger(__name__)


class ClassBatches:
    """A `BatchSource` of `image` and `label`, with `second_view` if a collector needs it."""

    def __init__(self, config: MetricConfig) -> None:
        section = config.data.train
        self.images = open_set(section, config.data, config.uses_labels)
        self.digests = self.images.digests
        _check_pairs(config, self.images.labels)
        self._seed = config.seed
        self._views = ["image"]
        if any(collector.needs_second_view for collector in config.collectors.values()):
            self._views.append("second_view")
        self._balanced = None
        if section.per_class is not None:
            self._balanced = BalancedOrder(
                self.images.labels,
                per_class=section.per_class,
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
        return len(self._balanced or self.images.labels)

    def batch(self, positions: range) -> Batch:
        batches, places = np.divmod(np.asarray(positions), len(self._batch_order))
        samples = batches * len(self._batch_order) + self._batch_order[places]
        if self._balanced is None:
            indices = shuffled_indices(self._seed, samples, len(self))
        else:
            indices = self._balanced.indices(samples)
        views = {
            view: self.images.augmented(indices.tolist(), samples, self._seed, view) for view in self._views
        }
        return {**views, "label": torch.from_numpy(self.images.labels[indices])}


def open_validation_set(config: MetricConfig, name: str) -> ClassSet:
    with under_key(f"data.val.{name}"):
        images = open_set(config.data.val[name], config.data)
        if len(images.class_names) == 1:
            raise InputError("there is only one class. Put each class's images in a sub-folder.")
        if len(images.class_names) == len(images.labels):
            raise InputError("no class has two images, so there is nothing to retrieve. Add more.")
    return images


def _check_pairs(config: MetricConfig, labels: np.ndarray) -> None:
    sizes = np.bincount(labels)
    if len(sizes) == 1 and config.uses_labels:
        raise InputError("there is only one class. Put each class's images in a sub-folder of its own.")
    needy, per_class = config.pair_losses(), config.data.train.per_class
    if not needy:
        return
    positives = (config.compared_batch - 1) * float((sizes * (sizes - 1.0)).sum()) / len(labels) ** 2
    if per_class is None and positives < 1:
        log.warning(
            f"losses.{needy[0]} needs positive pairs, but an image finds only {positives:.2f} of its class "
            "in a batch on average. Set `data.train.per_class: 4`."
        )
    if per_class == config.compared_batch:
        log.warning(
            f"losses.{needy[0]} sees one micro-batch at a time, and that holds a single class. "
            "Lower `train.accumulate` or `data.train.per_class`."
        )
