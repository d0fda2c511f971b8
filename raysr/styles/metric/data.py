"""The training batches."""

import logging

import numpy as np
import torch

from raysr.data.source import Batch, shuffled_indices
from raysr.errors import InputError, under_key
from raysr.styles.metric.balanced import BalancedOrder
from raysr.styles.metric.config import MetricConfig
from raysr.styles.metric.datasets import open_set
from raysr.styles.metric.sampling import SampledOrder

log = logging.getLogger(__name__)

EXTRA = "extra/"
"""Begins the batch's key for each further value of a dataset's item or a list's row."""


class ClassBatches:
    """A `BatchSource` of `image` and `label`, with `second_view` if a collector needs it."""

    def __init__(self, config: MetricConfig) -> None:
        section = config.data.train
        with under_key("data.train"):
            self.images = open_set(section, config.data, config.uses_labels)
            if len(self.images.class_names) == 1 and config.uses_labels:
                raise InputError(f"there is only one class. {self.images.advice}")
        self.digests = self.images.digests
        _check_pairs(config, self.images.labels)
        self._with_extras = config.has_own_parts
        self._seed = config.seed
        self._views = ["image"]
        if any(collector.needs_second_view for collector in config.collectors.values()):
            self._views.append("second_view")
        self._order: BalancedOrder | SampledOrder | None = None
        if (sampler := config.data.sampler) is not None:
            with under_key("data.sampler"):
                self._order = SampledOrder(
                    sampler,
                    self.images.labels,
                    self.images.extras,
                    batch_size=config.train.batch_size,
                    seed=config.seed,
                )
        elif section.per_class is not None:
            self._order = BalancedOrder(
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
        return len(self._order or self.images.labels)

    def batch(self, positions: range) -> Batch:
        batches, places = np.divmod(np.asarray(positions), len(self._batch_order))
        samples = batches * len(self._batch_order) + self._batch_order[places]
        if self._order is None:
            indices = shuffled_indices(self._seed, samples, len(self))
        else:
            indices = self._order.indices(samples)
        batch = {"label": torch.from_numpy(self.images.labels[indices])}
        for view in self._views:
            batch[view], extras = self.images.augmented(indices.tolist(), samples, self._seed, view)
            if view == "image" and self._with_extras:
                batch |= {EXTRA + key: values for key, values in extras.items()}
        return batch


def _check_pairs(config: MetricConfig, labels: np.ndarray) -> None:
    sizes = np.bincount(labels)
    needy, per_class = config.pair_losses(), config.data.train.per_class
    if not needy or config.data.sampler:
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
