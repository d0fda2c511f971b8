"""Where the driver's helper actors run: beside it, never on a worker node that can be taken away."""

import ray


def this_node() -> dict[str, str]:
    """A label selector. It goes by id, since nodes can share an address."""
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
