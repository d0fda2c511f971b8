"""The check that a graph on unpaired images compares none of them with each other."""

from collections.abc import Iterable

from raysr.errors import InputError
from raysr.styles.graph.plan import Layout

# These need no correspondence between the pixels of their two sides.
_UNALIGNED_LOSSES = ("generator_gan", "discriminator_gan", "style", "tv")


def check_comparisons(layout: Layout) -> None:
    """`real` defaults to `hq`, so a cycle's loss without `real: lq` would train on unrelated images."""
    origins = {"lq": {"lq"}, "hq": {"hq"}, "ref": {"hq"}}

    def origins_of(keys: Iterable[str]) -> set[str]:
        return {origin for key in keys for origin in origins.get(key, ())}

    for step_name, step in layout.steps.items():
        for node in layout.training_nodes(step_name):
            read = origins_of(node.reads) if node.config.kind.differentiable else set()
            origins |= {key: read | origins_of([key]) for key in node.writes}
        for name, loss in step.losses.items():
            fake, real = origins_of(loss.fake_keys), origins_of(loss.real[:1])
            aligned = not loss.is_user_code and loss.type not in _UNALIGNED_LOSSES
            if aligned and fake and real and not fake & real:
                raise InputError(
                    f"'{loss.fake_keys[0]}' is made from {min(fake)} and '{loss.real[0]}' from {min(real)}, "
                    f"which are unrelated images in unpaired data. Write `real: {min(fake)}`, or use a "
                    "GAN loss.",
                    key=f"steps.{step_name}.losses.{name}",
                )
