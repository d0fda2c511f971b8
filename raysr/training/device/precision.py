"""Number formats and the device settings that go with them."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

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
    """By the device alone. A trial on a CPU may still take bf16: see `auto_precision.py`."""
    if device.type != "cuda":
        return "fp32" if asked == "auto" else asked
    has_bf16 = is_native("bf16", device)
    if asked == "bf16" and not has_bf16:
        raise InputError(f"{torch.cuda.get_device_name(device)} has no bf16. Use fp16.", "train.precision")
    return ("bf16" if has_bf16 else "fp16") if asked == "auto" else asked


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def configure_device(device: torch.device, deterministic: bool | Literal["warn"]) -> None:
    """Sets a GPU's switches for training, for the whole process."""
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(bool(deterministic), warn_only=deterministic == "warn")
        _set_cuda_switches(*[not deterministic] * 3)


@contextmanager
def configured_device(device: torch.device, deterministic: bool | Literal["warn"]) -> Iterator[None]:
    """`configure_device` for the block."""
    with restoring_settings():
        configure_device(device, deterministic)
        yield


@contextmanager
def restoring_settings() -> Iterator[None]:
    """Puts back torch's thread count and GPU switches after the block, since they are the caller's."""
    threads = torch.get_num_threads()
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    try:
        with _restoring_switches():
            yield
    finally:
        torch.set_num_threads(threads)
        # Only where it has changed, since the call imports torch's compiler, which takes seconds.
        now = (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        if now != (deterministic, warn_only):
            torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)


def release_memory(device: torch.device) -> None:
    """Give back what torch keeps of a GPU's memory for tensors that are gone. Other trials may share it."""
    if device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()


@contextmanager
def strict_fp32() -> Iterator[None]:
    """For scoring: no TF32 or bf16, which round, and no cuDNN autotuning, which repeats for every size."""
    with _restoring_switches():
        _set_cuda_switches(False, False, False)
        for switch in _precision_switches():
            switch.fp32_precision = "ieee"
        yield


def _precision_switches() -> tuple[Any, ...]:
    """All that have an `fp32_precision`. One that is `none` takes that of a more general one before it."""
    backends: Any = torch.backends  # whose stubs lack these
    cudnn, cpu = backends.cudnn, backends.mkldnn
    return backends, cudnn, cudnn.conv, cudnn.rnn, backends.cuda.matmul, cpu.conv, cpu.rnn, cpu.matmul


@contextmanager
def _restoring_switches() -> Iterator[None]:
    """torch has older switches beside `fp32_precision`, and cannot read them while the two disagree."""
    cudnn, switches = torch.backends.cudnn, _precision_switches()
    autotune, precisions = cudnn.benchmark, [switch.fp32_precision for switch in switches]
    products, convolutions = "highest", True
    with suppress(RuntimeError):
        products = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        convolutions = cudnn.allow_tf32
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(products)
        cudnn.benchmark, cudnn.allow_tf32 = autotune, convolutions
        for switch, precision in zip(switches, precisions, strict=True):
            # Where it can, it inherits, so that it follows the caller's next change of a general switch.
            switch.fp32_precision = "none"
            if switch.fp32_precision != precision:
                switch.fp32_precision = precision


def _set_cuda_switches(autotune: bool, tf32_convolutions: bool, tf32_products: bool) -> None:
    """Both kinds, since libraries still read the older ones, whose False only means to inherit."""
    backends: Any = torch.backends
    torch.set_float32_matmul_precision("highest")  # which also governs a CPU
    backends.cudnn.benchmark = autotune
    backends.cudnn.allow_tf32 = tf32_convolutions
    backends.cuda.matmul.allow_tf32 = tf32_products
    for switch in (backends.cudnn.conv, backends.cudnn.rnn):
        switch.fp32_precision = "tf32" if tf32_convolutions else "ieee"
