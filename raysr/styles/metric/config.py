"""The keys of the `metric` style, and the checks of its wiring."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from raysr.config.fields import Name, Section
from raysr.config.marks import Mark
from raysr.errors import InputError, suggest, under_key
from raysr.losses.metric_library import is_from_library, takes_any_columns, takes_picks
from raysr.metrics.catalog import RETRIEVAL_METRICS, Metric
from raysr.metrics.config import ScoreConfig
from raysr.metrics.retrieval import DEFAULT_METRICS, check_metric
from raysr.styles.common import BuiltInConfig
from raysr.styles.metric.data_config import MetricDataConfig, TrainFolders
from raysr.styles.metric.parts import (
    BATCH,
    CollectorConfig,
    EmbedderConfig,
    LossConfig,
    SelectorConfig,
    TrunkConfig,
)
from raysr.training.optim.optimizers import OptimizerConfig

_PROXY_LOSSES = ("proxy_anchor", "proxy", "cosface", "arcface")
_COLLECTORS_OF_SAMPLES = (BATCH, "memory_bank", "moco")


class RetrievalScoring(Section):
    metrics: Annotated[list[Annotated[str, AfterValidator(check_metric)]], Field(min_length=1)] = Field(
        default=list(DEFAULT_METRICS)
    )
    """Of `recall_at_K`, `precision_at_K`, `r_precision`, `map_at_r`, `map`, `nmi`, `ami`, `f1`. The first
    leads."""


def retrieval_metric(name: str) -> Metric:
    kind = re.sub(r"(?<=_at_)\d+", "K", name)
    return next(replace(metric, name=name) for metric in RETRIEVAL_METRICS if metric.name == kind)


def refuse_image_metric(section: ScoreConfig) -> None:
    if not section.is_user_code:
        raise InputError(
            "scores images, and this style gives embeddings. Name a built-in one in `scoring.metrics`, "
            "or here a function of your own that takes (embeddings, labels)."
        )


class MetricConfig(BuiltInConfig):
    accumulation_is_neutral: ClassVar[bool] = False
    metric_catalog: ClassVar[Sequence[Metric]] = RETRIEVAL_METRICS
    metric_types: ClassVar[Sequence[str]] = ()

    data: MetricDataConfig
    trunk: TrunkConfig
    embedder: EmbedderConfig = EmbedderConfig()
    collectors: dict[Name, CollectorConfig] = Field(default_factory=dict)
    """What losses compare the batch with, under names of your choice."""
    selectors: dict[Name, SelectorConfig] = Field(default_factory=dict)
    """Ways to pick pairs or triplets, under names of your choice."""
    losses: dict[Name, LossConfig]
    """The terms of the total, under names of your choice."""
    optimizers: dict[Name, OptimizerConfig] = Field(default_factory=dict)
    """For `trunk`, `embedder`, and each collector or loss that learns, by its name. Default: Adam at 2e-4."""
    scoring: Annotated[RetrievalScoring, Mark.SCORING] = RetrievalScoring()

    def set_names(self) -> list[str]:
        return list(self.data.val)

    def scored_metrics(self) -> Sequence[Metric]:
        return [retrieval_metric(name) for name in self.scoring.metrics]

    def check_metric(self, section: ScoreConfig) -> None:
        refuse_image_metric(section)

    @property
    def compared_batch(self) -> int:
        """The samples that a loss sees at once: one micro-batch of every worker."""
        return self.train.batch_size // self.train.accumulate

    def collectors_in_use(self) -> dict[str, CollectorConfig]:
        known = {BATCH: CollectorConfig(type=BATCH), **self.collectors}
        return {loss.collector: known[loss.collector] for loss in self.losses.values()}

    @property
    def uses_labels(self) -> bool:
        return any(part.type != "moco" for part in self.collectors_in_use().values())

    @property
    def has_own_parts(self) -> bool:
        """Whether any part could read a batch's extra keys."""
        parts = (*self.collectors.values(), *self.selectors.values(), *self.losses.values())
        return any(part.is_user_code for part in parts)

    def pair_losses(self) -> list[str]:
        """The losses that surely need both kinds of pair within the batch."""
        collectors = self.collectors_in_use()
        return [
            name
            for name, loss in self.losses.items()
            if collectors[loss.collector].type == BATCH and (loss.type == "margin" or loss.learns is False)
        ]

    @property
    def compares_images(self) -> bool:
        """Whether a loss may depend on finding other images of a class, in the batch or just before it."""
        collectors = self.collectors_in_use()
        return any(
            collectors[loss.collector].type in (BATCH, "memory_bank")
            and (loss.type == "margin" or not loss.learns)
            for loss in self.losses.values()
        )

    def optimizers_for(self, learns: Mapping[str, bool | None]) -> dict[str, str]:
        """Each optimizer's name, with the key of its part. `learns` says by key which have parameters."""
        owners: dict[str, str] = {}
        for key in (key for key in learns if learns[key]):
            name = key.split(".", 1)[-1]
            if name in owners:
                raise InputError(
                    f"{owners[name]} learns too, and optimizers go by name. Rename one of the two.", key=key
                )
            owners[name] = key
        possible = [key.split(".", 1)[-1] for key in learns if learns[key] is not False]
        if not possible:
            raise InputError("no part has anything to learn. Unfreeze the trunk or add an embedder.", "trunk")
        if unknown := [name for name in self.optimizers if name not in possible]:
            name = unknown[0]
            idle = [key for key in learns if key.split(".", 1)[-1] == name]
            reason = f"{idle[0]} has nothing to learn. Set this to null." if idle else None
            raise InputError(
                reason or f"no part is called '{name}'. {suggest(name, possible)}", key=f"optimizers.{name}"
            )
        return owners

    @model_validator(mode="after")
    def _check_wiring(self) -> Self:
        self._check_names()
        for name, loss in self.losses.items():
            with under_key(f"losses.{name}"):
                self._check_inputs(loss)
        for name, collector in self.collectors.items():
            with under_key(f"collectors.{name}"):
                self._check_collector(collector)
        self._check_groups()
        self.optimizers_for(
            {
                "trunk": self.trunk.freeze != "all" and (None if self.trunk.is_user_code else True),
                "embedder": None if self.embedder.is_user_code else self.embedder.type != "identity",
                **{f"collectors.{name}": part.learns for name, part in self.collectors.items()},
                **{f"losses.{name}": part.learns for name, part in self.losses.items()},
            }
        )
        return self

    def _check_names(self) -> None:
        if not self.losses:
            raise InputError("needs at least one loss, such as `pairs: {type: multi_similarity}`", "losses")
        offered = {"collector": [*self.collectors, BATCH], "selector": list(self.selectors)}
        for kind, names in offered.items():
            wanted = {name: getattr(loss, kind) for name, loss in self.losses.items()}
            for name, part in wanted.items():
                if part is not None and part not in names:
                    hint = (
                        suggest(part, names)
                        if names
                        else f"Add one, as `{kind}s: {{{part}: {{type: ...}}}}`."
                    )
                    raise InputError(f"`{kind}s` has no entry '{part}'. {hint}", key=f"losses.{name}.{kind}")
            for part in getattr(self, f"{kind}s"):
                if part not in wanted.values():
                    raise InputError(
                        f"no loss uses it. Give one `{kind}: {part}`, or set this to null.", f"{kind}s.{part}"
                    )

    def _check_inputs(self, loss: LossConfig) -> None:
        columns = self.collectors_in_use()[loss.collector].type
        if loss.type in _PROXY_LOSSES and columns in _COLLECTORS_OF_SAMPLES:
            raise InputError(
                f"{loss.type} compares with class proxies, not with the {columns} collector's samples. "
                "Name a collector of type proxy or global_proxy.",
                key="collector",
            )
        factory = loss.factory
        if inspect.isclass(factory) and is_from_library(factory):
            if columns != BATCH and not takes_any_columns(factory):
                raise InputError(f"{factory.__name__} works on the batch alone. Leave this out.", "collector")
            if loss.selector is not None and not takes_picks(factory):
                raise InputError(f"{factory.__name__} takes no selector. Leave this out.", key="selector")
        if loss.selector and columns == "moco" and is_from_library(self.selectors[loss.selector].factory):
            raise InputError(
                "pytorch-metric-learning's miners pick by class, which moco ignores. Use a built-in one.",
                key="selector",
            )

    def _check_collector(self, collector: CollectorConfig) -> None:
        if collector.type in ("memory_bank", "moco") and collector.argument("size") < self.compared_batch:
            raise InputError(f"must hold a batch: use at least {self.compared_batch}", key="size")
        train = self.data.train
        if collector.needs_second_view and isinstance(train, TrainFolders) and not train.is_random:
            raise InputError(
                "it compares two views of an image, which are equal without augmentation. "
                "Give `data.train` a `crop`, `flip`, `rotate`, `shift` or `stretch`."
            )

    def _check_groups(self) -> None:
        per_class, batch = self.data.train.per_class, self.train.batch_size
        if not per_class:
            return
        shares = self.resources.workers * self.train.accumulate
        if batch % (shares * per_class):
            raise InputError(
                f"{shares} micro-batch(es) of whole groups of {per_class} images (`data.train.per_class`) "
                f"cannot make {batch}. Use a multiple of {shares * per_class}.",
                key="train.batch_size",
            )
        if per_class in (1, batch) and (needy := self.pair_losses()):
            raise InputError(
                f"leaves a batch of {batch} without {'positive' if per_class == 1 else 'negative'} pairs, "
                f"which losses.{needy[0]} needs. Use at least 2, and at most half the batch.",
                key="data.train.per_class",
            )
