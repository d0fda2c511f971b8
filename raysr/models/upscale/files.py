"""`raysr upscale`: writing each input's output."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from raysr.data.images.codec import Picture, pixel_count, read_picture
from raysr.data.video.formats import NEEDS_PYAV, VideoEncoding, has_pyav, is_video
from raysr.errors import InputError, RunError
from raysr.models.portable import work_with_models
from raysr.models.reference import clip_form
from raysr.models.upscale.encoding import ENCODERS, Output, add_page, open_tiff
from raysr.models.upscale.plan import Task, is_animation, pages_for
from raysr.models.upscale.upscaler import Progress, Upscaler
from raysr.models.upscale.video.sequences import enlarge_sequences, together
from raysr.networks.tiling import Enlargement
from raysr.records.folder import parent_of
from raysr.storage.destinations import sweeping_partials, writing
from raysr.storage.mirror import fetched, local_copy
from raysr.storage.paths import StoredPath
from raysr.system.cores import usable_cores
from raysr.system.mapping import Mapper
from raysr.system.threads import in_threads
from raysr.training.interface.saved_model import FolderUpscaler

Failures = dict[str, InputError | RunError]
"""By the name of the input."""
_Results = Generator[tuple[int, InputError | RunError | None], None, None]
"""Each task's index and its error, as they are finished."""

_MOST_FILES_AT_ONCE = 8


class Cluster(NamedTuple):
    """Workers for the tasks, and the IN and OUT that their nodes must see."""

    mapper: Mapper
    source: StoredPath
    out: StoredPath


def check_encodings(encoding: VideoEncoding, tasks: Sequence[Task]) -> None:
    """Refuse a `--codec` or `--crf` that does not fit the outputs."""
    videos = {task.target.suffix for task in tasks if is_video(task.target.suffix)}
    if not videos:
        encoding.refuse()
    elif has_pyav():  # without it, each video is refused in its turn
        from raysr.models.upscale.video.encoders import check_encoding

        for suffix in videos:
            check_encoding(encoding, suffix)


def run_tasks(
    upscaler: Upscaler,
    tasks: Sequence[Task],
    encoding: VideoEncoding,
    progress: Callable[[str, float], None] = lambda name, done: None,
    on_failure: Callable[[str], None] = lambda text: None,
    cluster: Cluster | None = None,
) -> Failures:
    """Of several tasks, one that fails is skipped. `progress` is told a task, and how many are done."""
    failures: dict[int, InputError | RunError] = {}
    done = 0
    with ExitStack() as stack:
        if cluster is None or not tasks:
            function = _TaskRunner(upscaler, encoding, lambda name, share: progress(name, done + share))
            results = function.completed(tasks)
        else:
            writer = stack.enter_context(sweeping_partials(task.target for task in tasks))
            results = _run_on(cluster, upscaler, tasks, encoding, writer)
        for index, error in stack.enter_context(closing(results)):
            name, done = tasks[index].name, done + 1
            progress(name, done)
            if error is not None:
                if len(tasks) == 1:
                    raise type(error)(f"{name}: {error}")
                on_failure(f"skipped {name}: {error}")
                failures[index] = error
    return {tasks[index].name: failures[index] for index in sorted(failures)}


def _run_images(upscaler: Upscaler, tasks: Sequence[Task]) -> _Results:
    """It passes over a large image, one of several frames or pages, and one that cannot be read or run."""
    indices = deque[int]()

    def read(task: Task) -> Picture | None:
        if not task.is_clip:
            with suppress(InputError, RunError, OSError), fetched(task.source) as source:
                return read_picture(source) if upscaler.fits_ahead(3 * pixel_count(source)) else None
        return None

    def noting_indices(pictures: Iterator[Picture | None]) -> Iterator[Picture]:
        for index, picture in enumerate(pictures):
            if picture is not None:
                indices.append(index)
                yield picture

    threads = min(usable_cores(), _MOST_FILES_AT_ONCE)
    with (
        in_threads(read, tasks, threads=threads, ahead=threads) as pictures,
        closing(
            upscaler.enlarge_ahead(noting_indices(pictures), in_batches=upscaler.batches_files)
        ) as enlarged,
    ):
        numbered = ((indices.popleft(), output) for _, _, output in enlarged)
        outputs = ((index, output) for index, output in numbered if output is not None)
        with in_threads(partial(_written, tasks, ""), outputs, threads=threads, ahead=threads) as results:
            yield from results


def _run_frames(upscaler: Upscaler, tasks: Sequence[Task], writer: str) -> _Results:
    """The images that a model of clips takes as frames."""
    with (
        closing(enlarge_sequences(upscaler, tasks)) as outputs,
        in_threads(partial(_written, tasks, writer), outputs) as results,
    ):
        yield from results


def _written(
    tasks: Sequence[Task], writer: str, numbered: tuple[int, Picture | InputError | RunError]
) -> tuple[int, InputError | RunError | None]:
    index, result = numbered
    if not isinstance(result, Picture):
        return index, _without_traceback(result)
    pixels, appearance = result
    try:
        _write(Output(pixels.shape, pixels.dtype, [pixels], appearance), tasks[index].target, writer)
    except (InputError, RunError) as error:
        return index, _without_traceback(error)
    return index, None


