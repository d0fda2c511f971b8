"""Gives each image its set: `train`, `val` or `test`."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csgraph

from raysr.data.prepare.items import Item, short_hash
from raysr.data.prepare.likeness import Links
from raysr.data.prepare.rules import CROSSING
from raysr.errors import InputError

log = logging.getLogger(__name__)

TRAIN, VAL, TEST = SETS = ("train", "val", "test")
_LARGE_GROUP = 0.25


class Split(NamedTuple):
    val: float = 0
    test: float = 0
    by_class: bool = False

    def set_of(self, content: str) -> str:
        """The two shares lie at opposite ends, so that neither set depends on the other's share."""
        draw = int(short_hash(content)[:12], 16) / 16**12
        return VAL if draw < self.val else TEST if draw >= 1 - self.test else TRAIN

    @property
    def flags(self) -> str:
        return f"--val {self.val:g} --test {self.test:g}" + (" --split-by class" if self.by_class else "")


class Placed(NamedTuple):
    split: str
    run: int
    """Which run first saw the image, counted from 0."""


def split_items(items: Sequence[Item], links: Links, split: Split, placed: dict[str, Placed]) -> None:
    """`placed` has what earlier runs decided, by digest. That stands, and the new images are added to it."""
    run = max((each.run for each in placed.values()), default=-1) + 1
    sets = _by_class(items, split) if split.by_class else _by_content(items, links, split, placed)
    for item, name in zip(items, sets, strict=True):
        item.split = name
        placed.setdefault(item.measures.digest, Placed(name, run))
    # A new image can be like one of each side, and two classes can have one picture.
    codes = np.array([SETS.index(name) for name in sets], np.int8)
    for link in np.flatnonzero(codes[links.first] != codes[links.second]):
        ends = items[links.first[link]], items[links.second[link]]
        stays, goes = sorted(ends, key=lambda item: (placed[item.measures.digest].run, item.split == TRAIN))
        if stays.is_kept and goes.is_kept:
            goes.leave_out(
                CROSSING, f"would be in {goes.split}, but is like {stays.entry.source} in {stays.split}"
            )
            goes.twin, goes.similarity = stays, float(links.similarity[link])


def classes_of(items: Sequence[Item]) -> list[str]:
    """Each image's folder, as deep as all images lie. All are empty if any image is in no folder."""
    depth = min((item.stem.count("/") for item in items), default=0)
    return ["/".join(item.stem.split("/")[:depth]) for item in items]


def _by_class(items: Sequence[Item], split: Split) -> list[str]:
    if loose := next((item for item in items if "/" not in item.stem), None):
        raise InputError(
            f"--split-by class takes an image's folder as its class, but {loose.entry.source} is in none. "
            "Name the folder that holds the classes' folders, and move such files into those."
        )
    return [split.set_of(name) for name in classes_of(items)]


def _by_content(items: Sequence[Item], links: Links, split: Split, placed: dict[str, Placed]) -> list[str]:
    """Linked images go where the nearest of them went before, or else by the lowest of their digests."""
    # A video is one node, under the index of its first frame.
    firsts: dict[str | int, int] = {}
    nodes = np.array([firsts.setdefault(item.entry.video or n, n) for n, item in enumerate(items)], np.int64)
    ends = (nodes[links.first], nodes[links.second])
    graph = coo_array((np.ones(len(links.first)), ends), (len(items),) * 2).tocsr()
    groups = csgraph.connected_components(graph, directed=False)[1][nodes].tolist()
    _note_large_group(items, groups, split)
    lowest: dict[int, str] = {}
    earlier: dict[int, str] = {}
    for item, node, group in zip(items, nodes.tolist(), groups, strict=True):
        digest = item.measures.digest
        lowest[group] = min(lowest.get(group, digest), digest)
        if digest in placed:
            earlier.setdefault(node, placed[digest].split)
    nearest = np.full(len(items), -1)
    if earlier:
        *_, nearest = csgraph.dijkstra(
            graph, False, list(earlier), return_predecessors=True, unweighted=True, min_only=True
        )
    return [
        earlier[source] if source >= 0 else split.set_of(lowest[group])
        for source, group in zip(nearest[nodes].tolist(), groups, strict=True)
    ]


def _note_large_group(items: Sequence[Item], groups: list[int], split: Split) -> None:
    sizes = Counter(group for item, group in zip(items, groups, strict=True) if item.is_kept)
    for group, size in sizes.most_common(1):
        if (split.val or split.test) and size > max(1, _LARGE_GROUP * sizes.total()):
            example = items[groups.index(group)].entry.source
            log.warning(
                f"{size:,} of the {sizes.total():,} images, such as {example}, "
                "are one video's or look alike. They stay together, so the sets' shares can be far off."
            )
