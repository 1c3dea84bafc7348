"""Rows that are not data: totals, closing remarks, and the header and preamble of a log that was restarted."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence, Set

from basisfit.io.cells.shapes import cell_kind, is_missing
from basisfit.io.finding.outline import Row, TableOutline

_SUMS = "total|totale|totals|sum|summe|gesamt|合计|总计|合計|小计|итого"
_MEANS = "means?|averages?|avg|mittelwert|moyenne|promedio|平均[值値]?"
_TOTAL = re.compile(rf"(?:.*\W|sub|zwischen)?(?:{_SUMS}|{_MEANS})\b.*", re.I)
_SUBTOTAL = re.compile(r"(?:.*\W)?(?:sub[- ]?totals?|grand total|zwischensumme|小计)\b.*", re.I)
_SUMMARY = re.compile(rf"(?:{_SUMS}|{_MEANS}):?", re.I)
#: Part of each of those words. Polars finds a few plain strings far faster than words in any case.
_CLUES = "otal|OTAL|[sS]um|SUM|[mM]ean|MEAN|[aA]vg|AVG|erage|ERAGE|esamt|ESAMT|elwert|计|計|того|ТОГО"
_CLUES += "|oyenne|OYENNE|romedio|ROMEDIO|平均"
#: These could name a row of data, so they count only below one of the above.
_STATISTIC = re.compile(
    r"(?:s\.?d|sem?|cv|rsd|st(?:d|andard)?\.? ?(?:dev(?:iation)?|err(?:or)?)?|var(?:iance)?|median|min(?:imum)?"
    r"|max(?:imum)?|range|count|n)\.?:?",
    re.I,
)
#: And these only between a minimum and a maximum.
_QUARTILE = re.compile(r"(?:25|50|75) ?%|q[1-3]|(?:1st|3rd) qu\w*\.?", re.I)
#: So many rows must bear out a guess about a row that has no label. Standards of 0, 1, 2, 3, 4 and 10 add up too.
LEAST_WITNESSES = 7


class Strays:
    """`above` is the text of the lines above the data."""

    def __init__(self, outline: TableOutline, above: Sequence[str]) -> None:
        self.shape, self.width, self.last = outline.shape, len(outline.positions), outline.positions[-1]
        self.header = outline.header.cells if outline.header else ()
        self.above = {line.strip() for line in above[-200:] if re.search(r"[^\W\d_eE]|(?<![\d.])[eE]", line)}
        # A restarted log's preamble starts as the first did, but may give another time or number.
        self.openings = tuple({re.split(r"(?<=.{3})[\d:=]", line)[0][:40] for line in self.above})
        escaped = (re.sub(r"[][\\.+*?()|{}^$]", r"\\\g<0>", opening) for opening in self.openings)
        #: Only a line that matches this in Polars can be stray, and only if it holds one of the `letters`.
        self.pattern = "|".join([_CLUES, *escaped])
        self.letters = {*b"mMlLgG\xd0\xe5\xe6", *(max(o.encode().replace(b"e", b"E")) for o in self.openings)}
        labels = [column for column in outline.positions if column not in self.shape.valued]
        cells = [row[column] for row in outline.data for column in labels[:20]]
        #: Repeated labels are levels, even if they are words such as "mean".
        self.levels = {cell for cell, count in Counter(cells).items() if count > 1}
        #: The columns in which "North total", "Mean of A" or the like marks a row that sums up others.
        self.totalled = [*self.shape.valued, *(c for c in labels[:20] if self._adds_up(outline.data, c))]
        data = outline.data or [Row(0, [])]
        #: The first or last row, if its label is empty or "All" and each of its numbers sums up the others.
        self.margins = [
            edge.cells
            for edge, parts in ((data[0], data[1:]), (data[-1], data[:-1]))
            if any(edge[c].lower() in ("", "all") and all(row[c] for row in parts) for c in labels[:20])
            if all(self._sums(parts, edge) or [False]) or self._averages(parts, edge)
        ]
        if self._is_bare_total(data[:-1], data[-1]):
            self.margins.append(data[-1].cells)

    def includes(self, row: Row, text: str) -> bool:
        if text in self.above or not self.shape.valued:
            return text in self.above
        if len({*self.header} & {*row.cells} - {""}) > 1:  # In another order, they must be refused.
            return row.cells == self.header
        return (
            (text.startswith(self.openings) and (self._is_detail(row) or not self.shape.spans(row)))
            or any(_SUBTOTAL.fullmatch(cell[:80]) for cell in row.cells[: min(self.shape.valued) + 1])
            or any(_TOTAL.fullmatch(row[column][:80]) for column in self.totalled)
            or any(_SUMMARY.fullmatch(row[column]) for column in self.shape.valued)
        )

    def heading(self, rows: Sequence[Row]) -> list[Row]:
        """The first rows, if they hold a total, a mean or the range of the others, with any statistics beside it."""
        words, count, sure = set[str](), 0, False
        for row in rows:
            words.add((word := self._word(row))[:3].lower())
            if not ((is_total := self._is_total(row, word)) or _is_statistic(word, words)):
                return list(rows[: count * sure])
            count, sure = count + 1, sure or is_total or {"min", "max"} <= words
        return []

    def footer(self, last_rows: Iterable[Row]) -> list[Row]:
        """The totals, remarks and other tables that follow this one, given its rows from the last one back."""
        seen: list[Row] = []
        words, sure, in_other = set[str](), 0, False
        for row in last_rows:
            if not (filled := row.filled()):
                sure = len(seen) if seen and not in_other and self._is_detail(seen[-1]) else sure
                continue
            words.add((word := self._word(row))[:3].lower())
            if self._heads_another(row):
                sure, in_other = len(seen) + 1, False
            elif in_other:
                if filled[-1] <= self.last:  # No header came, so the wider rows were this table's.
                    break
            elif self._is_total(row, word) or self._is_remark(row, filled):
                sure = len(seen) + 1
            elif _is_statistic(word, words):
                sure = len(seen) + 1 if {"min", "max"} <= words else sure
            elif not self._is_detail(row) and not (in_other := filled[-1] > self.last):
                break
            seen.append(row)
        return seen[:sure][::-1]

    def is_cut_short(self, last: Row, before: Sequence[Row]) -> bool:
        """Whether a line that has no end stops within a number, as when a logger loses power: 2 for 23.45."""
        column = len(last.cells) - 1
        cells = [row[column] for row in before if self.shape.is_clean(row) and not is_missing(row[column])]
        if (
            self.shape.valued.get(column) != "number"
            or len(cells) < LEAST_WITNESSES
            or is_missing(last[column])
        ):
            return False
        low, high = min(map(_amount, cells)), max(map(_amount, cells))
        is_far = abs(_amount(last[column]) - (low + high) / 2) > 3 * (high - low)
        return is_far and len(last[column]) < min(map(len, cells))

    def _word(self, row: Row) -> str:
        """The first cell that is filled, unless it is a level."""
        first = next(filter(None, row.cells), "")
        return first if self.shape.valued and first not in self.levels else ""

    def _is_total(self, row: Row, word: str) -> bool:
        return bool(_SUMMARY.fullmatch(word) or _SUBTOTAL.fullmatch(word[:80])) or row.cells in self.margins

    def _heads_another(self, row: Row) -> bool:
        """Whether it has only words, and more than this table has columns, but not this table's names."""
        is_words = all(cell_kind(cell) == "label" for cell in row.cells)
        is_new = bool(self.header and self.shape.kinds(row)) and len({*self.header} & {*row.cells} - {""}) < 2
        return any(row.cells[self.last + 1 :]) and is_words and is_new

    def _is_detail(self, row: Row) -> bool:
        """Whether, like "Started,10:30", it has words where the table's rows start with a value."""
        return 0 in self.shape.valued and not is_missing(row[0]) and cell_kind(row[0]) == "label"

    def _is_remark(self, row: Row, filled: list[int]) -> bool:
        text, valued = row[filled[0]], self.shape.valued
        is_alone = len(filled) == 1 < self.width and (filled[0] in valued or len(row.cells) == 1)
        is_words = not is_missing(text) and cell_kind(text) == "label"
        is_short = self._is_detail(row) and not self.shape.spans(row)
        return text.startswith("```") or is_short or (is_alone and is_words and bool(valued))

    def _adds_up(self, rows: Sequence[Row], column: int) -> bool:
        """Whether the first "total" or "mean" among these labels is that of the rows next to it."""
        marked = {label for label in {row[column] for row in rows} if _TOTAL.fullmatch(label[:80])}
        places = [i for i, row in enumerate(rows) if row[column] in marked]
        if not places:
            return False
        parts = rows[: places[0]] or rows[1 : [*places, len(rows)][1]]
        if re.search(_MEANS, (first := rows[places[0]])[column], re.I):
            return self._averages(parts, first)
        return any(self._sums(parts, first))

    def _is_bare_total(self, parts: Sequence[Row], total: Row) -> bool:
        """Whether every column adds up to this row as far as its decimals go, which rows in proportion do not show."""
        columns = [[_amount(row[c]) for row in (*parts, total)] for c in self.shape.valued]
        if len(parts) < LEAST_WITNESSES or len(columns := [each for each in columns if each[-1]]) < 2:
            return False
        slack = max(_rounding(total[c]) for c in self.shape.valued) * math.sqrt(len(parts))
        if not all(
            math.isclose(sum(each[:-1]), each[-1], abs_tol=min(slack, 1e-3 * abs(each[-1])))
            for each in columns
        ):
            return False
        shares = [[value / each[-1] for value in each] for each in columns]
        return any(max(row) - min(row) > 0.01 / len(parts) for row in zip(*shares, strict=True))

    def _sums(self, parts: Sequence[Row], total: Row) -> list[bool]:
        """For each number in this row, whether it is the sum of those in the others."""
        numbers = [(c, _amount(total[c])) for c in self.shape.valued if _amount(total[c]) and len(parts) > 1]
        return [math.isclose(sum(_amount(row[c]) for row in parts), n, rel_tol=1e-3) for c, n in numbers]

    def _averages(self, parts: Sequence[Row], mean: Row) -> bool:
        """Whether each number in this row is the mean of those in the others, as far as its decimals go."""
        columns = {c: [_amount(row[c]) for row in parts if not is_missing(row[c])] for c in self.shape.valued}
        varying = {c: values for c, values in columns.items() if len(set(values)) > 1 and _amount(mean[c])}
        # Between just two rows, such as a low and a high, a mean is a level like them.
        return (
            len(parts) > 2
            and bool(varying)
            and all(
                math.isclose(
                    sum(values) / len(values), _amount(mean[c]), rel_tol=1e-4, abs_tol=_rounding(mean[c])
                )
                for c, values in varying.items()
            )
        )


def _is_statistic(word: str, so_far: Set[str]) -> bool:
    return bool(
        _STATISTIC.fullmatch(word) or (_QUARTILE.fullmatch(word) and len({"min", "max"} & so_far) == 1)
    )


def _rounding(cell: str) -> float:
    decimals = re.search(r"[.,](\d+)$", cell)
    return 0.501 * 0.1 ** len(decimals[1]) if decimals else 0.0


def _amount(cell: str) -> float:
    try:
        return float(cell.replace(",", "" if "." in cell else "."))
    except ValueError:
        return 0.0
