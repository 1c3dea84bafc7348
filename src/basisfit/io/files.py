"""Files, folders, globs and standard input: which files a path means, and what format they are in."""

import glob
import io
import os
import re
import sys
import weakref
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import IO, Any

from basisfit.core.cached import cached_property
from basisfit.core.forks import require_polars
from basisfit.core.interrupts import add_scrap, remove_scrap
from basisfit.core.keywords import refusing_unknown
from basisfit.core.record import record
from basisfit.data.table import ReadOptions, Table, folded, listed
from basisfit.errors import BasisfitError

_TABLE_FILE = re.compile(r".*\.(parquet|parq|pq|(csv|tsv|txt|dat)(\.gz)?)", re.IGNORECASE)
_WORKBOOK_SIGNS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@record
class File:
    """A path and how to read it. Nothing is read until it is used."""

    path: Any
    options: ReadOptions

    def open(self, expected: Iterable[str] = ()) -> Table:
        from basisfit.io.sources import concatenated, delimited, lazy, source, textfile
        from basisfit.io.streamed import StreamedTable

        require_polars()
        options, wanted, (files, ignored) = self.options, set(map(folded, expected)), self.files()
        stamps = {path: source.stamp(path) for path in files}
        formats = {_format(path, label) for path, label in files.items()}
        if len(formats) > 1:
            raise BasisfitError(f"the files in {self.label} differ in format. Use a pattern such as *.csv.")
        if options.sheet is not None and formats != {"workbook"}:
            raise BasisfitError(f"{self.label} is not a workbook, so it has no sheets. Leave out --sheet.")
        whole: source.Source
        if formats == {"parquet"}:
            whole = lazy.Parquet(files, self.label, folder=self.label not in files.values())
        else:
            if formats == {"workbook"}:
                from basisfit.io.sources.workbook import open_sheet

                parts = [open_sheet(*file, options, wanted) for file in files.items()]
            else:
                texts = (textfile.TextFile(*file, options.encoding) for file in files.items())
                parts = [delimited.Delimited(text, options, wanted) for text in texts]
            whole = parts[0] if len(parts) == 1 else concatenated.Concatenated(parts)
        found = [f"found {len(files)} files in {self.label}"] * (len(files) > 1)
        found += [f"did not read {listed(ignored)}; a pattern such as *.txt picks files"] * bool(ignored)
        whole.notes, whole.stamps = [*found, *whole.notes], stamps
        table = StreamedTable(whole, options)
        table.owner, table.filename = self, os.path.basename(os.path.normpath(self.label))
        return table

    @property
    def label(self) -> str:
        if isinstance(self.path, str | os.PathLike):
            return "standard input" if self.path == "-" else os.fspath(self.path)
        return str(getattr(self.path, "name", "the stream"))

    @property
    def is_stream(self) -> bool:
        if self.path == "-" or not isinstance(self.path, str | os.PathLike):
            return True
        path = os.path.expanduser(self.path)
        return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)

    def files(self) -> tuple[dict[str, str], list[str]]:
        """Each file's absolute path, in order, with the user's name for it; and a folder's other files."""
        if self.is_stream:
            return {self._copy: self.label}, []
        path = os.path.expanduser(self.label)
        if os.path.isfile(path):
            return {os.path.abspath(path): self.label}, []
        if is_folder := os.path.isdir(path):
            inside = glob.glob("**", root_dir=path, recursive=True)
            # Spark and others keep their own records under names that start with _.
            names = [os.path.join(path, name) for name in inside if f"{os.sep}_" not in os.sep + name]
        else:
            names = glob.glob(path, recursive=True)
        found = names = sorted(filter(os.path.isfile, names), key=_naturally)
        if is_folder:
            found = list(filter(_TABLE_FILE.fullmatch, names))
            found = [name for name in found if not name.lower().endswith(".txt")] or found
        found = list(filter(os.path.getsize, found)) or found  # A logger may have only just made one.
        if not found:
            raise BasisfitError(_nothing_at(path))
        return {os.path.abspath(name): name for name in found}, sorted(set(names) - set(found))

    @cached_property
    def _copy(self) -> str:
        """A fit takes several passes, and a stream can be read only once."""
        import tempfile

        descriptor, copy = tempfile.mkstemp(prefix="basisfit-")
        encoding = self.options.encoding or "utf-8"
        add_scrap(copy)
        weakref.finalize(self, remove_scrap, copy)
        try:
            with open(descriptor, "wb") as file, self._stream() as stream:
                while data := stream.read(1 << 20):
                    file.write(data.encode(encoding) if isinstance(data, str) else data)
        except (OSError, ValueError) as error:
            raise BasisfitError(f"cannot read {self.label}: {error}.") from None
        return copy

    def _stream(self) -> AbstractContextManager[IO[Any]]:
        if self.path == "-":
            return nullcontext(getattr(sys.stdin, "buffer", sys.stdin))
        return open(self.path, "rb") if isinstance(self.path, str | os.PathLike) else nullcontext(self.path)