def _without_traceback(error: InputError | RunError) -> InputError | RunError:
    """A traceback holds the picture."""
    return (InputError if isinstance(error, InputError) else RunError)(str(error))


def _run_on(
    cluster: Cluster, upscaler: Upscaler, tasks: Sequence[Task], encoding: VideoEncoding, writer: str
) -> _Results:
    """A worker gets one task at a time, or all the frames of a clip."""
    options, groups = upscaler.options, together(tasks)
    work = work_with_models(
        [upscaler.model],
        lambda model: _TaskRunner(Upscaler(model, **options), encoding, writer=writer).errors,
        reads=[cluster.source.uri],
        writes=[(parent_of(cluster.out) if tasks[0].target == cluster.out else cluster.out).uri],
    )
    work, items = (
        replace(work, if_crashing=lambda error: error),
        [[tasks[i] for i in each] for each in groups],
    )
    with closing(cluster.mapper.completed(work, items)) as results:
        for number, errors in results:
            for place, index in enumerate(groups[number]):
                yield index, errors if isinstance(errors, Exception) else errors[place]


class _TaskRunner:
    """Does tasks, here or on a cluster's worker, and gives the error of each that has one."""

    def __init__(
        self,
        upscaler: Upscaler,
        encoding: VideoEncoding,
        progress: Callable[[str, float], None] = lambda name, share: None,
        writer: str = "",
    ) -> None:
        self._upscaler, self._encoding, self._progress, self._writer = upscaler, encoding, progress, writer
        self._local_copy = cache(local_copy)

    def completed(self, tasks: Sequence[Task]) -> _Results:
        """First the plain images, with their stages overlapping. Then one by one whatever that has left."""
        upscaler, left = self._upscaler, set(range(len(tasks)))
        has_clips = clip_form(upscaler.model) is not None
        if has_clips or (len(tasks) > 1 and not isinstance(upscaler.model, FolderUpscaler)):
            first = _run_frames(upscaler, tasks, self._writer) if has_clips else _run_images(upscaler, tasks)
            with closing(first) as results:
                for index, error in results:
                    left.remove(index)
                    yield index, error
        for index in sorted(left):
            yield index, self._run(tasks[index])

    def errors(
        self, tasks: Sequence[Task]
    ) -> dict[int, InputError | RunError | None] | InputError | RunError:
        return dict(self.completed(tasks))

    def _run(self, task: Task) -> InputError | RunError | None:
        upscaler, progress = self._upscaler, partial(self._progress, task.name)
        progress(0)
        try:
            with self._opened(task.source) as source:
                if task.is_clip or is_animation(source, task.target):
                    _write_clip(upscaler, source, task.target, self._encoding, progress, self._writer)
                elif len(pages := pages_for(source, task.target)) > 1:
                    _write_pages(upscaler, source, pages, task.target, progress, self._writer)
                else:
                    write_picture(upscaler, upscaler.read(source), task.target, progress, self._writer)
        except (InputError, RunError) as error:
            return _without_traceback(error)
        return None

    def _opened(self, source: StoredPath) -> AbstractContextManager[Path]:
        if isinstance(self._upscaler.model, FolderUpscaler):  # a burst's colours can lie in other folders
            return nullcontext(Path(self._local_copy(source.root), *source.parts))
        return fetched(source)


def skipping_error(failures: Failures, total: int, details: str) -> InputError | RunError:
    kind = InputError if all(isinstance(failure, InputError) for failure in failures.values()) else RunError
    return kind(f"{len(failures):,} of the {total:,} inputs were skipped{details}")


def write_picture(
    upscaler: Upscaler,
    job: Enlargement,
    target: StoredPath,
    progress: Progress = lambda share: None,
    writer: str = "",
) -> None:
    upscaler.run(job, lambda output: _write(output, target, writer), progress)


def _write(output: Output, target: StoredPath, writer: str = "") -> None:
    with writing(target, writer) as file:
        ENCODERS[target.suffix](file, output)


def _write_pages(
    upscaler: Upscaler,
    source: Path,
    pages: Sequence[int],
    target: StoredPath,
    progress: Progress,
    writer: str,
) -> None:
    jobs = (upscaler.read(source, page) for page in pages)
    first = next(jobs)
    page_size = math.prod(upscaler.final.of(*first.size)) * first.channels * first.dtype.itemsize
    # With room for later pages that are larger.
    with writing(target, writer) as file, open_tiff(file, 3 * len(pages) * page_size) as tiff:
        for done, job in enumerate(itertools.chain([first], jobs), 1):
            upscaler.run(job, partial(add_page, tiff))
            progress(done / len(pages))


def _write_clip(
    upscaler: Upscaler,
    source: Path,
    target: StoredPath,
    encoding: VideoEncoding,
    progress: Progress,
    writer: str,
) -> None:
    if not has_pyav():
        raise InputError(NEEDS_PYAV)
    from raysr.models.upscale.video.enlarging import write_clip

    write_clip(upscaler, source, target, encoding, progress, writer)
