"""Files, folders, globs and standard input: which files a path means, and what format they are in."""

import glob
import os
import re
import sys
import weakref
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any

from basisfit.core.cached import cached_property
from basisfit.core.interrupts import add_scrap, remove_scrap
from basisfit.errors import BasisfitError

if TYPE_CHECKING:
    from basisfit.io.streamed import StreamedTable

_TABLE_FILE = re.compile(r".*\.(parquet|parq|pq|(csv|tsv|txt|dat)(\.gz)?)", re.IGNORECASE)
_WORKBOOK_SIGNS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True, eq=False)
class File:
    """A path and how to read it. Nothing is read until it is used."""

    path: str | os.PathLike[str] | IO[Any]
    sheet: str | int | None = None
    encoding: str | None = None
    date_format: str | None = None
    decimal: str | None = None

    def open(self) -> "StreamedTable":
        from basisfit.io.delimited import Concatenated, Delimited
        from basisfit.io.lazy import Parquet
        from basisfit.io.settling import Hints
        from basisfit.io.source import Source
        from basisfit.io.streamed import StreamedTable
        from basisfit.io.textfile import TextFile

        files, hints = self.files(), Hints(self.date_format, self.decimal)
        formats = {_format(path, label) for path, label in files.items()}
        if len(formats) > 1 or (formats == {"workbook"} and len(files) > 1):
            raise BasisfitError(
                f"the files in {self.label} must be all text or all Parquet. Use a pattern such as *.csv."
            )
        if self.sheet is not None and formats != {"workbook"}:
            raise BasisfitError(f"{self.label} is not a workbook, so it has no sheets. Leave out --sheet.")
        source: Source
        if formats == {"workbook"}:
            from basisfit.io.workbook import open_sheet

            source = open_sheet(next(iter(files)), self.label, self.sheet, hints)
        elif formats == {"parquet"}:
            source = Parquet(files, self.label, hints, folder=self.label not in files.values())
        else:
            parts = [Delimited(TextFile(path, label, self.encoding), hints) for path, label in files.items()]
            source = parts[0] if len(parts) == 1 else Concatenated(parts)
        if len(files) > 1:
            source.notes = [f"found {len(files)} files in {self.label}", *source.notes]
        table = StreamedTable(source)
        table.owner = self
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

    def files(self) -> dict[str, str]:
        """The absolute path of each file, in order, with the name by which the user knows it."""
        if self.is_stream:
            return {self._copy: self.label}
        path = os.path.expanduser(self.label)
        if os.path.isfile(path):
            return {os.path.abspath(path): self.label}
        if os.path.isdir(path):
            inside = glob.glob("**", root_dir=path, recursive=True)
            # Spark and others keep their own records under names that start with _.
            found = [
                os.path.join(path, n) for n in inside if _TABLE_FILE.fullmatch(n) and "/_" not in f"/{n}"
            ]
            found = [name for name in found if not name.lower().endswith(".txt")] or found
        else:
            found = glob.glob(path, recursive=True)
        if not (found := sorted(filter(os.path.isfile, found), key=_naturally)):
            raise BasisfitError(_nothing_at(path))
        return {os.path.abspath(name): name for name in found}

    @cached_property
    def _copy(self) -> str:
        """A fit takes several passes, and a stream can be read only once."""
        import tempfile

        descriptor, copy = tempfile.mkstemp(prefix="basisfit-")
        add_scrap(copy)
        weakref.finalize(self, remove_scrap, copy)
        try:
            with open(descriptor, "wb") as file, self._stream() as stream:
                while data := stream.read(1 << 20):
                    file.write(data.encode(self.encoding or "utf-8") if isinstance(data, str) else data)
        except (OSError, ValueError) as error:
            raise BasisfitError(f"cannot read {self.label}: {error}.") from None
        return copy

    def _stream(self) -> AbstractContextManager[IO[Any]]:
        if self.path == "-":
            return nullcontext(getattr(sys.stdin, "buffer", sys.stdin))
        return open(self.path, "rb") if isinstance(self.path, str | os.PathLike) else nullcontext(self.path)


def read(
    path: str | os.PathLike[str] | IO[Any],
    sheet: str | int | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
) -> File:
    """Say how a file is read. The result goes wherever a path goes.

    `path` may also be a folder, a glob, an open file, or "-" for standard input. `sheet` is a name, or a
    number counting from 1. `encoding` is needed for text that is not UTF-8. `date_format`, in strftime's
    codes, and `decimal`, "." or ",", settle what the file itself leaves in doubt.
    """
    if not isinstance(path, str | os.PathLike) and not hasattr(path, "read"):
        raise BasisfitError(
            f"bf.read takes a path, not a {type(path).__name__}. Pass data to bf.fit directly."
        )
    if decimal not in (None, ".", ","):
        raise BasisfitError(f"the decimal mark is '.' or ',', not {decimal!r}.")
    if date_format is not None and "%" not in date_format:
        raise BasisfitError(
            f"the date format {date_format!r} has no strftime codes. Write it like '%d/%m/%Y'."
        )
    try:
        "x".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise BasisfitError(
            f"no encoding is called {encoding!r}. Try --encoding cp1252, or utf-16."
        ) from None
    return File(path, sheet, encoding, date_format, decimal)


def _format(path: str, label: str) -> str:
    try:
        with open(path, "rb") as file:
            sign = file.read(5)
    except OSError as error:
        raise BasisfitError(f"cannot read {label}: {error.strerror}.") from None
    # In Parquet the signature is followed by binary data; in text it would be the start of a column's name.
    if (
        sign.startswith(b"PAR1")
        and sign[4:] not in b"\t\r\n"
        and not sign[4:].decode("latin-1").isprintable()
    ):
        return "parquet"
    return "workbook" if sign.startswith(_WORKBOOK_SIGNS) else "text"


def _naturally(name: str) -> list[str | int]:
    """A key that puts part.2 before part.10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def _nothing_at(path: str) -> str:
    from difflib import get_close_matches

    if os.path.isdir(path):
        return (
            f"the folder {path} holds no CSV or Parquet files. Name a file, or give a pattern such as *.log."
        )
    if "://" in path:
        return f"{path} is not a file on this machine. Download it first."
    folder, name = os.path.split(path)
    near = get_close_matches(name, glob.glob("*", root_dir=folder or "."), 1, 0.8)
    return f"no file {path[:200]!r}." + (f" Did you mean {os.path.join(folder, near[0])!r}?" if near else "")
