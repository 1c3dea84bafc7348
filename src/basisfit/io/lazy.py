"""Polars lazy frames and Parquet files as a source."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

import polars as pl

from basisfit.core.arrays import spans
from basisfit.data.table import CHUNK_ROWS
from basisfit.errors import BasisfitError
from basisfit.io.layout import MAX_COLUMNS, too_wide
from basisfit.io.settling import Hints
from basisfit.io.source import Block, Source

#: The rows that one task on a cluster reads.
PART_ROWS = 1 << 22


class Lazy(Source):
    # Reading again is cheap, and keeping more would make memory depend on the length of the file.
    worth_keeping = 32 << 20

    def __init__(self, frame: pl.LazyFrame, label: str = "the lazy frame", rows: int | None = None) -> None:
        self.frame, self.label, self.rows = frame, label, rows
        with self.refusing():
            self.schema = frame.collect_schema()
        self.names = tuple(self.schema)

    def dtype(self, name: str) -> pl.DataType:
        return self.schema[name]

    def blocks(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[Block]:
        distinct = list(dict.fromkeys(names)) or self.names[:1]
        with self.refusing():
            frame = self.frame.select(pl.nth(self.names.index(name)) for name in distinct)
            for batch in frame.collect_batches(chunk_size=CHUNK_ROWS):
                yield Block([batch[name] for name in names], batch.height)

    @contextmanager
    def refusing(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise BasisfitError(f"cannot read {self.label}: {str(error).strip().splitlines()[0]}") from None


class Parquet(Lazy):
    """`files` maps each path to the user's name for it. Within a `folder`, year=2024/ gives a column."""

    rows: int

    def __init__(self, files: dict[str, str], label: str, hints: Hints, folder: bool) -> None:
        self.files, self.hints, self.folder = files, hints, folder
        super().__init__(self._scan(list(files)), label)
        if len(self.names) > MAX_COLUMNS:
            raise BasisfitError(f"cannot read {label}: {too_wide(len(self.names))}")
        self.rows = self._length(self.frame)

    def locate(self, row: int) -> str | None:
        start = 0
        for label, end in zip(self.files.values(), accumulate(self._lengths()), strict=True):
            if row < end:
                return f"row {row - start} (counting from 0) of {label}"
            start = end
        return None

    def split(self) -> Sequence[Source]:
        return [
            Lazy(self._scan([path]).slice(span.start, span.stop - span.start), label, span.stop - span.start)
            for (path, label), length in zip(self.files.items(), self._lengths(), strict=True)
            for span in spans(length, PART_ROWS)
        ]

    def _scan(self, paths: list[str]) -> pl.LazyFrame:
        return pl.scan_parquet(paths, glob=False, hive_partitioning=self.folder, extra_columns="ignore")

    def _lengths(self) -> Iterator[int]:
        return (self._length(self._scan([path])) for path in self.files)

    def _length(self, frame: pl.LazyFrame) -> int:
        with self.refusing():
            return int(frame.select(pl.len()).collect().item())
