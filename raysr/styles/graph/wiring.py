"""Checking a graph's data flow at every step of the run, without building any part of it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from raysr.config.fields import in_epochs
from raysr.config.gates import gates_in
from raysr.errors import InputError, suggest
from raysr.styles.graph.plan import ActiveStep, Layout, Node, distinct_steps

# Each doubles the combinations to check.
_MOST_EVERIES = 10
_UNREPEATABLE_MODES = ("bicubic", "area")


def check_wiring(layout: Layout, pictures: Sequence[str], total_steps: int | None) -> None:
    _check_order(layout, pictures)
    gates = [gate for _, gate in gates_in([dict(layout.steps), dict(layout.optimizers)])]
    if any(in_epochs(gate.after, gate.before, gate.every) for gate in gates):
        return  # the file is validated again once epochs have been converted to steps
    if len({gate.every for gate in gates} - {1}) > _MOST_EVERIES:
        raise InputError(f"use at most {_MOST_EVERIES} different values of `every`", key="steps")
    ran: set[str] = set()
    reached: set[tuple[str, str]] = set()
    for step in distinct_steps(gates):
        active_steps = list(layout.active_steps(step))
        # What begins after the run's end draws a warning elsewhere: a shortened run must stay valid.
        if total_steps is None or in_epochs(total_steps) or step <= total_steps:
            _check_step(layout, active_steps, step)
            layout.evaluation(step)
        ran |= _paths_evaluated(layout, step)
        for active in active_steps:
            ran |= {f"steps.{active.name}", *(node.path for node in active.nodes)}
            for name, networks in _gradients(active):
                ran |= {f"steps.{active.name}.losses.{name}"}
                reached |= {(active.name, network) for network in networks & active.updated}
    _check_all_used(layout, ran, reached)


def check_repeatable(layout: Layout) -> None:
    """For `train.deterministic`: refuses a resize whose backward pass cannot repeat exactly on a GPU."""
    for name, step in layout.steps.items():
        nodes = layout.training_nodes(name)
        for node in _passed(nodes, [key for loss in step.losses.values() for key in loss.gradient_keys]):
            inner = node.config.innermost
            mode = inner.arguments.get("mode") if inner.type == "interpolate" else None
            if mode in _UNREPEATABLE_MODES and _networks_behind(nodes, node.reads) & step.trains.keys():
                raise InputError(
                    f"the gradient of a {mode} resize cannot repeat exactly on a GPU. Use `mode: bilinear`, "
                    "or leave out `train.deterministic`; the CPU always repeats.",
                    key=node.path,
                )


def _paths_evaluated(layout: Layout, step: int) -> set[str]:
    try:
        return {node.path for node in layout.evaluation(step)}
    except InputError:  # only past the run's end, where it does no harm
        return set()


def _check_order(layout: Layout, pictures: Sequence[str]) -> None:
    """What is wrong whatever the gates say."""
    written = dict.fromkeys(layout.inputs)

    def check(reads: Mapping[str, str], path: str) -> None:
        for key, field in reads.items():
            if key not in written:
                raise InputError(_why_unwritten(layout, key, list(written)), f"{path}.{field}".lstrip("."))

    for name, step in layout.steps.items():
        check(dict.fromkeys(step.requires, "requires"), f"steps.{name}")
        for node in layout.training_nodes(name):
            check(node.reads, node.path)
            written |= dict.fromkeys(node.writes)
        for loss_name, loss in step.losses.items():
            check(loss.reads, f"steps.{name}.losses.{loss_name}")
    check(dict.fromkeys(pictures, "pictures"), "")
    for node in layout.nodes:
        if "lq" in node.writes:
            raise InputError("'lq' comes from the data. Write to another key.", key=node.path)


def _why_unwritten(layout: Layout, key: str, written: Sequence[str]) -> str:
    writers = [node for node in layout.nodes if key in node.writes]
    later = [node for node in writers if node.config.only != "eval"]
    if later:
        return f"'{key}' is read before {later[0].path} writes it. Move that injector up."
    if writers:
        return f"'{key}' is written only in evaluation, by {writers[0].path}. Remove its `only`."
    return f"no injector writes '{key}'. {suggest(key, written)}"


def _check_step(layout: Layout, active_steps: Sequence[ActiveStep], step: int) -> None:
    writers = dict.fromkeys(layout.inputs, "the data")

    def check(reads: Mapping[str, str], path: str) -> None:
        for key, field in reads.items():
            if key not in writers:
                writer = next(n for n in layout.nodes if key in n.writes and n.config.only != "eval")
                raise InputError(
                    f"at step {step} '{key}' is read here, but {writer.path} does not run then. Give both "
                    f"the same `after`, `before` and `every`; a later step can say `requires: {key}`.",
                    key=f"{path}.{field}",
                )

    for active in active_steps:
        for node in active.nodes:
            check(node.reads, node.path)
            for key in node.writes:
                if key in writers:
                    raise InputError(
                        f"at step {step} '{key}' is written twice: by {writers[key]}, and here. "
                        "Choose another `out`, or gates that are never open together.",
                        key=node.path,
                    )
                writers[key] = node.path
        for name, loss in active.losses.items():
            check(loss.reads, f"steps.{active.name}.losses.{name}")
        _check_losses(active, set(layout.steps[active.name].trains), step)


def _check_losses(active: ActiveStep, trained: set[str], step: int) -> None:
    for name, networks in _gradients(active):
        loss, path = active.losses[name], f"steps.{active.name}.losses.{name}"
        if loss.type == "generator_gan" and loss.arguments["discriminator"] in trained:
            raise InputError(
                f"this would teach '{loss.arguments['discriminator']}' to be fooled. "
                "Train the discriminator in a step of its own.",
                key=path,
            )
        if not networks & trained:
            raise InputError(
                f"at step {step} its gradient reaches nothing that '{active.name}' trains "
                f"({', '.join(sorted(trained))}). `real`, the keys of earlier steps and the outputs of "
                "`grad: false` pass none: compute its `fake` in this step.",
                key=path,
            )


def _gradients(active: ActiveStep) -> Iterator[tuple[str, set[str]]]:
    """Each loss, and the networks that its gradient passes through."""
    for name, loss in active.losses.items():
        called = {loss.network[1]} if loss.network else set()
        yield name, called | _networks_behind(active.nodes, loss.gradient_keys)


def _networks_behind(nodes: Sequence[Node], keys: Iterable[str]) -> set[str]:
    return {node.config.network[1] for node in _passed(nodes, keys) if node.config.network}


def _passed(nodes: Sequence[Node], keys: Iterable[str]) -> Iterator[Node]:
    """The injectors that a gradient passes through, on its way back from these keys."""
    reached = set(keys)
    for node in reversed(nodes):
        if node.config.grad and node.config.kind.differentiable and not reached.isdisjoint(node.writes):
            reached.update(node.reads)
            yield node


def _check_all_used(layout: Layout, ran: set[str], reached: set[tuple[str, str]]) -> None:
    for name, step in layout.steps.items():
        if f"steps.{name}" not in ran:
            raise InputError(
                "these keys are never all written when the step is due", f"steps.{name}.requires"
            )
        if idle := [node for node in layout.nodes if node.step == name and node.path not in ran]:
            node = idle[0]
            if node.config.only == "eval":
                raise InputError(f"'{layout.evaluated}' never needs it in evaluation. Remove it.", node.path)
            raise InputError("it is never active when its step is. Change a gate.", key=node.path)
        for path in (f"steps.{name}.losses.{loss}" for loss in step.losses):
            if path not in ran:
                raise InputError("it is never active when its step is. Change a gate.", key=path)
        for network in step.trains:
            if (name, network) not in reached:
                raise InputError(
                    f"no loss of this step reaches '{network}' while its optimizer is active. Add a loss on "
                    "what it computes in this step, or take it out of `trains`.",
                    key=f"steps.{name}.trains",
                )
