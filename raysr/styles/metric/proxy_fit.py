"""Fitting a few vectors per class to the embeddings of a whole training set."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from raysr.errors import RunError
from raysr.losses.embedding import log_sum_exp
from raysr.system.heartbeat import beat

_RATE = 1e-3
_SMALL_CHANGE = 1e-3
_STABLE_ITERATIONS = 11
_MOST_ITERATIONS = 50_000


@torch.enable_grad()
def fit_proxies(unit: Tensor, labels: Tensor, centers: int) -> Tensor:
    """Unit vectors, class after class. Every class from 0 to the largest label must have an image."""
    proxies = _starting_proxies(unit, labels, centers).requires_grad_()
    optimizer = torch.optim.Adam([proxies], _RATE)
    previous, stable = math.inf, 0
    for _ in range(_MOST_ITERATIONS):
        beat()
        loss = proxy_loss(proxies, unit, labels)
        value = loss.item()
        if not math.isfinite(value):
            raise RunError("the training set's embeddings are not finite. Lower the learning rate.")
        stable = stable + 1 if abs(value - previous) < _SMALL_CHANGE else 0
        if stable == _STABLE_ITERATIONS:
            return F.normalize(proxies.detach().flatten(0, 1))
        previous = value
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    raise RunError(
        f"the global proxies did not settle in {_MOST_ITERATIONS:,} iterations. Use fewer `centers`."
    )


def proxy_loss(proxies: Tensor, unit: Tensor, labels: Tensor) -> Tensor:
    """Of [classes, centers, D] proxies. Low when each is near an image of its class, and the reverse."""
    classes, centers, _ = proxies.shape
    proxies = F.normalize(proxies, dim=2)
    cosines = (proxies.index_select(0, labels) * unit[:, None]).sum(2)
    lowest = cosines.new_full((classes, centers), -2.0)
    per_proxy = lowest.scatter_reduce(0, labels[:, None].expand_as(cosines), cosines, "amax")
    loss = -per_proxy.mean() - cosines.amax(1).mean()
    if centers == 1:
        return loss
    among = proxies.flatten(0, 1) @ proxies.flatten(0, 1).T
    numbers = torch.arange(len(among), device=among.device)
    alike = numbers[:, None] // centers == numbers // centers
    siblings = alike & (numbers[:, None] != numbers)
    return loss + F.softplus(log_sum_exp(-among, siblings) + log_sum_exp(among, ~alike)).mean()


def _starting_proxies(unit: Tensor, labels: Tensor, centers: int) -> Tensor:
    """Between the class's mean and one of its images, from where the fit takes few iterations."""
    sizes = labels.bincount()
    means = F.normalize(unit.new_zeros(len(sizes), unit.shape[1]).index_add_(0, labels, unit))
    places = torch.arange(centers, device=unit.device) * sizes[:, None] // centers
    members = labels.argsort(stable=True)[(sizes.cumsum(0) - sizes)[:, None] + places]
    return F.normalize(means[:, None] + unit[members], dim=2)
