"""Leaves out all copies of a picture but the best."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from raysr.data.prepare.items import Item
from raysr.data.prepare.likeness import ALIKE, Links, find_links, similarity, unit_vectors
from raysr.data.prepare.rules import DUPLICATE, Thresholds


def compare(items: Sequence[Item], thresholds: Thresholds) -> Links:
    """Gives the links between the items that look alike, and leaves out the duplicates among them.

    An item that stays gets the most similar other that stays as its `twin`.
    """
    vectors = unit_vectors([item.measures.signature for item in items])
    links = _with_equals(find_links(vectors, min(ALIKE, thresholds.max_similarity)), items)
    if DUPLICATE not in thresholds.keep:
        _leave_out_copies(items, vectors, links, thresholds.max_similarity)
    kept = np.array([item.is_kept for item in items], bool)
    between_kept = np.flatnonzero(kept[links.first] & kept[links.second])
    for link in between_kept[np.argsort(links.similarity[between_kept], kind="stable")]:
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
    """From the best image down, each takes those that are like itself, and not just like one of its copies.

    Otherwise a slow pan would be one picture from end to end.
    """
    close = links.similarity >= least
    ends = np.stack((links.first[close], links.second[close]))
    graph = csr_array((np.ones(ends.size, bool), tuple(np.hstack((ends, ends[::-1])))), (len(items),) * 2)
    settled = np.zeros(len(items), bool)
    for best in sorted(np.unique(ends).tolist(), key=lambda index: _rank(items[index])):
        if settled[best]:
            continue
        settled[best], leader, waiting = True, items[best], [best]
        while waiting:
            reached = waiting.pop()
            others = graph.indices[graph.indptr[reached] : graph.indptr[reached + 1]]
            others = others[~settled[others]]
            values = similarity(vectors[others], vectors[best])
            for other, value in zip(others.tolist(), values.tolist(), strict=True):
                copy = items[other]
                copy_similarity = 1.0 if copy.measures.digest == leader.measures.digest else value
                if copy_similarity >= least:
                    copy.leave_out(DUPLICATE, f"is a copy of {leader.entry.source}")
                    copy.twin, copy.similarity, settled[other] = leader, copy_similarity, True
                    waiting.append(other)


def _rank(item: Item) -> tuple[float, int, int, str]:
    """The best is the lowest. Of equal pixels, that is the smallest file, and then `a` before `a (copy)`."""
    return -item.measures.merit, item.entry.size, len(item.entry.name), item.entry.source
