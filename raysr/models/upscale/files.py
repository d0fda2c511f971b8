"""`raysr upscale`: writing each input's output."""

from collections.abc import Callable, Sequence
from functools import partial

from raysr.data.video.formats import NEEDS_PYAV, VideoEncoding, has_pyav, is_video
from raysr.errors import InputError, RunError
from raysr.models.upscale.encoding import ENCODERS, Output
from raysr.models.upscale.plan import Task
from raysr.models.upscale.upscaler import Progress, Upscaler
from raysr.networks.tiling import Enlargement
from raysr.storage.destinations import writing
from raysr.storage.paths import StoredPath

Failures = dict[str, InputError | RunError]
"""By the name of the input."""

_MOST_PIXELS_IN_A_FRAME = 16000**2  # FFmpeg takes hardly more


def check_encodings(encoding: VideoEncoding, tasks: Sequence[Task]) -> None:
    """Refuse a `--codec` or `--crf` that does not fit the outputs."""
    videos = {task.target.suffix for task in tasks if is_video(task.target.suffix)}
    if not videos:
        encoding.refuse()
    elif has_pyav():  # without it, each video is refused in its turn
        from raysr.models.upscale.video.writing import check_encoding

        for suffix in videos:
            check_encoding(encoding, suffix)


def run_tasks(
    upscaler: Upscaler,
    tasks: Sequence[Task],
    encoding: VideoEncoding,
    progress: Callable[[int, float], None] = lambda index, share: None,
    on_failure: Callable[[str], None] = lambda text: None,
) -> Failures:
    """Of several tasks, one that fails is skipped. `progress` is told the present task, and its share."""
    failures: Failures = {}
    for index, task in enumerate(tasks):
        progress(index, 0)
        try:
            if task.is_clip:
                _write_clip(upscaler, task, encoding, partial(progress, index))
            else:
                write_picture(upscaler, upscaler.read(task.source), task.target, partial(progress, index))
        except (InputError, RunError) as error:
            kind = InputError if isinstance(error, InputError) else RunError
            if len(tasks) == 1:
                raise kind(f"{task.name}: {error}") from error
            on_failure(f"skipped {task.name}: {error}")
            failures[task.name] = kind(str(error))  # without the traceback, which holds the picture
    return failures


def skipping_error(failures: Failures, total: int, details: str) -> InputError | RunError:
    kind = InputError if all(isinstance(failure, InputError) for failure in failures.values()) else RunError
    return kind(f"{len(failures):,} of the {total:,} inputs were skipped{details}")


def write_picture(
    upscaler: Upscaler, job: Enlargement, target: StoredPath, progress: Progress = lambda share: None
) -> None:
    def write(output: Output) -> None:
        with writing(target) as file:
            ENCODERS[target.suffix](file, output)

    upscaler.run(job, write, progress)


def _write_clip(upscaler: Upscaler, task: Task, encoding: VideoEncoding, progress: Progress) -> None:
    if not has_pyav():
        raise InputError(NEEDS_PYAV)
    from raysr.data.video.reading import Frame, open_clip
    from raysr.models.upscale.video.writing import ClipWriter, open_container

    suffix, final = task.target.suffix, upscaler.final
    video = is_video(suffix)
    with open_clip(task.source) as clip:
        # A stated size is in square pixels, and an animation has no others.
        squared = clip.pixel_aspect if final.scale is None or not video else 1
        size = final.of(clip.height, float(clip.width * squared), 2 if video else 1, _MOST_PIXELS_IN_A_FRAME)
        with writing(task.target) as file, open_container(file, suffix, clip, size) as container:
            writer = ClipWriter(container, suffix, clip, size, clip.pixel_aspect / squared, encoding)
            for item in clip.items():
                if isinstance(item, Frame):
                    writer.add_frame(item._replace(pixels=upscaler.enlarge_array(item.pixels, size)))
                    progress(item.share)
                else:
                    writer.add_packet(item)
            writer.finish()
