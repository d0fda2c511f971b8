"""A small Ray cluster on this machine, to try `raysr submit`. It listens on 127.0.0.1; Ctrl-C ends it."""

import argparse
import os
import signal
import sys
import tempfile
import uuid
from pathlib import Path
from unittest import mock

# Ray reads these as it is imported. The first makes 127.0.0.1 the nodes' address, on any system.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_USAGE_STATS_REPORT_URL"] = "off"
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"

from ray._private.node import Node
from ray.cluster_utils import Cluster


def start_head(port: int, scratch: Path) -> Cluster:
    """From Ray 2.61 on it needs a token. If there is none yet, Ray writes one to ~/.ray/auth_token."""
    # Without this file in its home, the API server asks cloud metadata addresses where it runs.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray/auth_token")
    moved = {"HOME": str(scratch), "RAY_AUTH_TOKEN_PATH": str(token)}
    start_api_server = mock.patch.dict(os.environ, moved)(Node.start_api_server)
    head = {"num_cpus": 0, "include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": port}
    with mock.patch.object(Node, "start_api_server", start_api_server):
        return Cluster(initialize_head=True, head_node_args=head | {"dashboard_agent_listen_port": 0})


def add_node(cluster: Cluster, cpus: int) -> Node:
    # Nodes on one machine share Ray's folder, and each would unpack a job's files over those in use.
    return cluster.add_node(num_cpus=cpus, runtime_env_dir_name=f"runtime_resources/{uuid.uuid4().hex[:8]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2, help="worker nodes, beside the head")
    parser.add_argument("--cpus", type=int, default=1, help="of each worker node")
    parser.add_argument("--port", type=int, default=8265)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cluster = start_head(options.port, Path(scratch))
        try:
            for _ in range(options.nodes):
                add_node(cluster, options.cpus)
            address = f"http://127.0.0.1:{options.port}"
            print(
                f"Ready. In another terminal:\n  raysr submit experiments/gan.yml --address {address}",
                flush=True,
            )
            signal.pause()
        except KeyboardInterrupt:
            print("Shutting down.")
        finally:
            cluster.shutdown()


if __name__ == "__main__":
    main()
