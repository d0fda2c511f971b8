"""Environment variables that hold only for a while."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import psutil


@contextmanager
def temporary_variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)


def interface_variables(address: str) -> dict[str, str]:
    """Those that keep gloo and NCCL on the interface with this address, whose name differs by system."""
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == address for each in addresses):
            # Without "=", NCCL takes the name as a prefix.
            return {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}
    return {}
