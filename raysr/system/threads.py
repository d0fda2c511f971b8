"""Overlapping the stages of a stream, such as decoding, a network and encoding, with threads.

Both functions give an iterator for a `with` block. Its results come in order, and an error is raised in
the place of its result. Only a few are held at a time. However the block is left, work that has not begun is
dropped and the rest is waited for, so no thread outlives it.

    with in_threads(decode, files) as images, in_threads(encode, map(network, images)) as encoded:
        for each in encoded:
            ...
"""

import contextvars
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], *, threads: int = 1, ahead: int = 2
) -> Iterator[Iterator[Result]]:
    """`map(function, items)`, at work on up to `ahead` items beyond the result that was last taken.

    The items are drawn in the thread that takes the results. A single thread does them one after another.
    """
    pool = ThreadPoolExecutor(threads, "raysr-stage")

    def results() -> Iterator[Result]:
        begun: deque[Future[Result]] = deque()
        remaining = iter(items)
        while True:
            try:
                item = next(remaining)
            except StopIteration:
                break
            except Exception:
                yield from _results_of(begun, keep=0)
                raise
            begun.append(pool.submit(contextvars.copy_context().run, function, item))
            del item  # it can be large
            yield from _results_of(begun, keep=ahead)
        yield from _results_of(begun, keep=0)

    try:
        yield results()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def read_ahead(items: Iterable[Item], *, ahead: int = 2) -> Iterator[Iterator[Item]]:
    """The items, of which another thread draws up to `ahead` before they are asked for."""
    remaining = iter(items)
    draws = itertools.count()
    with in_threads(lambda _: list(itertools.islice(remaining, 1)), draws, ahead=ahead) as drawn:
        yield itertools.chain.from_iterable(itertools.takewhile(len, drawn))


def _results_of(begun: "deque[Future[Result]]", keep: int) -> Iterator[Result]:
    while len(begun) > keep:
        yield begun.popleft().result()
