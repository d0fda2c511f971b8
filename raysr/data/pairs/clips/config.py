"""The keys that name a set of clips."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from raysr.config.fields import Count, Location, Natural, NonNegative, Section
from raysr.data.images.formats import Extensions
from raysr.data.pairs.config import CropsConfig, Locations, each_location
from raysr.data.pairs.degraded import DegradationKey
from raysr.data.ranges import Chance
from raysr.errors import InputError


def _read_clip_name(value: Any) -> Any:
    if not isinstance(value, str):  # YAML has dropped the zeros of `000`
        raise InputError(f"put a clip's name in quotes, such as '000', not {value!r:.40}")
    return value


_ClipNames = tuple[Annotated[str, BeforeValidator(_read_clip_name)], ...]
_Intervals = Annotated[tuple[Count, ...], Field(min_length=1)]


class FootageConfig(Section):
    hr: Locations | None = None
    """High-resolution clips: a video, a folder of videos or of frames, or a list of those. For training,
    also a folder of shards."""
    lr: Locations | None = None
    """Their low-resolution partners, under the same names. Without it, MATLAB-style bicubic makes them."""
    degradation: DegradationKey = None
    """Makes the LR frames, in place of `lr` or bicubic. Only its noise differs between a clip's frames."""
    list: Location | None = None
    """A file that names one clip a line, as those of Vimeo-90K and BasicSR do. Only these are used."""
    exclude: _ClipNames = ()
    """Clips to leave out, by their paths below `hr`, such as `['000', '011']`."""
    shrink: Count = 1
    """Shrink the frames of `hr` by this factor first, which hides the flaws of compressed video."""
    photos: Locations | None = None
    """Still images, in the same forms as for pairs. Each clip is a crop that moves over one."""
    motion: NonNegative = 6.0
    """The most that such a crop moves from frame to frame, in HR pixels."""
    extensions: Extensions | None = None
    """Read only the frames and photographs of these formats, such as `[png]`. Default: every image."""
    skip_bad: bool = False
    """Leave out unreadable, too small and unpaired clips with a warning, instead of refusing to start."""

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        if self.lr is not None and self.photos is not None:
            raise InputError("have no LR partners. Leave out `lr`, or this.", key="photos")
        if self.lr is not None and self.shrink > 1:
            raise InputError("would shrink `hr` away from its `lr`. Leave out one.", key="shrink")
        if self.hr and self.lr and len(each_location(self.hr)) != len(each_location(self.lr)):
            raise InputError("needs one entry for each of `hr`, in the same order", key="lr")
        if self.photos is None and self.motion != FootageConfig.model_fields["motion"].default:
            raise InputError(
                "moves the crops of `photos`, which is not set. Set that, or remove this.", "motion"
            )
        if self.hr is None and self.lr is None:
            for key, is_set in {
                "list": self.list,
                "exclude": self.exclude,
                "shrink": self.shrink > 1,
            }.items():
                if is_set:
                    raise InputError("is for the clips of `hr`, which is not set. Remove it.", key=key)
        return self


class WindowsConfig(CropsConfig, FootageConfig):
    frames: Count
    """How many frames of a clip a sample has."""
    intervals: _Intervals = (1,)
    """A sample takes every n-th frame, with n drawn from those of these that fit its clip."""
    reverse: bool = False
    """Play half of the samples backwards."""
    mirror: bool = False
    """Follow each sample's frames with the same ones backwards, which doubles them."""
    photo_share: Chance = 0.5
    """The share of the samples that come from `photos`, if `hr` is set too."""

    @property
    def length(self) -> int:
        """The frames that the network gets."""
        return self.frames * (1 + self.mirror)

    @model_validator(mode="after")
    def _check_has_source(self) -> Self:
        if self.hr is None and (self.photos is None or self.lr is not None):
            raise InputError("needs clips as `hr`, or still images as `photos`")
        if (
            not (self.hr and self.photos)
            and self.photo_share != type(self).model_fields["photo_share"].default
        ):
            raise InputError("is for a set that has both `hr` and `photos`. Remove it.", key="photo_share")
        return self


def _refuse_false(value: Any) -> Any:
    if value is False:
        raise InputError(
            "can only be true. Leave it out for a set of single images, which only a run without "
            "`data.train.frames` can have."
        )
    return value


class ScoredClipsConfig(FootageConfig):
    clips: Annotated[Literal[True], BeforeValidator(_refuse_false)] = True
    """Marks the set as one of clips. With `data.train.frames`, every set is."""
    padding: Literal["reflection_circle", "reflection", "replicate", "circle"] = "reflection_circle"
    """What a sliding window has beyond a clip's ends. For frame 0 that is 4 3 0 1 2, 2 1 0 1 2, 0 0 0 1 2
    and 3 4 0 1 2."""
    frames: Count | None = None
    """How many frames the clip of each of the `photos` has. By default 7."""
    skip_ends: Natural = 0
    """How many frames at each end of a clip are not scored."""
    middle_only: bool = False
    """Score only each clip's middle frame, as on Vimeo-90K."""
    mirror: bool = False
    """Give a recurrent network each clip followed by the same backwards, as BasicVSR is on Vimeo-90K."""

    @model_validator(mode="after")
    def _check_has_source(self) -> Self:
        if not (self.hr or self.lr or self.photos):
            raise InputError("needs clips as `hr` or `lr`, or still images as `photos`")
        if self.hr and self.photos:
            raise InputError("would be averaged with the clips of `hr`. Make it a set of its own.", "photos")
        if self.frames is not None and self.photos is None:
            raise InputError("is for `photos`. A clip is scored whole, so leave this out.", key="frames")
        return self
