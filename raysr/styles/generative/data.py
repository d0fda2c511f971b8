"""The real images: training batches with everything random that they need, and sets to score against."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import torch

from raysr.data.classes import (
    WHOLE,
    LabelledImages,
    folders_of,
    held_out_split,
    training_split,
    validation_split,
)
from raysr.data.overlap import refuse_overlap
from raysr.data.shards.opening import open_whole_images
from raysr.data.source import Batch, uniform_draws
from raysr.errors import InputError, under_key
from raysr.redaction import redact
from raysr.styles.generative.augment import augment_draws
from raysr.styles.generative.config import GenerativeConfig, GenerativeDataConfig, ImagesConfig, SquaresConfig
from raysr.styles.generative.generation import normal_noise, uniform_labels
from raysr.styles.generative.squares import DatasetSquares, StoredSquares, StreamedSquares

log = logging.getLogger(__name__)

_REFERENCE_SEED = 0  # not the run's, so that all runs are scored against the same real images

Squares = StoredSquares | StreamedSquares | DatasetSquares


class TrainingImages:
    """A `BatchSource` of `image` and `label`, a `mix` for penalties, and each update's other draws."""

    def __init__(self, config: GenerativeConfig) -> None:
        self._seed = config.seed
        self._flip = config.data.train.flip
        self._noise_size = config.noise_size
        self._augmenting = config.augmentation is not None
        held_out = _held_out_folders(config.data)
        with under_key("data.train"):
            images = _choosing_split(config.data.train, training_split, "Training on")
            streamed = _streamed(images, config.data, config.conditional, config.train.batch_size)
            self.squares = streamed or open_squares(
                images, config.data, labelled=config.conditional, held_out=held_out
            )
        self.class_names = self.squares.class_names if config.conditional else []
        if config.conditional and len(self.class_names) < 2:
            raise InputError(
                "the training images are all of one class. Put each class in a sub-folder of its own, "
                "or leave this out.",
                key="conditional",
            )
        self.reference = (
            self._own_reference(config) if config.scoring.enabled and not config.data.val else None
        )

    def _own_reference(self, config: GenerativeConfig) -> "ReferenceImages":
        """What a run without `data.val` is scored against."""
        most, held_out = config.scoring.samples, held_out_part(config.data.train)
        if held_out is None:
            return ReferenceImages(self.squares, most, "data.train")
        reference = ReferenceImages.open(held_out, config.data, most, "data.train")
        try:
            if not config.data.allow_overlap:
                refuse_overlap(self.squares.by_digest, reference.squares.by_digest)
        except InputError as error:
            raise InputError(f"its held-out split {error.message}", key="data.train") from None
        return reference

    def are(self, reference: "ReferenceImages") -> bool:
        """Whether these are the very images that are trained on."""
        if reference.squares is self.squares:
            return True
        digests = reference.squares.by_digest.keys()
        return bool(digests) and digests == self.squares.by_digest.keys()

    @property
    def by_digest(self) -> Mapping[str, str]:
        return self.squares.by_digest

    @property
    def digests(self) -> list[str]:
        return self.squares.digests

    @property
    def named_digests(self) -> list[tuple[str, str]]:
        """With those of a held-out split, which has no key of its own."""
        held_out = self.reference.named_digests if self.reference and not self.are(self.reference) else []
        return self.squares.named_digests + held_out

    def __len__(self) -> int:
        return len(self.squares)

    def sample_names(self, positions: Sequence[int]) -> list[str]:
        return self.squares.sample_names(self._seed, positions)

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
            if self._augmenting:
                for key in (f"{update}_real_augment", f"{update}_fake_augment"):
                    batch[key] = augment_draws(self._seed, positions, key)
        return batch


