"""k-means on the embeddings' device, and how well its clusters agree with classes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from raysr.metrics.products import dot_products
from raysr.system.heartbeat import beat

CLUSTERING_SCORES = ("nmi", "ami", "f1")

_CHUNK_CELLS = 2**22
_MOST_ITERATIONS = 50
_MANY_CLUSTERS = 1000
_NEIGHBOURS = 96
_SIFT_EVERY = 32


class Neighbours(NamedTuple):
    """Each point's nearest others, nearest first."""

    indices: Tensor
    squares: Tensor
    """Their squared distances."""


def neighbours_wanted(count: int) -> int:
    """How many of each point's nearest others speed up `k_means` for so many clusters. Few need none."""
    return _NEIGHBOURS if count > _MANY_CLUSTERS else 0


def k_means(points: Tensor, count: int, neighbours: Neighbours | None = None) -> Tensor:
    """Each point's cluster, by Lloyd's algorithm from a k-means++ start that is always drawn alike.

    Only distances that cannot matter are left out, with `neighbours` or without.
    """
    centres, clusters = _spread_centres(points, count, neighbours)
    moved = torch.ones(count, dtype=torch.bool, device=points.device)
    distances = points.new_full((len(points),), torch.inf)
    for _ in range(_MOST_ITERATIONS):
        sizes = clusters.bincount(minlength=count)[:, None]
        sums = torch.zeros_like(centres).index_add_(0, clusters, points)
        centres = torch.where(sizes > 0, sums / sizes.clamp(min=1), centres)
        before = clusters
        clusters, distances = _reassigned(points, centres, moved, clusters, distances)
        changed = clusters != before
        if not changed.any():
            break
        moved = torch.cat([before[changed], clusters[changed]]).bincount(minlength=count) > 0
    return clusters


def _reassigned(
    points: Tensor, centres: Tensor, moved: Tensor, clusters: Tensor, distances: Tensor
) -> tuple[Tensor, Tensor]:
    """A centre that stood still can win a point only if the point's own has moved away."""
    offers, movers = _nearest_centres(points, centres, moved)
    taken = moved[clusters] | (offers < distances)
    (unsure,) = torch.where(moved[clusters] & (offers > distances))
    clusters, distances = movers.where(taken, clusters), offers.where(taken, distances)
    if len(unsure) and not moved.all():
        offers, others = _nearest_centres(points[unsure], centres, ~moved)
        nearer = offers < distances[unsure]
        clusters[unsure[nearer]], distances[unsure[nearer]] = others[nearer], offers[nearer]
    return clusters, distances


def _nearest_centres(points: Tensor, centres: Tensor, among: Tensor) -> tuple[Tensor, Tensor]:
    """The squared distance less the point's own squared length, and the centre."""
    (numbers,) = torch.where(among)
    centres = centres[numbers]
    lengths, found = centres.square().sum(1), []
    size = max(1, _CHUNK_CELLS // len(centres))
    buffer = points.new_empty(min(size, len(points)), len(centres))
    for chunk in points.split(size):
        beat()
        products = dot_products(chunk, centres, buffer[: len(chunk)])
        found.append(torch.add(lengths, products, alpha=-2, out=products).min(1))
    distances, nearest = map(torch.cat, zip(*found, strict=True))
    return distances, numbers[nearest]


def _spread_centres(points: Tensor, count: int, neighbours: Neighbours | None) -> tuple[Tensor, Tensor]:
    """Greedy k-means++: of a few points drawn by squared distance, keep the one that helps most.

    Gives the centres, and each point's nearest. Once a point has a centre among its neighbours, only another
    of them can be nearer. So candidates are measured against the other points alone, which soon are few.
    """
    generator = torch.Generator(points.device).manual_seed(0)
    lengths = points.square().sum(1)
    gaps = torch.full_like(lengths, 4 * float(lengths.max()))
    clusters = torch.zeros(len(points), dtype=torch.int64, device=points.device)
    far, far_points = torch.arange(len(points), device=points.device), points
    listers = None if neighbours is None else _Listers(neighbours)
    chosen = []
    for number in range(count):
        beat()
        drawn = torch.multinomial(gaps + 1e-12, 2 + int(np.log(count)), True, generator=generator)
        squares = lengths[drawn, None] - 2 * points[drawn] @ far_points.T + lengths[far]
        options = squares.clamp(min=0).minimum(gaps[far])
        costs = options.sum(1) if listers is None else options.sum(1) - listers.gains(drawn, gaps)
        best = int(costs.argmin())
        chosen.append(int(drawn[best]))
        for near, offers in [(far, options[best]), *([listers.of(chosen[-1])] if listers else [])]:
            (nearer,) = torch.where(offers < gaps[near])
            gaps[near[nearer]], clusters[near[nearer]] = offers[nearer], number
        if listers is not None and number % _SIFT_EVERY == 0:
            far = listers.sift(gaps)
            far_points = points[far]
    return points[chosen], clusters


class _Listers:
    """For each point, those that list it as a neighbour, itself among them, with their squared distances."""

    def __init__(self, neighbours: Neighbours) -> None:
        count, width = neighbours.indices.shape
        own = torch.arange(count, device=neighbours.indices.device)
        listed, order = torch.cat([neighbours.indices, own[:, None]], dim=1).ravel().sort(stable=True)
        self._points = order // (width + 1)
        self._squares = F.pad(neighbours.squares, (0, 1)).ravel()[order]
        self._starts = [0, *listed.bincount().cumsum(0).tolist()]
        self._reach = neighbours.squares[:, -1]
        self._served = torch.zeros_like(self._reach, dtype=torch.bool)

    def of(self, point: int) -> tuple[Tensor, Tensor]:
        span = slice(self._starts[point], self._starts[point + 1])
        return self._points[span], self._squares[span]

    def sift(self, gaps: Tensor) -> Tensor:
        """The points whose nearest centre lies beyond their neighbours. The others count in `gains`."""
        self._served = gaps <= self._reach
        return torch.where(~self._served)[0]

    def gains(self, candidates: Tensor, gaps: Tensor) -> Tensor:
        """By how much each candidate would lower the sum of those others' gaps."""
        points, squares = zip(*map(self.of, candidates.tolist()), strict=True)
        near = pad_sequence(list(points), batch_first=True)
        offers = pad_sequence(list(squares), batch_first=True, padding_value=torch.inf)
        return ((gaps[near] - offers).clamp_(min=0) * self._served[near]).sum(1)


def agreement(score: str, classes: np.ndarray, clusters: np.ndarray) -> float:
    """One of `CLUSTERING_SCORES`."""
    from sklearn import metrics

    if score == "f1":
        (_, wrongly_joined), (wrongly_split, joined) = metrics.pair_confusion_matrix(classes, clusters)
        return float(2 * joined / max(1, 2 * joined + wrongly_joined + wrongly_split))
    information = (
        metrics.normalized_mutual_info_score if score == "nmi" else metrics.adjusted_mutual_info_score
    )
    return float(information(classes, clusters))
