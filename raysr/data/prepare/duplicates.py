"""Leaves out all copies of a picture but the best."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import csr_array

from raysr.data.prepare.items import Item
from raysr.data.prepare.likeness import ALIKE, Links, find_links, similarity, unit_vectors
from raysr.data.prepare.rules import DUPLICATE, Thresholds


def compare(items: Sequence[Item], thresholds: Thresholds) -> Links:
    """Gives the links between the items that look alike, and leaves out the duplicates among them.

    Of two linked items that stay, the later gets the most similar earlier one as its `twin`.
    """
    vectors = unit_vectors([item.measures.signature for item in items])
    links = _with_equals(find_links(vectors, min(ALIKE, thresholds.max_similarity)), items)
    if DUPLICATE not in thresholds.keep:
        _leave_out_copies(items, vectors, links, thresholds.max_similarity)
    kept = np.array([item.is_kept for item in items], bool)
    between_kept = np.flatnonzero(kept[links.first] & kept[links.second])
    closest_first = between_kept[np.argsort(-links.similarity[between_kept], kind="stable")]
    for link in closest_first[np.unique(links.second[closest_first], return_index=True)[1]]:
        item = items[links.second[link]]
        item.twin, item.similarity = items[links.first[link]], float(links.similarity[link])
    return links


def _with_equals(links: Links, items: Sequence[Item]) -> Links:
    """Images with the same pixels are linked for certain, blank ones too."""
    firsts: dict[str, int] = {}
    first = np.array([firsts.setdefault(item.measures.digest, n) for n, item in enumerate(items)], np.int64)
    second = np.flatnonzero(first != np.arange(len(items)))
    equals = (first[second], second, np.ones(len(second)))
    return Links(*(np.concatenate(both) for both in zip(links, equals, strict=True)))


def _leave_out_copies(items: Sequence[Item], vectors: np.ndarray, links: Links, least: float) -> None:
    """From the most detailed image down, each takes those that are like itself, and not just like a copy.

    Otherwise a slow pan would be one picture from end to end.
    """
    close = links.similarity >= least
    ends = np.stack((links.first[close], links.second[close]))
    graph = csr_array((np.ones(ends.size, bool), tuple(np.hstack((ends, ends[::-1])))), (len(items),) * 2)
    settled = np.zeros(len(items), bool)

    def copies(of: int, beside: int) -> Iterator[tuple[int, float]]:
        others = graph.indices[graph.indptr[beside] : graph.indptr[beside + 1]]
        others = others[~settled[others]]
        for other, value in zip(
            others.tolist(), similarity(vectors[others], vectors[of]).tolist(), strict=True
        ):
            if items[other].measures.digest == items[of].measures.digest:
                yield other, 1.0
            elif value >= least:
                yield other, value

    for first in sorted(
        np.flatnonzero(np.diff(graph.indptr)).tolist(), key=lambda index: -items[index].measures.detail
    ):
        if settled[first]:
            continue
        best = _best_of_its_size(items, [first, *(other for other, _ in copies(first, first))])
        settled[best], waiting = True, [best]
        while waiting:
            for other, value in copies(best, waiting.pop()):
                copy = items[other]
                copy.leave_out(DUPLICATE, f"is a copy of {items[best].entry.source}")
                copy.twin, copy.similarity, settled[other] = items[best], value, True
                waiting.append(other)


def _best_of_its_size(items: Sequence[Item], indices: list[int]) -> int:
    """The least compressed of those that are as large as the first. JPEG's noise had counted as detail.

    Other sizes cannot be compared so, since resizing hides the compression that an image has had.
    """
    first = items[indices[0]].measures
    rivals = {index: items[index].measures for index in indices}
    rivals = {
        index: each
        for index, each in rivals.items()
        if (each.width, each.height) == (first.width, first.height)
    }
    finest = min((each.quantisation for each in rivals.values() if each.quantisation), default=0)

    def merit(index: int) -> float:
        each = rivals[index]
        # Compressing a JPEG again adds the most noise, so between two of them the tables count the most.
        coarser = max(each.quantisation - finest, 0)
        return each.detail - 0.7 * each.blockiness - 0.005 * each.quantisation - 0.05 * coarser

    best = max(rivals, key=merit)
    equals = (index for index in indices if items[index].measures.digest == items[best].measures.digest)
    # Of the same pixels the smallest file, and then `a` before `a (copy)`.
    return min(equals, key=lambda index: (items[index].entry.size, len(items[index].entry.name), index))
