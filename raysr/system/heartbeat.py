"""Telling whether a thread is getting on with its work."""

import itertools
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NamedTuple

_counter = itertools.count(1)
_beats = 0
_transfers: set[object] = set()
_COMPILERS = ("torch/_dynamo/convert_frame", "torch/_dynamo/backends/common", "torch/_inductor/compile_fx")
_COLLECTIVES = ("torch/distributed/", "torch/autograd/", "torch/nn/parallel/")
_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


def beat() -> None:
    """Call this in any long loop, so that slow work is not taken for a stall."""
    global _beats
    _beats = next(_counter)


@contextmanager
def transferring() -> Iterator[None]:
    """The block counts as progress however long it takes. It is for uploads and downloads."""
    _transfers.add(token := object())
    try:
        yield
    finally:
        _transfers.remove(token)


class Activity(NamedTuple):
    moved: bool
    """Whether the thread has made progress since it was last looked at."""
    place: str
    """The innermost file and line outside installed libraries."""
    waiting: bool
    """Whether it may only be waiting for another rank."""


class ThreadWatch:
    """Watches the thread that made it. A user's own code never beats, so being at another line counts too."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._seen: object = None

    def look(self) -> Activity:
        frames = sys._current_frames()
        stack = _stack(frames[self._thread])
        # On a GPU, the backward pass runs and compiles in a thread of autograd's own.
        files = {file for frame in frames.values() for file, _ in _stack(frame)}
        compiling = any(_is_in(file, _COMPILERS) for file in files)
        before, self._seen = self._seen, (_beats, stack)
        file, line = next((each for each in stack if not each[0].startswith(_LIBRARIES)), stack[0])
        waiting = _is_in(stack[0][0], _COLLECTIVES)
        return Activity(compiling or bool(_transfers) or before != self._seen, f"{file}:{line}", waiting)


def _stack(innermost: FrameType) -> list[tuple[str, int]]:
    return [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(innermost)]


def _is_in(file: str, places: tuple[str, ...]) -> bool:
    return any(place in file.replace(os.sep, "/") for place in places)
