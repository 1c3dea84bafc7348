"""What a streamed table reads from: something that gives the same blocks of rows on each pass."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import polars as pl

from basisfit.core.record import record


@record
class Block:
    columns: Sequence[pl.Series]
    size: int
    #: Names the place of one of its rows, such as "line 7 of data.csv".
    place: Callable[[int], str] | None = None
    notes: Sequence[str] = ()


class Source(ABC):
    names: tuple[str, ...]
    rows: int | None = None
    notes: Sequence[str] = ()
    #: For a text file, the character between its cells, and the decimal mark that its first rows show.
    separator: str | None = None
    decimal: str | None = None
    #: The `stamp` of each file when it was opened.
    stamps: Mapping[str, object] = {}
    #: Converted columns are kept for later passes while they take no more bytes than this.
    worth_keeping = 256 << 20
    #: Whether it has `after`.
    can_skip = False

    @abstractmethod
    def blocks(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[Block]:
        """The named columns. Those in `numbers` have a decimal point, and may come already parsed."""

    def dtype(self, name: str) -> pl.DataType:
        return pl.String()

    def head(self, name: str) -> list[str]:
        """The first cells of a column of text, if they are at hand."""
        return []

    def locate(self, row: int) -> str | None:
        """The row's place, where that needs no reading."""
        return None

    def after(self, rows: int) -> "Source":
        """The blocks that follow these rows, which end a block, at no cost for those before."""
        raise NotImplementedError

    def split(self) -> "Sequence[Source]":
        """Consecutive parts that separate workers can read."""
        return [self]


def stamp(path: str) -> object:
    """What changes when the file does."""
    found = os.stat(path) if os.path.exists(path) else None
    return found and (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
