"""The pipeline in words, for `raysr check`."""

from collections.abc import Mapping

from raysr.config.gates import Gate
from raysr.config.parts import Part
from raysr.styles.metric.config import MetricConfig
from raysr.styles.metric.datasets import ClassSet
from raysr.styles.metric.encoder import BuiltEncoder
from raysr.training.optim.optimizers import OptimizerConfig


def describe_wiring(
    config: MetricConfig,
    built: BuiltEncoder,
    sets: Mapping[str, ClassSet],
    optimizers: Mapping[str, OptimizerConfig],
    per_class: int | None,
) -> list[str]:
    """`optimizers` are by the key of the part that they train."""
    data, collectors = config.data, config.collectors_in_use()
    lines = [f"{key}: {_contents(images)}" for key, images in sets.items()]
    if per_class is not None:
        lines.append(
            f"a batch: {config.train.batch_size // per_class} groups of {per_class} images of one class"
        )
    mean, std = (
        [round(value, 4) for value in each.ravel().tolist()] for each in built.encoder.buffers(False)
    )
    normalised = "" if (mean, std) == ([0], [1]) else f", less {mean} and over {std}"
    frozen = "" if config.trunk.freeze == "nothing" else f", {config.trunk.freeze} frozen"
    lines.append(
        f"images {data.channels}x{data.sides[0]}x{data.sides[1]} in [0, 1]{normalised} -> "
        f"trunk ({config.trunk.type}{frozen}) -> "
        f"{built.feature_size} features -> embedder ({config.embedder.type}) -> {built.embedding_size} values"
    )
    for name, loss in config.losses.items():
        route = [f"collector {_named(loss.collector, collectors[loss.collector])}"]
        if loss.selector is not None:
            route.append(f"selector {_named(loss.selector, config.selectors[loss.selector])}")
        lines.append(f"  -> {' -> '.join(route)} -> loss {_named(name, loss)} x {loss.weight:g}{_when(loss)}")
    for key, optimizer in optimizers.items():
        clip = f", clipped at {optimizer.clip:g}" if optimizer.clip else ""
        settings = f"{optimizer.type} at {optimizer.lr:g}, {optimizer.schedule.type}{clip}{_when(optimizer)}"
        lines.append(f"{key} learns by {settings}")
    return lines


def _contents(images: ClassSet) -> str:
    whole = f"{images.class_sizes.sum():,} images of {len(images.class_names):,} classes"
    if images.queries is None or images.gallery is None:
        return whole
    return f"{whole}; {len(images.queries):,} queries search a gallery of {len(images.gallery):,}"


def _named(name: str, part: Part) -> str:
    return name if name == part.type else f"{name} ({part.type})"


def _when(gate: Gate) -> str:
    spans = {f", from step {gate.after}": gate.after > 1, f", up to step {gate.before}": gate.before}
    spans[f", every {gate.every} steps"] = gate.every > 1
    return "".join(text for text, applies in spans.items() if applies)
