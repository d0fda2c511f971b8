"""Noticing that Ray is about to take a node away from under a worker group."""

import math
import time
from collections.abc import Iterable

from raysr.launch.backends.cluster import ray_internals
from raysr.sweep import events as ev

_LOOK_SECONDS = 1


class DrainWatch:
    """Asks Ray for its draining nodes: one call for all groups, where Ray Train starts an actor for each."""

    def __init__(self) -> None:
        self._nodes: dict[int, frozenset[str]] = {}
        self._looked_at = -math.inf

    def look(self, events: Iterable[ev.Event]) -> list[ev.Draining]:
        """`events` are those that the workers have sent since the last call. Each group is named once."""
        for event in events:
            if isinstance(event, ev.GroupReady):
                self._nodes[event.group] = event.nodes
            elif isinstance(event, ev.GroupEnded):
                self._nodes.pop(event.group, None)
        if not self._nodes or time.monotonic() - self._looked_at < _LOOK_SECONDS:
            return []
        self._looked_at, draining = time.monotonic(), ray_internals.draining_nodes()
        leaving = [group for group, nodes in self._nodes.items() if nodes & draining]
        for group in leaving:
            del self._nodes[group]
        return [ev.Draining(group) for group in leaving]
