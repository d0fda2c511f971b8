"""Scoring a run's network on its validation sets, each burst once and on one rank."""

import hashlib
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from raysr.data.images.codec import encode_png
from raysr.data.images.sheets import sheet
from raysr.errors import under_key
from raysr.styles.burst.config import BurstConfig
from raysr.styles.burst.data.camera import to_srgb
from raysr.styles.burst.data.layouts import encode_planes
from raysr.styles.burst.data.photos import BurstPair, ValPhotos
from raysr.styles.burst.data.sets import OwnBursts, TrainBursts, ValBursts, open_validation_set
from raysr.styles.burst.scorer import CAPTIONS, BurstScorer, Network, mean_scores
from raysr.training.components import Components
from raysr.training.reports import Scores

log = logging.getLogger(__name__)

_PICTURED_BURSTS = 4


class BurstValidation:
    def __init__(self, config: BurstConfig, components: Components, data: TrainBursts) -> None:
        self._config = config
        self._components = components
        self._scorer = BurstScorer(scale=config.scale, boundary_ignore=config.scoring.boundary_ignore)
        self.sets: dict[str, ValBursts] = {}
        self._fingerprints = {}
        for name, section in config.data.val.items():
            with under_key(f"data.val.{name}"):
                bursts = self.sets[name] = open_validation_set(
                    section, config.synthesis, self._scorer.min_size
                )
            # Not the frame count: a sweep over it must compare its trials, and frame 0 stays the same.
            made = config.data.synthesis.model_dump() if isinstance(bursts, ValPhotos) else None
            content = repr((bursts.digests, getattr(section, "patch", None), made))
            self._fingerprints[name] = hashlib.sha256(content.encode()).hexdigest()[:16]
            if not isinstance(data, OwnBursts) and (shared := set(data.digests) & set(bursts.digests)):
                log.warning(
                    f"The validation set '{name}' shares {len(shared)} of its {len(bursts)} scenes "
                    "with the training set, so its scores will flatter the model. Remove them from one set."
                )

    def facts(self) -> dict[str, Any]:
        protocol = self._scorer.protocol(aligned=all(bursts.aligned for bursts in self.sets.values()))
        return {"protocol": protocol, "validation_sets": self._fingerprints}

    def evaluate(self, network: Network, step: int, *, brief: bool = False) -> Scores:
        saving = self._config.train.save_outputs and not brief
        folder = f"validation/step-{step:09d}" if saving else None
        scores = self._score_sets(partial(self._scorer.output, network), folder, brief=brief)
        if self._scorer.tile is not None:
            self._components.meter.add("train/validation_tile", self._scorer.tile)
        return scores

    def baseline(self) -> Scores:
        return self._score_sets(self._scorer.baseline, None, brief=False)

    def _score_sets(
        self, restore: Callable[[BurstPair], Tensor], folder: str | None, *, brief: bool
    ) -> Scores:
        scores: Scores = {}
        for name, bursts in self.sets.items():
            rows = self._components.map_shared(
                1 if brief else len(bursts), partial(self._score, name, restore, folder)
            )
            scores |= {f"{name}/{metric}": value for metric, value in mean_scores(rows).items()}
        return scores

    def _score(
        self, name: str, restore: Callable[[BurstPair], Tensor], folder: str | None, index: int
    ) -> dict[str, float]:
        pair = self._load(name, index)
        output = restore(pair)
        if folder is not None:
            stem = f"{folder}/{name}/{pair.name}"
            (self._components.folder / f"{stem}.png").write(encode_png(to_srgb(output, pair.camera)))
            (self._components.folder / f"{stem}.linear.png").write(encode_planes(output))
        with under_key(f"data.val.{name}"):
            return self._scorer.score(output, pair, aligned=self.sets[name].aligned)

    def _load(self, name: str, index: int) -> BurstPair:
        with under_key(f"data.val.{name}"):
            return self.sets[name].load(index, self._components.device)

    def pictures(self, network: Network) -> dict[str, Tensor]:
        pictures = {}
        for name, bursts in self.sets.items():
            pairs = (self._load(name, index) for index in range(min(len(bursts), _PICTURED_BURSTS)))
            pictures[name] = sheet([self._scorer.compare(network, pair) for pair in pairs], CAPTIONS)
        return pictures
