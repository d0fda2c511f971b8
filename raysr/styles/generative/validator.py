"""Scoring a generator against real images. All ranks extract features, and the chief compares."""

import hashlib
import json
import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from raysr.data.images.codec import encode_png
from raysr.data.source import chunks
from raysr.errors import InputError, under_key
from raysr.metrics.cache import read_features, write_features
from raysr.metrics.config import ScoreConfig
from raysr.metrics.distributions import (
    Gaussian,
    frechet_distance,
    inception_score,
    kernel_distance,
    precision_and_recall,
)
from raysr.metrics.extractors import Inception
from raysr.networks.tiling import Network
from raysr.records.reports import Scores
from raysr.storage.paths import StoredPath
from raysr.styles.common import describe_output
from raysr.styles.generative.config import (
    ImagesConfig,
    SampleScoringConfig,
    SquaresConfig,
    check_needs_no_ground_truth,
)
from raysr.styles.generative.data import ReferenceImages
from raysr.styles.generative.generation import SeededGenerator, as_saved, stretched
from raysr.system.heartbeat import beat
from raysr.training.interface.added_metrics import AddedMetric
from raysr.training.interface.components import Components
from raysr.training.interface.validator import Validator

log = logging.getLogger(__name__)

_FEWEST = 2
_MANY_FOR_A_CPU = 1000


def _create_extractor(config: SampleScoringConfig, components: Components) -> nn.Module:
    with under_key("scoring.extractor"):
        extractor = components.place(config.extractor.create())
    slow = isinstance(extractor, Inception) and components.device.type == "cpu"
    if slow and config.samples > _MANY_FOR_A_CPU:
        log.warning(
            "each score runs Inception on %s images, which can take hours on a CPU. Lower "
            "`scoring.samples`, or choose another `scoring.extractor`.",
            f"{config.samples * config.repeats:,}",
        )
    return extractor


