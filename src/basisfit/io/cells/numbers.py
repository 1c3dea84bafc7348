"""Text as numbers, and as levels that may spell numbers. Polars does the parsing.

A parser is a small value that can be sent to a worker. It raises RowError at the first bad cell.
"""

import re
import unicodedata
from dataclasses import dataclass, replace

import polars as pl

from basisfit.core.arrays import Vector
from basisfit.core.forks import require_polars
from basisfit.data.columns import Labels, Level, relabelled
from basisfit.data.expression import quoted
from basisfit.data.table import RowError
from basisfit.io.cells import shapes
from basisfit.io.cells.shapes import CURRENCY, cell_text, number_pattern

TRUTH = ("true", "false")
#: A number whose one mark could be a decimal mark or a thousands separator.
DOUBTFUL = r"^[-+]?[1-9]\d{{0,2}}[{}]\d{{3}}$"
IN_DOUBT = (
    "could have a decimal mark or a thousands separator. Name the decimal mark with --decimal . or "
    "--decimal , (decimal= in bf.read), or save the numbers without separators."
)
#: A negative number as accountants write it: (5) or 5-.
LEDGER = r"^\((.+)\)$|^(.+)-$"


@dataclass(frozen=True)
class NumberParser:
    name: str
    decimal: str = "."
    #: The column is known to set its thousands apart, so 3,250 is not in doubt.
    grouped: bool = False
    #: It holds true and false, which count as 1 and 0.
    truths: bool = False
    percent: bool = False
    ledger: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether it agrees with Polars on every cell that Polars can read."""
        return self.decimal == "." and not (self.truths or self.percent)

    def __call__(self, cells: pl.Series) -> Vector:
        values, bad = self.attempt(cells)
        if len(bad):
            raise RowError(bad[0], f"{{row}}: column {self.name!r} holds {self._fault(cells[bad[0]])}")
        return values.to_numpy()

    def attempt(self, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        """The values, and the positions of the bad cells."""
        plain = cells.str.strip_chars()
        if self.truths:
            plain = plain.str.to_lowercase().replace({"true": "1", "false": "0"})
        if self.decimal == ",":
            plain = plain.str.replace_many([".", ","], ["?", "."])
        values = plain.cast(pl.Float64, strict=False)
        if self.percent:  # Among percentages, a bare 0.12 could be either 12 or 0.12.
            values = values.set(values != 0, None)
        odd = (values.is_null() & cells.is_not_null()).arg_true()
        if not len(odd):
            return values, odd
        rest = present(cells.gather(odd))
        text = bare(rest, self.percent, self.ledger)
        if self.percent:
            text = text.set(~rest.str.contains("[%％]"), None)
        if not self.grouped:
            text = text.set(text.str.contains(DOUBTFUL.format(",.".replace(self.decimal, ""))), None)
        digits = text.str.extract(f"^({number_pattern(self.decimal)})$")
        digits = digits.str.replace_all(f"[^-+0-9eEdD{self.decimal}]", "")
        mended = digits.str.replace_many([",", "d", "D"], [".", "e", "e"]).cast(pl.Float64)
        return values.scatter(odd, mended), odd.filter(mended.is_null() & rest.is_not_null())

    def _fault(self, cell: str) -> str:
        if cell == shapes.UNCALCULATED:
            return "a formula with no stored value. Open the workbook in a spreadsheet, and save it."
        if not len(replace(self, grouped=True).attempt(pl.Series([cell]))[1]):
            return f"{cell_text(cell)}, which is ambiguous: it {IN_DOUBT}"
        kind = "percentage" if self.percent else "number" + " with a decimal comma" * (self.decimal == ",")
        return (
            f"{cell_text(cell)}, which is not a {kind}. Correct the cell, or name it with --na (na= in bf.read) if "
            f"it marks a missing value. For categories, write factor({quoted(self.name)}) as a term."
        )


@dataclass(frozen=True)
class LabelParser:
    """Text as levels. A file has no types, so there `values` says what its cells spell."""

    from_file: bool
    values: NumberParser | None = None
    #: Spellings such as 0.50 that are the column's only one for their number. Others, such as 3.10, are codes.
    sole: frozenset[str] = frozenset()

    def __call__(self, cells: pl.Series) -> Labels:
        labels = polars_labels(cells)
        if not self.from_file:
            return labels
        texts = [unicodedata.normalize("NFC", str(level)).strip() for level in labels.levels]
        if self.values is None:
            missing = re.compile(shapes.MISSING_LABEL).fullmatch
            return relabelled(labels.codes, [None if missing(text) else text for text in texts])
        if shapes.UNCALCULATED in texts:
            self.values(cells.set(cells != shapes.UNCALCULATED, None))
        numbers = self.values.attempt(pl.Series(texts, dtype=pl.String))[0]
        levels = list(map(self._level, texts, numbers))
        return replace(relabelled(labels.codes, levels), written=dict(zip(levels, texts, strict=True)))

    def _level(self, text: str, number: float | None) -> Level | None:
        if number is None or number != number:
            return None if shapes.is_missing(text) else text
        if text.lower() in TRUTH:
            return bool(number)
        if text.isdecimal() and len(text) < 100:  # Long identifiers would collide as floats.
            return int(text)
        if number.is_integer() and abs(number) < 2**53:
            return int(number) if text in self.sole or not re.search("[eEdD]", text) else text
        return number if text in self.sole or text.replace(",", ".") == repr(number) else text


def polars_labels(series: pl.Series) -> Labels:
    require_polars()
    declared = isinstance(series.dtype, pl.Enum)
    if not declared:
        # A few levels nearly always show in the first cells, which saves a search of them all.
        levels = _levels(series.head(shapes.SAMPLE_CELLS))
        trial = series.gather_every(1 + len(series) // 100)
        fits = trial.cast(levels, strict=False).null_count() == trial.null_count()
        coded = series.cast(levels if fits else _levels(series), strict=False)
        series = coded if coded.null_count() == series.null_count() else series.cast(_levels(series))
    codes = series.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
    return Labels(codes, tuple(series.dtype.categories.to_list()), declared)  # type: ignore[attr-defined]


def _levels(cells: pl.Series) -> pl.Enum:
    return pl.Enum(cells.drop_nulls().unique(maintain_order=True).cast(pl.String))


def present(cells: pl.Series) -> pl.Series:
    """The cells without outer spaces, and null where they hold a mark for a missing value."""
    cells = cells.str.strip_chars()
    return cells.set(cells.str.contains(f"^{shapes.MISSING}$"), None)


def bare(cells: pl.Series, percent: bool = True, ledger: bool = True) -> pl.Series:
    """The cells in plain digits, without a currency sign or footnote's mark, and perhaps % or a ledger's minus."""
    cells = cells.str.replace_many(shapes.WIDE)
    cells = cells.str.replace(rf"^([-+(]?){CURRENCY}\s?|\s?{CURRENCY}$|[*#†]$", "${1}")
    cells = cells.str.replace(r"\s?%(\)?)$", "${1}") if percent else cells
    return cells.str.replace(LEDGER, "-${1}${2}") if ledger else cells


def decimal_shown(cells: pl.Series) -> str | None:
    """The decimal mark of most of the cells that can be read in only one way."""
    plain = r"^-?[0-9]*\.([0-9][0-9]?|[0-9]{4,})$"
    if not cells.str.contains(",", literal=True).any() and cells.str.contains(plain).any():
        return "."  # The usual case, without the cost of compiling the full patterns.
    if not len(marked := cells.filter(cells.str.contains("[.,．，]"))):
        return None
    point, comma = (bare(marked).str.contains(f"^(?:{number_pattern(mark)})$").sum() for mark in ".,")
    return None if point == comma else "." if point > comma else ","
