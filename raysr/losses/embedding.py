"""Losses on a `Comparison` of embeddings. With nothing to compare, each gives a differentiable zero.

The pair losses are pytorch-metric-learning's. Its proxy losses hold their own proxies, one per class, and
its margin loss takes only triplets, so those are written here for the columns of any collector.
"""

import math
from typing import Annotated, Any

import torch
from pydantic import Field
from pytorch_metric_learning import losses
from torch import Tensor, nn

from raysr.config.fields import NonNegative, Number, Positive
from raysr.losses.comparison import Comparison


class LibraryLoss(nn.Module):
    """Calls a loss of pytorch-metric-learning with the pairs or triplets of a `Comparison`."""

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, comparison: Comparison) -> Tensor:
        if isinstance(self.loss, losses.TripletMarginLoss | losses.MarginLoss):
            picks = comparison.triplets()  # the library's own conversion needs positives x negatives bytes
        else:
            picks = comparison.picks or comparison.pairs()
        return self.loss(
            comparison.rows, comparison.row_labels, picks, comparison.columns, comparison.column_labels
        )


class _PooledReducer(nn.Module):
    """One mean over both kinds of pair, where the library would add a mean of each."""

    def forward(self, terms: dict[str, dict[str, Any]], rows: Tensor, _labels: Tensor) -> Tensor:
        found = [term["losses"] for term in terms.values() if isinstance(term["losses"], Tensor)]
        return _mean_of_non_zero(torch.cat([0 * rows[0], *found]))


class Contrastive(LibraryLoss):
    """Pulls positives within `pos_margin` and pushes negatives beyond `neg_margin`."""

    def __init__(self, pos_margin: NonNegative = 0.0, neg_margin: Positive = 1.0) -> None:
        super().__init__(losses.ContrastiveLoss(pos_margin, neg_margin))
        self.loss.reducer = _PooledReducer()


class Triplet(LibraryLoss):
    """Wants each negative farther than the positive by `margin`."""

    def __init__(self, margin: NonNegative = 1.0) -> None:
        super().__init__(losses.TripletMarginLoss(margin))


class MultiSimilarity(LibraryLoss):
    """Soft maxima of how far positives lie below the cosine `base`, and negatives above it."""

    def __init__(self, alpha: Positive = 2.0, beta: Positive = 50.0, base: Number = 0.5) -> None:
        super().__init__(losses.MultiSimilarityLoss(alpha, beta, base))


class Circle(LibraryLoss):
    """Weighs each cosine by how far it is from its optimum, with relaxation `m` and scale `gamma`."""

    def __init__(self, m: NonNegative = 0.4, gamma: Positive = 80.0) -> None:
        super().__init__(losses.CircleLoss(m, gamma))


class Margin(nn.Module):
    """Keeps pairs `alpha` clear of the distance `beta`, which each class learns with `learn_beta`."""

    beta: Tensor

    def __init__(
        self, num_classes: int, alpha: NonNegative = 0.2, beta: Positive = 1.2, learn_beta: bool = True
    ) -> None:
        super().__init__()
        self.alpha = alpha
        boundaries = torch.full((num_classes,), float(beta))
        if learn_beta:
            self.beta = nn.Parameter(boundaries)
        else:
            self.register_buffer("beta", boundaries, persistent=False)

    def forward(self, comparison: Comparison) -> Tensor:
        pairs = comparison.pairs()
        beyond = comparison.distances - self.beta[comparison.row_labels, None]
        return _mean_of_non_zero((self.alpha + torch.cat([beyond[pairs[:2]], -beyond[pairs[2:]]])).relu())


class ProxyAnchor(nn.Module):
    """Each proxy pulls its class's samples and pushes the others, the hardest most."""

    def __init__(self, alpha: Positive = 32.0, margin: NonNegative = 0.1) -> None:
        super().__init__()
        self.alpha = alpha
        self.margin = margin

    def forward(self, comparison: Comparison) -> Tensor:
        cosines, positive = comparison.similarities.T, comparison.positive.T
        pull = log_sum_exp(-self.alpha * (cosines - self.margin), positive)
        push = log_sum_exp(self.alpha * (cosines + self.margin), comparison.negative.T)
        softplus = nn.functional.softplus
        return softplus(pull).sum() / positive.any(1).sum().clamp(min=1) + softplus(push).mean()


class CrossEntropy(nn.Module):
    """Minus the log of the softmax mass on the positives, of cosines over `temperature`: MoCo's loss."""

    def __init__(self, temperature: Positive = 0.07) -> None:
        super().__init__()
        self.scale = 1 / temperature

    def forward(self, comparison: Comparison) -> Tensor:
        cosines, positive = comparison.similarities, comparison.positive
        logits = self.scale * torch.where(positive, self._with_margin(cosines), cosines)
        terms = log_sum_exp(logits, positive | comparison.negative) - log_sum_exp(logits, positive)
        counted = positive.any(1)
        return torch.where(counted, terms, 0).sum() / counted.sum().clamp(min=1)

    def _with_margin(self, cosines: Tensor) -> Tensor:
        return cosines


class ProxySoftmax(CrossEntropy):
    """Minus the log of the softmax mass on the class's own proxies, of cosines times `gamma`."""

    def __init__(self, gamma: Positive = 10.0) -> None:
        super().__init__(1 / gamma)


class CosFace(CrossEntropy):
    """Cross-entropy over proxies, with `margin` taken from the class's own cosine."""

    def __init__(self, scale: Positive = 64.0, margin: NonNegative = 0.35) -> None:
        super().__init__(1 / scale)
        self.margin = margin

    def _with_margin(self, cosines: Tensor) -> Tensor:
        return cosines - self.margin


class ArcFace(CrossEntropy):
    """Cross-entropy over proxies, with `margin` degrees added to the class's own angle."""

    def __init__(self, scale: Positive = 64.0, margin: Annotated[NonNegative, Field(lt=90)] = 28.6) -> None:
        super().__init__(1 / scale)
        self.margin = math.radians(margin)

    def _with_margin(self, cosines: Tensor) -> Tensor:
        angles = cosines.clamp(-1 + 1e-6, 1 - 1e-6).acos() + self.margin  # acos is infinitely steep at 1
        # Past half a turn the cosine would rise again, and reward moving away from the proxy.
        return torch.where(angles <= math.pi, angles.cos(), cosines - self.margin * math.sin(self.margin))


def log_sum_exp(values: Tensor, mask: Tensor) -> Tensor:
    """`logsumexp` of each row under the mask. An empty row gives the lowest finite number, and no NaN."""
    return values.masked_fill(~mask, torch.finfo(values.dtype).min).logsumexp(1)


def _mean_of_non_zero(terms: Tensor) -> Tensor:
    return terms.sum() / (terms > 0).sum().clamp(min=1)
