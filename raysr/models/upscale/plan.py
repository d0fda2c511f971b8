"""`raysr upscale`: finding the inputs, and choosing each one's output file."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from raysr.data.images.codec import tiff_pages
from raysr.data.images.formats import EXTENSIONS, TIFF_EXTENSIONS
from raysr.data.images.listing import RAW_EXTENSIONS, subfolders
from raysr.data.pairs.clips.names import clip_and_number
from raysr.data.video.formats import CLIP_EXTENSIONS, CONTAINERS, is_animated_image
from raysr.errors import InputError, RunError
from raysr.models.input_files import files_in
from raysr.models.reference import clip_form
from raysr.models.upscale.encoding import ENCODERS
from raysr.records.outputs import check_outputs
from raysr.storage.destinations import check_writable
from raysr.storage.mirror import fetched, local_copy
from raysr.storage.paths import StoredPath
from raysr.system.threads import in_threads
from raysr.training.interface.saved_model import FolderUpscaler, SavedModel

_LOOKUPS_AT_ONCE = 16


class Task(NamedTuple):
    """One input, and the file that it becomes."""

    name: str
    source: StoredPath
    """An image, a video, or a burst's folder."""
    target: StoredPath
    is_clip: bool
    """Whether it is known to have frames. A folder's PNG and WebP files are opened only in their turn."""
    sequence: tuple[StoredPath, ...] = ()
    """For a model of clips, all frames of the clip that this image is one of, in order."""


def plan_tasks(
    model: SavedModel, source: StoredPath, out: StoredPath, *, overwrite: bool, skip_existing: bool
) -> tuple[list[Task], list[Task]]:
    """The tasks to do, and those that `skip_existing` leaves out. Every output is checked first."""
    if overwrite and skip_existing:
        raise InputError("--overwrite replaces what --skip-existing would keep. Leave out one.")
    if isinstance(model, FolderUpscaler):
        root = Path(local_copy(source.root))
        frames = model.find_inputs(root)
        found = {folder.relative_to(root).as_posix(): _original(folder, root, source) for folder in frames}
        alone, names = (
            list(found) == ["."],
            {name: f"{source.name if name == '.' else name}.png" for name in found},
        )
        inputs = [_original(file, root, source) for files in frames.values() for file in files]
    else:
        alone = source.is_file()
        if alone and source.suffix in RAW_EXTENSIONS:  # read as a TIFF, it would give its thumbnail
            raise InputError(
                f"{source} is a camera's RAW file. Develop it first, or give its folder to a `burst` model."
            )
        if source.local and not source.local.exists() and not source.root.lower().startswith("builtin:"):
            raise InputError(f"{source} does not exist. IN is an image, a video, or a folder of them.")
        found = {source.name: source} if alone else files_in(source, also=CLIP_EXTENSIONS)
        if skip_existing and not alone:
            found = _without_earlier_outputs(found, source, out)
        names, inputs = _output_names(found), list(found.values())
    if _names_a_file(out, alone):
        if not alone:
            raise InputError(f"{source} is a folder of inputs, so OUT must be a folder too, not {out.name}")
        targets = dict.fromkeys(found, out)
    else:
        targets = {name: out / names[name] for name in found}
    tasks = []
    for name, target in targets.items():
        has_frames = not isinstance(model, FolderUpscaler) and _is_known_clip(found[name], target, alone)
        tasks.append(Task(source.name if alone else name, found[name], target, has_frames))
    if clip_form(model):
        tasks = _with_sequences(tasks)
    for task in tasks:
        check_writable(task.target, suffixes=CONTAINERS if task.is_clip else ENCODERS)
    existing = check_outputs(
        [task.target for task in tasks],
        [model.file, *inputs],
        overwrite=overwrite or skip_existing,
        advice="" if alone else " --skip-existing goes on with the rest.",
    )
    done = existing if skip_existing else set()
    return [task for task in tasks if task.target not in done], [
        task for task in tasks if task.target in done
    ]


