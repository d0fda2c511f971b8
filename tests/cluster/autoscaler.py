"""A head without CPUs, and Ray's own autoscaler, whose nodes are further raylets on this machine."""

import json
import os
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.cluster.servers import free_port, serving
from tests.commands.processes import ROOT, wait_until

IDLE_SECONDS = 12
_HEAD = "f" * 51 + "00000"  # the id that Ray's provider of local nodes expects


def _config(node_types, max_workers, address):
    provider = {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "gcs_address": address,
    }
    provider |= dict.fromkeys(
        ["disable_node_updaters", "disable_launch_config_check", "launch_multiple"], True
    )
    types = {"ray.head.default": {"resources": {"CPU": 0}, "max_workers": 0}}
    for name, kind in node_types.items():
        types[name] = kind | {"resources": kind["resources"] | {"object_store_memory": 80_000_000}}
    return {
        "cluster_name": "test",
        "provider": provider,
        "head_node_type": "ray.head.default",
        "available_node_types": {name: kind | {"node_config": {}} for name, kind in types.items()},
        "max_workers": max_workers,
        "idle_timeout_minutes": IDLE_SECONDS / 60,
        "auth": {},
        "docker": {},
        "file_mounts": {},
        "file_mounts_sync_continuously": False,
        "upscaling_speed": 1.0,
        **{f"{when}_commands": [] for when in ("initialization", "setup", "head_setup", "worker_setup")},
        **{f"{node}_start_ray_commands": [] for node in ("head", "worker")},
        **{key: [] for key in ("cluster_synced_files", "rsync_exclude", "rsync_filter")},
    }


@contextmanager
def autoscaling_cluster(folder, node_types, max_workers=None):
    """Gives the head's `address` and its `dashboard`. The token is that of RAY_AUTH_TOKEN."""
    port, dashboard = free_port(), free_port()
    max_workers = max_workers or sum(kind["max_workers"] for kind in node_types.values())
    # Where `ray up` puts it. Without this file in its home, the head asks cloud metadata addresses.
    config = folder / "ray_bootstrap_config.yaml"
    config.write_text(json.dumps(_config(node_types, max_workers, f"127.0.0.1:{port}")))
    variables = {
        "HOME": str(folder),
        "PYTHONPATH": str(ROOT),
        "PYTHONUNBUFFERED": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_enable_autoscaler_v2": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_FAKE_CLUSTER": "1",
        "RAY_CLOUD_INSTANCE_ID": _HEAD,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": _HEAD,
    }
    command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", "--num-cpus=0"]
    command += [f"--port={port}", f"--dashboard-port={dashboard}", "--dashboard-host=127.0.0.1"]
    command += ["--dashboard-agent-listen-port=0", f"--ray-client-server-port={free_port()}"]
    command += ["--object-store-memory=80000000", f"--autoscaling-config={config}"]
    log = folder / "head.log"
    with serving(command, log, dashboard, env=os.environ | variables):
        wait_until(lambda: "runtime started" in log.read_text())
        yield SimpleNamespace(address=f"127.0.0.1:{port}", dashboard=f"http://127.0.0.1:{dashboard}")
