"""Choosing where a command's items are worked on."""

from contextlib import AbstractContextManager, nullcontext

from raysr.system.mapping import Mapper, OnAllCores


def open_mapper(address: str | None) -> AbstractContextManager[Mapper]:
    """The cluster at `address`, or without one this machine's cores, for which Ray is not even imported."""
    if address is None:
        return nullcontext(OnAllCores())
    from raysr.launch.backends.cluster.data_mapper import open_data_mapper

    return open_data_mapper(address)