@refusing_unknown
def read(
    path: Any,
    sheet: str | int | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    *,
    na: Any = None,
    header: int | None = None,
    century: int | None = None,
) -> File | Table:
    """Say how a file is read. The result goes wherever a path goes.

    `path` may also be a folder, a glob, an open file, "-" for standard input, or a frame. `sheet` is a name, or
    a number counting from 1. `encoding` is needed for text that is not UTF-8. `date_format`, in strftime's
    codes, and `decimal`, "." or ",", settle what the file itself leaves in doubt. `na` is a list of more marks
    for a missing value, or a dict of such lists by column. `header` is the header's line, or 0 for none.
    `century` is the first year that two digits can stand for.
    """
    if not (header is None or (type(header) is int and header >= 0)):
        raise BasisfitError(f"header is a line's number, counting from 1, or 0 for none; not {header!r}.")
    if not (century is None or (type(century) is int and 1000 <= century < 9900)):
        raise BasisfitError(f"century is a year with four digits, such as 1900 or 1950; not {century!r}.")
    if decimal not in (None, ".", ","):
        raise BasisfitError(f"the decimal mark is '.' or ',', not {decimal!r}.")
    if date_format is not None and "%" not in date_format:
        raise BasisfitError(f"the date format {date_format!r} has no strftime codes, as '%d/%m/%Y' has.")
    try:
        "x".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise BasisfitError(f"no encoding is called {encoding!r}. Try cp1252, or utf-16.") from None
    by_column = na.items() if isinstance(na, Mapping) else [(None, na)]
    marks = tuple(
        (column, str(mark).strip())
        for column, given in by_column
        for mark in ([given] if isinstance(given, str) or not isinstance(given, Iterable) else given)
    )
    marked = None if na is None else marks
    options = ReadOptions(sheet, encoding, date_format, decimal, marked, header, century)
    is_file = isinstance(path, str | os.PathLike | io.IOBase) or callable(getattr(path, "read", None))
    return File(path, options) if is_file else _read_frame(path, options)


def _read_frame(frame: Any, options: ReadOptions) -> Table:
    import polars as pl

    from basisfit.io.sources.lazy import LazySource
    from basisfit.io.streamed import StreamedTable

    require_polars()
    try:
        lazy = frame if isinstance(frame, pl.LazyFrame) else pl.LazyFrame(frame, strict=False)
    except (TypeError, ValueError, ImportError, pl.exceptions.PolarsError) as error:
        raise BasisfitError(f"bf.read takes a path or a frame: {str(error).splitlines()[0]}") from None
    return StreamedTable(LazySource(lazy, "the frame"), options)


def _format(path: str, label: str) -> str:
    try:
        with open(path, "rb") as file:
            sign = file.read(5)
    except OSError as error:
        raise BasisfitError(f"cannot read {label}: {error.strerror}.") from None
    # In Parquet the signature is followed by binary data; in text it would be the start of a column's name.
    if re.match(rb"PAR1[^\t\r\n -~\xa1-\xff]", sign):
        return "parquet"
    return "workbook" if sign.startswith(_WORKBOOK_SIGNS) else "text"


def _naturally(name: str) -> list[str | int]:
    """A key that puts part.2 before part.10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def _nothing_at(path: str) -> str:
    from difflib import get_close_matches

    if os.path.isdir(path):
        return f"{path} holds no CSV or Parquet files. Name a file, or give a pattern such as *.log."
    if "://" in path:
        return f"{path} is not a file on this machine. Download it first."
    folder, name = os.path.split(path)
    near = get_close_matches(name, glob.glob("*", root_dir=folder or "."), 1, 0.8)
    return f"no file {path[:200]!r}." + (f" Did you mean {os.path.join(folder, near[0])!r}?" if near else "")
