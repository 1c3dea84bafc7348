"""A pass on Dask. Workers read and summarise their own partitions, so only summaries travel."""

import functools
import sys
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import dask
from dask.delayed import Delayed

from basisfit.core.progress import Advance
from basisfit.core.threads import serial_blas
from basisfit.data.table import CHUNK_ROWS, Chunk, Part, Piece, RowError, Table, Wanted
from basisfit.errors import BasisfitError

#: How many summaries one task merges.
FAN_IN = 8
#: How many times, at most, a pass asks the scheduler how far it is.
_REPORTS = 200


@dataclass(frozen=True)
class Partitions:
    #: Each computes to a Table.
    tables: Sequence[Delayed]
    sizes: Sequence[int]

    @property
    def starts(self) -> list[int]:
        return [0, *accumulate(self.sizes)][:-1]


class ClusterTable(Table):
    remote = True
    #: None is the current client or, without one, Dask's own scheduler on this machine.
    client: Any = None

    @abstractmethod
    def partitions(self, wanted: Wanted) -> Partitions:
        """The table in consecutive parts that hold at least the wanted columns."""

    def pieces(self, wanted: Wanted, rows: int = CHUNK_ROWS) -> Iterator[Piece]:
        """Brings the rows here, a partition at a time, as predictions need."""
        partitions = self.partitions(wanted)
        for table, start in zip(partitions.tables, partitions.starts, strict=True):
            (outcome,) = self.compute([task(_run, partial(_fetch, wanted, rows), table, start)])
            yield from (partial(Chunk, c.columns, c.start, c.size) for c in self._value(outcome))

    def reduce(
        self,
        wanted: Wanted,
        summarise: Callable[[Chunk], Part],
        merge: Callable[[Part, Part], Part],
        advance: Advance,
        rows: int = CHUNK_ROWS,
    ) -> Part:
        partitions = self.partitions(wanted)
        # As nodes of the graph, the closures are serialised once and not for each task.
        job, merging = constant(partial(_summarised, wanted, rows, summarise, merge)), constant(merge)
        level = [task(_run, job, *pair) for pair in zip(partitions.tables, partitions.starts, strict=True)]
        receipts = [task(_receipt, outcome) for outcome in level]
        while len(level) > 1:
            level = [task(_merge, merging, *level[i : i + FAN_IN]) for i in range(0, len(level), FAN_IN)]
        outcomes = self.compute([*receipts, *level])
        try:
            for size in partitions.sizes:
                self._value(next(outcomes))
                advance(size)
            return self._value(next(outcomes))
        finally:
            outcomes.close()

    def count(self, tables: Sequence[Delayed]) -> list[int]:
        """The rows in each of these, which tell every chunk where it starts."""
        sizes = [self._value(o) for o in self.compute([task(_run, _count, table, 0) for table in tables])]
        self.rows = sum(sizes)
        return sizes

    def compute(self, tasks: Sequence[Delayed]) -> Generator[Any, None, None]:
        """The results in order. Closing the generator, as an error or Ctrl-C does, cancels what is left."""
        if (client := self.client or _current_client()) is None:
            yield from dask.compute(*tasks)
            return
        futures = client.compute(list(tasks), optimize_graph=False)
        try:
            step = 1 + len(futures) // _REPORTS
            for first in range(0, len(futures), step):
                yield from client.gather(futures[first : first + step])
        finally:
            for future in futures:
                future.release()

    def _value(self, outcome: "_Outcome") -> Any:
        if isinstance(outcome.error, RowError):
            raise self.refusal(outcome.error)
        if outcome.error:
            raise outcome.error
        self.note(*outcome.notes)
        return outcome.value


def task(function: Callable[..., Any], *arguments: Any) -> Delayed:
    return dask.delayed(function, pure=False)(*arguments)


def constant(value: Any) -> Delayed:
    """The value as it is: Dask would otherwise look inside it, and rebuild its dataclasses."""
    return dask.delayed(value, traverse=False, pure=False)


def _current_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].get_client()
    except ValueError:
        return None


@dataclass(frozen=True)
class _Outcome:
    """A refusal travels as a value, so that the earliest is reported and workers log no failure."""

    value: Any = None
    error: Exception | None = None
    notes: Sequence[str] = ()


def _run(job: Callable[[Table, int], Any], table: Table | BasisfitError, start: int) -> _Outcome:
    if isinstance(table, BasisfitError):
        return _Outcome(error=table)
    try:
        return _Outcome(job(table, start), notes=table.notes)
    except (RowError, BasisfitError) as error:
        return _Outcome(error=error)


def _chunks(wanted: Wanted, rows: int, table: Table, start: int) -> Iterator[Chunk]:
    try:
        for piece in table.pieces(wanted, rows):
            chunk = piece()
            yield Chunk(chunk.columns, start + chunk.start, chunk.size)
    except RowError as error:
        raise error.moved(start) from None


def _fetch(wanted: Wanted, rows: int, table: Table, start: int) -> list[Chunk]:
    return list(_chunks(wanted, rows, table, start))


def _summarised(
    wanted: Wanted,
    rows: int,
    summarise: Callable[[Chunk], Part],
    merge: Callable[[Part, Part], Part],
    table: Table,
    start: int,
) -> Part:
    with serial_blas():  # Dask runs a task on each core.
        return functools.reduce(merge, map(summarise, _chunks(wanted, rows, table, start)))


def _count(table: Table, start: int) -> int:
    return sum(piece().size for piece in table.pieces([])) if table.rows is None else table.rows


def _receipt(outcome: _Outcome) -> _Outcome:
    return _Outcome(None, outcome.error, outcome.notes)


def _merge(merge: Callable[[Any, Any], Any], *outcomes: _Outcome) -> _Outcome:
    try:
        failed = next((outcome for outcome in outcomes if outcome.error), None)
        return failed or _Outcome(functools.reduce(merge, (outcome.value for outcome in outcomes)))
    except (RowError, BasisfitError) as error:
        return _Outcome(error=error)
