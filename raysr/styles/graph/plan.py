"""Which parts of a graph run at a step. The wiring check and training both ask here, so they agree."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from raysr.config.gates import Gate
from raysr.errors import InputError, suggest
from raysr.styles.graph.sections import GraphLossConfig, InjectorConfig, StepConfig
from raysr.training.optim.optimizers import OptimizerConfig


@dataclass(frozen=True)
class Node:
    """An injector's section, with its step and the state keys that it reads and writes."""

    step: str
    name: str
    config: InjectorConfig
    reads: Mapping[str, str]
    writes: tuple[str, ...]

    @property
    def path(self) -> str:
        return f"steps.{self.step}.injectors.{self.name}"


@dataclass(frozen=True)
class ActiveStep:
    """What one entry of `steps` does at one training step."""

    name: str
    nodes: Sequence[Node]
    losses: Mapping[str, GraphLossConfig]
    updated: frozenset[str]
    """The trained networks whose optimizers are active."""


class Layout:
    """A graph as its file wires it. It works out what runs when, and builds nothing."""

    def __init__(
        self,
        steps: Mapping[str, StepConfig],
        optimizers: Mapping[str, OptimizerConfig],
        inputs: Sequence[str],
        evaluated: str,
    ) -> None:
        self.steps = steps
        self.optimizers = optimizers
        self.inputs = inputs
        self.evaluated = evaluated
        self.nodes = [
            Node(step_name, name, injector, injector.reads, injector.writes(name))
            for step_name, step in steps.items()
            for name, injector in step.injectors.items()
        ]

    def training_nodes(self, name: str) -> list[Node]:
        return [node for node in self.nodes if node.step == name and node.config.only != "eval"]

    def trained_together(self) -> list[list[str]]:
        """The trained networks, in the smallest groups such that each step's lie in one."""
        groups: list[set[str]] = []
        for step in self.steps.values():
            joined = set(step.trains).union(*(group for group in groups if group & step.trains.keys()))
            groups = [*(group for group in groups if not group & joined), joined]
        return [sorted(group) for group in groups if group]

    def active_steps(self, step: int) -> Iterator[ActiveStep]:
        present = set(self.inputs)
        for name, section in self.steps.items():
            if not section.is_open(step) or not present.issuperset(section.requires):
                continue
            nodes = [node for node in self.training_nodes(name) if node.config.is_open(step)]
            present.update(key for node in nodes for key in node.writes)
            updated = frozenset(
                network
                for network, optimizer in section.trains.items()
                if optimizer not in self.optimizers or self.optimizers[optimizer].is_open(step)
            )
            losses = {key: loss for key, loss in section.losses.items() if loss.is_open(step)}
            yield ActiveStep(name, nodes, losses, updated)

    def evaluation(self, step: int) -> list[Node]:
        """The injectors that lead from the data to the evaluated key, in order."""
        usable = [node for node in self.nodes if node.config.only != "train" and node.config.spans(step)]
        needed: set[int] = set()
        wanted = [(self.evaluated, len(usable), "evaluate.key")]
        while wanted:
            key, reader, path = wanted.pop()
            if key in self.inputs and not any(key in node.writes for node in usable[:reader]):
                continue
            writer = self._writer(key, usable[:reader], step, path)
            index = next(index for index, node in enumerate(usable) if node is writer)
            if index not in needed:
                needed.add(index)
                wanted += [(read, index, f"{writer.path}.{field}") for read, field in writer.reads.items()]
        return [usable[index] for index in sorted(needed)]

    def further_inputs(self, step: int) -> list[str]:
        """The keys of the data beside `lq` that evaluation reads."""
        read, written = set(), set[str]()
        for node in self.evaluation(step):
            read |= node.reads.keys() - written
            written.update(node.writes)
        read |= {self.evaluated} - written
        return [key for key in self.inputs if key in read and key != "lq"]

    def _writer(self, key: str, earlier: Sequence[Node], step: int, reader: str) -> Node:
        writers = [node for node in earlier if key in node.writes]
        if not writers:
            raise InputError(self._why_absent(key, step), key=reader)
        # A step's gate does not hold in evaluation, but it decides between steps that take turns.
        current = [node for node in writers if self.steps[node.step].spans(step)]
        if len(current) > 1:
            raise InputError(
                f"in evaluation at step {step}, {current[0].path} has already written '{key}'. "
                "Give one of the two `only: train`, or another `out`.",
                key=current[1].path,
            )
        begun = [node for node in writers if self.steps[node.step].after <= step]
        return (current or begun[-1:] or writers)[0]

    def _why_absent(self, key: str, step: int) -> str:
        stand_in = f"Add an earlier injector that writes '{key}' there, such as a `copy` with `only: eval`."
        writers = [node for node in self.nodes if key in node.writes]
        if not writers:
            written = (written for node in self.nodes for written in node.writes)
            return f"no injector writes '{key}'. {suggest(key, written)}"
        return f"evaluation at step {step} needs '{key}', but {writers[0].path} does not run then. {stand_in}"


def distinct_steps(gates: Sequence[Gate]) -> list[int]:
    """In an endless run, the first step of every combination of open and closed gates."""
    starts = {1, *(max(1, gate.after) for gate in gates), *(g.before + 1 for g in gates if g.before)}
    everies = {gate.every for gate in gates}
    steps = []
    for start, stop in itertools.pairwise([*sorted(starts), math.inf]):
        periods = {1}
        for every in everies:
            periods |= {period for known in periods if (period := math.lcm(known, every)) < stop}
        for period in periods:
            others = [every for every in everies if period % every]
            multiples = itertools.count(-(-int(start) // period) * period, period)
            first = next(step for step in multiples if all(step % every for every in others))
            if first < stop:
                steps.append(first)
    return sorted(steps)
