"""A folder's images as the frames of clips, for a model of clips."""

import logging
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress

from raysr.data.images.codec import Picture, pixel_count, read_picture
from raysr.errors import InputError, RunError
from raysr.models.upscale.plan import Task
from raysr.models.upscale.upscaler import Upscaler
from raysr.models.upscale.video.shots import enlarge_shots
from raysr.storage.mirror import fetched
from raysr.storage.paths import StoredPath
from raysr.system.threads import in_threads

log = logging.getLogger(__name__)

_MOST_PIXELS = 4096 * 2304
"""A larger image is a photograph, whose output is better written row by row."""


def together(tasks: Sequence[Task]) -> list[list[int]]:
    """The tasks' indices, with the frames of each clip in one list."""
    groups: dict[StoredPath | int, list[int]] = defaultdict(list)
    for index, task in enumerate(tasks):
        groups[task.sequence[0] if task.sequence else index].append(index)
    return list(groups.values())


def enlarge_sequences(
    upscaler: Upscaler, tasks: Sequence[Task]
) -> Generator[tuple[int, Picture | InputError | RunError], None, None]:
    """The index and output of each task that is a frame. One that cannot be read as such is passed over."""
    for indices in together(tasks):
        if sequence := tasks[indices[0]].sequence:
            yield from _enlarged(upscaler, sequence, {tasks[index].source: index for index in indices})


def _enlarged(
    upscaler: Upscaler, sequence: Sequence[StoredPath], wanted: dict[StoredPath, int]
) -> Iterator[tuple[int, Picture | InputError | RunError]]:
    """Frames whose outputs exist are still the neighbours of those that are `wanted`.

    They are read from the first, so that a recurrent network gets the same spans when a command goes on.
    """
    begun = deque[StoredPath]()

    def readable(pictures: Iterator[Picture | None]) -> Iterator[Picture]:
        for source, picture in zip(sequence, pictures, strict=True):
            if picture is not None:
                begun.append(source)
                yield picture

    with in_threads(_read, sequence) as pictures:
        try:
            for output in enlarge_shots(upscaler, readable(pictures)):
                if (source := begun.popleft()) in wanted:
                    yield wanted[source], output()
                    del wanted[source]
                if not wanted:
                    return
        except (InputError, RunError) as error:
            yield from ((index, error) for index in wanted.values())


def _read(source: StoredPath) -> Picture | None:
    with suppress(InputError, RunError, OSError), fetched(source) as file:  # its own turn says what is wrong
        count = pixel_count(file)
        if count <= _MOST_PIXELS:
            return read_picture(file)
        log.warning(f"Images of over {_MOST_PIXELS:,} pixels are enlarged one by one, and not as frames.")
    return None
