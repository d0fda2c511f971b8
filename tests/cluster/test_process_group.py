"""The network interface by which the ranks of a trial reach each other."""

import os
import secrets
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import ray

from raysr.launch.backends.cluster import process_group
from raysr.weights.files import read_weights
from tests.cluster.servers import require
from tests.commands.processes import ROOT, Command
from tests.harness import assert_same_weights, experiment_from, train, write_experiment
from tests.parts import TINY

INTERFACES = {
    "lo": ["127.0.0.1"],
    "docker0": ["172.17.0.1"],
    "eth1": ["10.0.0.5", "fd00::5"],
    "eth10": ["10.0.0.50"],
}


@pytest.mark.parametrize(
    ("address", "given", "expected"),
    [
        ("10.0.0.5", {}, {"GLOO_SOCKET_IFNAME": "eth1", "NCCL_SOCKET_IFNAME": "=eth1"}),
        ("fd00::5", {}, {"GLOO_SOCKET_IFNAME": "eth1", "NCCL_SOCKET_IFNAME": "=eth1"}),
        ("10.0.0.5", {"NCCL_SOCKET_IFNAME": "ib"}, {"GLOO_SOCKET_IFNAME": "eth1"}),
        ("10.0.0.5", {"GLOO_SOCKET_IFNAME": "ib0"}, {"NCCL_SOCKET_IFNAME": "=eth1"}),
        ("192.0.2.1", {}, {}),  # an address that a router translates
    ],
)
def test_the_interface_of_the_ray_address_is_used_unless_the_user_names_one(
    monkeypatch, address, given, expected
):
    addresses = {name: [SimpleNamespace(address=each) for each in own] for name, own in INTERFACES.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: addresses)
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: address)
    monkeypatch.setattr(os, "environ", dict(given))
    process_group._use_rays_interface()
    assert os.environ == given | expected


@pytest.mark.cluster
def test_two_ranks_meet_on_nodes_whose_names_resolve_to_loopback(tmp_path, monkeypatch):
    isolated = [require("unshare"), "--net", "--mount", "--uts"]
    if subprocess.run([*isolated, require("ip"), "link", "add", "bridge0", "type", "bridge"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the right to make network namespaces")
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    values = TINY | {"resources": {"workers": 2, "cpus_per_worker": 1, "max_restarts": 0}}
    launcher = [*isolated[1:], sys.executable, ROOT / "tests/cluster/bridged_nodes.py"]
    env = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    file = write_experiment(tmp_path, values)
    with Command(tmp_path, "train", file, python=isolated[0], launcher=launcher, env=env) as command:
        command.expect(0)
    here = train(experiment_from(tmp_path / "here", values))
    folders = (tmp_path / "runs/tiny/t001", here.folder)
    assert_same_weights(*(read_weights(f"{folder}/last.safetensors") for folder in folders))
