"""The named networks of a graph."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator
from torch import nn

from raysr.config.fields import NonNegative
from raysr.config.parts import Catalog
from raysr.errors import InputError
from raysr.networks.catalog import DISCRIMINATORS, GENERATORS, NetworkConfig
from raysr.storage.paths import StoredPath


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

    @property
    def is_frozen(self) -> bool:
        return not self.trainable

    def create_as(self, name: str, trial: StoredPath, **supplied: Any) -> nn.Module:
        """The network with its starting weights, and with gradients only where it is to be trained."""
        network = self.create(name, trial, **supplied)
        for parameter in network.parameters():
            if not self.trainable or getattr(parameter, "DO_NOT_TRAIN", False):
                parameter.requires_grad = False
        return network if self.trainable else network.eval()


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
