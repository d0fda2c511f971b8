"""The `data` keys of the `metric` style."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, SerializeAsAny, field_validator, model_validator

from raysr.config.fields import Count, Location, Name, Section
from raysr.config.parts import Catalog, Part
from raysr.errors import InputError
from raysr.styles.common import folders_or_dataset
from raysr.styles.metric.views import Augmentation


class ClassFolders(Section):
    images: Location
    """A folder with a folder for each class, or `builtin:digits/train` or `builtin:digits/val`."""
    skip_bad: bool = False
    """Leave out unreadable images with a warning, instead of refusing to start."""


class ClassDataset(Part):
    """A map-style dataset of your own. Each item has a CHW `image` in [0, 1] and an integer `label`."""

    catalog: ClassVar[Catalog] = Catalog("dataset", {})


class Sampling(Section):
    per_class: Count | None = None
    """Images of each class in a batch. Default: batches are drawn without regard to class."""
    per_epoch: Count | Literal["min", "mean", "max"] | None = None
    """With `per_class`, images of each class in an epoch, or which class size. Default: `mean`."""

    @field_validator("per_epoch", mode="before")
    @classmethod
    def _check_share(cls, value: Any) -> Any:
        if value not in ("min", "mean", "max") and not (type(value) is int and value > 0):
            raise InputError(f"expected a number of images, or min, mean or max, not {value!r}")
        return value

    @model_validator(mode="after")
    def _check_balanced(self) -> Self:
        if self.per_epoch is not None and self.per_class is None:
            raise InputError("applies to class-balanced batches. Add `per_class: 4`.", key="per_epoch")
        return self


class TrainFolders(Augmentation, Sampling, ClassFolders):
    pass


class TrainDataset(ClassDataset, Sampling):
    model_config = ConfigDict(extra="allow")


class InputFormat(Section):
    size: Count
    """The side of the square images that the trunk sees."""
    resize: Count | None = None
    """The length that an image's shorter side is brought to before its middle is cut. Default: `size`."""
    channels: Literal[1, 3] = 3
    """1 trains on grey images."""

    @model_validator(mode="after")
    def _check_resize(self) -> Self:
        if self.resize is not None and self.resize < self.size:
            raise InputError(f"must be at least `size`, {self.size}, which is cut from it", key="resize")
        return self

    def as_values(self) -> dict[str, int]:
        return {"size": self.size, "resize": self.resize or self.size, "channels": self.channels}


class MetricDataConfig(InputFormat):
    """Folders of classes, or `type: module:Class` for a dataset of your own."""

    train: Annotated[
        SerializeAsAny[TrainFolders | TrainDataset], folders_or_dataset(TrainFolders, TrainDataset)
    ]
    val: dict[
        Name,
        Annotated[
            SerializeAsAny[ClassFolders | ClassDataset], folders_or_dataset(ClassFolders, ClassDataset)
        ],
    ] = Field(default_factory=dict)
    """Validation sets by name, of classes that are not trained on."""
