"""k-means on the embeddings' device, and how well its clusters agree with classes."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from raysr.process.heartbeat import beat

_CHUNK_CELLS = 2**24
_MOST_ITERATIONS = 50


def k_means(points: Tensor, count: int) -> Tensor:
    """Each point's cluster, by Lloyd's algorithm from a k-means++ start that is always drawn alike."""
    centres = _spread_centres(points, count)
    clusters = _nearest_centres(points, centres)
    for _ in range(_MOST_ITERATIONS):
        beat()
        sizes = clusters.bincount(minlength=count)[:, None]
        sums = torch.zeros_like(centres).index_add_(0, clusters, points)
        centres = torch.where(sizes > 0, sums / sizes.clamp(min=1), centres)
        before, clusters = clusters, _nearest_centres(points, centres)
        if torch.equal(before, clusters):
            break
    return clusters


def _spread_centres(points: Tensor, count: int) -> Tensor:
    """Greedy k-means++: of a few points drawn by squared distance, keep the one that helps most."""
    generator = torch.Generator(points.device).manual_seed(0)
    lengths = points.square().sum(1)
    gaps = torch.full_like(lengths, 4 * float(lengths.max()))
    chosen = []
    for _ in range(count):
        beat()
        drawn = torch.multinomial(gaps + 1e-12, 2 + int(np.log(count)), True, generator=generator)
        squares = lengths[drawn, None] - 2 * points[drawn] @ points.T + lengths
        options = squares.clamp(min=0).minimum(gaps)
        best = options.sum(1).argmin()
        gaps = options[best]
        chosen.append(drawn[best])
    return points[torch.stack(chosen)]


def _nearest_centres(points: Tensor, centres: Tensor) -> Tensor:
    lengths = centres.square().sum(1)
    chunks = points.split(max(1, _CHUNK_CELLS // len(centres)))
    return torch.cat([torch.addmm(lengths, chunk, centres.T, alpha=-2).argmin(1) for chunk in chunks])


def _nmi(classes: np.ndarray, clusters: np.ndarray) -> float:
    from sklearn.metrics import normalized_mutual_info_score

    return float(normalized_mutual_info_score(classes, clusters))


def _ami(classes: np.ndarray, clusters: np.ndarray) -> float:
    from sklearn.metrics import adjusted_mutual_info_score

    return float(adjusted_mutual_info_score(classes, clusters))


def _pairwise_f1(classes: np.ndarray, clusters: np.ndarray) -> float:
    from sklearn.metrics import pair_confusion_matrix

    (_, wrongly_joined), (wrongly_split, joined) = pair_confusion_matrix(classes, clusters)
    return float(2 * joined / max(1, 2 * joined + wrongly_joined + wrongly_split))


CLUSTERING_SCORES: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "nmi": _nmi,
    "ami": _ami,
    "f1": _pairwise_f1,
}
