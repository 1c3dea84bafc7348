"""Numbers such as −999 that instruments and agencies write in place of a missing value."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from basisfit.data.batch import Range, bounds
from basisfit.data.columns import Column
from basisfit.data.expression import number_text
from basisfit.data.table import Table, Wanted
from basisfit.errors import BasisfitError, DoubtfulNote

#: A code lies more than this many of the other values' ranges outside them.
FAR = 10

_NINES = [f"{'9' * digits}e-{point}" for digits in range(3, 16) for point in range(digits + 1)]
_SPELLINGS = [sign + code for sign in "+-" for code in (*_NINES, "9.9e37", "9.91e37", "9.999e20")]
#: Those of netCDF, of climate and space archives, and the ends of float32.
_SPELLINGS += ["9.96921e36", "1e20", "1e30", "-1e30", "-1e31", "3.4028235e38", "-3.4028235e38"]
#: Those of well logs, of Campbell loggers, and of 16-bit integers.
_SPELLINGS += ["-999.25", "-6999", "-7999", "-32767", "-32768"]
#: The spelling of each code, by its value in float64 and, if that is still told from a round number, float32.
_CODES = {float(np.float32(text)): float(text) for text in _SPELLINGS if text.count("9") < 8}
_CODES |= {float(text): float(text) for text in _SPELLINGS}


def check_codes(table: Table, ranges: Mapping[str, Range]) -> None:
    """Refuse a file, or add a note to other data, if one of these columns ends in a code far from the rest."""
    if table.options is not None and table.options.na is not None:
        return
    for name, extremes in ranges.items():
        if (ends := [end for end in extremes if end in _CODES]) and (far := _far_codes(table, name, ends)):
            code = number_text(_CODES[far[0]])
            found = f"column {name!r} holds {code}, which lies far from its other values and may mark a missing one"
            if table.options is None:
                table.note(
                    DoubtfulNote(f"{found}. It was fitted as data; if it is a code, put NaN in its place")
                )
                continue
            raise BasisfitError(
                f"{found}. To leave such rows out, give --na {code} (na=[{code}] in bf.read). "
                "If it is a real value, give --na '' (na=[])."
            )


def extremes(wanted: Wanted, columns: Sequence[Column]) -> dict[str, Range]:
    """The range of each of these columns that holds numbers, gaps aside."""
    return {
        name: (
            float(np.fmin.reduce(column, initial=math.inf)),
            float(np.fmax.reduce(column, initial=-math.inf)),
        )
        for (name, _), column in zip(wanted, columns, strict=True)
        if isinstance(column, np.ndarray)
    }


def _far_codes(table: Table, name: str, codes: list[float]) -> list[float]:
    low, high, every = math.inf, -math.inf, np.array(sorted(_CODES))
    for chunk in table.chunks([(name, "number")]):
        values = np.asarray(chunk.columns[0])
        is_code = every.take(every.searchsorted(values), mode="clip") == values
        least, most = bounds(values[np.isfinite(values) & ~is_code])
        low, high = min(low, least), max(high, most)
        # More rows can only widen the range, so a code that is near stays near.
        if not (codes := [code for code in codes if low > high or _is_far(code, low, high)]):
            break
    return codes if low <= high else []


def _is_far(code: float, low: float, high: float) -> bool:
    """Less distance will do for a negative code where nothing else is negative, as −99.99 among 313 to 420."""
    return max(low - code, code - high) > (1 if code < 0 <= low else FAR) * (high - low)
