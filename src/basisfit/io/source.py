"""What a streamed table reads from: something that gives the same blocks of rows on each pass."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from basisfit.core.arrays import Indices
from basisfit.io.settling import Hints


@dataclass(frozen=True, eq=False)
class Places:
    """The lines on which a block's rows lie. Runs of consecutive lines are stored by their first."""

    rows: Indices
    lines: Indices
    #: The words around the number: "line" and "data.csv".
    before: str
    after: str

    @classmethod
    def of(cls, lines: Indices, before: str, after: str) -> "Places":
        starts = np.flatnonzero(np.diff(lines, prepend=-1) != 1)
        return cls(starts, lines[starts], before, after)

    def name(self, row: int) -> str:
        run = np.searchsorted(self.rows, row, side="right") - 1
        return f"{self.before} {self.lines[run] + row - self.rows[run]} of {self.after}"


@dataclass(frozen=True, eq=False)
class Block:
    columns: Sequence[pl.Series]
    size: int
    places: Places | None = None
    notes: Sequence[str] = ()


class Source(ABC):
    names: tuple[str, ...]
    rows: int | None = None
    notes: Sequence[str] = ()
    aliases: Mapping[str, str] = {}
    hints = Hints()
    #: Converted columns are kept for later passes while they take no more bytes than this.
    worth_keeping = 256 << 20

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

    def split(self) -> "Sequence[Source]":
        """Consecutive parts that separate workers can read."""
        return [self]
