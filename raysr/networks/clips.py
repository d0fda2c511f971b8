"""Networks that take clips: how one is called, and running it over any number of frames."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, PositiveInt

T = TypeVar("T")

Padding = Literal["reflection_circle", "reflection", "replicate", "circle"]
"""What stands in for the frames beyond a clip's ends, under BasicSR's names. The window of five around
frame 0 is 4 3 0 1 2, 2 1 0 1 2, 0 0 0 1 2 and 3 4 0 1 2."""

USUAL_PADDING: Padding = "reflection_circle"
WHOLE_CLIP = 100
"""Papers give a recurrent network each clip at once, and those of REDS, the longest, have this many."""
_MOST_CONTEXT = 10


class ClipForm(BaseModel):
    """How a network of `[N, T, C, H, W]` is called. A model's card has it as `clips`.

    A network may state it as its attribute `clip_form`. That of any other is found by calling it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    frames: PositiveInt | None = None
    """The T of a sliding window. None for a recurrent network, which takes any number and gives them all."""
    gives_all: bool = False
    """Whether a sliding window gives `[N, T, C, H, W]`, and not its middle frame as `[N, C, H, W]`."""

    @property
    def is_recurrent(self) -> bool:
        return self.frames is None

    @property
    def gives_middle(self) -> bool:
        return not (self.is_recurrent or self.gives_all)


def run_on_frames(
    run: Callable[[list[T]], Any],
    frames: Iterable[T],
    form: ClipForm,
    *,
    padding: Padding = USUAL_PADDING,
    span: int = WHOLE_CLIP,
) -> Iterator[Any]:
    """One output for each frame of one shot, in order. It holds a window of frames, or `span` + 1.

    `run` gets the frames of one call, of any type, and gives what the network does without the batch's
    axis: one output, or one for each frame. A recurrent network gets a longer shot in overlapping spans.
    """
    if form.frames is None:
        yield from _in_spans(run, iter(frames), max(span, 2))
        return
    for window in windows(frames, form.frames, padding):
        output = run(window)
        yield output[form.frames // 2] if form.gives_all else output


def windows(frames: Iterable[T], size: int, padding: Padding = USUAL_PADDING) -> Iterator[list[T]]:
    """For each frame, the `size` frames that have it at `size // 2`."""
    held: deque[T] = deque(maxlen=size)  # every padding takes its frames from the first or last so many
    count = done = 0

    def around(middle: int) -> list[T]:
        return [held[index - count] for index in window_indices(middle, count, size, padding)]

    for count, frame in enumerate(frames, 1):
        held.append(frame)
        while count >= size and done - size // 2 + size <= count:
            yield around(done)
            done += 1
    yield from map(around, range(done, count))


def window_indices(middle: int, count: int, size: int, padding: Padding) -> list[int]:
    """The numbers of the frames in the window around one of a clip's `count`."""
    first, last = middle - size // 2, count - 1
    end = first + size - 1

    def padded(index: int) -> int:
        if 0 <= index <= last:
            return index
        early = index < 0
        stand_in = {
            "replicate": 0 if early else last,
            "reflection": -index if early else 2 * last - index,
            "reflection_circle": end - index if early else first - (index - last),
            "circle": index + size if early else index - size,
        }[padding]
        # In a clip that is shorter than the window, that frame may be missing too.
        return last - abs(stand_in % (2 * last) - last) if last else 0

    return [padded(index) for index in range(first, end + 1)]


def _in_spans(run: Callable[[list[T]], Any], frames: Iterator[T], span: int) -> Iterator[Any]:
    """Each frame is taken from a call that also had the frames on both sides of it."""
    context = min((span + 4) // 8, _MOST_CONTEXT)
    held: list[T] = []
    start = 0
    while True:
        held += itertools.islice(frames, span + 1 - len(held))
        if len(held) <= span:
            break
        outputs = run(held[:span])
        yield from (outputs[index] for index in range(start, span - context))
        del outputs, held[: span - 2 * context]
        start = context
    if held:
        outputs = run(held.copy() if len(held) > 1 else held * 2)  # a flow needs two frames
        yield from (outputs[index] for index in range(start, len(held)))
