"""Training batches: real images, with everything random that the updates on them need."""

from functools import cached_property

import torch

from raysr.data.classes import LabelledImages
from raysr.data.source import Batch, uniform_draws
from raysr.errors import InputError, under_key
from raysr.networks.tiling import Network
from raysr.styles.generative.config import GenerativeConfig
from raysr.styles.generative.generation import SeededGenerator, normal_noise, uniform_labels
from raysr.styles.generative.squares import DatasetSquares, StoredSquares

_REFERENCE_SEED = 0  # not the run's, so that all runs are scored against the same real images


class TrainingImages:
    """A `BatchSource` of `image` and `label`, a `mix` for penalties, and each update's noise and class."""

    def __init__(self, config: GenerativeConfig) -> None:
        self._seed = config.seed
        self._flip = config.data.train.flip
        self._noise_size = config.noise_size
        with under_key("data.train"):
            self._squares = _open_squares(config)
            self.reference(range(1))
            if config.scoring.enabled and len(self) < 2:
                raise InputError("one image is too few to score against. Add more, or set `scoring: false`.")
        self.class_names = self._squares.class_names if config.conditional else []
        if config.conditional and len(self.class_names) < 2:
            raise InputError(
                "the training images are all of one class. Put each class in a sub-folder of its own, "
                "or leave this out.",
                key="conditional",
            )
        self.reference_count = min(len(self), config.scoring.samples)

    @property
    def digests(self) -> list[str]:
        stored = isinstance(self._squares, StoredSquares)  # any other would have to be read in full
        return [self._squares.fingerprint(0, len(self))] if stored else []

    def __len__(self) -> int:
        return len(self._squares)

    def batch(self, positions: range) -> Batch:
        with under_key("data.train"):
            batch = self._squares.batch(self._seed, positions)
        mix, mirroring = torch.from_numpy(uniform_draws(self._seed, positions, "mix and flip", 2)).T
        if self._flip:
            mirrored = mirroring < 0.5
            batch["image"][mirrored] = batch["image"][mirrored].flip(-1)
        batch["mix"] = mix.float()
        for update in ("discriminator", "generator"):
            batch[f"{update}_noise"] = normal_noise(self._seed, positions, update, self._noise_size)
            batch[f"{update}_label"] = uniform_labels(self._seed, positions, update, len(self.class_names))
        return batch

    def seeded(self, generator: Network, device: torch.device) -> SeededGenerator:
        """The generator with noise and classes like those of these batches."""
        return SeededGenerator(generator, device, self._noise_size, len(self.class_names))

    def reference(self, positions: range) -> torch.Tensor:
        """The real images that scores compare with: distinct, never mirrored, and in a random order."""
        return self._squares.batch(_REFERENCE_SEED, positions)["image"]

    @cached_property
    def reference_fingerprint(self) -> str:
        with under_key("data.train"):
            return self._squares.fingerprint(_REFERENCE_SEED, self.reference_count)


def _open_squares(config: GenerativeConfig) -> StoredSquares | DatasetSquares:
    data = config.data
    opened = data.train.build(channels=data.channels, conditional=config.conditional)
    if isinstance(opened, LabelledImages):
        return StoredSquares(opened, data.size)
    return DatasetSquares(opened, data.size, data.channels, labelled=config.conditional)