class DistributionValidator(Validator):
    """Compares the features of generated images with those of real ones, as two distributions."""

    memory_advice = "Lower `scoring.samples`, or choose a smaller `scoring.extractor`."

    def __init__(
        self,
        name: str,
        components: Components,
        config: SampleScoringConfig,
        extractor: nn.Module,
        reference: ReferenceImages,
        seeded: Callable[[Network], SeededGenerator],
    ) -> None:
        super().__init__(name, components)
        self._config = config
        self._extractor = extractor
        self._reference = reference
        self._seeded = seeded
        self._real: tuple[Tensor, Gaussian] | None = None
        """The real images' features and their Gaussian. Only the chief has them, after its first score."""
        self._real_radii: dict[int, Tensor] = {}
        self.own_metrics = config.reported()
        self.opened, self.fingerprint = reference, reference.fingerprint[:16]
        self.protocol = {
            "extractor": config.extractor.label,
            "generated": config.samples,
            "real": reference.count,
            "repeats": config.repeats,
            "stretch": config.stretch,
        }

    def check_metric(self, section: ScoreConfig) -> None:
        check_needs_no_ground_truth(section)

    def add(self, metrics: Iterable[AddedMetric]) -> None:
        super().add(metrics)
        self.own_metrics = self._config.reported([each.name for each in self.added])

    def evaluate(self, network: Network, step: int | None = None, *, brief: bool = False) -> Scores:
        """The first repeat's images are the outputs that are saved."""
        generator, folder = self._seeded(network), self.outputs_folder(step, brief)
        world, config = self.components.world, self._config
        real = self._fit(self._real_features(_FEWEST)) if brief else self._real_statistics()
        rows, added = [], []
        for seed in range(1 if brief else config.repeats):
            count = _FEWEST if brief else config.samples
            fake, scores = self._generated_features(generator, seed, count, folder if seed == 0 else None)
            rows.append(world.from_chief(self._compare(*real, fake, seed) if real else []))
            # Two images are too few for a metric of the set. The baseline tries it before step 1.
            added.append(
                world.from_chief(scores | (self._of_sets(fake, real[0]) if real and not brief else {}))
            )
        names = [metric.name for metric in config.metrics()]
        scores = dict(zip(names, np.mean(rows, axis=0).tolist(), strict=True))
        if config.repeats > 1:
            scores |= zip((f"{name}_std" for name in names), np.std(rows, axis=0).tolist(), strict=True)
        scores = {each.name: scores[each.name] for each in self.own_metrics}
        names = [each.name for each in self.added if each.name in added[0]]
        return scores | {name: float(np.mean([row[name] for row in added])) for name in names}

    def pictures(self, network: Network, step: int) -> dict[str, Tensor]:
        """The first of the images that are scored."""
        generator = self._seeded(network)
        return {"samples": generator.picture(0, "score", self._reference.side, stretch=self._config.stretch)}

    def _of_sets(self, fake: Tensor, real: Tensor) -> Scores:
        """An added metric that takes a reference compares the two sets of features."""
        return {
            each.name: each.of_set(fake, real) if fake.isfinite().all() else math.nan
            for each in self.added
            if each.needs_reference
        }

    def _compare(self, real: Tensor, fitted: Gaussian, fake: Tensor, seed: int) -> list[float]:
        beat()
        if not fake.isfinite().all():
            return [math.nan] * len(self._config.metrics())
        real, fake = real.to(self.components.device), fake.to(self.components.device)
        values = [frechet_distance(fitted, Gaussian.fit(fake)), kernel_distance(real, fake, seed)]
        if self._config.extractor.type == "inception":
            assert isinstance(self._extractor, Inception)
            values.append(inception_score(self._extractor.logits(fake)))
        beat()
        return [*values, *precision_and_recall(real, fake, self._real_radii)]

    def _generated_features(
        self, generator: SeededGenerator, seed: int, count: int, folder: StoredPath | None
    ) -> tuple[Tensor, Scores]:
        """With the mean score by each added metric that needs no reference. Only the chief gets them."""
        metrics = [each for each in self.added if not each.needs_reference]
        parts = chunks(count, self._reference.side)

        def extremes(index: int) -> Tensor:
            return torch.stack([*generator.images(seed, "score", parts[index]).aminmax()]).cpu()

        to_levels: Callable[[Tensor], Tensor] = as_saved
        if self._config.stretch:  # the images are generated twice, since they need not fit in memory
            ends = torch.stack(self.components.map_shared(len(parts), extremes))
            to_levels = partial(stretched, low=float(ends.min()), high=float(ends.max()))

        def features(part: range) -> tuple[Tensor, list[list[float]]]:
            generated = generator.images(seed, "score", part)
            images = to_levels(generated).nan_to_num()
            if folder is not None:
                for position, image in zip(part, images.cpu(), strict=True):
                    (folder / f"{position:05d}.png").write(encode_png(image), self.components.patience)
            # Clamping would hide that the generator has diverged.
            finite = 1 if generated.isfinite().all() else math.nan
            scores = [[each.of_image(image) * finite for each in metrics] for image in images]
            return (self._extract(images) * finite).cpu(), scores

        found = self.components.map_shared(len(parts), lambda index: features(parts[index]), chief_only=True)
        if not found:
            return torch.empty(0), {}
        means = np.mean([row for _, rows in found for row in rows], axis=0).tolist()
        names = (each.name for each in metrics)
        return torch.cat([rows for rows, _ in found]), dict(zip(names, means, strict=True))

    def _real_statistics(self) -> tuple[Tensor, Gaussian] | None:
        world = self.components.world
        if world.from_chief(self._real is None):
            cached = self._cached_features() if world.is_chief else torch.empty(0)
            if world.from_chief(cached is None):
                features = self._real_features(self._reference.count)
                self._real = self._fit(features)
                if world.is_chief:
                    write_features(self.features_key, features)
            else:
                assert cached is not None
                self._real = self._fit(cached)
        return self._real

    def _fit(self, features: Tensor) -> tuple[Tensor, Gaussian] | None:
        if not self.components.world.from_chief(bool(features.isfinite().all())):
            raise InputError("it gives features that are not finite for real images", key="scoring.extractor")
        return (
            (features, Gaussian.fit(features.to(self.components.device)))
            if self.components.world.is_chief
            else None
        )

    def _real_features(self, count: int) -> Tensor:
        """Only the chief gets them."""
        parts = chunks(count, self._reference.side)
        found = self.components.map_shared(
            len(parts), lambda index: self._reference_features(parts[index]).cpu(), chief_only=True
        )
        return torch.cat(found) if found else torch.empty(0)

    def _reference_features(self, positions: range) -> Tensor:
        images = self._reference.images(positions)
        return self._extract(stretched(images.to(self.components.device), 0, 1))

    def _cached_features(self) -> Tensor | None:
        cached = read_features(self.features_key)
        if cached is None:
            return None
        # The key knows the extractor's arguments and weights, but not its code.
        probe = self._reference_features(range(_FEWEST)).cpu()
        if cached.shape != (self._reference.count, probe.shape[1]):
            return None
        return cached if (cached[:_FEWEST] - probe).norm() <= 0.01 * probe.norm() else None

    @cached_property
    def features_key(self) -> str:
        section = self._config.extractor
        # Without the path of the weights, whose content follows.
        arguments = {key: value for key, value in section.arguments.items() if key != "weights"}
        settings = json.dumps([self._reference.fingerprint, section.type, arguments], sort_keys=True)
        key = hashlib.sha256(settings.encode())
        for tensor in self._extractor.state_dict().values():
            key.update(tensor.float().cpu().numpy().tobytes())
        return key.hexdigest()

    def _extract(self, images: Tensor) -> Tensor:
        features = self._extractor(images)
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != len(images):
            raise InputError(
                f"it must give one row of features for each of {len(images)} images, "
                f"but gave {describe_output(features)}",
                key="scoring.extractor",
            )
        return features.float()


@dataclass
class DistributionValidatorFactory:
    scoring: SampleScoringConfig
    squares: SquaresConfig
    noise_size: int
    classes: int = 0
    extractor: nn.Module | None = None
    """Made for the first validator, and shared by the later ones."""

    def open(self, section: ImagesConfig, key: str) -> ReferenceImages:
        return ReferenceImages.open(section, self.squares, self.scoring.samples, key)

    def create(self, name: str, components: Components, reference: ReferenceImages) -> DistributionValidator:
        if self.extractor is None:
            self.extractor = _create_extractor(self.scoring, components)
        seeded = partial(
            SeededGenerator, device=components.device, noise_size=self.noise_size, classes=self.classes
        )
        return DistributionValidator(name, components, self.scoring, self.extractor, reference, seeded)
