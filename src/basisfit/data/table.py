"""What every source of rows provides, whether it lies in memory, in files or on a cluster."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar

from basisfit.core.progress import Advance
from basisfit.core.threads import ordered_map
from basisfit.data.columns import Column, Kind
from basisfit.errors import BasisfitError

Part = TypeVar("Part")
#: Columns by exact name, each with the kind to read it as. A name may come twice, as two kinds.
Wanted = Sequence[tuple[str, Kind]]

CHUNK_ROWS = 1 << 17
NAMES_SHOWN = 20


@dataclass(frozen=True, slots=True, eq=False)
class Chunk:
    """Rows start, start + 1, … of the wanted columns, in the order wanted."""

    columns: Sequence[Column]
    start: int
    size: int


#: A chunk whose columns are not converted yet, so that a worker thread can do it.
Piece = Callable[[], Chunk]


class RowError(Exception):
    """A fault in one row, raised where the table is out of reach. Args: the row's position, and a
    message in which "{row}" stands for its place as the user would name it."""

    def moved(self, rows: int) -> "RowError":
        """The same fault, counted from that many rows earlier."""
        return RowError(self.args[0] + rows, *self.args[1:])


@dataclass(frozen=True)
class ReadOptions:
    """What the user has said about a file, as `read` documents."""

    sheet: str | int | None = None
    encoding: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    #: Marks for a missing value, each with its column, or with None if it holds for all.
    na: tuple[tuple[str | None, str], ...] | None = None
    header: int | None = None
    century: int | None = None


class Table(ABC):
    """A table that can be read again and again, cut into the same chunks each time."""

    names: tuple[str, ...]
    #: The number of rows, where that is known without reading them.
    rows: int | None
    #: Whether the columns had names of their own, unlike an array's.
    named: bool = True
    #: The shape of the meshgrid whose points are the rows.
    mesh: tuple[int, ...] | None = None
    #: Whether `reduce` hands the chunks to the workers of a cluster.
    remote: bool = False
    #: What reading skipped or assumed, for the user. It grows as columns are first read.
    notes: tuple[str, ...] = ()
    #: None for data in memory.
    options: ReadOptions | None = None
    #: The name of the file, folder or glob, without the folders above it.
    filename: str | None = None

    @abstractmethod
    def kind(self, name: str) -> Kind:
        """What the column holds. Text that spells numbers or dates counts as those."""

    @abstractmethod
    def pieces(self, wanted: Wanted, rows: int = CHUNK_ROWS) -> Iterator[Piece]:
        """The rows in order, in one or more pieces of at most `rows`. A bad cell is a RowError."""

    def chunks(self, wanted: Wanted, rows: int = CHUNK_ROWS) -> Iterator[Chunk]:
        """The rows in order, in one or more chunks of at most `rows`."""
        try:
            for piece in self.pieces(wanted, rows):
                yield piece()
        except RowError as error:
            raise self.refusal(error) from None

    def map(
        self, wanted: Wanted, function: Callable[[Chunk], Part], rows: int = CHUNK_ROWS
    ) -> Iterator[Part]:
        """function(chunk) for each chunk in order, converted and computed on all of this machine's cores."""
        try:
            yield from ordered_map(lambda piece: function(piece()), self.pieces(wanted, rows))
        except RowError as error:
            raise self.refusal(error) from None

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
            for size, part in self.map(wanted, lambda chunk: (chunk.size, summarise(chunk)), rows):
                advance(size)
                yield part

        return reduce(merge, parts())

    def find(self, name: str) -> str:
        """The exact name of the column that the user means, or a refusal that suggests one."""
        if name in self.names:
            return name
        spelt = folded(name)
        spellings = ("x", "x1") if not self.named and spelt in ("x", "x1") else (spelt,)
        matches = [known for known in self.names if folded(known) in spellings]
        if len(matches) == 1 and (self.named or spelt != "x" or "x2" not in self.names):
            return matches[0]
        if len(matches) > 1:
            choices = " or ".join(map(repr, matches))
            raise BasisfitError(f"the name {name!r} could mean column {choices}. Spell it exactly.")
        raise BasisfitError(f"no column {name!r}. {self._hint(spelt)}The columns are: {listed(self.names)}.")

    def unsorted(self, names: Sequence[str]) -> Sequence[str]:
        """These columns, less any of which it is plain at no cost that they are no shuffled dates."""
        return names

    def keep_as_written(self, name: str) -> None:  # noqa: B027
        """From now on, give this column's labels as they are spelled: 007 stays 007, and NA stays NA."""

    def locate(self, row: int) -> str:
        """The place of the row at this position, as the user would name it."""
        return f"row {row} (counting from 0)"

    def refusal(self, error: RowError) -> BasisfitError:
        """The error as the user should see it."""
        row, message = error.args
        return BasisfitError(message.replace("{row}", self.locate(int(row)), 1))

    def note(self, *texts: str) -> None:
        self.notes = tuple(dict.fromkeys((*self.notes, *texts)))

    def _hint(self, spelt: str) -> str:
        from difflib import get_close_matches

        known = {folded(name): name for name in reversed(self.names)}
        # A name often goes on with its unit, "time (s)", which makes it too long to count as close.
        near = get_close_matches(spelt, known, 1) or sorted(k for k in known if spelt and k.startswith(spelt))
        return f"Did you mean {known[near[0]]!r}? " if near else ""


