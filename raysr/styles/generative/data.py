"""The real images: training batches with everything random that they need, and sets to score against."""

from functools import cached_property

import torch

from raysr.data.classes import LabelledImages
from raysr.data.source import Batch, uniform_draws
from raysr.errors import InputError, under_key
from raysr.styles.generative.augment import augment_draws
from raysr.styles.generative.config import GenerativeConfig, ImagesConfig, SquaresConfig
from raysr.styles.generative.generation import normal_noise, uniform_labels
from raysr.styles.generative.squares import DatasetSquares, StoredSquares

_REFERENCE_SEED = 0  # not the run's, so that all runs are scored against the same real images

Squares = StoredSquares | DatasetSquares


class TrainingImages:
    """A `BatchSource` of `image` and `label`, a `mix` for penalties, and each update's other draws."""

    def __init__(self, config: GenerativeConfig) -> None:
        self._seed = config.seed
        self._flip = config.data.train.flip
        self._noise_size = config.noise_size
        self._augmenting = config.augmentation is not None
        with under_key("data.train"):
            self.squares = open_squares(config.data.train, config.data, labelled=config.conditional)
        self.class_names = self.squares.class_names if config.conditional else []
        if config.conditional and len(self.class_names) < 2:
            raise InputError(
                "the training images are all of one class. Put each class in a sub-folder of its own, "
                "or leave this out.",
                key="conditional",
            )
        scored = config.scoring.enabled and not config.data.val
        self.reference = (
            ReferenceImages(self.squares, config.scoring.samples, "data.train") if scored else None
        )

    @property
    def digests(self) -> list[str]:
        stored = isinstance(self.squares, StoredSquares)  # any other would have to be read in full
        return [self.squares.fingerprint(0, len(self))] if stored else []

    def __len__(self) -> int:
        return len(self.squares)

    def batch(self, positions: range) -> Batch:
        with under_key("data.train"):
            batch = self.squares.batch(self._seed, positions)
        mix, mirroring = torch.from_numpy(uniform_draws(self._seed, positions, "mix and flip", 2)).T
        if self._flip:
            mirrored = mirroring < 0.5
            batch["image"][mirrored] = batch["image"][mirrored].flip(-1)
        batch["mix"] = mix.float()
        for update in ("discriminator", "generator"):
            batch[f"{update}_noise"] = normal_noise(self._seed, positions, update, self._noise_size)
            batch[f"{update}_label"] = uniform_labels(self._seed, positions, update, len(self.class_names))
            for key in (f"{update}_real_augment", f"{update}_fake_augment") if self._augmenting else ():
                batch[key] = augment_draws(self._seed, positions, key)
        return batch


class ReferenceImages:
    """The real images that scores compare with: distinct, never mirrored, and in a random order."""

    def __init__(self, squares: Squares, most: int, key: str) -> None:
        if len(squares) < 2:
            advice = "Add more, or set `scoring: false`." if key == "data.train" else "Add more."
            raise InputError(f"one image is too few to score against. {advice}", key=key)
        self._squares = squares
        self._key = key
        self.count = min(len(squares), most)
        self.side = squares.config.size

    @classmethod
    def open(cls, images: ImagesConfig, config: SquaresConfig, most: int, key: str) -> "ReferenceImages":
        with under_key(key):
            squares = open_squares(images, config, labelled=False)
        return cls(squares, most, key)

    def images(self, positions: range) -> torch.Tensor:
        with under_key(self._key):
            return self._squares.batch(_REFERENCE_SEED, positions)["image"]

    @cached_property
    def fingerprint(self) -> str:
        with under_key(self._key):
            return self._squares.fingerprint(_REFERENCE_SEED, self.count)


def open_squares(images: ImagesConfig, config: SquaresConfig, *, labelled: bool) -> Squares:
    opened = images.build(channels=config.channels, conditional=labelled)
    if isinstance(opened, LabelledImages):
        return StoredSquares(opened, config)
    squares = DatasetSquares(opened, config, labelled=labelled)
    squares.batch(_REFERENCE_SEED, range(1))  # so that a wrong item shows at once
    return squares
