"""NCCL's errors and its log. The real library answers these calls without a GPU."""

import pytest
import torch

from raysr.training.trial import describe_failure
from tests.commands.processes import Command
from tests.harness import write_experiment
from tests.parts import TINY

NETWORK = """
import os

import torch.cuda.nccl
import torch.distributed

from tests.parts import Held


def net(upscale: int):
    if torch.distributed.is_initialized():
        os.environ["NCCL_SOCKET_IFNAME"] = "=absent0"
        try:
            torch.cuda.nccl.unique_id()
        except RuntimeError as error:  # as a collective on a GPU would raise it
            raise torch.distributed.DistBackendError(str(error)) from None
    return Held(upscale, "/nothing")
"""


@pytest.mark.services
@pytest.mark.skipif(not torch.distributed.is_nccl_available(), reason="this torch has no NCCL")
def test_a_wrong_interface_fails_the_trial_at_once_with_nccls_error_and_log(tmp_path):
    (tmp_path / "mine.py").write_text(NETWORK)
    values = TINY | {"generator": {"type": "mine:net"}, "resources": {"workers": 2, "cpus_per_worker": 0.5}}
    with Command(
        tmp_path, "train", write_experiment(tmp_path, values), env={"NCCL_DEBUG": "WARN"}
    ) as command:
        output = command.expect(1)
    assert "invalid usage" in output and "restart 1" not in output
    assert "NCCL WARN Bootstrap : no socket interface found" in output
    assert any("NCCL WARN" in file.read_text() for file in tmp_path.glob("runs/tiny/logs/*"))


@pytest.mark.parametrize(
    ("status", "detail", "cause", "kind"),
    [
        ("invalid usage", "ncclInvalidUsage", "Duplicate GPU detected : rank 0 and rank 1", "error"),
        ("unhandled system error", "ncclSystemError", "posix_fallocate: No space left on device", "error"),
        ("unhandled system error", "ncclSystemError", "Connection reset by peer", "transient"),
        ("remote process exited", "ncclRemoteError", "Connection closed by remote peer node2", "transient"),
    ],
)
def test_only_what_may_pass_is_restarted_and_the_first_line_has_the_cause(status, detail, cause, kind):
    text = (
        f"NCCL error in: NCCLUtils.cpp:93, {status}, NCCL version 2.29.7\n{detail}: ...\nLast error:\n{cause}"
    )
    failure = describe_failure(torch.distributed.DistBackendError(text))
    assert failure.kind == kind and failure.message.splitlines()[0].endswith(cause)
