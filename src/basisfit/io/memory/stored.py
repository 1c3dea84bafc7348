"""A column as its owner stores it, and its conversion, a slice at a time, to the kind that a model wants."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.data.columns import Column, Kind, Labels, Times, number_labels, relabelled, wrong_kind
from basisfit.data.dates import CLOCK_DAY, wall_clock
from basisfit.errors import BasisfitError

#: Gives some rows of a column. Any thread may call it.
Reader = Callable[[slice], Column]
_FIRST_DAY = np.datetime64(CLOCK_DAY)


class Stored(ABC):
    name: str
    kind: Kind
    #: What reading it assumes, for the user.
    notes: Sequence[str] = ()

    @abstractmethod
    def reader(self, kind: Kind) -> Reader:
        """Does what needs the whole column, once. A bad cell is a RowError, here or from the reader."""


class Typed(Stored):
    """Numbers, booleans, instants or durations, which `fetch` gives as a plain or masked array."""

    def __init__(
        self,
        name: str,
        dtype: np.dtype,
        fetch: Callable[[slice], Vector],
        zone: str | None = None,
        clock: bool = False,
    ) -> None:
        if dtype.kind not in "fiubMm":
            raise unusable(name, "complex" if dtype.kind == "c" else str(dtype))
        self.name, self.fetch, self.zone, self.clock = name, fetch, zone, clock
        self.kind = "time" if dtype.kind == "M" else "label" if dtype.kind == "b" else "number"
        if dtype.kind == "m":
            self.notes = [f"the durations in column {name!r} count in days"]

    def reader(self, kind: Kind) -> Reader:
        if kind == "label":
            return self._labels
        if self.kind == "time" and kind == "number" and not self.clock:
            raise wrong_kind(self.name, self.kind, kind)
        return self._times if kind == "time" else self._numbers

    def _filled(self, rows: slice) -> Vector:
        """With NaN or NaT for what is masked."""
        if type(values := self.fetch(rows)) is np.ndarray:
            return values
        gap = np.array("NaT", values.dtype) if values.dtype.kind in "Mm" else np.float64("nan")
        return np.where(np.ma.getmaskarray(values), gap, np.asarray(values))

    def _numbers(self, rows: slice) -> Vector:
        return _floats(self._filled(rows) - _FIRST_DAY if self.clock else self._filled(rows))

    def _times(self, rows: slice) -> Times:
        values = self._filled(rows)
        if values.dtype.kind == "m":
            return Times(_FIRST_DAY + values, clock=True)
        if self.kind == "time":
            return Times(values, self.zone, self.clock)
        if not np.isnan(values).all():  # A column of dates that are all missing is stored as numbers.
            raise wrong_kind(self.name, self.kind, "time")
        return Times(np.full(len(values), "NaT", "M8[us]"))

    def _labels(self, rows: slice) -> Labels:
        if self.kind == "time":
            return _time_labels(self._times(rows))
        values = self.fetch(rows)
        plain = np.asarray(values)
        labels = number_labels(_floats(plain) if plain.dtype.kind == "m" else plain)
        if type(values) is not np.ndarray:
            labels.codes[np.ma.getmaskarray(values)] = -1
        return labels


def unusable(name: str, held: str) -> BasisfitError:
    if held.startswith("complex"):
        return BasisfitError(f"column {name!r} holds complex numbers. Fit real and imaginary parts apart.")
    return BasisfitError(f"column {name!r} holds {held} values. Give one number, label or date in each row.")


def _floats(values: Vector) -> Vector:
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "D")
    return np.ascontiguousarray(values, dtype=np.float64)


def _time_labels(times: Times) -> Labels:
    distinct, codes = np.unique(wall_clock(times), return_inverse=True)
    spelt = np.datetime_as_string(distinct, unit="auto").tolist()
    return relabelled(codes, [None if text == "NaT" else text for text in spelt])
