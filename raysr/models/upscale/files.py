"""`raysr upscale`: writing each input's output."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from raysr.data.video.formats import NEEDS_PYAV, VideoEncoding, has_pyav, is_video
from raysr.errors import InputError, RunError
from raysr.models.portable import work_with_models
from raysr.models.upscale.encoding import ENCODERS, Output
from raysr.models.upscale.plan import Task, is_animation
from raysr.models.upscale.upscaler import Progress, Upscaler
from raysr.networks.tiling import Enlargement
from raysr.records.folder import parent_of
from raysr.storage.destinations import sweeping_partials, writing
from raysr.storage.mirror import fetched, local_copy
from raysr.storage.paths import StoredPath
from raysr.system.mapping import InProcess, Mapper, Work
from raysr.training.interface.saved_model import FolderUpscaler

Failures = dict[str, InputError | RunError]
"""By the name of the input."""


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
            results = InProcess().completed(Work(lambda: function), tasks)
        else:
            writer = stack.enter_context(sweeping_partials(task.target for task in tasks))
            results = cluster.mapper.completed(_work_for(cluster, upscaler, tasks, encoding, writer), tasks)
        for index, error in stack.enter_context(closing(results)):
            name, done = tasks[index].name, done + 1
            progress(name, done)
            if error is not None:
                if len(tasks) == 1:
                    raise type(error)(f"{name}: {error}")
                on_failure(f"skipped {name}: {error}")
                failures[index] = error
    return {tasks[index].name: failures[index] for index in sorted(failures)}


def _work_for(
    cluster: Cluster, upscaler: Upscaler, tasks: Sequence[Task], encoding: VideoEncoding, writer: str
) -> Work[Task, InputError | RunError | None]:
    options = upscaler.options
    work = work_with_models(
        [upscaler.model],
        lambda model: _TaskRunner(Upscaler(model, **options), encoding, writer=writer),
        reads=[cluster.source.uri],
        writes=[(parent_of(cluster.out) if tasks[0].target == cluster.out else cluster.out).uri],
    )
    return replace(work, if_crashing=lambda error: error)


class _TaskRunner:
    """Does one task, here or on a cluster's worker, and gives its error if it has one."""

    def __init__(
        self,
        upscaler: Upscaler,
        encoding: VideoEncoding,
        progress: Callable[[str, float], None] = lambda name, share: None,
        writer: str = "",
    ) -> None:
        self._upscaler, self._encoding, self._progress, self._writer = upscaler, encoding, progress, writer
        self._local_copy = cache(local_copy)

    def __call__(self, task: Task) -> InputError | RunError | None:
        upscaler, progress = self._upscaler, partial(self._progress, task.name)
        progress(0)
        try:
            with self._opened(task.source) as source:
                if task.is_clip or is_animation(source, task.target):
                    _write_clip(upscaler, source, task.target, self._encoding, progress, self._writer)
                else:
                    write_picture(upscaler, upscaler.read(source), task.target, progress, self._writer)
        except (InputError, RunError) as error:
            kind = InputError if isinstance(error, InputError) else RunError
            return kind(str(error))  # without the traceback, which holds the picture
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
    def write(output: Output) -> None:
        with writing(target, writer) as file:
            ENCODERS[target.suffix](file, output)

    upscaler.run(job, write, progress)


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
