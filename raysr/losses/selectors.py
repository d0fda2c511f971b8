"""Selectors: which pairs or triplets of a `Comparison` a loss sees.

pytorch-metric-learning's miners are offered by name beside these. They decide by labels alone and take
many triplets per anchor, where these respect a collector's masks and take one.
"""

import math

import torch
from torch import Tensor, nn

from raysr.config.fields import NonNegative, Positive
from raysr.errors import InputError
from raysr.losses.comparison import Comparison, Picks


class DensePair(nn.Module):
    """Every positive and every negative pair."""

    def forward(self, comparison: Comparison) -> Picks:
        return comparison.pairs()


class DenseTriplet(nn.Module):
    """Every triplet."""

    def forward(self, comparison: Comparison) -> Picks:
        return comparison.triplets()


class RandomTriplet(nn.Module):
    """For each anchor, a random positive and a random negative."""

    def forward(self, comparison: Comparison) -> Picks:
        positives = _draw(comparison.positive.float())
        weights = self._negative_weights(comparison, comparison.distances.gather(1, positives[:, None]))
        (rows,) = torch.where(comparison.positive.any(1) & (weights > 0).any(1))
        return rows, positives[rows], _draw(weights)[rows]

    def _negative_weights(self, comparison: Comparison, to_positive: Tensor) -> Tensor:
        """How likely each column is to be a row's negative, up to a factor. A row of zeros is dropped."""
        return comparison.negative.float()


class SemiHard(RandomTriplet):
    """A random positive, and a random negative less than `margin` beyond it; without one, no triplet."""

    def __init__(self, margin: Positive = 0.2) -> None:
        super().__init__()
        self.margin = margin

    def _negative_weights(self, comparison: Comparison, to_positive: Tensor) -> Tensor:
        beyond = comparison.distances - to_positive
        return (comparison.negative & (beyond > 0) & (beyond < self.margin)).float()


class Hard(RandomTriplet):
    """A random positive and the nearest negative; all nearer than `cutoff` and the farthest positive tie."""

    def __init__(self, cutoff: NonNegative = 0.5) -> None:
        super().__init__()
        self.cutoff = cutoff

    def _negative_weights(self, comparison: Comparison, to_positive: Tensor) -> Tensor:
        floor = (comparison.distances * comparison.positive).max().clamp(max=self.cutoff)
        distances = comparison.distances.maximum(floor).masked_fill(~comparison.negative, math.inf)
        return (comparison.negative & (distances == distances.amin(1, keepdim=True))).float()


class HardPair(Hard):
    """What `hard` picks, as pairs."""

    def forward(self, comparison: Comparison) -> Picks:
        rows, positives, negatives = super().forward(comparison)
        return rows, positives, rows, negatives


class DistanceWeighted(RandomTriplet):
    """A random positive, and a negative under `upper_cutoff`, likelier the rarer its distance on a sphere."""

    def __init__(self, lower_cutoff: Positive = 0.5, upper_cutoff: Positive = 1.4) -> None:
        super().__init__()
        if lower_cutoff >= upper_cutoff:
            raise InputError(f"must be below `upper_cutoff`, which is {upper_cutoff}", key="lower_cutoff")
        self.lower_cutoff = lower_cutoff
        self.upper_cutoff = upper_cutoff

    def _negative_weights(self, comparison: Comparison, to_positive: Tensor) -> Tensor:
        size = comparison.rows.shape[1]
        distances = comparison.distances.clamp(min=self.lower_cutoff)
        logits = (2 - size) * distances.log() + (3 - size) / 2 * (1 - distances**2 / 4).clamp(min=1e-8).log()
        allowed = comparison.negative & (distances < self.upper_cutoff)
        return logits.masked_fill(~allowed, -math.inf).softmax(1).nan_to_num(0.0)


def picks_only_valid(selector: object) -> bool:
    """Whether it is one of the selectors above, which all keep to a collector's masks."""
    return type(selector).__module__ == __name__


def _draw(weights: Tensor) -> Tensor:
    """A random column for each row, in proportion to the weights. A row of zeros gets any column."""
    return torch.multinomial(weights + (weights.sum(1, keepdim=True) == 0), 1)[:, 0]
