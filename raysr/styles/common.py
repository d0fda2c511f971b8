"""Config sections and small functions that several styles share."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from raysr.config.fields import NonNegative
from raysr.config.gates import GatedPart
from raysr.losses.adversarial import AdversarialLoss
from raysr.training.interface.style_config import StyleConfig
from raysr.training.optim.optimizers import OptimizerConfig


class BuiltInConfig(StyleConfig):
    """What the built-in styles promise, and a style in general does not."""

    builds_networks: ClassVar[bool] = False
    takes_any_format: ClassVar[bool] = True

    def test_sets(self) -> dict[str, dict[str, Any]]:
        sets = self.model_dump(mode="json", by_alias=True, include={"data": {"test"}})["data"].get("test", {})
        return dict(sets)


class LossTerm(GatedPart):
    """One weighted term of a loss, which is active at the steps that its gate allows."""

    weight: NonNegative = 1.0
    """What the term is multiplied by."""
    optimizer: OptimizerConfig | None = None
    """For a loss of your own that has parameters: trains them to lower the same sum as the network."""

    @property
    def is_adversarial(self) -> bool:
        return self.is_a(AdversarialLoss)


def trained_losses(
    sections: Mapping[str, LossTerm], losses: Mapping[str, Any], prefix: str = ""
) -> dict[str, tuple[nn.Module, OptimizerConfig]]:
    """Those of `losses` that have an optimizer, in the form that `Components.add_updater` takes."""
    optimizers = {name: sections[name].optimizer for name in losses}
    return {f"{prefix}losses/{name}": (losses[name], each) for name, each in optimizers.items() if each}


def describe_output(output: object) -> str:
    """What a user's network or loss returned, for an error message."""
    return f"shape {list(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
