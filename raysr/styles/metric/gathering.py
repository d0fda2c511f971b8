"""Joining the ranks' shares of a batch."""

from collections.abc import Iterator, Mapping

import torch
import torch.distributed as dist
from torch import Tensor

from raysr.errors import InputError, suggest
from raysr.training.device.world import World


def joined(share: Tensor, world: World) -> Tensor:
    """Every rank's rows, in rank order, with gradient. Every rank must compute the same loss from them."""
    if world.size == 1:
        return share
    own = share.clone(memory_format=torch.contiguous_format)
    shares = [torch.empty_like(own) for _ in range(world.size)]
    dist.all_gather(shares, own.detach())
    if own.requires_grad:
        # The ranks' gradients are equal, so their sum needs no message. DDP's mean then divides it again.
        own.register_hook(lambda gradient: world.size * gradient)
    shares[world.rank] = own
    return torch.cat(shares)


class JoinedExtras(Mapping[str, Tensor]):
    """A batch's further keys. Each is joined when it is first read, which every rank does alike."""

    def __init__(self, shares: Mapping[str, Tensor], world: World) -> None:
        self._shares, self._world = shares, world
        self._joined: dict[str, Tensor] = {}

    def __getitem__(self, key: str) -> Tensor:
        if key not in self._shares:
            raise _MissingExtra(
                f"a part reads `extras['{key}']`, which this batch lacks. An extra is a column of numbers in "
                f"a list, or a key that all items of a dataset have in one shape. {suggest(key, self)}",
                key="data.train",
            )
        if key not in self._joined:
            self._joined[key] = joined(self._shares[key], self._world)
        return self._joined[key]

    def __contains__(self, key: object) -> bool:
        return key in self._shares

    def __iter__(self) -> Iterator[str]:
        return iter(self._shares)

    def __len__(self) -> int:
        return len(self._shares)


class _MissingExtra(InputError, KeyError):
    """Also a KeyError, so that `extras.get` works."""
