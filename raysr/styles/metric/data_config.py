"""The `data` keys of the `metric` style, with the catalog of its kinds of set. Each kind opens itself."""

import inspect
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, SerializeAsAny, ValidationInfo, model_validator

from raysr.config.fields import Count, Location, Name, Section, expecting
from raysr.config.marks import Mark
from raysr.config.parts import Catalog, Part
from raysr.data.class_lists import CUB, is_list, published_as
from raysr.data.classes import WHOLE, dividing_splits, folders_of, open_classes, splits_of
from raysr.data.images.formats import Extensions
from raysr.data.sets import Kind, Kinds
from raysr.errors import InputError, under_key
from raysr.redaction import redact
from raysr.styles.metric.datasets import ClassSet, DatasetSet, FileSet, SourceSet
from raysr.styles.metric.validation_sets import ROLES, SearchedGallery, searching_itself
from raysr.styles.metric.views import Augmentation, InputFormat


def _read_range(value: Any) -> Any:
    written = re.fullmatch(r"\s*(\d+)\s*-\s*(\d+)\s*", value) if isinstance(value, str) else None
    ends = [int(end) for end in written.groups()] if written else value
    if not (isinstance(ends, list | tuple) and len(ends) == 2 and all(type(end) is int for end in ends)):
        raise InputError(f"expected a first and a last class, such as 101-200, not {value!r:.80}")
    if not 1 <= ends[0] <= ends[1]:
        raise InputError("classes are counted from 1, whatever they are called, and the first comes first")
    return ends


class ImagesKind(Kind):
    """The base of a section that names one collection of labelled images, and opens it."""

    def open_images(
        self, shape: InputFormat, labels_matter: bool = True, held_out: Sequence[str] = ()
    ) -> SourceSet:
        raise NotImplementedError

    def open(self, shape: InputFormat) -> ClassSet:
        """As a validation set."""
        return searching_itself(self.open_images(shape))

    @property
    def augmentation(self) -> Augmentation:
        return self if isinstance(self, Augmentation) else Augmentation()


class ClassFolders(ImagesKind):
    images: Location
    """A folder with a folder for each class, a CSV or text list of path and label, the unpacked archive of
    CUB-200 or Stanford Online Products, or `builtin:digits/train` or `builtin:digits/val`.
    For training, also a folder of shards."""
    split: Name | None = None
    """`train` or `test` of such an archive, a value of a list's column `split`, a sub-folder, or `all`."""
    classes: Annotated[tuple[int, int], BeforeValidator(_read_range, str | tuple[int, int])] | None = None
    """Only these, such as `101-200`, counted from 1 in the order of their names."""
    root: Location | None = None
    """Where a list's paths start. Default: the list's folder."""
    depth: Count | None = None
    """How far down a folder's classes lie: 2 for `ALPHABET/LETTER/1.png`. Default: 1, unless in doubt."""
    extensions: Extensions | None = None
    """Of a folder, read only the files of these formats, such as `[png, jpg]`. Default: every image."""
    skip_bad: bool = False
    """Leave out unreadable images with a warning, instead of refusing to start."""

    @property
    def folders(self) -> tuple[str, ...]:
        return tuple(folders_of(self.images, self.split))

    def open(self, shape: InputFormat) -> ClassSet:
        if self.split is not None or not {*ROLES} <= {*splits_of(self.images)}:
            return super().open(shape)
        if self.classes is not None:
            raise InputError("would be counted in `query` and `gallery` apart. Leave it out.", key="classes")
        return SearchedGallery(
            *(self.model_copy(update={"split": role}).open_images(shape) for role in ROLES)
        )

    def open_images(
        self, shape: InputFormat, labels_matter: bool = True, held_out: Sequence[str] = ()
    ) -> SourceSet:
        self._check_split(labels_matter)
        keys = {key: getattr(self, key) for key in ClassFolders.model_fields if key != "images"}
        found = open_classes(
            self.images, channels=shape.channels, labels_matter=labels_matter, held_out=held_out, **keys
        )
        advice = "Put each class's images in a sub-folder of its own."
        if self.classes or is_list(self.images):
            advice = "Choose more classes." if self.classes else "Check the list's labels."
        elif len(found.class_names) == 1 and all(name.count("/") > 1 for name in found.names):
            advice = f"Did you mean {redact(self.images)}/{found.class_names[0]}?"
        return FileSet(found, shape, self.augmentation, advice)

    def _check_split(self, labels_matter: bool) -> None:
        """Before any image is decoded: a location with splits is seldom meant as a whole."""
        if self.split is not None:
            return
        place, published = redact(self.images), published_as(self.images)
        if published == CUB and labels_matter and self.classes is None:
            raise InputError(
                f"{place} is {CUB} as it is published. Add `split: train` for the first half of its classes "
                f"or `split: test` for the second, or name {place}/images for them all."
            )
        if published not in (None, CUB) and labels_matter and self.depth is None:
            raise InputError(
                f"{place} is {published} as it is published, whose folders are kinds of product. For a class "
                "for each product, add `split: train` or `split: test`. For one for each kind, add "
                "`depth: 1`."
            )
        if is_list(self.images) and len(splits := dividing_splits(self.images)) > 1:
            raise InputError(
                f"{place} has the splits {', '.join(splits)}. Add one, as in `split: {splits[-1]}`, or "
                f"`split: {WHOLE}` for every image."
            )


class ClassDataset(ImagesKind, Part):
    """A map-style dataset of your own. Each item has an `image`, PIL or CHW, and an integer `label`."""

    model_config = Part.model_config
    # A new key here would change the fingerprint of every recorded set, unless `identity` leaves it out.
    catalog: ClassVar[Catalog] = Catalog("dataset", {})

    raw_targets: bool = False
    """Take its `labels` or `targets` as they are, even where its items have other labels."""

    def open_images(
        self, shape: InputFormat, labels_matter: bool = True, held_out: Sequence[str] = ()
    ) -> SourceSet:
        identity = self.model_dump_json(exclude={"raw_targets"})
        return DatasetSet(
            self.build(), shape, self.augmentation, identity=identity, raw_targets=self.raw_targets
        )


