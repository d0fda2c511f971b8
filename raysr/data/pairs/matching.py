"""Lists the files of a set and finds each HR file's LR partner by name. Nothing is decoded here."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from raysr.data.images.listing import ImageFile, ImageFolder, Listing, subfolders
from raysr.data.images.lmdb_folder import is_database
from raysr.data.images.meta_info import Line, read_meta_info
from raysr.data.images.pair_names import usual_endings
from raysr.data.images.problems import LR_NAMES_ADVICE, Problem
from raysr.data.pairs.config import PairsConfig, each_location
from raysr.data.pairs.lr_under_hr import in_lr_folder
from raysr.errors import InputError, under_key
from raysr.redaction import redact
from raysr.storage.mirror import Wanted, local_copy
from raysr.system.long_tasks import with_progress

logger = logging.getLogger(__name__)

_NO_PARTNER = (
    f"Both folders need the same subfolders. If the LR files are named otherwise, {LR_NAMES_ADVICE}."
)
_NO_HR = "Each LR file needs an HR file whose name it is made from."
_ONE_PARTNER = "Keep one LR file for each HR file."


class Matches(NamedTuple):
    """The files of a set. `hr` and `lr` are all that have to be decoded."""

    hr: list[Listing]
    lr: list[Listing]
    images: list[ImageFile]
    """The HR files, in the set's order. With LR folders, only those that have a partner."""
    partners: list[ImageFile]
    problems: dict[Path, Problem | str]


class _HrFile(NamedTuple):
    position: int
    """The index of its folder in `hr`."""
    file: ImageFile
    line: Line | None


def match_files(config: PairsConfig, scale: int, held_out: Sequence[str] = ()) -> Matches:
    """The folders of `held_out` are left out, unless a list says which files to use."""
    lr_names, list_file = config.lr_names, config.list
    with under_key("list"):
        lines = read_meta_info(Path(local_copy(list_file))) if list_file is not None else []
    named = _named_by(lines, _templates(scale, lr_names)) if lines else (None, None)
    large, small = (
        [ImageFolder(each, extensions=config.extensions, only=only) for each in each_location(side)]
        for side, only in zip((config.hr, config.lr), named, strict=True)
    )
    problems: dict[Path, Problem | str] = {}
    nested = False
    if list_file is None:
        for hr in large:
            inner = subfolders(hr.location, each_location(config.lr))
            hr.leave_out(inner)
            nested |= bool(inner)
        for lr in small:
            lr.leave_out(subfolders(lr.location, each_location(config.hr)))
        for group in _groups(large, small):
            # Partners lie in subfolders of the same name, and are left out together.
            prefixes = [prefix for folder in group for prefix in subfolders(folder.location, held_out)]
            for folder in group:
                folder.hold_out(prefixes)
        wanted = [_HrFile(index, file, None) for index, folder in enumerate(large) for file in folder.files]
    else:
        with under_key("list"):
            wanted, problems = _listed(
                large, lines, redact(list_file), paired=bool(small), templated=lr_names is not None
            )

    images, partners = [each.file for each in wanted], []
    if small:
        # As many LR folders as HR folders pair off in order, so names may repeat from folder to folder.
        in_order = len(small) == len(large)
        groups = [[folder] for folder in small] if in_order else [small]
        finders = [_PartnerFinder(group, scale, lr_names) for group in groups]
        images = []
        for each in with_progress(wanted, "Finding LR partners", len(wanted)):
            found = finders[each.position if in_order else 0].find(each.file, each.line)
            if isinstance(found, ImageFile):
                images.append(each.file)
                partners.append(found)
            elif not (nested and in_lr_folder(each.file)):  # as LR_bicubic/X2 lies beside LR_bicubic/X4
                problems[each.file.path] = found
        if list_file is None:
            claimed = set().union(*(finder.claimed for finder in finders))
            orphans = (file for folder in small for file in folder.files if file not in claimed)
            problems |= {file.path: Problem("has no HR partner", _NO_HR) for file in orphans}

    if list_file is None:
        listings = [[folder.listing for folder in side] for side in (large, small)]
    else:
        listings = [
            _listings(large, (each.file for each in wanted), f"HR of {redact(list_file)}"),
            _listings(small, partners, f"LR of {redact(list_file)}"),
        ]
    return Matches(listings[0], listings[1], images, partners, problems)


def _named_by(lines: list[Line], templates: list[str]) -> tuple[Wanted, Wanted]:
    """Tests for the HR files that a list names, and for those that can be their partners."""
    images, partners = {line.image for line in lines}, {line.partner for line in lines}

    @cache  # only a remote folder asks
    def stems() -> set[str]:
        alone = (line.image.rpartition(".")[0] for line in lines if line.partner is None)
        return {each for stem in alone for each in _partner_stems(stem, templates, listed=True)}

    def is_partner(name: str) -> bool:
        return name in partners or _comparable(name.rpartition(".")[0]) in stems()

    return images.__contains__, is_partner


def _templates(scale: int, given: str | None) -> list[str]:
    return [given] if given else ["{}" + ending for ending in usual_endings(scale)]


