"""What the styles that learn from LR/HR pairs share: their data keys, validation and pictures."""

import hashlib
import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo, model_validator
from torch import Tensor, nn
from torch.nn import functional

from raysr.config.fields import Count, Name, Section
from raysr.config.parts import Catalog, Part
from raysr.data.custom import DatasetSource
from raysr.data.degradation.config import Degradation
from raysr.data.degradation.pairs import DegradedTrainPairs, DegradedValPairs
from raysr.data.images.codec import encode_png
from raysr.data.images.resize import resize_bicubic
from raysr.data.images.sheets import contact_sheet, sheet
from raysr.data.pairs.datasets import (
    Pair,
    TrainPairs,
    TrainPairsConfig,
    ValPairs,
    ValPairsConfig,
    warn_about_overlap,
)
from raysr.data.source import Batch, BatchSource
from raysr.errors import InputError, under_key
from raysr.losses.perceptual import PerceptualLoss
from raysr.metrics.baseline_cache import read_baseline, write_baseline
from raysr.metrics.fidelity import Protocol, psnr, ssim
from raysr.networks.tiling import run_within_memory
from raysr.training.components import Components
from raysr.training.reports import Scores
from raysr.training.style import Direction, StyleConfig

Upscaler = Callable[[Tensor], Tensor]
Metric = Callable[[Tensor, Tensor], float]
"""Of one CHW output and its target."""

_PICTURED_IMAGES = 4
_PICTURED_SIDE = 192
_PICTURE_CONTEXT = 16


class DatasetConfig(Part):
    """A map-style dataset of your own. Each item is a dict with CHW float tensors `lr` and `hr`."""

    catalog: ClassVar[Catalog] = Catalog("dataset", {})


class TrainSetConfig(TrainPairsConfig):
    degradation: Degradation | None = None
    """Makes each sample's LR by blur, resizing, noise and JPEG, in place of `lr` or bicubic."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        _refuse_two_sources(self)
        return self


class ValSetConfig(ValPairsConfig):
    degradation: Degradation | None = None
    """Degrades each image in one fixed way, whatever the seed and the training set's degradation."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        _refuse_two_sources(self)
        return self


def _refuse_two_sources(section: TrainSetConfig | ValSetConfig) -> None:
    if section.degradation is not None and section.lr is not None:
        raise InputError("makes the LR images, but `lr` names some too. Set one to null.", key="degradation")


def folders_or_dataset(folders: type[Section]) -> BeforeValidator:
    """Chooses the model by the presence of `type`, so that an error speaks of that model alone."""

    def choose(values: Any, info: ValidationInfo) -> Any:
        own = isinstance(values, DatasetConfig) or (isinstance(values, dict) and values.get("type"))
        return (DatasetConfig if own else folders).model_validate(values, context=info.context)

    return BeforeValidator(choose)


class PairedDataConfig(Section):
    """Folders of images, or `type: module:Class` for a dataset of your own."""

    train: Annotated[SerializeAsAny[TrainSetConfig | DatasetConfig], folders_or_dataset(TrainSetConfig)]
    val: dict[
        Name, Annotated[SerializeAsAny[ValSetConfig | DatasetConfig], folders_or_dataset(ValSetConfig)]
    ] = Field(default_factory=dict)
    """Validation sets by name."""
    channels: Literal[1, 3] = 3
    """1 trains on grey images."""


class FeatureDistanceConfig(Part):
    """A perceptual score, lower being better, with the keys of the `perceptual` loss."""

    catalog: ClassVar[Catalog] = Catalog("feature distance", {"perceptual": PerceptualLoss})

    type: str = "perceptual"
    """`perceptual`, or `module:Class`."""


class PairedConfig(StyleConfig):
    scoring_keys: ClassVar[tuple[str, ...]] = (*StyleConfig.scoring_keys, "feature_distance")

    scale: Count = 4
    """How many times larger HR is than LR."""
    data: PairedDataConfig
    scoring: Protocol = Protocol()
    feature_distance: FeatureDistanceConfig | None = None
    """Adds this score. `{}` is L1 at VGG19's conv5_4; `backbone` names a timm model."""

    @model_validator(mode="after")
    def _check_scored(self) -> Self:
        if self.feature_distance and not self.data.val:
            raise InputError("needs a validation set under `data.val`", key="feature_distance")
        return self

    @model_validator(mode="after")
    def _check_patch(self) -> Self:
        if self.patch is not None and self.patch % self.scale:
            raise InputError(
                f"the scale {self.scale} does not divide the patch {self.patch}. "
                f"Use a multiple of it, such as {self.patch + -self.patch % self.scale}.",
                key="data.train.patch",
            )
        return self

    @property
    def patch(self) -> int | None:
        return self.data.train.patch if isinstance(self.data.train, TrainPairsConfig) else None

    def directions(self) -> dict[str, Direction]:
        ways: dict[str, Direction] = {"psnr": "max", "ssim": "max"}
        if self.feature_distance:
            ways["feature_distance"] = "min"
        return {f"{name}/{metric}": way for name in self.data.val for metric, way in ways.items()}


