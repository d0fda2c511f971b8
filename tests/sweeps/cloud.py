"""Several sweeps on one simulated cluster of GPU nodes, which grows and shrinks.

It places and starts nodes as `tests/cluster/test_autoscaling.py` sees Ray do: whole requests or none, the
oldest that fits first, and a refusal for every request beyond what the cluster can grow to.
"""

import math
from dataclasses import dataclass, replace

from raysr.sweep import events as ev
from raysr.sweep.resources import Allocation, Capacity, NodeGroup
from raysr.sweep.waiting import ClusterState, Node, explain
from tests.sweeps.simulation import Command, Gpus, Simulation

NODE = NodeGroup(cpus=96, gpus=8)
WORKER = Allocation(1, cpus=12, gpus=1)
BOOT_SECONDS, IDLE_SECONDS, TURN_SECONDS = 120, 60, 2


@dataclass(eq=False)
class _Node:
    up_at: float
    used_at: float
    free: int = NODE.gpus


class Cloud:
    def __init__(self, most_nodes=8):
        self.most_nodes, self.nodes, self.now = most_nodes, [], 0
        self.jobs, self.pending, self.placed, self.refused = [], {}, {}, set()

    def submit(self, experiment, step_seconds=30):
        world = Simulation(experiment, at_once=math.inf, gpus=Gpus(math.inf, step_seconds, start_seconds=10))
        world.gpus.turn_seconds, world.now = TURN_SECONDS, self.now
        self.jobs.append(job := Job(world, self))
        return job

    def run(self, seconds=20_000, until=None):
        end = self.now + seconds
        while self.now < end and not (until and until()):
            self.now += TURN_SECONDS
            self._place()
            self._scale()
            self.jobs = [job for job in self.jobs if next(job.life, 0) is None]
        assert until is None or until(), "that never came"

    @property
    def up(self):
        return [node for node in self.nodes if node.up_at <= self.now]

    def _place(self):
        free = sum(node.free for node in self.up)
        for request, workers in list(self.pending.items()):
            if workers <= free:
                free, self.placed[request] = free - self.pending.pop(request), []
                for _ in range(workers):
                    node = next(node for node in self.up if node.free)
                    node.free -= 1
                    self.placed[request].append(node)

    def _scale(self):
        for node in self.nodes:
            node.used_at = max(node.used_at, self.now if node.free < NODE.gpus else 0)
        self.nodes = [node for node in self.nodes if self.now - node.used_at < IDLE_SECONDS]
        free, self.refused = sum(node.free for node in self.nodes), set()
        for request, workers in self.pending.items():
            more = max(0, math.ceil((workers - free) / NODE.gpus))
            if len(self.nodes) + more > self.most_nodes:
                self.refused.add(request)
            else:
                self.nodes += [_Node(self.now + BOOT_SECONDS, self.now + BOOT_SECONDS) for _ in range(more)]
                free += more * NODE.gpus - workers

    def release(self, request):
        self.pending.pop(request, None)
        for node in self.placed.pop(request, ()):
            node.free += 1

    def state(self):
        nodes = [Node(NODE, NodeGroup(node.free * WORKER.cpus, node.free)) for node in self.up]
        return ClusterState(nodes, starting=len(nodes) < len(self.nodes))


class Job(Command):
    def __init__(self, world, cloud):
        super().__init__(world)
        self.cloud, self.claim, self.wishes, self.life = cloud, None, [], self._live()
        self.seen_statuses = set()

    @property
    def held(self):
        return sum(len(nodes) for (job, _), nodes in self.cloud.placed.items() if job is self)

    def _room(self):
        return self.held + sum(node.free for node in self.cloud.up)

    def _live(self):
        def allocation(resources):
            return replace(WORKER, workers=resources.workers)

        try:
            with self.running([]):
                self.send(ev.Start(Capacity(10_000, allocation, self._room(), 10_000, shared=True), False))
                while self.searching or self.live or not self.sweep.idle:
                    self.turn()
                    self.seen_statuses.add(self.world.stored["status"])
                    yield
        finally:
            for request in [each for each in (*self.cloud.pending, *self.cloud.placed) if each[0] is self]:
                self.cloud.release(request)

    def perform(self, action):
        cloud = self.cloud
        match action:
            case ev.StartGroup(group, allocation):
                cloud.pending[self, group] = allocation.workers
            case ev.RetireGroup(group) | ev.KillGroup(group) if (self, group) in cloud.pending:
                cloud.release((self, group))
                return self.workers.pop(group).close()
            case ev.KillGroup(group):
                cloud.release((self, group))
            case ev.CheckRoom():
                return ev.Room(self._room())
            case ev.AskForNodes(allocations):
                for wish in self.wishes:
                    cloud.release(wish)
                self.wishes = [(self, f"wish {number}") for number in range(len(allocations))]
                cloud.pending |= {
                    wish: each.workers for wish, each in zip(self.wishes, allocations, strict=True)
                }
            case ev.CheckPlacement():
                ours = [each for each in cloud.pending if each[0] is self and each not in self.wishes]
                if not ours:
                    return ev.Placement(None)
                refusal = "No available node types." if cloud.refused.issuperset(ours) else None
                return ev.Placement(
                    explain(replace(WORKER, workers=cloud.pending[ours[0]]), cloud.state(), refusal)
                )
            case ev.PostClaim(claim):
                self.claim = claim
                others = [job.claim for job in cloud.jobs if job is not self and job.claim]
                return ev.OtherClaims(others, cloud.state().nodes)
        return super().perform(action)

    def worker(self, group, size):
        while (self, group) not in self.cloud.placed:
            yield
        self.inbox.append(ev.GroupPlaced(group))
        yield from super().worker(group, size)
        self.cloud.release((self, group))
