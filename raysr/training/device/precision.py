"""Number formats and the device settings that go with them."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from raysr.errors import InputError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def is_native(precision: str, device: torch.device) -> bool:
    """Whether the device has instructions for it. Otherwise it is emulated, and slow."""
    if device.type == "cuda":
        return precision != "bf16" or torch.cuda.is_bf16_supported(including_emulation=False)
    has = torch.cpu.get_capabilities()
    return precision == "fp32" or (precision == "bf16" and bool(has.get("avx512_bf16")))


def choose_precision(asked: str, device: torch.device) -> str:
    """By the device alone. A trial on a CPU may still take bf16: see `runs/auto_precision.py`."""
    if device.type != "cuda":
        return "fp32" if asked == "auto" else asked
    has_bf16 = is_native("bf16", device)
    if asked == "bf16" and not has_bf16:
        raise InputError(f"{torch.cuda.get_device_name(device)} has no bf16. Use fp16.", "train.precision")
    return ("bf16" if has_bf16 else "fp16") if asked == "auto" else asked


def configure_device(device: torch.device, deterministic: bool | Literal["warn"]) -> None:
    """Sets every switch, on or off, since the worker may have run another trial before."""
    if device.type != "cuda":
        return _keep_freed_memory()
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(bool(deterministic), warn_only=deterministic == "warn")
    _set_cuda_switches(*[not deterministic] * 3)


def release_memory(device: torch.device) -> None:
    """Give back what torch keeps of a GPU's memory for tensors that are gone. Other trials may share it."""
    if device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()


@contextmanager
def strict_fp32() -> Iterator[None]:
    """For scoring: no TF32, which rounds, and no cuDNN autotuning, which repeats for every image size."""
    cudnn = torch.backends.cudnn
    before = cudnn.benchmark, cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
    _set_cuda_switches(False, False, False)
    try:
        yield
    finally:
        _set_cuda_switches(*before)


def _set_cuda_switches(autotune: bool, tf32_convolutions: bool, tf32_products: bool) -> None:
    torch.backends.cudnn.benchmark = autotune
    torch.backends.cudnn.allow_tf32 = tf32_convolutions
    torch.backends.cuda.matmul.allow_tf32 = tf32_products


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, so every step would fault its activations in anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # mallopt's numbers for them
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 * 2**20)  # the most that it accepts
        libc.mallopt(trim_threshold, 2**30)
