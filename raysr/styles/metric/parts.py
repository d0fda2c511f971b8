"""The parts of the pipeline by name, and the sections that build them."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from raysr.config.fields import Name, NonNegative
from raysr.config.gates import GatedPart
from raysr.config.parts import Catalog, Factory, Part, named_parameters
from raysr.errors import InputError
from raysr.losses import embedding, selectors
from raysr.losses.metric_library import LIBRARY_LOSSES, LIBRARY_MINERS, build_from_library, is_from_library
from raysr.networks.backbones import classifier_prefixes
from raysr.networks.catalog import NetworkConfig
from raysr.networks.encoder import ConvTrunk, MlpEmbedder, identity_embedder, timm_trunk
from raysr.styles.metric import collectors

BATCH = "batch"

_SIZES = frozenset({"num_classes", "embedding_size"})


@dataclass(frozen=True)
class _CatalogWithLibrary(Catalog):
    library: Mapping[str, type] = field(default_factory=dict)
    """pytorch-metric-learning's classes by name."""

    def names(self) -> list[str]:
        return [*self.entries, *self.library]

    def find(self, name: str) -> Factory:
        for known, part in self.library.items():
            if known.lower() == name.lower():
                return part
        return super().find(name)


TRUNKS = Catalog("trunk", {"conv": ConvTrunk, "timm": timm_trunk}, frozenset({"num_in_ch", "input_size"}))
EMBEDDERS = Catalog(
    "embedder", {"mlp": MlpEmbedder, "identity": identity_embedder}, frozenset({"in_features"})
)
COLLECTORS = Catalog(
    "collector",
    {
        BATCH: collectors.OwnBatch,
        "proxy": collectors.Proxies,
        "memory_bank": collectors.MemoryBank,
        "moco": collectors.MomentumQueue,
        "global_proxy": collectors.GlobalProxies,
    },
    _SIZES | {"encoder", "world", "steps_per_epoch"},
)
SELECTORS = _CatalogWithLibrary(
    "selector",
    {
        "dense_pair": selectors.DensePair,
        "dense_triplet": selectors.DenseTriplet,
        "random_triplet": selectors.RandomTriplet,
        "semi_hard": selectors.SemiHard,
        "hard": selectors.Hard,
        "hard_pair": selectors.HardPair,
        "distance_weighted": selectors.DistanceWeighted,
    },
    _SIZES,
    LIBRARY_MINERS,
)
LOSSES = _CatalogWithLibrary(
    "loss",
    {
        "contrastive": embedding.Contrastive,
        "triplet": embedding.Triplet,
        "margin": embedding.Margin,
        "multi_similarity": embedding.MultiSimilarity,
        "circle": embedding.Circle,
        "proxy_anchor": embedding.ProxyAnchor,
        "proxy": embedding.ProxySoftmax,
        "cosface": embedding.CosFace,
        "arcface": embedding.ArcFace,
        "cross_entropy": embedding.CrossEntropy,
    },
    _SIZES | {"descriptors_dim"},
    LIBRARY_LOSSES,
)


def _refuse_supplied(part: Part) -> None:
    if given := part.arguments.keys() & part.catalog.supplied:
        raise InputError("is filled in. Leave it out.", key=min(given))


class _EncoderHalf(NetworkConfig):
    def _build_network(self, supplied: dict[str, Any]) -> nn.Module:
        return super()._build_network(supplied) if self.weights is None else self.bare().create(**supplied)

    def bare(self) -> Self:
        """The same network with random weights, for which nothing is read or downloaded."""
        download = {"pretrained": False} if self.type == "timm" else {}
        return self.model_copy(
            update={"weights": None, "weights_key": None, "strict": True, "min_loaded": 0.0, **download}
        )

    def _fitted(self, network: nn.Module, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """A timm file, without its classifier."""
        wanted, dropped = network.state_dict(), classifier_prefixes(network)
        return {key: value for key, value in state.items() if key in wanted or not key.startswith(dropped)}


class TrunkConfig(_EncoderHalf):
    """The network that turns images into features."""

    catalog: ClassVar[Catalog] = TRUNKS

    freeze: Literal["nothing", "batchnorm", "all"] = "nothing"
    """`batchnorm` keeps the running statistics, while their scales and shifts still learn."""

    @property
    def is_frozen(self) -> bool:
        return self.freeze == "all"


class EmbedderConfig(_EncoderHalf):
    """The network that turns features into embeddings."""

    catalog: ClassVar[Catalog] = EMBEDDERS

    type: str = "mlp"
    """A built-in name, or `module:Class`."""


class CollectorConfig(Part):
    """What the batch is compared with."""

    catalog: ClassVar[Catalog] = COLLECTORS

    @model_validator(mode="after")
    def _check_collector(self) -> Self:
        _refuse_supplied(self)
        if not (inspect.isclass(self.factory) and issubclass(self.factory, collectors.Collector)):
            raise InputError("must be a subclass of raysr.styles.metric.collectors.Collector", key="type")
        if self.type == "proxy" and self.argument("regularize") and self.argument("centers") == 1:
            raise InputError(
                "pulls a class's centres together, so it needs `centers: 2` or more", "regularize"
            )
        return self

    def argument(self, name: str) -> Any:
        return self.arguments.get(name, named_parameters(self.factory)[name].default)

    @property
    def needs_second_view(self) -> bool:
        return bool(getattr(self.factory, "needs_second_view", False))

    @property
    def learns(self) -> bool | None:
        """Whether it has parameters to train. None for a user's class, until that is built."""
        return None if self.is_user_code else self.type == "proxy"


class _ComparisonPart(Part):
    @model_validator(mode="after")
    def _check_buildable(self) -> Self:
        _refuse_supplied(self)
        if not self.is_user_code:
            self._small_instance()
        return self

    def create(self, *, num_classes: int, embedding_size: int) -> Any:
        """Something to call with a `Comparison`."""
        sizes = {"num_classes": num_classes, "embedding_size": embedding_size}
        factory = self.factory
        if inspect.isclass(factory) and is_from_library(factory):
            return build_from_library(factory, self.typed_arguments(), **sizes)
        return self.build(**sizes)

    def _small_instance(self) -> Any:
        with torch.random.fork_rng([]):
            return self.create(num_classes=2, embedding_size=2)


class SelectorConfig(_ComparisonPart):
    """Which pairs or triplets a loss sees. Also any miner of pytorch-metric-learning, by its class name."""

    catalog: ClassVar[Catalog] = SELECTORS


class LossConfig(_ComparisonPart, GatedPart):
    """One term of the total. Also any loss of pytorch-metric-learning, by its class name."""

    catalog: ClassVar[Catalog] = LOSSES

    collector: Name = BATCH
    """The entry of `collectors` that it compares the batch with. `batch` needs no entry."""
    selector: Name | None = None
    """The entry of `selectors` that picks its pairs or triplets. Default: it sees them all."""
    weight: NonNegative = 1.0
    """What the term is multiplied by."""

    @property
    def learns(self) -> bool | None:
        """Whether it has parameters to train. None for a user's class, until that is built."""
        return None if self.is_user_code else has_parameters(self._small_instance())


def has_parameters(part: Any) -> bool:
    return isinstance(part, nn.Module) and any(parameter.requires_grad for parameter in part.parameters())
