"""Text and categories in memory. Each is converted whole, once, since that costs far more than a pass."""

from collections.abc import Callable
from typing import Any

import numpy as np

from basisfit.data.columns import Column, Kind, Labels
from basisfit.data.table import RowError
from basisfit.io.cells.shapes import SAMPLE_CELLS, text_kind
from basisfit.io.memory.stored import Reader, Stored


class Text(Stored):
    #: Set where this is part of a longer column, which has settled the spelling.
    parser: Callable[[Any], Column] | None = None

    def __init__(self, name: str, labels: Labels, categorical: bool = False) -> None:
        self.name, self.labels = name, labels
        self._whole: dict[Kind, Column] = {}
        codes, levels = labels.codes[:SAMPLE_CELLS].tolist(), labels.levels
        sample = list(map(str, [levels[code] for code in codes if code >= 0] or levels[:SAMPLE_CELLS]))
        self.kind = "label" if categorical else text_kind(sample, lambda: map(str, levels))

    def reader(self, kind: Kind) -> Reader:
        if kind not in self._whole:
            self._whole[kind] = self._convert(kind)
        return self._whole[kind].__getitem__

    def _convert(self, kind: Kind) -> Column:
        if kind == "label":
            return self.labels
        codes, levels = self.labels.codes, self.labels.levels
        if kind == "number" and not any(isinstance(level, str) for level in levels):
            return np.array([*levels, np.nan], float)[codes]

        import polars as pl

        # Only the levels in use are parsed, with one more cell for the code -1.
        used = np.bincount(codes + 1, minlength=len(levels) + 1)[1:].tolist()
        cells = [str(level) if count else None for level, count in zip(levels, used, strict=True)]
        try:
            parsed = self._parse(pl.Series([*cells, None], dtype=pl.String), kind)
        except RowError as error:
            raise RowError(int(np.argmax(codes == error.args[0])), error.args[1]) from None
        return parsed[codes]

    def _parse(self, cells: Any, kind: Kind) -> Column:
        from basisfit.io.cells.spelling import Spelling

        spelling = Spelling(self.name, lambda: [cells])
        self.notes = spelling.notes
        return (self.parser or spelling.parser(kind))(cells)


class PolarsText(Text):
    """Left as text until labels are asked for: dates are nearly all distinct, and slow to factorise."""

    def __init__(self, name: str, series: Any) -> None:
        self.name, self.series, self._whole = name, series, {}
        filled = series.drop_nulls()
        self.kind = text_kind(filled.head(SAMPLE_CELLS).to_list(), filled.unique)

    def _convert(self, kind: Kind) -> Column:
        return self._parse(self.series, kind)
