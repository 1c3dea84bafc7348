"""The bytes of a text file, as UTF-8 blocks of whole records."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any

from basisfit.errors import BasisfitError
from basisfit.io.finding.separators import COMMENT

BLOCK_BYTES = 8 << 20
MAX_LINE_BYTES = 4 << 20
#: The table must start within this many bytes and lines.
HEAD_BYTES, HEAD_LINES = 1 << 17, 2000
#: A quoted cell may hold this many line breaks and still be kept in one block.
_QUOTED_LINES = 1000
COMMENT_LINE = re.compile(f"(?m)^{COMMENT}.*".encode())
#: What loggers, serial lines and joined files leave behind: NUL, STX, ETX, form feed, XON, XOFF and Ctrl-Z.
_CONTROLS = b"\0\2\3\f\x11\x13\x1a"
_DEBRIS = re.compile(b"(?:[%b]|%b)++" % (_CONTROLS, codecs.BOM_UTF8))


@dataclass(frozen=True)
class TextFile:
    """Bytes start to stop of the file at `path`, or of this content, which the user knows as `label`."""

    path: str | bytes
    label: str
    encoding: str | None = None
    start: int = 0
    stop: int | None = None

    def head(self, skip: int) -> tuple[list[str], bool]:
        """The first lines, with `skip` more that are left empty, and whether they are all."""
        with self._open() as file:
            skip = sum(1 for _ in zip(range(skip), file, strict=False))
            data = self._block(file, HEAD_BYTES)
            while data.count(b"\n") < 6 and len(data) < MAX_LINE_BYTES and (more := self._block(file, 1)):
                data += more
            whole = not file.read(1)
        if len(re.findall(b"\0+", data)) > 1 + len(data) // 8:
            raise self._not_text("has many zero bytes, so it is not UTF-8 text")
        lines = self.decoded(_without_debris(data), skip).replace("\r\n", "\n").split("\n")
        return [""] * skip + lines[:HEAD_LINES], whole and len(lines) <= HEAD_LINES

    def blocks(self, skip: int) -> Iterator[tuple[bytes, bool]]:
        """Each block after `skip` lines, and whether it ends the file."""
        with self._open() as file:
            if self.start:
                file.seek(self.start)
            for _ in range(skip):
                self._line(file)
            data = self._block(file, BLOCK_BYTES)
            while data:
                following = self._block(file, BLOCK_BYTES)
                if len(following) < BLOCK_BYTES // 64:  # Keep a footer together with the rows above it.
                    data, following = data + following, b""
                yield _without_debris(data), not following and self.stop is None
                data = following

    def lines_before(self) -> int:
        """The lines of the file above `start`."""
        above = replace(self, start=0, stop=self.start).blocks(0) if self.start else ()
        return sum(data.count(b"\n") for data, _ in above)

    def split(self, size: int) -> "list[TextFile]":
        """Parts of about `size` bytes, cut at line ends. A file that must be unpacked or recoded is one."""
        with self._open() as file:
            if not isinstance(file, io.BufferedReader) or isinstance(self.path, bytes):
                return [self]
            cuts = [0]
            length = file.seek(0, io.SEEK_END)
            while cuts[-1] + 3 * size // 2 < length:
                file.seek(cuts[-1] + size)
                self._line(file)
                cuts.append(file.tell())
        return [replace(self, start=a, stop=b) for a, b in zip(cuts, [*cuts[1:], None], strict=True)]

    @contextmanager
    def _open(self) -> Iterator[IO[Any]]:
        try:
            path = self.path
            with open(path, "rb") if isinstance(path, str) else io.BufferedReader(io.BytesIO(path)) as raw:
                file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
                if self.encoding or re.search(rb"\r[^\n]", file.peek(HEAD_BYTES)):
                    file = io.TextIOWrapper(file, self.encoding or "utf-8")  # It also mends line ends.
                yield file
        except UnicodeError:
            raise self._not_text(f"is not {self.encoding or 'UTF-8'} text") from None
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise BasisfitError(f"cannot read {self.label}: {reason}.") from None

    def _block(self, file: IO[Any], size: int) -> bytes:
        if self.stop is not None and (left := self.stop - file.tell()) <= size:
            return file.read(max(left, 0))
        if isinstance(file, io.BufferedReader):  # Finding the last line's end first saves a copy.
            start = file.seek(size, io.SEEK_CUR) - size
            size += len(self._line(file))
            file.seek(start)
            parts = [file.read(size)]
        else:
            parts = [_encoded(file.read(size)) + self._line(file)]
        quotes = _quotes(parts[0]) if b'"' in parts[0] else 0
        while quotes % 2 and len(parts) < _QUOTED_LINES and (self.stop is None or file.tell() < self.stop):
            parts.append(self._line(file))
            quotes += _quotes(parts[-1])
        return b"".join(parts)

    def _line(self, file: IO[Any]) -> bytes:
        if len(line := file.readline(MAX_LINE_BYTES)) == MAX_LINE_BYTES:
            raise BasisfitError(
                f"{self.label} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MB. "
                "Save it with one row on each line, and only the columns that you need."
            )
        return _encoded(line)

    def decoded(self, data: bytes, lines_above: int) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError as error:
            line = self.lines_before() + lines_above + data.count(b"\n", 0, error.start) + 1
            raise self._not_text(f"is not UTF-8 text (see line {line})") from None

    def _not_text(self, fault: str) -> BasisfitError:
        way = "Name its encoding with --encoding (encoding= in bf.read), such as cp1252, latin-1 or utf-16."
        return BasisfitError(f"{self.label} {fault}. {way}")


def _without_debris(data: bytes) -> bytes:
    """Inside a number it stays, to be refused: it may mark where a line was cut short."""

    def kept(match: re.Match[bytes]) -> bytes:
        sides = data[max(match.start() - 1, 0) : match.start()] + data[match.end() : match.end() + 1]
        return match[0] if re.fullmatch(rb"[\d.]{2}", sides) else b""

    return _DEBRIS.sub(kept, data) if any(byte in data for byte in _CONTROLS + b"\xef") else data


def _quotes(data: bytes) -> int:
    return (COMMENT_LINE.sub(b"", data) if b"#" in data else data).count(b'"')


def _encoded(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data
