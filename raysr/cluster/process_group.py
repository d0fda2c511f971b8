"""What a crew's controller runs: asking for workers, and joining them into a torch process group.

Ray's own `TorchConfig` opens its rendezvous port on every interface, and makes each crew's controller
spend seconds importing torch. So this module, which the controller imports, imports torch only in workers.
"""

import socket
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy

from raysr.process.importing import import_torch

_served_store: Any = None


def _serve_store() -> tuple[str, int]:
    from torch.distributed import TCPStore

    from raysr.training.world import COLLECTIVE_TIMEOUT

    global _served_store
    host = ray.util.get_node_ip_address()
    listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    port = listener.getsockname()[1]
    _served_store = TCPStore(
        host, port, is_master=True, timeout=COLLECTIVE_TIMEOUT, master_listen_fd=listener.detach()
    )
    return host, port


def _join(backend: str, rank: int, size: int, address: tuple[str, int]) -> None:
    import torch.distributed as dist

    from raysr.training.world import COLLECTIVE_TIMEOUT

    store = _served_store if rank == 0 else dist.TCPStore(*address, timeout=COLLECTIVE_TIMEOUT)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=COLLECTIVE_TIMEOUT)


class _ProcessGroupBackend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the other workers' GPUs

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size = len(worker_group)
        if size == 1:
            return
        worker_group.execute(import_torch)  # side by side, not rank 0 first
        address = worker_group.execute_single(0, _serve_store)
        joining = [
            worker_group.execute_single_async(rank, _join, backend_config.backend, rank, size, address)
            for rank in range(size)
        ]
        ray.get(joining)


@dataclass
class ProcessGroupConfig(BackendConfig):
    backend: str | None = None
    """`TorchTrainer` fills it in: NCCL on GPUs, else gloo."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _ProcessGroupBackend


class PlainScaling(FixedScalingPolicy):
    """Without the actor that shares a cluster out with Ray Data, for which the workers would wait seconds.

    Their placement group is request enough for an autoscaler.
    """

    def after_controller_start(self, train_run_context: Any) -> None:
        return None

    def _maybe_send_resource_request(self) -> None:
        return None
