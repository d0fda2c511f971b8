"""Hands the steps' work to a mapper."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from raysr.system.long_tasks import with_progress
from raysr.system.mapping import Mapper, Work

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Workers:
    mapper: Mapper
    reads: Sequence[str]
    writes: Sequence[str]

    def completed(self, function: Callable[[T], R], tasks: Sequence[T]) -> Generator[tuple[T, R], None, None]:
        """Each task with its result, as they are finished."""
        work = Work(lambda: function, reads=self.reads, writes=self.writes)
        if tasks:
            with closing(self.mapper.completed(work, tasks)) as results:
                for index, result in results:
                    yield tasks[index], result

    def do(self, function: Callable[[T], R], tasks: Sequence[T], doing: str) -> list[tuple[T, R]]:
        with closing(self.completed(function, tasks)) as results:
            return list(with_progress(results, doing, len(tasks)))

    def each(
        self, function: Callable[[list[T]], list[R]], batches: Sequence[list[T]], doing: str
    ) -> Generator[tuple[T, R], None, None]:
        """For a function of a batch: each thing in the batches, with its own result."""
        with closing(self.completed(function, batches)) as results:
            pairs = (pair for batch, values in results for pair in zip(batch, values, strict=True))
            yield from with_progress(pairs, doing, sum(map(len, batches)))
