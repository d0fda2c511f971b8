"""Opens videos and folders of frames as clips, each with its LR partner if it has one."""

import logging
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from raysr.data.images.formats import readable_extensions
from raysr.data.images.left_out import describe_left_out, note_left_out
from raysr.data.images.listing import ImageFile, ImageFolder, Listing, stamp_of, subfolders, walk_folder
from raysr.data.images.lmdb_folder import is_database
from raysr.data.images.pair_names import ENDING, fits_scale
from raysr.data.images.problems import Problem, report_problems
from raysr.data.images.resize import shrink_pixels
from raysr.data.imageset import ImageSet
from raysr.data.pairs.clips.config import FootageConfig
from raysr.data.pairs.clips.names import folders_of, group_frames, read_clip_list, unbroken_runs
from raysr.data.pairs.clips.videos import Video, are_unrelated
from raysr.data.pairs.config import each_location
from raysr.data.sets import fingerprint
from raysr.data.video.formats import CLIP_EXTENSIONS
from raysr.errors import InputError, some_of
from raysr.storage.mirror import local_copy

log = logging.getLogger(__name__)

MISSING = -1
_STILLS_ADVICE = "The frames of a clip have one size. For moving crops of photographs, name them as `photos`."


class Frames(NamedTuple):
    """One side of a clip: rows of a video, or of a folder's images."""

    source: Video | ImageSet
    rows: Sequence[int]
    """`MISSING` for a frame that only the LR side has."""
    size: tuple[int, int]
    digests: Sequence[str]
    """Of all the source's rows, as their files have them."""

    @property
    def digest(self) -> str:
        return fingerprint(repr(([row != MISSING and self.digests[row] for row in self.rows], self.size)))

    def pixels(self, frame: int) -> np.ndarray:
        return self.source[self.rows[frame]]

    def copy(self, frame: int) -> np.ndarray:
        pixels = self.pixels(frame).copy(order="K")
        self.release([frame])
        return pixels

    def release(self, frames: Sequence[int]) -> None:
        """Takes frames that have been read out of this process's memory. A video does that by itself."""
        if isinstance(self.source, ImageSet):
            for frame in frames:
                self.source.release(self.rows[frame])


class Clip(NamedTuple):
    """Frames without a cut or a gap between them."""

    name: str
    hr: Frames
    lr: Frames | None = None

    @property
    def length(self) -> int:
        return len(self.hr.rows)

    @property
    def digest(self) -> str:
        return self.hr.digest + (self.lr.digest if self.lr else "")

    @property
    def with_hr(self) -> list[int]:
        return [frame for frame, row in enumerate(self.hr.rows) if row != MISSING]


@dataclass
class _Take:
    """A video, or the frames of one name: one clip, unless it has cuts or gaps."""

    path: Path
    source: Video | ImageSet
    rows: Mapping[int, int]
    """By the frame's number."""
    size: tuple[int, int]
    digests: Sequence[str]
    """By row."""

    def parts(self) -> Sequence[Sequence[int]]:
        return self.source.shots if isinstance(self.source, Video) else unbroken_runs(list(self.rows))

    def frames(self, numbers: Sequence[int]) -> Frames:
        rows = [self.rows.get(number, MISSING) for number in numbers]
        size = self.source.size_of(numbers[0]) if isinstance(self.source, Video) else self.size
        return Frames(self.source, rows, size, self.digests)


