"""How well embeddings find images of their own class. Every image queries all the others."""

import math
import re
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.errors import InputError, suggest
from raysr.metrics.clustering import CLUSTERING_SCORES, k_means
from raysr.process.heartbeat import beat

DEFAULT_METRICS = (
    "recall_at_1",
    "recall_at_2",
    "recall_at_4",
    "recall_at_8",
    "r_precision",
    "map_at_r",
    "nmi",
)

_AT_K = re.compile(r"(recall|precision)_at_([1-9]\d*)")
_AT_R = ("r_precision", "map_at_r")
_CHUNK_CELLS = 2**24


def check_metric(name: str) -> str:
    known = [*_AT_R, *CLUSTERING_SCORES]
    if name.lower() not in known and not _AT_K.fullmatch(name.lower()):
        raise InputError(
            f"unknown metric '{name}'. {suggest(name, ['recall_at_1', 'precision_at_1', *known])}"
        )
    return name.lower()


def retrieval_scores(
    embeddings: Tensor, labels: Tensor, metrics: Sequence[str] = DEFAULT_METRICS
) -> dict[str, float]:
    """By cosine. An image that is alone in its class is no query, but can still be found."""
    metrics = [check_metric(name) for name in metrics]
    _, labels, sizes = labels.to(embeddings.device).unique(return_inverse=True, return_counts=True)
    if not (sizes > 1).any():
        raise InputError("no class has two images, so there is nothing to retrieve")
    if not embeddings.isfinite().all():
        return dict.fromkeys(metrics, math.nan)
    unit = F.normalize(embeddings.float())
    ranked = [name for name in metrics if name not in CLUSTERING_SCORES]
    scores = _ranking_scores(unit, labels, sizes[labels] - 1, ranked) if ranked else {}
    if clustered := [name for name in metrics if name in CLUSTERING_SCORES]:
        classes, clusters = labels.cpu().numpy(), k_means(unit, len(sizes)).cpu().numpy()
        scores |= {name: CLUSTERING_SCORES[name](classes, clusters) for name in clustered}
    return {name: scores[name] for name in metrics}


def nearest_others(unit: Tensor, queries: Tensor, count: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Chunks of `queries`, which index the unit vectors, each with its nearest others, nearest first."""
    for chunk in queries.split(max(1, _CHUNK_CELLS // len(unit))):
        beat()
        # By index, since a duplicate can be as near as the query itself.
        cosines = (unit[chunk] @ unit.T).scatter_(1, chunk[:, None], -math.inf)
        yield chunk, cosines.topk(min(count, len(unit) - 1)).indices


def _ranking_scores(unit: Tensor, labels: Tensor, relevant: Tensor, metrics: list[str]) -> dict[str, float]:
    depth = max(int(relevant.max()) if name in _AT_R else int(name.rpartition("_")[2]) for name in metrics)
    (queries,) = torch.where(relevant > 0)
    totals = dict.fromkeys(metrics, 0.0)
    for chunk, found in nearest_others(unit, queries, depth):
        matches = labels[found] == labels[chunk, None]
        for name in totals:
            totals[name] += float(_per_query(name, matches, relevant[chunk]).sum(dtype=torch.float64))
    return {name: total / len(queries) for name, total in totals.items()}


def _per_query(metric: str, matches: Tensor, relevant: Tensor) -> Tensor:
    if at_k := _AT_K.fullmatch(metric):
        first = matches[:, : int(at_k[2])]
        return first.any(1) if at_k[1] == "recall" else first.float().mean(1)
    ranks = torch.arange(1, matches.shape[1] + 1, device=matches.device)
    hits = matches & (ranks <= relevant[:, None])
    return (hits if metric == "r_precision" else hits * hits.cumsum(1) / ranks).sum(1) / relevant
