"""Choosing where a command's items are worked on. Without an address, Ray is not even imported."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from raysr.system.mapping import Mapper, OnAllCores


@contextmanager
def open_cluster(address: str | None) -> Iterator[Mapper | None]:
    """The cluster at `address`, if there is one. It is joined when its first work comes."""
    if address is None:
        yield None
        return
    from raysr.launch.backends.cluster.data_mapper import DataMapper

    with closing(DataMapper(address)) as mapper:
        yield mapper


@contextmanager
def open_mapper(address: str | None) -> Iterator[Mapper]:
    """The cluster at `address`, or else this machine's cores."""
    with open_cluster(address) as cluster:
        yield cluster or OnAllCores()
