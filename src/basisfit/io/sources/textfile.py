"""A text file as UTF-8 blocks of whole records, whatever its encoding and line ends."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO, Any

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.finding.separators import COMMENT

BLOCK_BYTES = 4 << 20
MOST_LINE_BYTES = 4 << 20
#: The table must start within this many bytes and lines. Blocks are read in such pieces, which stay in cache.
HEAD_BYTES, HEAD_LINES = 1 << 17, 2000
#: A quoted cell may hold this many line breaks and still be kept in one block.
_QUOTED_LINES = 1000
COMMENT_LINE = re.compile(f"(?m)^{COMMENT}.*".encode())
#: What loggers, serial lines and joined files leave behind: control bytes, colour codes and byte-order marks.
_DEBRIS = re.compile(rb"(?:[\0-\x08\x0b-\x1a\x1c-\x1f]|\x1b\[[\d;]*m|%b)++" % codecs.BOM_UTF8)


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
        with self._text() as file:
            skip = sum(1 for _ in islice(file, skip))
            data = self._records(file, HEAD_BYTES)
            while data.count(b"\n") < 6 and len(data) < MOST_LINE_BYTES and (more := self._records(file, 1)):
                data += more
            whole = not file.read(1)
        if len(re.findall(b"\0+", data)) > 1 + len(data) // 8:  # They would pass for debris.
            raise self._not_text("has many zero bytes, so it is not UTF-8 text")
        lines = _without_debris(data).decode().split("\n")
        return [""] * skip + lines[:HEAD_LINES], whole and len(lines) <= HEAD_LINES

    def blocks(self, skip: int) -> Iterator[tuple[bytes, bool]]:
        """Each block after `skip` lines, and whether it ends the file."""
        with self._text() as file:
            for _ in range(skip):
                self._line(file)
            pieces = map(_without_debris, iter(lambda: self._records(file, HEAD_BYTES), b""))
            block = list(islice(pieces, 2))
            while block:
                block += islice(pieces, BLOCK_BYTES // HEAD_BYTES - 2)
                # A footer must stay with the rows above it, so a last piece joins the block before it.
                if len(following := list(islice(pieces, 2))) < 2:
                    block, following = block + following, []
                yield b"".join(block), not following and self.stop is None
                block = following

    def lines_before(self) -> int:
        """The lines of the file above `start`."""
        with self._bytes() as file:
            sizes = (min(HEAD_BYTES, self.start - at) for at in range(0, self.start, HEAD_BYTES))
            return sum(file.read(size).count(b"\n") for size in sizes)

    def split(self, size: int) -> "list[TextFile]":
        """Parts of about `size` bytes, cut at line ends. A file that must be unpacked or recoded is one."""
        cuts = [0]
        with self._bytes() as file:
            is_plain = isinstance(self.path, str) and not (self.encoding or isinstance(file, gzip.GzipFile))
            length = file.seek(0, io.SEEK_END) if is_plain else 0
            while cuts[-1] + 3 * size // 2 < length:
                file.seek(cuts[-1] + size)
                if not file.readline(MOST_LINE_BYTES).endswith(b"\n"):
                    break
                cuts.append(file.tell())
        return [replace(self, start=a, stop=b) for a, b in zip(cuts, [*cuts[1:], None], strict=True)]

    @contextmanager
    def _bytes(self) -> Iterator[Any]:
        try:
            path = self.path
            with open(path, "rb") if isinstance(path, str) else io.BufferedReader(io.BytesIO(path)) as file:
                yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise BasisfitError(f"cannot read {self.label}: {reason}.") from None

    @contextmanager
    def _text(self) -> Iterator[IO[str]]:
        with self._bytes() as file:
            file.seek(self.start)
            part = file if self.stop is None else io.BytesIO(file.read(self.stop - self.start))
            try:
                with io.TextIOWrapper(part, self.encoding or "utf-8") as text:
                    yield text
            except UnicodeError:
                raise self._not_text(f"is not {self.encoding or 'UTF-8'} text{self._bad_line()}") from None

    def _records(self, file: IO[str], size: int) -> bytes:
        """That many characters, and the rest of the record that they end in."""
        parts = [(file.read(size) + self._line(file)).encode()]
        quotes = _quotes(parts[0]) if b'"' in parts[0] else 0
        while quotes % 2 and len(parts) < _QUOTED_LINES:
            parts.append(self._line(file).encode())
            quotes += _quotes(parts[-1])
        return b"".join(parts)

    def _line(self, file: IO[str]) -> str:
        if len(line := file.readline(MOST_LINE_BYTES)) == MOST_LINE_BYTES:
            raise BasisfitError(
                f"{self.label} has a line longer than the limit of {MOST_LINE_BYTES >> 20} MB. "
                "Save it with one row on each line, and only the columns that you need."
            )
        return line

    def _bad_line(self) -> str:
        with self._bytes() as file, io.TextIOWrapper(file, "utf-8", "replace") as lines:
            bad = (f" (see line {n})" for n, line in enumerate(lines, 1) if "\ufffd" in line)
            return "" if self.encoding else next(bad, "")

    def _not_text(self, fault: str) -> BasisfitError:
        way = "Name its encoding with --encoding (encoding= in bf.read), such as cp1252, latin-1 or utf-16."
        return BasisfitError(f"{self.label} {fault}. {way}")


def _without_debris(data: bytes) -> bytes:
    """Inside a number it stays, to be refused: it may mark where a line was cut short."""

    def kept(match: re.Match[bytes]) -> bytes:
        sides = data[max(match.start() - 1, 0) : match.start()] + data[match.end() : match.end() + 1]
        return match[0] if re.fullmatch(rb"[\d.]{2}", sides) else b""

    codes = np.frombuffer(data, np.uint8)
    # Tabs and line ends are 9 and 10. Less 11, they wrap round to the top.
    has_controls = codes.min(initial=9) < 9 or (codes - 11).min(initial=32) < 32 - 11
    return _DEBRIS.sub(kept, data) if has_controls or (b"\xef" in data and codecs.BOM_UTF8 in data) else data


def _quotes(data: bytes) -> int:
    return count(COMMENT_LINE.sub(b"", data) if b"#" in data else data, '"')


def count(data: bytes, character: str) -> int:
    """data.count(character), several times as fast."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))
