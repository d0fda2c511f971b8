"""A graph's data flow as text, for `raysr check`."""

from collections.abc import Iterator

from raysr.config.gates import Gate, gates_in
from raysr.styles.graph.plan import Layout, Node, distinct_steps
from raysr.styles.graph.sections import GraphLossConfig


def describe_flow(layout: Layout, total_steps: int) -> Iterator[str]:
    yield f"the state begins with {', '.join(layout.inputs)}"
    for name, step in layout.steps.items():
        trained = [
            network + _remarks(_timing(layout.optimizers.get(optimizer, Gate())))
            for network, optimizer in step.trains.items()
        ]
        remarks = _timing(step) + ([f"requires {', '.join(step.requires)}"] if step.requires else [])
        yield f"step {name}{_remarks(remarks)} trains {', '.join(trained) or 'nothing'}:"
        for node in layout.training_nodes(name):
            remarks = _timing(node.config) + ([] if node.config.grad else ["no gradient"])
            yield f"  {_assignment(node)}{_remarks(remarks)}"
        for loss_name, loss in step.losses.items():
            yield f"  loss {loss_name}: {_term(loss)}{_remarks(_timing(loss))}"
    gates = [gate for _, gate in gates_in(dict(layout.steps))]
    previous = None
    for first in (step for step in distinct_steps(gates) if step <= total_steps):
        lines = [f"  {_assignment(node)}" for node in layout.evaluation(first)]
        if lines != previous:
            yield f"evaluation of {layout.evaluated}{f' from step {first}' if first > 1 else ''}:"
            yield from lines
        previous = lines


def _assignment(node: Node) -> str:
    config = node.config
    function = config.network[1] if config.network else config.innermost.type
    each = "foreach " if config.type == "foreach" else ""
    return f"{', '.join(node.writes)} = {each}{function}({', '.join(node.reads)})"


def _term(loss: GraphLossConfig) -> str:
    by = f" by {loss.network[1]}" if loss.network else ""
    return f"{loss.weight:g} x {loss.type}({', '.join((*loss.fake_keys, *loss.real))}){by}"


def _timing(gate: Gate) -> list[str]:
    limits = [("from", gate.after, gate.after > 1), ("until", gate.before, gate.before is not None)]
    limits.append(("every", gate.every, gate.every > 1))
    return [f"{word} {step}" for word, step, matters in limits if matters]


def _remarks(remarks: list[str]) -> str:
    return f" [{', '.join(remarks)}]" if remarks else ""
