"""Collectors: what the embeddings of a batch are compared with."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from raysr.config.fields import Count, Interval, NonNegative
from raysr.losses.comparison import Comparison, Log, no_log
from raysr.networks.encoder import Encoder
from raysr.styles.metric.gathering import joined
from raysr.styles.metric.proxy_fit import fit_proxies
from raysr.training.device.world import World
from raysr.training.modes import modes_of, set_modes
from raysr.training.optim.ema import MovingAverage

TrainingSetPass = Callable[[], tuple[Tensor, Tensor]]
"""Gives the unit embedding and the label of every training image, in eval mode and on every rank."""


@dataclass(frozen=True)
class Embedded:
    """One micro-batch of all ranks together."""

    embeddings: Tensor
    labels: Tensor
    second_view: Tensor | None = None
    """This rank's images, augmented anew, if a collector has `needs_second_view`."""
    extras: Mapping[str, Tensor] = field(default_factory=dict, kw_only=True)
    """The batch's further keys, each with a row for each embedding."""
    log: Log = field(default=no_log, kw_only=True)


class Collector(nn.Module):
    """Runs alike on every rank. State belongs in buffers: they are saved, and rolled back after a NaN."""

    needs_second_view: ClassVar[bool] = False

    def prepare(self, step: int, embed_training_set: TrainingSetPass) -> None:
        """Called once before each step in which a loss uses the collector."""

    def forward(self, batch: Embedded) -> Comparison:
        raise NotImplementedError

    def penalty(self) -> Tensor | None:
        """A weighted term of the collector's own, to join the losses."""
        return None


class OwnBatch(Collector):
    """The batch itself."""

    def forward(self, batch: Embedded) -> Comparison:
        return Comparison.within(batch.embeddings, batch.labels)


class Proxies(Collector):
    """`centers` learned vectors for each class; `regularize` weighs a pull between a class's own."""

    def __init__(
        self, num_classes: int, embedding_size: int, centers: Count = 1, regularize: NonNegative = 0.0
    ) -> None:
        super().__init__()
        self.centers = centers
        self.regularize = regularize
        self.proxies = nn.Parameter(torch.empty(num_classes * centers, embedding_size))
        nn.init.kaiming_uniform_(self.proxies, a=math.sqrt(5))

    def forward(self, batch: Embedded) -> Comparison:
        return _against_proxies(batch, self.proxies, self.centers)

    def penalty(self) -> Tensor | None:
        if not self.regularize:
            return None
        unit = F.normalize(self.proxies).unflatten(0, (-1, self.centers))
        gaps = (2 + 1e-5 - 2 * (unit @ unit.mT).clamp(max=1)).sqrt().triu(1)
        return self.regularize * gaps.sum() / (len(unit) * self.centers * (self.centers - 1))


class GlobalProxies(Collector):
    """`centers` vectors for each class, fitted to the whole training set each epoch or `refresh_every`."""

    proxies: Tensor
    fitted_period: Tensor

    def __init__(
        self,
        num_classes: int,
        embedding_size: int,
        world: World,
        steps_per_epoch: float,
        centers: Count = 1,
        refresh_every: Interval | None = None,
    ) -> None:
        super().__init__()
        self.centers = centers
        self._world = world
        self._period = refresh_every or steps_per_epoch
        self._checked_period: int | None = None  # reading the buffer would wait for a GPU at every step
        self.register_buffer("proxies", torch.zeros(num_classes * centers, embedding_size))
        self.register_buffer("fitted_period", torch.tensor(-1))

    def prepare(self, step: int, embed_training_set: TrainingSetPass) -> None:
        period = math.floor(round((step - 1) / self._period, 6))
        if period != self._checked_period and period != int(self.fitted_period):
            self.proxies.copy_(fit_proxies(*embed_training_set(), self.centers))
            self.fitted_period.fill_(period)
            self._world.copy_buffers_from_chief(self)  # two GPUs need not round alike
            torch.cuda.empty_cache()
        self._checked_period = period

    def forward(self, batch: Embedded) -> Comparison:
        return _against_proxies(batch, self.proxies, self.centers)


