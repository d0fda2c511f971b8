"""What `make test-ray RAY=2.59` runs on that version of Ray, besides the contract test."""

import os
import re
import secrets
import sys

import pytest
import ray

from tests.cluster.servers import free_port
from tests.commands.processes import ROOT, Command, result_of, run, statuses
from tests.harness import write_experiment
from tests.parts import TINY

VERSION, PINNED_PYTHON = os.environ.get("RAYSR_TEST_RAY"), os.environ.get("RAYSR_TEST_PINNED_PYTHON")
pytestmark = [pytest.mark.cluster, pytest.mark.skipif(not VERSION, reason="run by `make test-ray`")]


def test_a_sweep_on_two_ranks_survives_a_killed_worker_and_stops_a_trial_early(tmp_path):
    assert ray.__version__.startswith(f"{VERSION}.")
    dying = {
        "type": "tests.parts:Faulty",
        "fault": "die",
        "rank": 1,
        "at": 10,
        "once": str(tmp_path / "died"),
    }
    values = TINY | {
        "generator": dying,
        "train": TINY["train"] | {"steps": 16},
        "resources": {"workers": 2, "cpus_per_worker": 1},
        "tune": {"max_concurrent": 1, "space": {"optimizers.generator.lr": {"grid": [0.02, 1e-6]}}},
    }
    with Command(tmp_path, "tune", write_experiment(tmp_path, values)) as command:
        command.wait_for(lambda: "parameters" in command.output)
        running, addresses = command.command_lines(), command.addresses()
        output = command.expect(0)
        assert command.family() == []
    assert "t001 lost a worker" in output and not re.search("Traceback|Warning|WARNING", output)
    trials = [(trial["status"], trial["steps"]) for trial in result_of(tmp_path)["trials"]]
    assert trials == [("finished", 16), ("stopped", 4)]
    assert addresses == {"127.0.0.1"} and "--minimal" in running
    for idle in ("dashboard.py", "monitor.py", "PlacementGroupCleaner", "AutoscalingCoordinator", "Dataset"):
        assert idle not in running


@pytest.mark.parametrize(
    ("cluster", "laptop", "mode"),
    [(sys.executable, PINNED_PYTHON, "disabled"), (PINNED_PYTHON, sys.executable, "token")],
    ids=["to this Ray without a token", "from this Ray with one"],
)
def test_a_job_goes_between_this_ray_and_the_pinned_one(tmp_path, cluster, laptop, mode):
    port, token = free_port(), {"RAY_AUTH_TOKEN": secrets.token_hex(32) if mode == "token" else ""}
    options = {"launcher": [ROOT / "cluster/local.py"], "env": token | {"RAY_AUTH_MODE": mode}}
    with Command(tmp_path, "--nodes", 1, "--port", port, python=cluster, **options) as head:
        head.wait_for(lambda: "Ready" in head.output)
        file = write_experiment(tmp_path, TINY)
        address = f"http://127.0.0.1:{port}"
        assert "Weights:" in run(tmp_path, "submit", file, "--address", address, python=laptop, env=token)
    assert statuses(tmp_path) == ["finished"]
