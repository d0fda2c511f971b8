"""Scoring a generator against the training images. Ranks share the extraction; the chief does the sums."""

import hashlib
import json
import logging
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raysr.data.images.codec import encode_png
from raysr.errors import InputError, under_key
from raysr.metrics.distributions import Gaussian, frechet_distance, inception_score, kernel_distance
from raysr.metrics.extractors import Inception
from raysr.metrics.feature_cache import read_features, write_features
from raysr.styles.generative.batches import TrainingImages
from raysr.styles.generative.config import SCORED_SET, SampleScoringConfig
from raysr.styles.generative.sampler import Sampler, chunks, stretched
from raysr.training.components import Components
from raysr.training.reports import Scores

log = logging.getLogger(__name__)

_FEWEST = 2
_MANY_FOR_A_CPU = 1000


class Scorer:
    def __init__(self, config: SampleScoringConfig, components: Components, data: TrainingImages) -> None:
        self._config = config
        self._components = components
        self._data = data
        with under_key("scoring.extractor"):
            self._extractor = components.place(config.extractor.create())
        self._real: tuple[Tensor, Gaussian] | None = None
        """The chief's alone, once it has scored."""
        slow = isinstance(self._extractor, Inception) and components.device.type == "cpu"
        if slow and config.samples > _MANY_FOR_A_CPU:
            log.warning(
                "each score runs Inception on %s images, which can take hours on a CPU. Lower "
                "`scoring.samples`, or choose another `scoring.extractor`.",
                f"{config.samples * config.repeats:,}",
            )

    def facts(self) -> dict[str, Any]:
        return {
            "protocol": {
                "extractor": self._config.extractor.label,
                "generated": self._config.samples,
                "real": self._data.reference_count,
                "repeats": self._config.repeats,
            },
            "real_features": self._features_key[:16],
        }

    def score(self, sampler: Sampler, *, brief: bool = False, folder: str | None = None) -> Scores:
        """Every rank must call this together. The first repeat's images are written to `folder`."""
        world, config = self._components.world, self._config
        real = self._fit(self._real_features(_FEWEST)) if brief else self._real_statistics()
        rows = []
        for seed in range(1 if brief else config.repeats):
            count = _FEWEST if brief else config.samples
            fake = self._generated_features(sampler, seed, count, folder if seed == 0 else None)
            rows.append(world.from_chief(self._compare(*real, fake, seed) if real else []))
        scores = dict(zip(config.metrics(), np.mean(rows, axis=0).tolist(), strict=True))
        if config.repeats > 1:
            deviations = zip(config.metrics(), np.std(rows, axis=0).tolist(), strict=True)
            scores |= {f"{name}_std": deviation for name, deviation in deviations}
        return {f"{SCORED_SET}/{name}": value for name, value in scores.items()}

    def _compare(self, real: Tensor, fitted: Gaussian, fake: Tensor, seed: int) -> list[float]:
        if not fake.isfinite().all():
            return [math.nan] * len(self._config.metrics())
        fake = fake.to(self._components.device)
        values = [frechet_distance(fitted, Gaussian.fit(fake)), kernel_distance(real.to(fake), fake, seed)]
        if self._config.extractor.type == "inception":
            assert isinstance(self._extractor, Inception)
            values.append(inception_score(self._extractor.logits(fake)))
        return values

    def _generated_features(self, sampler: Sampler, seed: int, count: int, folder: str | None) -> Tensor:
        # Drawn twice, for the range and then for the features, since the images need not fit in memory.
        ends = self._gather(count, lambda part: torch.stack([*sampler.draw(seed, "score", part).aminmax()]))
        if not ends.isfinite().all():
            return torch.full((count, 1), math.nan)
        low, high = float(ends.min()), float(ends.max())

        def features(part: range) -> Tensor:
            images = stretched(sampler.draw(seed, "score", part), low, high)
            for position, image in zip(part, images.cpu(), strict=True) if folder else ():
                (self._components.folder / f"{folder}/{position:05d}.png").write(encode_png(image))
            return self._extract(images)

        return self._gather(count, features)

    def _real_statistics(self) -> tuple[Tensor, Gaussian] | None:
        world = self._components.world
        if world.is_chief and self._real is None and (cached := self._cached_features()) is not None:
            self._real = self._fit(cached)
        if world.from_chief(self._real is None):
            features = self._real_features(self._data.reference_count)
            self._real = self._fit(features)
            if world.is_chief:
                write_features(self._features_key, features)
        return self._real

    def _fit(self, features: Tensor) -> tuple[Tensor, Gaussian] | None:
        if not features.isfinite().all():
            raise InputError("it gives features that are not finite for real images", key="scoring.extractor")
        return (
            (features, Gaussian.fit(features.to(self._components.device)))
            if self._components.world.is_chief
            else None
        )

    def _real_features(self, count: int) -> Tensor:
        return self._gather(count, self._reference_features)

    def _reference_features(self, positions: range) -> Tensor:
        with under_key("data.train"):
            images = self._data.reference(positions)
        return self._extract(stretched(images.to(self._components.device), 0, 1))

    def _cached_features(self) -> Tensor | None:
        cached = read_features(self._features_key)
        if cached is None:
            return None
        # The key knows the extractor's arguments and weights, but not its code.
        probe = self._reference_features(range(_FEWEST)).cpu()
        if cached.shape != (self._data.reference_count, probe.shape[1]):
            return None
        return cached if (cached[:_FEWEST] - probe).norm() <= 0.01 * probe.norm() else None

    @cached_property
    def _features_key(self) -> str:
        section = self._config.extractor
        # Without the path of the weights, whose content follows.
        arguments = {key: value for key, value in section.arguments.items() if key != "weights"}
        settings = json.dumps([self._data.reference_fingerprint, section.type, arguments], sort_keys=True)
        key = hashlib.sha256(settings.encode())
        for tensor in self._extractor.state_dict().values():
            key.update(tensor.float().cpu().numpy().tobytes())
        return key.hexdigest()

    def _gather(self, count: int, compute: Callable[[range], Tensor]) -> Tensor:
        parts = chunks(count)
        return torch.cat(self._components.map_shared(len(parts), lambda index: compute(parts[index]).cpu()))

    def _extract(self, images: Tensor) -> Tensor:
        features = self._extractor(images)
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != len(images):
            gave = list(features.shape) if isinstance(features, Tensor) else f"a {type(features).__name__}"
            raise InputError(
                f"it must give one row of features for each of {len(images)} images, but gave {gave}",
                key="scoring.extractor",
            )
        return features.float()
