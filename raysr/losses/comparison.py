"""What a collector hands to selectors and losses: embeddings, and what each is to be compared with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

Picks = tuple[Tensor, ...]
"""Triplets as (rows, positives, negatives), or pairs as (rows, positives, rows, negatives)."""
Log = Callable[[str, Tensor | float], None]
"""Logs the mean of a value under a name."""


def no_log(name: str, value: Tensor | float) -> None:
    """Outside a run there is nowhere to log to."""


@dataclass(frozen=True)
class Comparison:
    """A batch's B embeddings (rows), and the K that they are compared with (columns).

    Each pair is positive, negative or neither. A sample and itself are neither.
    """

    rows: Tensor
    """[B, D], as the embedder gave them."""
    row_labels: Tensor
    columns: Tensor
    """[K, D]."""
    column_labels: Tensor
    positive: Tensor
    """[B, K] booleans."""
    negative: Tensor
    picks: Picks | None = None
    """What a selector chose. The masks then hold only those pairs."""
    extras: Mapping[str, Tensor] = field(default_factory=dict, kw_only=True)
    """The batch's further keys, each with a row for each of the B."""
    log: Log = field(default=no_log, kw_only=True)

    @classmethod
    def by_label(
        cls,
        rows: Tensor,
        row_labels: Tensor,
        columns: Tensor,
        column_labels: Tensor,
        own_columns: Tensor | None = None,
    ) -> Self:
        """Equal labels are positive. `own_columns` gives the column that holds each row itself."""
        positive = row_labels[:, None] == column_labels
        negative = ~positive
        if own_columns is not None:
            positive.scatter_(1, own_columns[:, None], False)
        return cls(rows, row_labels, columns, column_labels, positive, negative)

    @classmethod
    def within(cls, rows: Tensor, labels: Tensor) -> Self:
        return cls.by_label(rows, labels, rows, labels, torch.arange(len(rows), device=rows.device))

    @cached_property
    def similarities(self) -> Tensor:
        """[B, K] cosines."""
        return F.normalize(self.rows) @ F.normalize(self.columns).T

    @cached_property
    def distances(self) -> Tensor:
        """[B, K] Euclidean distances between the unit vectors."""
        return torch.cdist(F.normalize(self.rows), F.normalize(self.columns))

    def pairs(self) -> Picks:
        if self.picks is None:
            return (*torch.where(self.positive), *torch.where(self.negative))
        if len(self.picks) == 4:
            return self.picks
        rows, positives, negatives = self.picks
        return rows, positives, rows, negatives

    def triplets(self) -> Picks:
        if self.picks is not None and len(self.picks) == 3:
            return self.picks
        rows, positives = torch.where(self.positive)
        pair, negatives = torch.where(self.negative[rows])
        return rows[pair], positives[pair], negatives

    def narrowed_to(self, picks: Picks, *, known_valid: bool = False) -> Self:
        """Only these pairs or triplets, less any that are not valid, such as a sample's own bank slot.

        Dropping those waits for a GPU, which `known_valid` avoids.
        """
        if not known_valid:
            picks = self._valid(picks)
        alike, unlike = picks[:2], (picks[::2] if len(picks) == 3 else picks[2:])
        chosen = self.positive.new_ones(())
        positive = torch.zeros_like(self.positive).index_put_(alike, chosen)
        negative = torch.zeros_like(self.negative).index_put_(unlike, chosen)
        return replace(self, positive=positive, negative=negative, picks=picks)

    def _valid(self, picks: Picks) -> Picks:
        if len(picks) == 3:
            return _where(self.positive[picks[:2]] & self.negative[picks[::2]], picks)
        return (*_where(self.positive[picks[:2]], picks[:2]), *_where(self.negative[picks[2:]], picks[2:]))


def _where(mask: Tensor, picks: Picks) -> Picks:
    (kept,) = torch.where(mask)
    return tuple(indices.to(kept.device)[kept] for indices in picks)
