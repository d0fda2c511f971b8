"""Building the encoder from its sections."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from raysr.errors import InputError, under_key
from raysr.networks.encoder import Encoder
from raysr.styles.common import describe_output
from raysr.styles.metric.parts import EmbedderConfig, TrunkConfig
from raysr.styles.metric.views import InputFormat

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuiltEncoder:
    encoder: Encoder
    feature_size: int
    embedding_size: int
    description: dict[str, Any]


def build_encoder(trunk: TrunkConfig, embedder: EmbedderConfig, shape: InputFormat) -> BuiltEncoder:
    """In training mode, but for what `trunk.freeze` names."""
    supplied = {"num_in_ch": shape.channels, "input_size": shape.as_values()["size"]}
    with under_key("trunk"):
        encoder = Encoder(trunk.create(**supplied), nn.Identity()).eval()
        features = _checked_output(encoder.features, torch.zeros(2, shape.channels, *shape.sides))
    with under_key("embedder"):
        encoder.embedder = embedder.create(in_features=features.shape[1]).eval()
        embeddings = _checked_output(encoder.embedder, features)
    encoder.train()
    _freeze(encoder.trunk, trunk.freeze)
    description = {
        "trunk": trunk.bare().describe(**supplied),
        "embedder": embedder.describe(in_features=features.shape[1]),
        "input": shape.as_values(),
    }
    return BuiltEncoder(encoder, features.shape[1], embeddings.shape[1], description)


@torch.no_grad()
def _checked_output(network: Callable[[Tensor], Any], given: Tensor) -> Tensor:
    try:
        output = network(given)
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"it cannot take a batch of shape {list(given.shape)}: {error}. "
            "Check `data.size` and `data.channels`."
        ) from error
    if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != len(given):
        raise InputError(
            f"it must give one vector per image, but gave {describe_output(output)}. "
            "Pool or flatten its output."
        )
    return output


def _freeze(trunk: nn.Module, what: str) -> None:
    if what == "all":
        trunk.requires_grad_(False).eval()
    elif what == "batchnorm":
        norms = [module.eval() for module in trunk.modules() if isinstance(module, _BatchNorm)]
        if not norms:
            log.warning("The trunk has no batch norm, so `trunk.freeze: batchnorm` has no effect.")
