"""How well embeddings find images of their own class, among all the others or in a gallery."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.errors import InputError, suggest
from raysr.metrics.clustering import CLUSTERING_SCORES, Neighbours, agreement, k_means, neighbours_wanted
from raysr.metrics.products import dot_products
from raysr.system.heartbeat import beat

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


class Found(NamedTuple):
    """What a chunk of queries found. Indices are those of the whole set."""

    queries: Tensor
    indices: Tensor
    """[queries, count], nearest first."""
    cosines: Tensor
    """Theirs."""
    everything: Tensor
    """[queries, gallery] cosines, in which a query's own is minus infinity. The next chunk overwrites it."""


def check_metric(name: str) -> str:
    known = [*_AT_R, "map", *CLUSTERING_SCORES]
    if name.lower() not in known and not _AT_K.fullmatch(name.lower()):
        raise InputError(
            f"unknown metric '{name}'. {suggest(name, ['recall_at_1', 'precision_at_1', *known])}"
        )
    return name.lower()


def relevant_counts(labels: Tensor, gallery: Tensor | None) -> Tensor:
    """For each image, how many others of its class the gallery holds. Labels count from 0."""
    held = torch.ones_like(labels) if gallery is None else torch.zeros_like(labels).index_fill_(0, gallery, 1)
    return labels.new_zeros(int(labels.max()) + 1).index_add_(0, labels, held)[labels] - held


def retrieval_scores(
    embeddings: Tensor,
    labels: Tensor,
    metrics: Sequence[str] = DEFAULT_METRICS,
    queries: Tensor | None = None,
    gallery: Tensor | None = None,
) -> dict[str, float]:
    """By cosine. `queries` and `gallery` index the images, and default to all. No image finds itself.

    A query without another of its class in the gallery is in no ranking's mean. The queries are clustered.
    """
    metrics, device = [check_metric(name) for name in metrics], embeddings.device
    whole = queries is None and gallery is None
    labels = labels.to(device).unique(return_inverse=True)[1]
    queries = torch.arange(len(labels), device=device) if queries is None else queries.to(device)
    gallery = None if gallery is None else gallery.to(device)
    relevant = relevant_counts(labels, gallery)
    if not relevant[queries].any():
        raise InputError("no class has two images, so there is nothing to retrieve")
    if not all(end.isfinite() for end in embeddings.aminmax()):
        return dict.fromkeys(metrics, math.nan)
    unit = F.normalize(embeddings.float())
    ranked = [name for name in metrics if name not in CLUSTERING_SCORES]
    clustered = [name for name in metrics if name in CLUSTERING_SCORES]
    classes = len(labels[queries].unique())
    wanted = neighbours_wanted(classes) if clustered else 0
    # Where all search all, one search serves the rankings and k-means.
    shared = wanted if whole else 0
    depth = max([shared, *(_depth(name, relevant[queries]) for name in ranked)])
    totals, kept = dict.fromkeys(ranked, 0.0), []
    searches = nearest_others(unit, queries, depth, gallery) if depth else iter(())
    for found in searches:
        kept.append(_neighbours(found, shared))
        for name, values in _per_query(ranked, found, labels, relevant, gallery):
            totals[name] += float(values[relevant[found.queries] > 0].sum(dtype=torch.float64))
    scores = {name: total / int(relevant[queries].count_nonzero()) for name, total in totals.items()}
    if clustered:
        points = unit if whole else unit[queries]
        if wanted and not shared:
            everyone = torch.arange(len(points), device=device)
            kept = [_neighbours(found, wanted) for found in nearest_others(points, everyone, wanted)]
        neighbours = Neighbours(*map(torch.cat, zip(*kept, strict=True))) if wanted else None
        truth, clusters = labels[queries].cpu().numpy(), k_means(points, classes, neighbours).cpu().numpy()
        scores |= {name: agreement(name, truth, clusters) for name in clustered}
    return {name: scores[name] for name in metrics}


def nearest_others(
    unit: Tensor, queries: Tensor, count: int, gallery: Tensor | None = None
) -> Iterator[Found]:
    """Searches the unit vectors in chunks. A query comes last in its own list, if that holds the gallery."""
    columns = unit if gallery is None else unit[gallery]
    gallery = torch.arange(len(unit), device=unit.device) if gallery is None else gallery
    places = gallery.new_full((len(unit),), -1)
    places[gallery] = torch.arange(len(gallery), device=unit.device)
    count = min(count, len(gallery) - bool((places[queries] >= 0).all()))
    size = max(1, _CHUNK_CELLS // len(gallery))
    buffer = unit.new_empty(min(size, len(queries)), len(gallery))  # fresh memory is slow to touch
    for chunk in queries.split(size):
        beat()
        cosines = dot_products(unit[chunk], columns, buffer[: len(chunk)])
        # By index, since a duplicate can be as near as the query itself.
        (inside,) = torch.where(places[chunk] >= 0)
        cosines[inside, places[chunk[inside]]] = -math.inf
        values, found = cosines.topk(count)
        yield Found(chunk, gallery[found], values, cosines)


def _neighbours(found: Found, count: int) -> Neighbours:
    return Neighbours(found.indices[:, :count].clone(), (2 - 2 * found.cosines[:, :count]).clamp_(min=0))


def _depth(metric: str, relevant: Tensor) -> int:
    """How many of the nearest it needs."""
    at_k = _AT_K.fullmatch(metric)
    return int(at_k[2]) if at_k else int(relevant.max()) if metric in _AT_R else 1


def _per_query(
    metrics: Sequence[str], found: Found, labels: Tensor, relevant: Tensor, gallery: Tensor | None
) -> Iterator[tuple[str, Tensor]]:
    own, relevant = labels[found.queries, None], relevant[found.queries]
    matches = (labels[found.indices] == own) & (found.indices != found.queries[:, None])
    ranks = torch.arange(1, matches.shape[1] + 1, device=matches.device)
    for name in metrics:
        if at_k := _AT_K.fullmatch(name):
            first = matches[:, : int(at_k[2])]
            yield name, first.any(1) if at_k[1] == "recall" else first.float().mean(1)
        elif name in _AT_R:
            hits = matches & (ranks <= relevant[:, None])
            yield name, (hits if name == "r_precision" else hits * hits.cumsum(1) / ranks).sum(1) / relevant
        else:
            alike = (labels if gallery is None else labels[gallery]) == own
            yield name, _average_precision(found.everything, alike, relevant)


def _average_precision(cosines: Tensor, alike: Tensor, relevant: Tensor) -> Tensor:
    """Counts what comes before each match, which needs no sorted gallery. In a tie the match comes last."""
    most = max(1, int(relevant.max()))
    matches = -cosines.masked_fill(~alike, -math.inf).topk(most).values
    beaten_by = torch.searchsorted(matches, -cosines)
    misses = beaten_by.new_zeros(len(cosines), most + 1).scatter_add_(1, beaten_by, (~alike).long())
    hits = torch.arange(1, most + 1, device=cosines.device)
    precisions = hits / (hits + misses.cumsum(1)[:, :most])
    return (precisions * (hits <= relevant[:, None])).sum(1) / relevant
