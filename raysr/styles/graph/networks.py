"""The named networks of a graph."""

import logging
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator
from torch import nn

from raysr.config.fields import NonNegative
from raysr.config.parts import Catalog
from raysr.errors import InputError, suggest
from raysr.networks.catalog import AUTO, DISCRIMINATORS, GENERATORS, NetworkConfig
from raysr.networks.weights.files import load_weights, read_description, read_weights

log = logging.getLogger(__name__)


class GraphNetworkConfig(NetworkConfig):
    trainable: bool = True
    """`false` freezes the network, in eval mode. Gradients still pass through it."""
    ema: Annotated[NonNegative, Field(lt=1)] | None = None
    """Decay of its moving average, which evaluation uses. Default: `train.ema` for a trained generator."""

    @model_validator(mode="after")
    def _check_average(self) -> Self:
        if self.ema and not self.trainable:
            raise InputError("a frozen network has nothing to average. Leave this out.", key="ema")
        return self

    def create_as(self, name: str, **supplied: Any) -> nn.Module:
        """The network with its starting weights, and with gradients only where it is to be trained."""
        description = read_description(self.weights) if self.weights else None
        if description is not None and description.get("style") == "graph" and self.type != AUTO:
            network = self._create_from_graph(name, list(description["networks"]), supplied)
        else:
            network = self.create(**supplied)
        for parameter in network.parameters():
            if not self.trainable or getattr(parameter, "DO_NOT_TRAIN", False):
                parameter.requires_grad = False
        if not self.trainable and self.weights is None and any(True for _ in network.parameters()):
            log.warning("'%s' is frozen but has no `weights`, so it keeps its initial ones", name)
        return network if self.trainable else network.eval()

    def _create_from_graph(self, name: str, held: list[str], supplied: dict[str, Any]) -> nn.Module:
        assert self.weights is not None
        wanted = self.weights_key or (held[0] if len(held) == 1 else name)
        if wanted not in held:
            raise InputError(
                f"{self.weights} holds no network '{wanted}'. Name one with `weights_key`. "
                f"{suggest(wanted, held)}",
                key="weights",
            )
        blank = self.model_copy(update={"weights": None, "weights_key": None, "strict": True})
        network, prefix = blank.create(**supplied), f"networks.{wanted}."
        everything = read_weights(self.weights)
        state = {key.removeprefix(prefix): t for key, t in everything.items() if key.startswith(prefix)}
        load_weights(network, state, strict=self.strict, source=self.weights)
        return network


class GraphGeneratorConfig(GraphNetworkConfig):
    """A network that makes tensors. It gets the file's `scale` unless it states its own."""

    catalog: ClassVar[Catalog] = GENERATORS


class GraphDiscriminatorConfig(GraphNetworkConfig):
    """Tells real images from generated ones. Its `input_size` is the HR patch unless it states its own."""

    catalog: ClassVar[Catalog] = DISCRIMINATORS


def call_step_hook(network: nn.Module, step: int, folder: str | None) -> None:
    if hasattr(network, "update_for_step"):
        hook: Any = network.update_for_step
        hook(step, folder)