class Overlay(Table):
    """A table that is laid over another, whose rows keep their places."""

    def __init__(self, table: Table, added: Iterable[str] = ()) -> None:
        self.table, self.rows, self.named = table, table.rows, table.named
        self.notes, self.options, self.filename = table.notes, table.options, table.filename
        added = tuple(added)
        self.names = (*(name for name in table.names if name not in added), *added)

    def find(self, name: str) -> str:
        return name if name in self.names else self.table.find(name)

    def kind(self, name: str) -> Kind:
        return self.table.kind(name)

    def unsorted(self, names: Sequence[str]) -> Sequence[str]:
        return self.table.unsorted([name for name in names if name in self.table.names])

    def locate(self, row: int) -> str:
        return self.table.locate(row)

    def note(self, *texts: str) -> None:
        """Each table gets the other's notes, since the caller may hold either."""
        self.table.note(*texts)
        self.notes = self.table.notes


class Rewritten(Overlay):
    """An overlay that changes each chunk wherever that is read, which may be on a cluster."""

    def __init__(self, table: Table, added: Iterable[str] = ()) -> None:
        super().__init__(table, added)
        self.remote = table.remote

    @abstractmethod
    def rewriting(self, wanted: Wanted) -> tuple[Wanted, Callable[[Chunk], Chunk]]:
        """The columns to read for these, and what makes these of them. That must not hold on to the table."""

    def pieces(self, wanted: Wanted, rows: int = CHUNK_ROWS) -> Iterator[Piece]:
        read, rewrite = self.rewriting(wanted)
        for piece in self.table.pieces(read, rows):
            yield lambda piece=piece: rewrite(piece())  # type: ignore[misc]
        self.note()

    def reduce(
        self,
        wanted: Wanted,
        summarise: Callable[[Chunk], Part],
        merge: Callable[[Part, Part], Part],
        advance: Advance,
        rows: int = CHUNK_ROWS,
    ) -> Part:
        read, rewrite = self.rewriting(wanted)
        total = self.table.reduce(read, lambda chunk: summarise(rewrite(chunk)), merge, advance, rows)
        self.note()
        return total


def listed(names: Sequence[str]) -> str:
    """Names for a message, cut short where there are many."""
    more = len(names) - NAMES_SHOWN
    shown = (name if len(name) <= 80 else f"{name[:30]}…{name[-49:]}" for name in names[:NAMES_SHOWN])
    return ", ".join(shown) + (f" and {more} more" if more > 0 else "")


def folded(name: str) -> str:
    """The spelling by which names are matched."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def distinct_names(names: Iterable[Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names as text, with repeats numbered (a, a_2, a_3), and a note if there were any."""
    given = tuple(map(str, names))
    if len(taken := set(given)) == len(given):
        return given, ()
    seen: Counter[str] = Counter()
    distinct = []
    for name in given:
        seen[name] += 1
        while seen[name] > 1 and f"{name}_{seen[name]}" in taken:
            seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    numbered = listed([name for name in distinct if name not in taken])
    return tuple(distinct), (f"numbered the repeated column names: {numbered}",)
