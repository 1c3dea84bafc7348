"""What every source of rows provides, whether it lies in memory, in files or on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

from basisfit.core.progress import Advance
from basisfit.core.threads import ordered_map
from basisfit.data.columns import Column, Kind

Part = TypeVar("Part")
#: Columns by exact name, each with the kind to read it as. A name may come twice, as two kinds.
Wanted = Sequence[tuple[str, Kind]]

CHUNK_ROWS = 1 << 17


@dataclass(frozen=True, slots=True, eq=False)
class Chunk:
    """Rows start, start + 1, … of the wanted columns, in the order wanted."""

    columns: Sequence[Column]
    start: int
    size: int


class RowError(Exception):
    """A fault in one row, raised where the table is out of reach. Args: the row's position, and a
    message in which "{row}" stands for its place as the user would name it."""


class Table(ABC):
    """A table that can be read again and again, cut into the same chunks each time."""

    names: tuple[str, ...]
    #: The number of rows, where that is known without reading them.
    rows: int | None
    #: What reading skipped or assumed, for the user.
    notes: tuple[str, ...] = ()

    @abstractmethod
    def kind(self, name: str) -> Kind:
        """What the column holds. Text that spells numbers or dates counts as those."""

    @abstractmethod
    def chunks(self, wanted: Wanted, rows: int = CHUNK_ROWS) -> Iterator[Chunk]:
        """The rows in order, in one or more chunks of at most `rows`."""

    def find(self, name: str) -> str:
        """The exact name of the column that the user means, or a refusal that suggests one."""
        raise NotImplementedError

    def locate(self, row: int) -> str:
        """The place of the row at this position, as the user would name it."""
        return f"row {row} (counting from 0)"

    def reduce(
        self,
        wanted: Wanted,
        summarise: Callable[[Chunk], Part],
        merge: Callable[[Part, Part], Part],
        advance: Advance,
        rows: int = CHUNK_ROWS,
    ) -> Part:
        """One pass: summarise each chunk in parallel, and merge neighbours, the earlier one first."""

        def parts() -> Iterator[Part]:
            for size, part in ordered_map(lambda c: (c.size, summarise(c)), self.chunks(wanted, rows)):
                advance(size)
                yield part

        return reduce(merge, parts())