class Footage:
    """The clips under a section's `hr`. Each is at least `min_size` a side, and `advice` says why."""

    def __init__(
        self,
        config: FootageConfig,
        *,
        scale: int,
        channels: int,
        min_size: int,
        advice: str,
        held_out: Sequence[str] = (),
    ) -> None:
        self._config, self._scale, self._channels, self._held_out = config, scale, channels, held_out
        self._listed = read_clip_list(Path(local_copy(config.list))) if config.list else None
        self._excluded = {posixpath.normpath(name) for name in config.exclude}
        self._met: set[str] = set()
        self._problems: dict[Path, Problem | str] = {}
        self._files: list[Video | ImageSet] = []
        self.clips: list[Clip] = []
        hr, lr = each_location(config.hr), each_location(config.lr)
        for number, location in enumerate(hr):
            takes = self._open_side(location, lr, config.shrink)
            partners = self._open_side(lr[number], hr, 1) if lr else None
            prefix = f"{number + 1}/" if len(hr) > 1 else ""
            for name, take, partner in self._paired(takes, partners):
                for clip in _clips(prefix + name, take, partner):
                    if problem := self._size_problem(clip, min_size, advice):
                        self._problems[take.path] = problem
                    else:
                        self.clips.append(clip)
        self._check_names()
        report_problems(self._problems, usable=len(self.clips), skip_bad=config.skip_bad)
        if not self.clips:
            raise InputError("no clip is left, since all are excluded or for validation")

    def _open_side(self, location: str, others: Sequence[str], shrink: int) -> dict[str, _Take]:
        folder, files = _list(location)
        skipped = tuple(subfolders(location, [*others, *self._held_out]))
        if held_out := subfolders(location, self._held_out):
            log.info(
                f"Not training on {some_of(sorted(set(held_out)))} of {folder}, which is for validation."
            )
        files = {name: stamp for name, stamp in files.items() if not f"{name}/".startswith(skipped)}
        only = self._config.extensions
        endings = tuple(each for each in readable_extensions() if not only or each[1:] in only)
        videos = {name for name in files if name.lower().endswith(CLIP_EXTENSIONS)}
        images = {name for name in files.keys() - videos if name.lower().endswith(endings)}
        unread = sorted(files.keys() - videos - images)
        if not (videos or images):
            held = f"It holds only:\n{describe_left_out(unread)}" if unread else "Check the path."
            raise InputError(f"there are no videos and no frames in {folder} or below it. {held}")
        note_left_out(folder, unread)
        groups = {clip: names for clip, names in group_frames(images).items() if self._is_wanted(clip)}
        choice = repr((skipped, self._config.list, sorted(self._excluded), only))
        listed = [
            ImageFile(folder, name, files[name]) for names in groups.values() for name in names.values()
        ]
        listing = Listing(f"{folder.resolve()}, clips {fingerprint(choice)[:6]}", listed)
        takes = dict(self._open_frames(listing, groups, shrink)) if listed else {}
        for name in sorted(videos):
            clip = posixpath.splitext(name)[0]
            if self._is_wanted(clip, name):
                try:
                    video = Video(folder / name, files[name], channels=self._channels, shrink=shrink)
                except InputError as error:
                    self._problems[folder / name] = error.message
                    continue
                self._files.append(video)
                rows = {number: number for number in range(len(video))}
                takes[name if clip in takes else clip] = _Take(
                    video.path, video, rows, video.size_of(0), video.digests
                )
        return takes

    def _is_wanted(self, clip: str, file: str = "") -> bool:
        """A video can be named with its extension too."""
        known_as = {*folders_of(clip), file}
        listed, excluded = known_as & (self._listed or set()), known_as & self._excluded
        self._met |= listed | excluded
        return (self._listed is None or bool(listed)) and not excluded

    def _open_frames(
        self, listing: Listing, groups: dict[str, dict[int, str]], shrink: int
    ) -> Iterator[tuple[str, _Take]]:
        stored = ImageSet([listing], channels=self._channels)
        self._files.append(stored)
        self._problems |= stored.problems(1, "")
        images = stored if shrink == 1 else stored.shrunk(shrink)
        sizes, folder, first = (stored.sizes // shrink).tolist(), listing.files[0].folder, 0
        digests = stored.digests
        for clip, names in groups.items():
            rows = {number: row for row, number in enumerate(names, first) if min(sizes[row])}
            first += len(names)
            if not rows:
                continue
            size = sizes[min(rows.values())]
            if odd := next((row for row in rows.values() if sizes[row] != size), None):
                reason = f"is {sizes[odd][1]}x{sizes[odd][0]}, and the frames before it {size[1]}x{size[0]}"
                self._problems[listing.files[odd].path] = Problem(reason, _STILLS_ADVICE)
            else:
                yield clip or "frames", _Take(folder / names[min(rows)], images, rows, tuple(size), digests)

    def _paired(
        self, takes: dict[str, _Take], partners: dict[str, _Take] | None
    ) -> Iterator[tuple[str, _Take, _Take | None]]:
        if partners is None:
            self._refuse_both_sides(takes)
            yield from ((name, take, None) for name, take in takes.items())
            return
        if len(takes) == len(partners) == 1:
            partners = dict(zip(takes, partners.values(), strict=True))
        partners = {ENDING.sub("", name): take for name, take in partners.items()} | partners
        for name, take in takes.items():
            partner = partners.get(name) or partners.get(ENDING.sub("", name))
            if problem := self._pair_problem(name, take, partner):
                self._problems[take.path] = problem
            else:
                yield name, take, partner

    def _pair_problem(self, name: str, take: _Take, partner: _Take | None) -> Problem | str | None:
        if partner is None:
            advice = "Give each clip the same path under `hr` and under `lr`."
            return Problem(f"is of the clip '{name}', which `lr` lacks", advice)
        if isinstance(take.source, Video) != isinstance(partner.source, Video):
            return "must be a video on both sides, or frames on both"
        is_video = isinstance(take.source, Video)
        if take.rows.keys() - partner.rows.keys() or (is_video and len(take.rows) != len(partner.rows)):
            numbers = [f"{len(each.rows):,} from {min(each.rows)}" for each in (take, partner)]
            reason = f"has other frames than its LR partner: {' and '.join(numbers)}"
            return Problem(reason, "Each HR frame needs the LR frame of its number.")
        return None

    def _size_problem(self, clip: Clip, min_size: int, advice: str) -> Problem | None:
        height, width = clip.hr.size
        if clip.lr and not fits_scale(clip.hr.size, clip.lr.size, self._scale):
            reason = f"is {width}x{height}, and its LR partner {clip.lr.size[1]}x{clip.lr.size[0]}"
            return Problem(reason, f"Check that the LR frames were made for the scale {self._scale}.")
        if (self._scale * min(clip.lr.size) if clip.lr else min(height, width)) < min_size:
            shrunk = " after `shrink`" if self._config.shrink > 1 else ""
            return Problem(
                f"is {width}x{height}{shrunk}, smaller than the {min_size}x{min_size} needed", advice
            )
        return None

    def _refuse_both_sides(self, takes: dict[str, _Take]) -> None:
        """As in Vid4's `GT/city` and `BIx4/city`, where the LR clips would count as ground truth."""
        seen: dict[tuple[str, int], _Take] = {}
        for name, take in takes.items():
            other = seen.setdefault((name.rpartition("/")[2], len(take.rows)), take)
            small, large = sorted((take, other), key=lambda each: each.size)
            if (
                self._scale > 1
                and fits_scale(large.size, small.size, self._scale)
                and _look_alike(small, large)
            ):
                raise InputError(
                    f"{small.path} is of the LR partner of {large.path}'s clip. Name the folder of each side "
                    "as `hr` and `lr`."
                )

    def _check_names(self) -> None:
        """A clip that is both listed and excluded may be absent, as when REDS4 has been moved out of REDS."""
        listed = self._listed or set()
        if unknown := sorted(self._excluded - self._met - listed):
            raise InputError(
                f"no clip is called {some_of(unknown)}. Give its path below `hr`, in quotes, such as '000'. "
                "If there is nothing to leave out, set this to [].",
                key="exclude",
            )
        for name in listed - self._met - self._excluded:
            advice = f"A line of {self._config.list} is the path of a clip's folder or video below `hr`."
            self._problems[Path(name)] = Problem("is in the list, but there is no such clip", advice)

    @property
    def by_digest(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for files in self._files:
            if isinstance(files, Video):
                found |= {each: f"{files.path}#{frame}" for frame, each in enumerate(files.digests)}
            else:
                found |= files.by_digest
        return found

    @property
    def named_digests(self) -> list[tuple[str, str]]:
        """One for each clip, so that a run's record does not grow with the frames."""
        return [(clip.name, clip.digest) for clip in self.clips]


def _look_alike(lr: _Take, hr: _Take) -> bool:
    small, large = (take.source[min(take.rows.values())] for take in (lr, hr))
    return not are_unrelated(
        small, shrink_pixels(large, len(large) // len(small))[: len(small), : small.shape[1]]
    )


def _list(location: str) -> tuple[Path, dict[str, str]]:
    """A folder, and the stamp of each file in it. Of a single video, that is the folder which holds it."""
    if location.lower().startswith("builtin:"):
        raise InputError(f"{location} has no clips. Name it as `photos`, for moving crops.")
    if location.lower().partition("?")[0].endswith(CLIP_EXTENSIONS):
        file = Path(local_copy(location)).absolute()
        if not file.is_file():
            raise InputError(f"the video {file} does not exist. Check the path.")
        return file.parent, {file.name: stamp_of(file.stat())}
    folder = ImageFolder(location)
    if is_database(folder.path):
        return folder.path, {file.name: file.stamp for file in folder.files}
    return folder.path, dict(walk_folder(folder.path))


def _clips(name: str, take: _Take, partner: _Take | None) -> Iterator[Clip]:
    """Each part after the first has the number of its first frame in its name."""
    # HR's cuts are the clearer ones, and only LR's numbers are sure to be complete.
    parts = (partner if partner and isinstance(take.source, ImageSet) else take).parts()
    for place, numbers in enumerate(parts):
        if take.rows.keys() & numbers:
            shown = f"{name}@{numbers[0]}" if place else name
            yield Clip(shown, take.frames(numbers), partner.frames(numbers) if partner else None)
