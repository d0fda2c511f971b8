"""The driver's helper actors run on its own node, since a worker node can be taken away."""

import ray


def this_node() -> dict[str, str]:
    """A label selector for the caller's node. It uses the id, since nodes can share an address."""
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