_SIDE_KINDS = Kinds[ClassFolders | ClassDataset]({"type": ClassDataset}, default=ClassFolders)


def _read_side(values: Any, info: ValidationInfo) -> Any:
    return _SIDE_KINDS.read(values if isinstance(values, dict | Section) else {"images": values}, info)


_Side = Annotated[
    SerializeAsAny[ClassFolders | ClassDataset],
    BeforeValidator(_read_side, ClassFolders | ClassDataset | str),
]


class QueriesAndGallery(Kind):
    """A validation set in two parts. Each is a path, or a section as for a whole set."""

    query: _Side
    """The images that search."""
    gallery: _Side
    """The images that they search among. A class is the same in both if its name is."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_images(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("images") is not None:
            raise InputError("a set has `images`, or else `query` and `gallery`", key="images")
        return values

    @property
    def folders(self) -> tuple[str, ...]:
        return self.query.folders + self.gallery.folders

    def open(self, shape: InputFormat) -> ClassSet:
        with under_key("query"):
            query = self.query.open_images(shape)
        with under_key("gallery"):
            gallery = self.gallery.open_images(shape)
        return SearchedGallery(query, gallery)


_Share = Annotated[Count | Literal["min", "mean", "max"], expecting("a number of images, min, mean or max")]


class Sampling(Section):
    per_class: Annotated[Count | Literal[False], expecting("a number of images, or false")] | None = None
    """Images of each class in a batch, or `false` for batches drawn without regard to class. Default: about 4
    where a loss compares images with each other, unless classes are so few that any batch has as many."""
    per_epoch: _Share | None = None
    """With `per_class`, images of each class in an epoch, or which class size. Default: `mean`."""

    @model_validator(mode="after")
    def _check_balanced(self) -> Self:
        if self.per_epoch is not None and not self.per_class:
            raise InputError("applies to class-balanced batches. Add `per_class: 4`.", key="per_epoch")
        return self


class SamplerConfig(Part):
    """A sampler of your own, which gives an epoch's indices or batches of them, as torch's do."""

    catalog: ClassVar[Catalog] = Catalog("sampler", {}, frozenset({"labels", "batch_size", "extras"}))


class TrainFolders(Augmentation, Sampling, ClassFolders):
    pass


class TrainDataset(ClassDataset, Sampling):
    """A dataset that augments by itself: it has an argument named as one of the augmentation's keys."""

    model_config = ConfigDict(extra="allow")

    forward_augmentation: bool = False
    """Hand the augmentation's keys to a dataset's `**kwargs`, so that it augments by itself."""


class AugmentedDataset(TrainDataset, Augmentation):
    """Any other dataset of your own."""

    model_config = ConfigDict(extra="allow")


def _augments_itself(values: dict[str, Any]) -> bool:
    if not values.get("type"):
        return False
    with under_key("type"):
        arguments = inspect.signature(ClassDataset.catalog.find(str(values["type"]))).parameters.values()
    named = [each.name for each in arguments if each.name in Augmentation.model_fields]
    if not any(each.kind is each.VAR_KEYWORD for each in arguments):
        return bool(named)
    if values.get("forward_augmentation"):
        return True
    unnamed = [key for key in Augmentation.model_fields if key not in named and values.get(key) is not None]
    if named and unnamed:
        raise InputError(
            f"the dataset takes `{named[0]}`, and so augments by itself, but this key would vanish in its "
            f"**kwargs. Rename its `{named[0]}`, or set `forward_augmentation: true` if it reads this key.",
            key=unnamed[0],
        )
    return bool(named)


TRAIN_KINDS = Kinds[TrainFolders | TrainDataset](
    {_augments_itself: TrainDataset, "type": AugmentedDataset}, default=TrainFolders
)
VAL_KINDS = Kinds[ClassFolders | QueriesAndGallery | ClassDataset](
    {"type": ClassDataset, "query": QueriesAndGallery, "gallery": QueriesAndGallery}, default=ClassFolders
)
if TYPE_CHECKING:
    TrainingSection = TrainFolders | TrainDataset
    ValidationSection = ClassFolders | QueriesAndGallery | ClassDataset
else:
    TrainingSection, ValidationSection = TRAIN_KINDS.annotation, VAL_KINDS.annotation


class MetricDataConfig(InputFormat):
    """Images with classes, or `type: module:Class` for a dataset of your own."""

    train: TrainingSection
    sampler: SamplerConfig | None = None
    """Decides which images make up the batches, in place of `train.per_class`."""
    val: Annotated[dict[Name, ValidationSection], Mark.SCORING] = Field(default_factory=dict)
    """Validation sets by name, of classes that are not trained on."""
    test: Annotated[dict[Name, ValidationSection], Mark.FREE, Mark.WHOLE_RUN] = Field(default_factory=dict)
    """Test sets by name. Each is scored once, on the weights that a trial gives, and decides nothing."""
    allow_overlap: bool = False
    """Train on validation images too. By default their folders are left out, and other overlap is refused."""

    @property
    def held_out(self) -> list[str]:
        """The folders that training leaves out."""
        return [] if self.allow_overlap else [folder for each in self.val.values() for folder in each.folders]

    @model_validator(mode="after")
    def _check_sampler(self) -> Self:
        if self.sampler is not None and self.train.per_class:
            raise InputError("`data.train.per_class` makes the batches too. Set one to null.", key="sampler")
        return self
