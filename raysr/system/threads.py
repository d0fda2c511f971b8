"""Overlapping the stages of a stream, such as decoding, a network and encoding, with threads.

`in_threads` and `read_ahead` give an iterator for a `with` block. Its results come in order, and an error is
raised in the place of its result. Only a few are held at a time. However the block is left, work that has not
begun is dropped and the rest is waited for, so no thread outlives it.

    with in_threads(decode, files) as images, in_threads(encode, map(network, images)) as encoded:
        for each in encoded:
            ...
"""

import contextvars
import functools
import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], *, threads: int = 1, ahead: int = 2
) -> AbstractContextManager[Iterator[Result]]:
    """`map(function, items)`, at work on up to `ahead` items beyond the result that was last taken.

    The items are drawn in the thread that takes the results. A single thread does them one after another.
    Within the function, torch uses one core.
    """
    return _in_pool(computing_threads(threads, "raysr-stage"), function, items, ahead)


@contextmanager
def read_ahead(items: Iterable[Item], *, ahead: int = 2) -> Iterator[Iterator[Item]]:
    """The items, of which another thread draws up to `ahead` before they are asked for."""
    remaining, pool = iter(items), ThreadPoolExecutor(1, "raysr-stage")
    with _in_pool(pool, lambda _: list(itertools.islice(remaining, 1)), itertools.count(), ahead) as drawn:
        yield itertools.chain.from_iterable(itertools.takewhile(bool, drawn))


def computing_threads(count: int, name: str) -> ThreadPoolExecutor:
    """Threads that use one core each.

    Torch would give each a team of its own, whose waiting takes the cores from the network. Unlike
    `torch.set_num_threads`, this changes nothing for other threads.
    """
    if "torch" not in sys.modules:
        return ThreadPoolExecutor(count, name)
    return ThreadPoolExecutor(count, name, _compute_alone, (_openmp(),))


@functools.cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _compute_alone(openmp: ThreadpoolController) -> None:
    import torch

    torch.get_num_threads()  # its first call in a thread sets the number, which would undo the limit
    openmp.limit(limits=1)


@contextmanager
def _in_pool(
    pool: ThreadPoolExecutor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Iterator[Result]]:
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


def _results_of(begun: "deque[Future[Result]]", keep: int) -> Iterator[Result]:
    while len(begun) > keep:
        yield begun.popleft().result()