def training_pairs(config: PairedConfig) -> BatchSource:
    train = config.data.train
    with under_key("data.train"):
        if isinstance(train, TrainSetConfig):
            form = {"scale": config.scale, "channels": config.data.channels, "seed": config.seed}
            if train.degradation is not None:
                return DegradedTrainPairs(train, train.degradation, **form)
            return TrainPairs(train, **form)
        source = DatasetSource(train.build(), config.seed)
        _check_pair(source.batch(range(1)), config.scale)
        return source


def hr_patch(config: PairedConfig, data: BatchSource) -> int:
    return config.patch or int(data.batch(range(1))["hr"].shape[-1])


def preview_pairs(batch: Batch, **targets: Tensor) -> Tensor:
    """Each sample as LR, with its pixels enlarged, beside HR and any other targets."""
    enlarged = functional.interpolate(batch["lr"], batch["hr"].shape[-2:])
    columns = {"LR": enlarged, "HR": batch["hr"], **targets}
    return contact_sheet(list(zip(*columns.values(), strict=True)), [list(columns)] * len(enlarged))


def _check_pair(item: Mapping[str, Tensor], scale: int) -> None:
    if not {"lr", "hr"} <= item.keys():
        raise InputError(f"each item needs tensors `lr` and `hr`, but has {', '.join(item)}")
    lr, hr = item["lr"].shape[-2:], item["hr"].shape[-2:]
    if [side * scale for side in lr] != list(hr):
        raise InputError(f"`hr` is {list(hr)} and `lr` is {list(lr)}, which is not the scale {scale}")


class _DatasetPairs:
    """A user's dataset in the form of `ValPairs`."""

    def __init__(self, config: DatasetConfig, scale: int) -> None:
        self._dataset = config.build()
        self._scale = scale
        self.digests = [config.model_dump_json()]

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Pair:
        batch = DatasetSource([self._dataset[index]], 0).batch(range(1))
        _check_pair(batch, self._scale)
        lr, hr = (batch[key][0] for key in ("lr", "hr"))
        lr, hr = (
            t.float() if t.is_floating_point() else t.float() / torch.iinfo(t.dtype).max for t in (lr, hr)
        )
        return Pair(f"{index:05d}", lr, hr)


def _fingerprint(pairs: ValPairs | _DatasetPairs) -> str:
    inputs = pairs.lr_digests if isinstance(pairs, ValPairs) else []
    return hashlib.sha256("".join([*pairs.digests, *inputs]).encode()).hexdigest()[:16]


def _feature_distance(section: FeatureDistanceConfig, components: Components) -> Metric:
    with under_key("feature_distance"):
        distance = section.build()
    if isinstance(distance, nn.Module):
        components.place(distance).eval()
    return lambda output, hr: float(distance(output.clamp(0, 1)[None], hr[None]))


