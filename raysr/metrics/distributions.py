"""How far generated images are from real ones as sets, given features as rows. All in float64."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

SUBSETS = 10
"""How many subsets the kernel distance, and how many splits the Inception Score, average over."""

_NEIGHBOURS = 3
_MOST_NEIGHBOURED = 10_000  # the time grows with the square of this
_ROWS_AT_ONCE = 1000


class Gaussian(NamedTuple):
    mean: Tensor
    factor: Tensor
    """`factor.T @ factor` is the unbiased covariance."""

    @classmethod
    def fit(cls, features: Tensor) -> Self:
        features = features.double()
        mean = features.mean(0)
        return cls(mean, torch.linalg.qr(features - mean, mode="r").R / math.sqrt(len(features) - 1))


def frechet_distance(first: Gaussian, second: Gaussian) -> float:
    """FID, when the features are Inception's (Heusel et al. 2017)."""
    # These singular values are the eigenvalues of the root of the covariances' product. Unlike that
    # root, they stay real and finite when a covariance is singular.
    shared = torch.linalg.svdvals(first.factor @ second.factor.T).sum()
    spread = first.factor.square().sum() + second.factor.square().sum()
    return float((first.mean - second.mean).square().sum() + spread - 2 * shared)


def squared_mmd(first: Tensor, second: Tensor) -> float:
    """The unbiased estimate under the kernel (x.y / width + 1)^3. It can be below zero."""
    first, second = first.double(), second.double()

    def kernel(rows: Tensor, columns: Tensor) -> Tensor:
        return (rows @ columns.T).div_(rows.shape[1]).add_(1).pow_(3)

    def within(rows: Tensor) -> Tensor:
        return kernel(rows, rows).fill_diagonal_(0).sum() / (len(rows) * (len(rows) - 1))

    return float(within(first) + within(second) - 2 * kernel(first, second).mean())


def kernel_distance(first: Tensor, second: Tensor, seed: int = 0) -> float:
    """KID, when the features are Inception's (Binkowski et al. 2018): the mean over random tenths."""
    generator = torch.Generator().manual_seed(seed)

    def tenth(features: Tensor) -> Tensor:
        return features[
            torch.randperm(len(features), generator=generator)[: max(2, len(features) // SUBSETS)]
        ]

    return sum(squared_mmd(tenth(first), tenth(second)) for _ in range(SUBSETS)) / SUBSETS


def precision_and_recall(
    real: Tensor, fake: Tensor, known_radii: dict[int, Tensor] | None = None
) -> tuple[float, float]:
    """The share of each set that lies among the other (Kynkaanniemi et al. 2019), from their first rows.

    Both give equally many rows: a larger set has nearer neighbours, and so would cover less.
    `known_radii` keeps what depends on `real` alone, for later calls with the same.
    """
    count, known = min(len(real), len(fake), _MOST_NEIGHBOURED), {} if known_radii is None else known_radii
    real, fake = real[:count].double(), fake[:count].double()
    if count not in known:
        known[count] = _radii(real)
    precise, recalled = [], real.new_zeros(count, dtype=torch.bool)
    for rows, radii in zip(fake.split(_ROWS_AT_ONCE), _radii(fake).split(_ROWS_AT_ONCE), strict=True):
        distances = torch.cdist(rows, real)
        precise.append((distances <= known[count]).any(1))
        recalled |= (distances <= radii[:, None]).any(0)
    return float(torch.cat(precise).double().mean()), float(recalled.double().mean())


def _radii(centres: Tensor) -> Tensor:
    """Each one's distance from its third nearest neighbour."""
    nearest = min(_NEIGHBOURS + 1, len(centres))  # with the centre itself
    parts = (torch.cdist(rows, centres) for rows in centres.split(_ROWS_AT_ONCE))
    return torch.cat([part.topk(nearest, largest=False).values[:, -1] for part in parts])


def inception_score(logits: Tensor) -> float:
    """exp(mean KL(p(y|x) || p(y))), averaged over consecutive splits (Salimans et al. 2016)."""
    scores = []
    for split in logits.double().tensor_split(min(SUBSETS, len(logits))):
        each = split.log_softmax(1)
        overall = each.logsumexp(0) - math.log(len(split))
        scores.append((each.exp() * (each - overall)).sum(1).mean().exp())
    return float(torch.stack(scores).mean())
