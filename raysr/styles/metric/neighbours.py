"""A picture of a few queries and what they retrieve."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.data.images.sheets import sheet
from raysr.metrics.retrieval import nearest_others, relevant_counts
from raysr.styles.metric.datasets import ClassSet, on_device

_QUERIES = 8
_NEIGHBOURS = 8
_TILE = 64
_FRAME = 3
_QUERY, _MATCH, _MISS = (0.3, 0.3, 0.3), (0.0, 0.45, 0.7), (0.9, 0.35, 0.0)  # told apart by the colour-blind


def neighbour_sheet(
    images: ClassSet, indices: Sequence[int], unit: Tensor, queries: Tensor | None, gallery: Tensor | None
) -> Tensor:
    """A row for each query: its nearest images, framed blue if of its class and orange if not.

    `unit` has a row for each of `indices`, and `queries` and `gallery` count among those.
    """
    labels = images.labels[indices]
    asking = torch.arange(len(labels)) if queries is None else queries
    asking = asking[relevant_counts(torch.from_numpy(labels), gallery)[asking] > 0]
    _, firsts = np.unique(labels[asking.numpy()], return_index=True)
    shown = asking[firsts[np.linspace(0, len(firsts) - 1, min(_QUERIES, len(firsts))).round().astype(int)]]
    found = torch.cat([near.indices for near in nearest_others(unit, shown, _NEIGHBOURS, gallery)])
    rows = []
    for query, neighbours in zip(shown.tolist(), found.tolist(), strict=True):
        others = [other for other in neighbours if other != query]
        colours = [_QUERY, *(_MATCH if labels[other] == labels[query] else _MISS for other in others)]
        tiles = on_device(images.plain([indices[place] for place in (query, *others)]), unit.device)
        rows.append([_framed(tile, colour) for tile, colour in zip(tiles, colours, strict=True)])
    return sheet(rows, ["query", *(str(rank + 1) for rank in range(max(map(len, rows)) - 1))])


def _framed(image: Tensor, colour: tuple[float, float, float]) -> Tensor:
    longer = max(image.shape[-2:])
    height, width = (max(1, round(side * _TILE / longer)) for side in image.shape[-2:])
    mode = "nearest-exact" if longer < _TILE else "area"
    tile = torch.tensor(colour).view(3, 1, 1).repeat(1, height + 2 * _FRAME, width + 2 * _FRAME)
    tile[:, _FRAME:-_FRAME, _FRAME:-_FRAME] = F.interpolate(image[None], (height, width), mode=mode)[0]
    return tile
