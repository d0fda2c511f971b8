"""The blocks that a process has at hand, and the threads that load them ahead of need."""

import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Generic, Literal, TypeVar

from raysr.data.shards.folder import patiently
from raysr.system.cores import usable_cores
from raysr.system.heartbeat import beat
from raysr.system.threads import computing_threads

KeyT = TypeVar("KeyT", bound=Hashable)
BlockT = TypeVar("BlockT")

_Work = Literal["ahead", "urgent", "decoding"]

_FETCHING_THREADS = 32  # most of them wait for storage
_MOST_DECODING_THREADS = 16

_lock = threading.Lock()
_pools: dict[_Work, ThreadPoolExecutor] = {}
"""Blocks that are needed now have their own, so that fetching them never queues behind the others."""
_windows: "weakref.WeakSet[Window[Any, Any]]" = weakref.WeakSet()


class Window(Generic[KeyT, BlockT]):
    """Keeps a block until `lifetime` batches in a row have not wanted it. `what` names the set in errors."""

    def __init__(self, load: Callable[[KeyT], BlockT], what: str, lifetime: int) -> None:
        self._load, self._what, self._lifetime = load, what, lifetime
        self._blocks: dict[KeyT, Future[BlockT]] = {}
        self._wanted_at: dict[KeyT, int] = {}
        self._batches = 0
        _windows.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Window, (self._load, self._what, self._lifetime)

    def advance(self, needed: Iterable[KeyT], upcoming: Iterable[KeyT] = ()) -> None:
        """Waits for the blocks of one batch, and starts on those of later ones."""
        needed, upcoming = list(dict.fromkeys(needed)), list(dict.fromkeys(upcoming))
        self._batches += 1
        self._wanted_at |= dict.fromkeys(needed + upcoming, self._batches)
        for key in [key for key, at in self._wanted_at.items() if at + self._lifetime < self._batches]:
            del self._wanted_at[key]
            if (block := self._blocks.pop(key, None)) is not None:
                block.cancel()
        patiently(self._what, lambda: self._wait_for(needed))
        for key in upcoming:
            if key not in self._blocks:
                self._start(key, "ahead")

    def __getitem__(self, key: KeyT) -> BlockT:
        block = self._blocks.get(key)
        if block is not None and _is_loaded(block):
            return block.result()
        self._wanted_at[key] = self._batches
        return patiently(self._what, lambda: self._wait_for([key]))[0]

    def _wait_for(self, keys: list[KeyT]) -> list[BlockT]:
        """The threads try once and this thread tries again, so that an outage cannot hold up an exit."""
        blocks = []
        for key in keys:
            block = self._blocks.get(key)
            # One that still waits for a thread is taken out of that queue.
            if block is None or block.cancel() or (block.done() and not _is_loaded(block)):
                block = self._start(key, "urgent")
            blocks.append(block)
        pending = {block for block in blocks if not block.done()}
        while pending:
            pending = wait(pending, return_when="FIRST_COMPLETED").not_done
            beat()
        return [block.result() for block in blocks]

    def _start(self, key: KeyT, work: _Work) -> Future[BlockT]:
        with _lock:
            if not _pools:
                _open_pools()
            block = self._blocks[key] = _pools[work].submit(self._load, key)
        return block


def in_decoding_thread(decode: Callable[[], BlockT]) -> BlockT:
    """For a window's `load` to compute with.

    If each of the many fetching threads decoded, they would crowd training off the cores, and each would
    take fresh memory from the system and keep it.
    """
    return _pools["decoding"].submit(decode).result()


def _open_pools() -> None:
    """In the order in which they end: the others wait for the decoding one."""
    _pools["ahead"] = ThreadPoolExecutor(_FETCHING_THREADS, "shards-ahead")
    _pools["urgent"] = ThreadPoolExecutor(_FETCHING_THREADS, "shards-urgent")
    threads = min(usable_cores(), _MOST_DECODING_THREADS)
    _pools["decoding"] = computing_threads(threads, "shards-decoding")


def _is_loaded(block: Future[Any]) -> bool:
    return block.done() and not block.cancelled() and block.exception() is None


def stop_loading() -> None:
    """Ends the threads and lets go of every block. Both come back when they are next needed."""
    with _lock:
        for work, pool in _pools.items():
            pool.shutdown(cancel_futures=work == "ahead")
        _pools.clear()
        for window in _windows:
            window._blocks.clear()


if hasattr(os, "register_at_fork"):
    # A forked loader would inherit the locks that the threads hold, and it loads its own blocks.
    os.register_at_fork(before=stop_loading)