def _against_proxies(batch: Embedded, proxies: Tensor, centers: int) -> Comparison:
    classes = torch.arange(len(proxies), device=proxies.device) // centers
    return Comparison.by_label(batch.embeddings, batch.labels, proxies, classes)


class _Ring(Collector):
    vectors: Tensor
    written: Tensor

    def __init__(self, vectors: Tensor) -> None:
        super().__init__()
        self.register_buffer("vectors", vectors)
        self.register_buffer("written", torch.tensor(0))
        self._known_written = 0

    def _has_written(self, count: int) -> bool:
        """For use between updates, when nothing can be rolled back. Once true, it does not wait for a GPU."""
        if self._known_written < count:
            self._known_written = int(self.written)
        return self._known_written >= count

    def _enqueue(self, vectors: Tensor) -> Tensor:
        """Overwrites the oldest slots, and gives their numbers."""
        slots = (self.written + torch.arange(len(vectors), device=vectors.device)) % len(self.vectors)
        self.vectors[slots] = F.normalize(vectors.detach())
        self.written += len(vectors)
        return slots


class MemoryBank(_Ring):
    """The last `size` embeddings, this batch's among them, without gradient: cross-batch memory."""

    labels: Tensor

    def __init__(self, embedding_size: int, size: Count = 1024) -> None:
        super().__init__(torch.zeros(size, embedding_size))
        self.register_buffer("labels", torch.zeros(size, dtype=torch.int64))
        self._full = False

    def prepare(self, step: int, embed_training_set: TrainingSetPass) -> None:
        self._full = self._has_written(len(self.vectors))

    def forward(self, batch: Embedded) -> Comparison:
        slots = self._enqueue(batch.embeddings)
        self.labels[slots] = batch.labels
        filled = len(self.vectors) if self._full else int(self.written)
        return Comparison.by_label(
            batch.embeddings, batch.labels, self.vectors[:filled], self.labels[:filled], own_columns=slots
        )


class MomentumQueue(_Ring):
    """MoCo: the positive is a slow copy's key for a second view, the negatives are `size` earlier keys."""

    needs_second_view = True

    def __init__(
        self,
        encoder: Encoder,
        embedding_size: int,
        world: World,
        size: Count = 65536,
        momentum: Annotated[NonNegative, Field(lt=1)] = 0.999,
    ) -> None:
        super().__init__(F.normalize(torch.randn(size, embedding_size)))
        self._world = world
        self._average = MovingAverage(encoder, momentum)
        self._followed = encoder.state_dict  # not the encoder itself, which would become a submodule
        assert isinstance(self._average.module, Encoder)
        self.key_encoder = self._average.module
        set_modes(dict(zip(self.key_encoder.modules(), modes_of(encoder).values(), strict=True)))

    def prepare(self, step: int, embed_training_set: TrainingSetPass) -> None:
        if self._has_written(1):
            self._average.update()
        else:  # a loss with an `after` begins with the encoder as it is by then
            self.key_encoder.load_state_dict(self._followed())

    def forward(self, batch: Embedded) -> Comparison:
        assert batch.second_view is not None
        keys = self._keys(batch.second_view)
        columns = torch.cat([keys, self.vectors])
        self._enqueue(keys)
        numbers = torch.arange(len(columns), device=keys.device)
        own_key = numbers[: len(keys), None] == numbers
        queued = (numbers >= len(keys)).expand_as(own_key)
        labels = F.pad(batch.labels, (0, len(self.vectors)), value=-1)
        return Comparison(batch.embeddings, batch.labels, columns, labels, own_key, queued)

    @torch.no_grad()
    def _keys(self, images: Tensor) -> Tensor:
        """Shuffled across ranks, so that batch-norm statistics do not tell which key is a query's."""
        world = self._world
        order = torch.randperm(len(images) * world.size).to(images.device, non_blocking=True)
        features = self.key_encoder.features(joined(images, world)[order.chunk(world.size)[world.rank]])
        return F.normalize(
            self.key_encoder.embedder(joined(features.float(), world)[order.argsort()]).float()
        )
