"""Calling one function on many items: in this process, on all of this machine's cores, or on a cluster."""

import itertools
import logging
import os
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import psutil

from raysr.errors import InputError, RunError
from raysr.system.cores import usable_cores
from raysr.system.notices import forwarding_logs, notes_so_far

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

# With a process for each core, the libraries' own threads would only wait for each other.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")


@dataclass(frozen=True)
class Work(Generic[Item, Result]):
    """What is done to each item. It is pickled for other processes, as the items and the results are."""

    setup: Callable[[], Callable[[Item], Result]]
    """Called once in each process. It gives the function for one item, which must be safe to call twice."""
    uses_gpu: bool = False
    """Whether each process gets a GPU, on a cluster that has any."""
    reads: Sequence[str] = ()
    """The files and folders, as paths or URIs, that every node must see."""
    writes: Sequence[str] = ()
    """The folders that every node must share with this process."""
    code: Sequence[str] = ()
    """The user's own code that it needs, as `module:Name`. It is sent to the nodes."""
    if_crashing: Callable[[RunError], Result] | None = None
    """On a cluster, gives the result of an item that keeps ending its process. Without it, the map ends."""


class Mapper(ABC):
    """Where work is done. An error that an item raises ends the whole map, so a bad item should return it."""

    @abstractmethod
    def completed(
        self, work: Work[Item, Result], items: Sequence[Item]
    ) -> Generator[tuple[int, Result], None, None]:
        """Each item's index and result, as they are finished. Closing the generator stops the work."""

    def map(self, work: Work[Item, Result], items: Sequence[Item]) -> Generator[Result, None, None]:
        """The results in the order of the items."""
        early: dict[int, Result] = {}
        with closing(self.completed(work, items)) as results:
            for index in range(len(items)):
                while index not in early:
                    early.update([next(results)])
                yield early.pop(index)


class InProcess(Mapper):
    """One item after another, here. Nothing is pickled."""

    def completed(
        self, work: Work[Item, Result], items: Sequence[Item]
    ) -> Generator[tuple[int, Result], None, None]:
        if items:
            function = work.setup()
            for index, item in enumerate(items):
                yield index, function(item)


class OnAllCores(Mapper):
    """A process for each core of this machine."""

    def completed(
        self, work: Work[Item, Result], items: Sequence[Item]
    ) -> Generator[tuple[int, Result], None, None]:
        # Unlike those of `multiprocessing`, loky's processes do not run the user's script again.
        from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

        processes = min(usable_cores(), len(items))
        if processes < 2:
            yield from InProcess().completed(work, items)
            return
        pool = ProcessPoolExecutor(
            processes, initializer=_start_process, initargs=(work, os.getpid()), env=_ONE_THREAD
        )
        try:
            submitted = (pool.submit(_call_in_process, each) for each in enumerate(items))
            for outcome in _as_completed(submitted, at_once=2 * processes):
                yield outcome.unpack()
        except BrokenProcessPool as error:
            raise RunError(f"a worker process ended, perhaps for lack of memory: {error}") from None
        finally:
            pool.shutdown(kill_workers=True)


class Outcome(NamedTuple):
    """What another process sends back for one item."""

    position: int
    result: Any
    error: Exception | None
    notes: dict[Hashable, str]
    """By topic."""

    def unpack(self) -> tuple[int, Any]:
        """Says the notes and raises the error, as if the item had been done here."""
        for topic, note in self.notes.items():
            log.warning("%s", note, extra={"topic": topic})
        if self.error is not None:
            raise self.error
        return self.position, self.result


class Worker:
    """Does the work in another process. It sets up at its first item, which then carries any refusal."""

    def __init__(self, setup: Callable[[], Callable[[Any], Any]]) -> None:
        self._setup = setup
        self._function: Callable[[Any], Any] | None = None

    def __call__(self, position: int, item: Any) -> Outcome:
        with forwarding_logs(lambda text: None, forget=True):
            try:
                if self._function is None:
                    self._function = self._setup()
                return Outcome(position, self._function(item), None, notes_so_far())
            except (InputError, RunError) as error:
                return Outcome(position, None, error, notes_so_far())


def _as_completed(futures: Iterable["Future[Outcome]"], at_once: int) -> Iterator[Outcome]:
    """Takes only a few futures at a time, since a million of them would fill the memory."""
    waiting, running = iter(futures), set["Future[Outcome]"]()
    while running := running | set(itertools.islice(waiting, at_once - len(running))):
        finished, running = wait(running, return_when=FIRST_COMPLETED)
        yield from (future.result() for future in finished)


_worker: Worker  # in each process of `OnAllCores`


def _start_process(work: Work[Any, Any], parent: int) -> None:
    global _worker
    _worker = Worker(work.setup)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets it too, and ends the pool

    def end_with_parent() -> None:
        try:
            psutil.Process(parent).wait()
        finally:
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _call_in_process(numbered: tuple[int, Any]) -> Outcome:
    return _worker(*numbered)