def _partner_stems(stem: str, templates: list[str], *, listed: bool) -> Iterator[str]:
    """What the LR partner of an HR file can be called, the likeliest first."""
    parent, slash, base = stem.rpartition("/")
    # With a list, BasicSR looks for the partner of `sub/0001.png` at the top of the LR folder.
    prefixes = [parent + slash, ""] if listed else [parent + slash]
    return (_comparable(prefix + each.format(base)) for prefix in prefixes for each in templates)


def _groups(large: list[ImageFolder], small: list[ImageFolder]) -> list[list[ImageFolder]]:
    """The folders whose files can be partners."""
    if not small:
        return [[folder] for folder in large]
    if len(small) == len(large):
        return [[hr, lr] for hr, lr in zip(large, small, strict=True)]
    return [[*large, *small]]


def _listed(
    folders: list[ImageFolder], lines: list[Line], shown: str, *, paired: bool, templated: bool
) -> tuple[list[_HrFile], dict[Path, Problem | str]]:
    """Each line's image, from every folder that has it."""
    pairs = [line for line in lines if line.partner is not None]
    if pairs and not paired:
        raise InputError(
            f"{shown}:{pairs[0].number} names an LR image too, but `lr` is not set. Set it to the folder "
            "that the LR paths start from, which may be the same as `hr`."
        )
    if templated and len(pairs) == len(lines):
        logger.warning(f"Every line of {shown} names its LR image, so `lr_names` is not used.")
    wanted: list[_HrFile] = []
    problems: dict[Path, Problem | str] = {}
    for line in with_progress(lines, f"Finding the images of {shown}", len(lines)):
        found: dict[Path, _HrFile] = {}  # an absolute name is found from every folder
        for position, folder in enumerate(folders):
            if file := folder.find(line.image):
                found.setdefault(file.path, _HrFile(position, file, line))
        wanted += found.values()
        if not found:
            where = "does not exist" if len(folders) == 1 else "is in none of the `hr` folders"
            reason = f"{where}, but {shown}:{line.number} names it"
            problems[folders[0].path / line.image] = Problem(reason, "The paths in `list` start from `hr`.")
    return wanted, problems


def _listings(folders: list[ImageFolder], files: Iterable[ImageFile], purpose: str) -> list[Listing]:
    """The files by folder. Only these are decoded, since a folder often holds far more than a list names."""
    by_folder = defaultdict(list)
    for file in sorted(set(files), key=lambda file: file.name):
        by_folder[file.folder].append(file)
    return [Listing(f"{folder.place}, {purpose}", by_folder[folder.path]) for folder in folders]


class _PartnerFinder:
    """Finds LR files by the names of HR files, and remembers which have been taken."""

    def __init__(self, folders: list[ImageFolder], scale: int, template: str | None) -> None:
        self._folders = folders
        self._templates = _templates(scale, template)
        self._shown = self._templates[:2]
        if template and all(is_database(folder.path) for folder in folders):
            self._templates.append("{}")  # BasicSR's two databases share their keys, whatever the template
        self._owners: dict[ImageFile, ImageFile] = {}
        self.claimed: set[ImageFile] = set()

    @cached_property
    def _by_stem(self) -> dict[str, list[ImageFile]]:
        by_stem = defaultdict(list)
        for file in dict.fromkeys(file for folder in self._folders for file in folder.files):
            by_stem[_comparable(file.stem)].append(file)
        return by_stem

    def find(self, image: ImageFile, line: Line | None) -> ImageFile | Problem:
        """The partner, or why there is none."""
        if line is not None and line.partner is not None:
            named = {file.path: file for folder in self._folders if (file := folder.find(line.partner))}
            if not named:
                reason = f"has no LR partner {line.partner}, which line {line.number} of the list names"
                return Problem(reason, "The second path of a line in `list` starts from `lr`.")
            return _only(list(named.values()))

        stems = _partner_stems(image.stem, self._templates, listed=line is not None)
        found = next((self._by_stem[stem] for stem in stems if stem in self._by_stem), [])
        if not found:
            parent, slash, base = image.stem.rpartition("/")
            names = " or ".join(f"{parent}{slash}{each.format(base)}.*" for each in self._shown)
            return Problem(f"has no LR partner named {names}", _NO_PARTNER)
        if len({file.folder for file in found}) == 1 and len(found) > 1:
            found = [file for file in found if file.path.suffix == image.path.suffix] or found
        self.claimed.update(found)
        partner = _only(found)
        if isinstance(partner, Problem):
            return partner
        owner = self._owners.setdefault(partner, image)
        if (owner.folder, owner.stem) != (image.folder, image.stem):
            return Problem(f"has the same LR partner as {owner.path}: {partner.path}", _ONE_PARTNER)
        return partner


def _only(files: list[ImageFile]) -> ImageFile | Problem:
    if len(files) == 1:
        return files[0]
    apart = len({file.folder for file in files}) > 1
    names = ", ".join(str(file.path) if apart else file.name for file in files)
    return Problem(f"has several LR partners: {names}", _ONE_PARTNER)


def _comparable(stem: str) -> str:
    return unicodedata.normalize("NFC", stem)  # macOS writes accents as separate characters
