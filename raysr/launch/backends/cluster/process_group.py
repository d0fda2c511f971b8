"""Joining the workers of a group into a torch process group.

Ray's own `TorchConfig` opens its rendezvous port on every interface, and makes each group's controller
spend seconds importing torch. The controller imports this module, so only workers import torch here.
"""

import os
import socket
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig

from raysr.errors import RunError
from raysr.system import nccl
from raysr.system.gpus import why_no_gpu
from raysr.system.importing import import_torch
from raysr.system.variables import interface_variables

_served_store: Any = None


def _serve_store() -> tuple[str, int]:
    from torch.distributed import TCPStore

    from raysr.training.device.world import COLLECTIVE_TIMEOUT

    global _served_store
    host = ray.util.get_node_ip_address()
    listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    port = listener.getsockname()[1]
    _served_store = TCPStore(
        host, port, is_master=True, timeout=COLLECTIVE_TIMEOUT, master_listen_fd=listener.detach()
    )
    return host, port


def _use_rays_interface() -> None:
    """Gloo would bind the address of the host name, often 127.0.1.1. NCCL would guess an interface."""
    for name, value in interface_variables(ray.util.get_node_ip_address()).items():
        os.environ.setdefault(name, value)


def _join(backend: str, rank: int, size: int, address: tuple[str, int], variables: dict[str, str]) -> None:
    import torch.distributed as dist

    from raysr.training.device.world import COLLECTIVE_TIMEOUT

    if backend == "nccl" and (cause := why_no_gpu()):
        raise RunError(f"the GPU of the node {socket.gethostname()} cannot be used: {cause}")
    _use_rays_interface()
    os.environ.update(variables)
    nccl.capture_log()
    store = _served_store if rank == 0 else dist.TCPStore(*address, timeout=COLLECTIVE_TIMEOUT)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=COLLECTIVE_TIMEOUT)


class _ProcessGroupBackend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the other workers' GPUs

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size = len(worker_group)
        if size == 1:
            return
        worker_group.execute(import_torch)  # on all ranks at once, since it takes seconds
        address = worker_group.execute_single(0, _serve_store)
        backend, variables = backend_config.backend, backend_config.variables
        joining = [
            worker_group.execute_single_async(rank, _join, backend, rank, size, address, variables)
            for rank in range(size)
        ]
        ray.get(joining)


@dataclass
class ProcessGroupConfig(BackendConfig):
    backend: str | None = None
    """`TorchTrainer` fills it in: NCCL on GPUs, else gloo."""
    variables: dict[str, str] = field(default_factory=nccl.debug_variables)
    """The command's, since the workers of a running cluster have their nodes' environment."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _ProcessGroupBackend
