"""Polars lazy frames and Parquet files as a source."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy

import polars as pl

from basisfit.core.arrays import spans
from basisfit.core.forks import require_polars
from basisfit.data.table import CHUNK_ROWS
from basisfit.errors import BasisfitError
from basisfit.io.finding.outline import check_width
from basisfit.io.sources.source import Block, Source

#: The rows that one task on a cluster reads.
PART_ROWS = 1 << 22


class LazySource(Source):
    # Its length is unknown, so a long one would fill any larger budget in vain.
    worth_keeping = 32 << 20

    def __init__(self, frame: pl.LazyFrame, label: str = "the lazy frame", rows: int | None = None) -> None:
        require_polars()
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


class Parquet(LazySource):
    """`files` maps each path to the user's name for it. Within a `folder`, year=2024/ gives a column."""

    # Unpacking takes several times as long as a pass, so each block that is kept saves time.
    worth_keeping, can_skip = 128 << 20, True

    def __init__(self, files: dict[str, str], label: str, folder: bool) -> None:
        self.files, self.folder = files, folder
        self.keys: dict[str, pl.DataType] | None = None
        super().__init__(self._scan(list(files)), label)
        check_width(len(self.names))
        # Polars would read the folders v=3.1 and v=3.10 as one number.
        folders = {pair for path in files for pair in re.findall(r"([^/\\=]+)=([^/\\]*)(?=[/\\])", path)}
        codes = {key for key, value in folders if re.fullmatch(r"\d+\.\d*[1-9]0+", value)}
        if folder and folders:
            self.keys = {key: pl.String() if key in codes else self.schema[key] for key, _ in sorted(folders)}
            self.schema.update(self.keys)
        self.runs = list(self._runs(list(files)))
        self.rows = sum(run.rows or 0 for run in self.runs)

    def blocks(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[Block]:
        return (block for run in self.runs for block in run.blocks(names))

    def locate(self, row: int) -> str:
        for path, label in self.files.items():
            if row < (length := next(self._runs([path])).rows or 0):
                return f"row {row} (counting from 0) of {label}"
            row -= length
        return self.label

    def after(self, rows: int) -> Source:
        rest = copy(self)
        rest.runs = []
        for run in self.runs:
            if rows < (length := run.rows or 0):
                rest.runs.append(LazySource(run.frame[rows:], run.label, length - rows))
            rows = max(0, rows - length)
        return rest

    def split(self) -> Sequence[Source]:
        files = (next(self._runs([path])) for path in self.files)
        parts = ((file, span) for file in files for span in spans(file.rows or 0, PART_ROWS))
        return [LazySource(file.frame[span], file.label, span.stop - span.start) for file, span in parts]

    def _scan(self, paths: list[str]) -> pl.LazyFrame:
        return pl.scan_parquet(
            paths, glob=False, hive_partitioning=self.folder, hive_schema=self.keys, extra_columns="ignore"
        )

    def _runs(self, paths: list[str]) -> Iterator[LazySource]:
        """The files in runs that Polars can count, which is up to 2³² rows."""
        run = LazySource(self._scan(paths), self.label if len(paths) > 1 else self.files[paths[0]])
        try:
            with run.refusing():
                run.rows = int(run.frame.select(pl.len()).collect().item())
        except BasisfitError as error:
            if len(paths) == 1 or "maximum length" not in str(error):
                raise
            yield from (*self._runs(paths[: len(paths) // 2]), *self._runs(paths[len(paths) // 2 :]))
        else:
            yield run
