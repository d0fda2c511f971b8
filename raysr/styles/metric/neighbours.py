"""A picture of a few queries and what they retrieve."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.data.images.sheets import sheet
from raysr.metrics.retrieval import nearest_others
from raysr.styles.metric.datasets import ClassSet

_QUERIES = 8
_NEIGHBOURS = 8
_TILE = 64
_FRAME = 3
_QUERY, _MATCH, _MISS = (0.3, 0.3, 0.3), (0.0, 0.45, 0.7), (0.9, 0.35, 0.0)  # told apart by the colour-blind


def neighbour_sheet(images: ClassSet, indices: Sequence[int], unit: Tensor) -> Tensor:
    """A row for each query: its nearest images, framed blue if of its class and orange if not."""
    labels = images.labels[indices]
    _, firsts, sizes = np.unique(labels, return_index=True, return_counts=True)
    firsts = firsts[sizes > 1]
    queries = firsts[np.linspace(0, len(firsts) - 1, min(_QUERIES, len(firsts))).round().astype(int)]
    found = torch.cat([near for _, near in nearest_others(unit, torch.from_numpy(queries), _NEIGHBOURS)])
    rows = []
    for query, neighbours in zip(queries.tolist(), found.tolist(), strict=True):
        colours = [_QUERY, *(_MATCH if labels[other] == labels[query] else _MISS for other in neighbours)]
        tiles = images.plain([indices[place] for place in (query, *neighbours)])
        rows.append([_framed(tile, colour) for tile, colour in zip(tiles, colours, strict=True)])
    return sheet(rows, ["query", *(str(rank + 1) for rank in range(found.shape[1]))])


def _framed(image: Tensor, colour: tuple[float, float, float]) -> Tensor:
    mode = "nearest-exact" if image.shape[-1] < _TILE else "area"
    tile = torch.tensor(colour).view(3, 1, 1).repeat(1, _TILE + 2 * _FRAME, _TILE + 2 * _FRAME)
    tile[:, _FRAME:-_FRAME, _FRAME:-_FRAME] = F.interpolate(image[None], _TILE, mode=mode)[0]
    return tile
