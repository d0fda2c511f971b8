"""The dot products of many vectors with many others, which is most of a search and of k-means."""

import torch
from torch import Tensor
from torch.nn import functional as F

_BLOCK = 2048


def dot_products(rows: Tensor, columns: Tensor, out: Tensor) -> Tensor:
    """Fills `out` with `rows @ columns.T`."""
    if len(columns) <= _BLOCK or rows.device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return torch.mm(rows, columns.T, out=out)
    # On AMD's processors oneDNN is about twice as fast as the MKL behind `mm`. A block stays in the cache.
    given = rows.to_mkldnn()
    for block, part in zip(columns.split(_BLOCK), out.split(_BLOCK, dim=1), strict=True):
        part.copy_(F.linear(given, block).to_dense())
    return out
