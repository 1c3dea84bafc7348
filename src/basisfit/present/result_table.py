"""A small table of results that prints, shows in a notebook and converts to a DataFrame."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from basisfit.errors import NotFound
from basisfit.present.tables import Listing, number

#: A longer table shows only its two ends.
ROWS_SHOWN = 40


class ResultTable(Sequence[Any]):
    """A sequence of rows, each a dict. `table[name]` is a column: an array of numbers, or else a list.

    pandas.DataFrame(table) and polars.DataFrame(table) take it as it is.
    """

    def __init__(self, columns: Mapping[str, Any], notes: Sequence[str] = (), labels: int = 1) -> None:
        self._columns, self._labels = dict(columns), labels
        #: Sentences that are printed below it.
        self.notes = tuple(notes)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self._columns)

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self._columns:
                raise NotFound(f"no column {key!r}. The columns are: {', '.join(self.columns)}.")
            return self._columns[key]
        if isinstance(key, slice):
            return ResultTable(
                {name: column[key] for name, column in self._columns.items()}, (), self._labels
            )
        cells = ((name, column[key]) for name, column in self._columns.items())
        return {name: cell.item() if isinstance(cell, np.generic) else cell for name, cell in cells}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (
            dict(zip(self.columns, row, strict=True)) for row in zip(*self.to_dict().values(), strict=True)
        )

    def __contains__(self, item: object) -> bool:
        return item in self._columns if isinstance(item, str) else super().__contains__(item)

    def to_dict(self) -> dict[str, list[Any]]:
        """Each column as a list."""
        return {
            name: c.tolist() if isinstance(c, np.ndarray) else list(c) for name, c in self._columns.items()
        }

    def to_pandas(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self._columns)

    def to_polars(self) -> Any:
        import polars as pl

        return pl.DataFrame(self._columns, strict=False)

    def text(self, most_rows: int | None = None) -> str:
        """Aligned columns, and then the notes."""
        return self._listing(most_rows).text()

    def __repr__(self) -> str:
        return self.text(ROWS_SHOWN)

    def _repr_html_(self) -> str:
        return self._listing(ROWS_SHOWN).__html__()

    def _listing(self, most_rows: int | None) -> Listing:
        """A `note` is too long for a cell, so it goes below."""
        header = [name for name in self.columns if name != "note" or name in self.columns[: self._labels]]

        def cells(rows: "ResultTable") -> list[list[str]]:
            return [[_cell(row[name], i < self._labels) for i, name in enumerate(header)] for row in rows]

        if most_rows is None or len(self) <= most_rows:
            rows = cells(self)
        else:
            rows = [*cells(self[: most_rows // 4]), ["…"] * len(header), *cells(self[-most_rows // 4 :])]
        return Listing(header, rows, range(self._labels), self._footer(most_rows))

    def _footer(self, most_rows: int | None) -> list[str]:
        labels = self.columns[: self._labels]
        said = [] if "note" in labels else [i for i, note in enumerate(self._columns.get("note", ())) if note]
        lines = [
            f"{', '.join(str(self[i][name]) for name in labels)}: {self[i]['note']}" for i in said[:most_rows]
        ]
        if len(lines) < len(said):
            lines.append(f"The column 'note' has {len(said) - len(lines):,} more of these.")
        if most_rows is not None and len(self) > most_rows:
            lines.insert(0, f"{len(self):,} rows in all.")
        return ["", *lines, *self.notes] if lines or self.notes else []


def _cell(value: Any, is_label: bool) -> str:
    return (
        "-" if value is None else number(value) if isinstance(value, float) and not is_label else str(value)
    )
