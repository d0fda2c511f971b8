"""Runs a raysr command on a head and two nodes that have network namespaces of their own, on one bridge.

Start it under `unshare --net --mount --uts`, so that it changes nothing outside. As on Debian, each
node's host name resolves to 127.0.1.1.
"""

import signal
import subprocess
import sys
from contextlib import ExitStack

HEAD, PORT, NODES = "10.77.0.1", 6379, ("10.77.0.2", "10.77.0.3")
HOST = f"""
hostname node
printf '127.0.0.1 localhost\\n127.0.1.1 node\\n' >hosts
mount --bind hosts /etc/hosts
mount -t tmpfs none /run
ip link set lo up
ip link add bridge0 type bridge
ip address add {HEAD}/24 dev bridge0
ip link set bridge0 up
"""
# The interfaces have different names, so that each node has to find its own.
NODE = """
ip netns add node{number}
ip link add port{number} type veth peer name eth{number} netns node{number}
ip link set port{number} master bridge0 up
ip -n node{number} address add {address}/24 dev eth{number}
ip -n node{number} link set eth{number} up
ip -n node{number} link set lo up
"""
UNTIL_EXIT = ExitStack()  # never closed, so the node ends with this process


def start_node(address):
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    from raysr.launch.backends.cluster.ray_internals import embedded_patches

    is_head = address == HEAD
    role = {"num_cpus": 0, "gcs_server_port": PORT} if is_head else {"gcs_address": f"{HEAD}:{PORT}"}
    common = {"num_cpus": 1, "object_store_memory": 100_000_000, "resources": {"TPU": 0}}
    UNTIL_EXIT.enter_context(embedded_patches())  # no API server, which would ask metadata addresses
    return Node(RayParams(node_ip_address=address, **common | role), head=is_head)


def main(arguments):
    subprocess.run(["sh", "-ec", HOST], check=True)
    head = start_node(HEAD)
    for number, address in enumerate(NODES):
        subprocess.run(["sh", "-ec", NODE.format(number=number, address=address)], check=True)
        command = ["ip", "netns", "exec", f"node{number}", sys.executable, __file__, "--node", address]
        assert subprocess.Popen(command, stdout=subprocess.PIPE).stdout.readline(), "the node did not start"
    return subprocess.call([sys.executable, "-m", "raysr", *arguments, "--address", head.gcs_address])


if __name__ == "__main__":
    if sys.argv[1] == "--node":
        node = start_node(sys.argv[2])
        print("started", flush=True)
        signal.pause()
    sys.exit(main(sys.argv[1:]))
