"""Scoring in full precision, whichever of torch's switches the user's code has set."""

import pytest
import torch

from raysr.training.device.precision import restoring_settings, strict_fp32

backends = torch.backends
KERNELS = {
    "cuda.matmul": backends.cuda.matmul,
    "cudnn.conv": backends.cudnn.conv,
    "cudnn.rnn": backends.cudnn.rnn,
    "mkldnn.matmul": backends.mkldnn.matmul,
    "mkldnn.conv": backends.mkldnn.conv,
    "mkldnn.rnn": backends.mkldnn.rnn,
}


def precisions():
    return {name: kernel.fp32_precision for name, kernel in KERNELS.items()}


@pytest.fixture(autouse=True)
def usual_switches():
    with restoring_settings():
        yield


@pytest.mark.parametrize(
    ("switch", "name", "value"),
    [
        (backends, "fp32_precision", "tf32"),
        (backends, "fp32_precision", "bf16"),
        (backends, "fp32_precision", "ieee"),
        (backends.cudnn, "fp32_precision", "tf32"),
        (backends.cudnn.conv, "fp32_precision", "ieee"),
        (backends.cuda.matmul, "fp32_precision", "tf32"),
        (backends.mkldnn.conv, "fp32_precision", "bf16"),
        (backends.cuda.matmul, "allow_tf32", True),
        (backends.cudnn, "allow_tf32", False),
    ],
)
def test_every_kernel_is_exact_inside_and_as_the_user_set_it_afterwards(switch, name, value):
    setattr(switch, name, value)
    before = precisions()
    with strict_fp32():
        assert set(precisions().values()) == {"ieee"}
        assert (backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32) == (False, False)
        with backends.cudnn.flags(enabled=True):  # as libraries do
            pass
        assert set(precisions().values()) == {"ieee"}
    assert precisions() == before and getattr(switch, name) == value


def test_the_general_switch_can_be_taken_back_afterwards():
    backends.fp32_precision = "tf32"
    with strict_fp32():
        pass
    backends.fp32_precision = "ieee"
    assert set(precisions().values()) == {"ieee"}