def _with_sequences(tasks: list[Task]) -> list[Task]:
    """Images form clips by their names, as in training."""
    clips: dict[str, list[Task]] = defaultdict(list)
    for task in sorted(tasks, key=lambda task: clip_and_number(task.name)):
        if not task.is_clip:
            clips[clip_and_number(task.name)[0]].append(task)
    sequences: dict[str, tuple[StoredPath, ...]] = {}
    for frames in clips.values():
        if len(frames) > 1:
            sequences |= dict.fromkeys((each.name for each in frames), tuple(each.source for each in frames))
    return [task._replace(sequence=sequences.get(task.name, ())) for task in tasks]


def _without_earlier_outputs(
    found: dict[str, StoredPath], source: StoredPath, out: StoredPath
) -> dict[str, StoredPath]:
    """Where OUT lies inside IN, what an earlier command wrote there is listed among the inputs."""
    if not (prefixes := subfolders(source.uri, [out.uri])):
        return found
    inside = PurePosixPath(prefixes[0])
    outputs = {(inside / name).as_posix() for name in _output_names(found).values()}
    return {name: file for name, file in found.items() if name not in outputs}


def _original(file: Path, root: Path, source: StoredPath) -> StoredPath:
    """Where an input lies. `root` is `source`, or the local copy of a remote one."""
    if source.local is not None:
        return StoredPath(str(file))
    return source if file == root else source / file.relative_to(root).as_posix()


def is_animation(source: Path, target: StoredPath) -> bool:
    """Whether an image has several frames, and its output can hold them."""
    return target.suffix in CONTAINERS and not source.is_dir() and is_animated_image(source)


def pages_for(source: Path, target: StoredPath) -> list[int]:
    """A TIFF's pages, if its output can hold them."""
    if target.suffix not in TIFF_EXTENSIONS or not source.is_file():
        return []
    return _pages_of(StoredPath(str(source)))


def _pages_of(file: StoredPath) -> list[int]:
    try:
        with file.open() as stream:
            return tiff_pages(stream)
    except (InputError, RunError, OSError):  # reading it in its turn then says what is wrong
        return []


def _is_known_clip(source: StoredPath, target: StoredPath, alone: bool) -> bool:
    if source.suffix in CLIP_EXTENSIONS:
        return True
    if not alone:
        return False
    with fetched(source) as file:
        return is_animation(file, target)


def _names_a_file(out: StoredPath, alone: bool) -> bool:
    # Path.is_dir would raise for a name that is too long, which `check_writable` explains.
    if out.local is not None and os.path.isdir(out.local):  # noqa: PTH112
        return False
    return bool(out.suffix) if alone else out.suffix in (*EXTENSIONS, *CLIP_EXTENSIONS)


def _output_names(found: Mapping[str, StoredPath]) -> dict[str, str]:
    """Each name with its new extension; after the old one where `a.jpg` and `a.png` would become one file."""
    suffixes = {name: _output_suffix(file.suffix) for name, file in found.items()}
    tiffs = {name: file for name, file in found.items() if file.suffix in TIFF_EXTENSIONS}
    with in_threads(_pages_of, tiffs.values(), threads=_LOOKUPS_AT_ONCE, ahead=_LOOKUPS_AT_ONCE) as pages:
        suffixes |= {
            name: tiffs[name].suffix for name, each in zip(tiffs, pages, strict=True) if len(each) > 1
        }
    outputs = {name: str(PurePosixPath(name).with_suffix(suffixes[name])) for name in found}
    while True:
        uses = Counter(output.casefold() for output in outputs.values())
        longer = {
            name: name + suffixes[name] for name, output in outputs.items() if uses[output.casefold()] > 1
        }
        if longer.items() <= outputs.items():
            return outputs
        outputs |= longer


def _output_suffix(suffix: str) -> str:
    if suffix not in CLIP_EXTENSIONS:
        return ".png"
    return suffix if suffix in CONTAINERS else ".mkv"