class PairedValidation:
    """Scores an upscaler on every named set, each image once and on one rank."""

    def __init__(self, config: PairedConfig, components: Components, data: BatchSource) -> None:
        self._config = config
        self._components = components
        self._protocol = config.scoring.for_scale(config.scale)
        self._metrics: dict[str, Metric] = {
            "psnr": partial(psnr, protocol=self._protocol),
            "ssim": partial(ssim, protocol=self._protocol),
        }
        if config.feature_distance is not None:
            self._metrics["feature_distance"] = _feature_distance(config.feature_distance, components)
        self._tile: int | None = None
        self.sets: dict[str, ValPairs | _DatasetPairs] = {}
        for name, section in config.data.val.items():
            with under_key(f"data.val.{name}"):
                if isinstance(section, DatasetConfig):
                    self.sets[name] = _DatasetPairs(section, config.scale)
                else:
                    pairs = self.sets[name] = self._open(section)
                    if isinstance(data, TrainPairs | DegradedTrainPairs):
                        warn_about_overlap(data.digests, pairs, name)
                if not len(self.sets[name]):
                    raise InputError("the set is empty")

    def _open(self, section: ValSetConfig) -> ValPairs:
        scale, channels = self._config.scale, self._config.data.channels
        form = {"scale": scale, "channels": channels, "min_size": self._protocol.smallest_side}
        if section.degradation is not None:
            return DegradedValPairs(section, section.degradation, **form)
        return ValPairs(section, **form)

    def facts(self) -> dict[str, Any]:
        fingerprints = {name: _fingerprint(pairs) for name, pairs in self.sets.items()}
        facts = {"protocol": {**self._protocol.model_dump(), "bits": 8}, "validation_sets": fingerprints}
        distance = self._config.feature_distance
        return facts | ({"feature_distance": distance.model_dump(mode="json")} if distance else {})

    def evaluate(self, upscale: Upscaler, step: int, *, brief: bool = False) -> Scores:
        scores: Scores = {}
        for name, pairs in self.sets.items():
            saving = self._config.train.save_outputs and not brief
            folder = f"validation/step-{step:09d}/{name}" if saving else None
            score = partial(self._score, name, partial(self._within_memory, upscale), self._metrics, folder)
            means = _means(self._components.map_shared(1 if brief else len(pairs), score))
            scores |= {f"{name}/{metric}": value for metric, value in means.items()}
        return scores

    def baseline(self) -> Scores:
        """Bicubic's scores."""
        scores: Scores = {}
        bicubic = partial(resize_bicubic, factor=self._config.scale)
        for name, pairs in self.sets.items():
            # What a user's dataset or a backbone gives can change without a trace, so that is never stored.
            lasting = isinstance(pairs, ValPairs) and self._config.feature_distance is None
            stored = lasting and self._components.world.is_chief
            key = repr((_fingerprint(pairs), self._protocol, self._config.scale))
            means = self._components.world.from_chief(read_baseline(key) if stored else None)
            if means is None:
                score = partial(self._score, name, bicubic, self._metrics, None)
                means = _means(self._components.map_shared(len(pairs), score))
                if stored:
                    write_baseline(key, means)
            scores |= {f"{name}/{metric}": value for metric, value in means.items()}
        return scores

    def _score(
        self, name: str, upscale: Upscaler, metrics: Mapping[str, Metric], folder: str | None, index: int
    ) -> dict[str, float]:
        with under_key(f"data.val.{name}"):
            pair = self.sets[name][index]
        output = upscale(pair.lr[None].to(self._components.device))[0].float()
        if folder is not None:
            (self._components.folder / f"{folder}/{pair.name}.png").write(encode_png(output.cpu()))
        target = pair.hr.to(self._components.device)
        try:
            return {metric: compute(output, target) for metric, compute in metrics.items()}
        except InputError as error:
            raise InputError(f"{pair.name}: {error}", key=f"data.val.{name}") from None

    def _within_memory(self, upscale: Upscaler, image: Tensor) -> Tensor:
        output, self._tile = run_within_memory(upscale, image, scale=self._config.scale, tile=self._tile)
        if self._tile is not None:
            self._components.meter.add("train/validation_tile", self._tile)
        return output

    def pictures(self, upscale: Upscaler) -> dict[str, Tensor]:
        """For each set, the middle of its first images as LR | bicubic | output | HR."""
        return {
            name: sheet(
                [self._compare(upscale, pairs[index]) for index in range(min(len(pairs), _PICTURED_IMAGES))],
                ("LR", "bicubic", "output", "HR"),
            )
            for name, pairs in self.sets.items()
        }

    def _compare(self, upscale: Upscaler, pair: Pair) -> list[Tensor]:
        scale = self._config.scale
        side = _PICTURED_SIDE // scale
        lr, hr = _middle([pair.lr, pair.hr], pair.lr.shape[-2:], side + 2 * _PICTURE_CONTEXT)
        panels = [
            functional.interpolate(lr[None], scale_factor=scale)[0],
            resize_bicubic(lr, scale),
            upscale(lr[None].to(self._components.device))[0].cpu(),
            hr,
        ]
        return _middle(panels, lr.shape[-2:], side)


def _middle(images: Sequence[Tensor], lr_size: Sequence[int], side: int) -> list[Tensor]:
    """The same central square, of `side` LR pixels, from images at any multiple of the LR size."""
    top, left = (max(0, (length - side) // 2) for length in lr_size)
    factors = (image.shape[-1] // lr_size[-1] for image in images)
    return [
        image[..., top * factor : (top + side) * factor, left * factor : (left + side) * factor]
        for image, factor in zip(images, factors, strict=True)
    ]


def _means(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {metric: statistics.fmean(row[metric] for row in rows) for metric in rows[0]}