class ReferenceImages:
    """The real images that scores compare with: distinct, never mirrored, and in a random order."""

    def __init__(self, squares: Squares, most: int, key: str) -> None:
        if len(squares) < 2:
            advice = "Add more, or set `scoring: false`." if key == "data.train" else "Add more."
            raise InputError(f"one image is too few to score against. {advice}", key=key)
        self.squares = squares
        # So that runs with other batch sizes are scored against the same images of shards.
        self._drawn = squares.unbatched() if isinstance(squares, StreamedSquares) else squares
        self._key = key
        self.count = min(len(squares), most)
        self.side = squares.config.size

    @classmethod
    def open(cls, images: ImagesConfig, config: SquaresConfig, most: int, key: str) -> "ReferenceImages":
        with under_key(key):
            images = _choosing_split(images, partial(_scored_split, key), "Scoring against")
            if images.is_folder:  # scores take no classes
                images = images.model_copy(update={"depth": None})
            streamed = _streamed(images, config) if key == "data.train" else None
            squares = streamed or open_squares(images, config, labelled=False)
        return cls(squares, most, key)

    @property
    def named_digests(self) -> list[tuple[str, str]]:
        return self.squares.named_digests

    @property
    def by_digest(self) -> Mapping[str, str]:
        return self.squares.by_digest

    def images(self, positions: range) -> torch.Tensor:
        with under_key(self._key):
            return self._drawn.batch(_REFERENCE_SEED, positions)["image"]

    @cached_property
    def fingerprint(self) -> str:
        with under_key(self._key):
            return self.squares.fingerprint(_REFERENCE_SEED, self.count)


def held_out_part(train: ImagesConfig) -> ImagesConfig | None:
    """The validation split of the training images' folder or list, unless that is trained on."""
    trained = train.typed_arguments().get("split")
    if not train.is_folder or trained == WHOLE:
        return None
    split = validation_split(train.typed_arguments()["images"])
    if split is None or split == (trained or "").lower():
        return None
    return _with_split(train, split, "Scoring against")


def _scored_split(key: str, location: str) -> str | None:
    """What the set under this key is, where it names no split."""
    if key == "data.train":
        return training_split(location)
    split = held_out_split(location, for_test=key.startswith("data.test."))
    if key.startswith("data.val.") and split != validation_split(location):
        raise InputError(
            f"{redact(location)} has no validation split, and its split '{split}' would choose the weights. "
            f"To report that split, put the set under `data.test`. To choose on it, add `split: {split}`."
        )
    return split


def _choosing_split(images: ImagesConfig, choose: Callable[[str], str | None], purpose: str) -> ImagesConfig:
    undecided = images.is_folder and images.typed_arguments().get("split") is None
    split = choose(images.typed_arguments()["images"]) if undecided else None
    return _with_split(images, split, purpose) if split else images


def _with_split(images: ImagesConfig, split: str, purpose: str) -> ImagesConfig:
    log.info(f"{purpose} the split '{split}' of {redact(images.typed_arguments()['images'])}.")
    return images.model_copy(update={"split": split})


def _held_out_folders(data: GenerativeDataConfig) -> list[str]:
    sets = (
        [] if data.allow_overlap else [each.typed_arguments() for each in data.val.values() if each.is_folder]
    )
    return [folder for each in sets for folder in folders_of(each["images"], each.get("split"))]


def _streamed(
    images: ImagesConfig, config: SquaresConfig, labelled: bool = False, batch_size: int = 1
) -> StreamedSquares | None:
    """None unless the images are shards."""
    if not images.is_folder:
        return None
    given = images.typed_arguments()
    keys = {key: given.get(key) for key in ("root", "depth", "extensions")}
    found = open_whole_images(
        given["images"], given.get("split"), channels=config.channels, batch_size=batch_size, **keys
    )
    return None if found is None else StreamedSquares(found, config, labelled=labelled)


def open_squares(
    images: ImagesConfig, config: SquaresConfig, *, labelled: bool, held_out: Sequence[str] = ()
) -> Squares:
    of_folder = {"held_out": held_out} if images.is_folder else {}
    opened = images.build(channels=config.channels, conditional=labelled, **of_folder)
    if isinstance(opened, LabelledImages):
        return StoredSquares(opened, config)
    squares = DatasetSquares(opened, config, labelled=labelled)
    squares.batch(_REFERENCE_SEED, range(1))  # so that a wrong item shows at once
    return squares
