"""Laying a variable along an axis: as numbers, logarithms, dates, levels, or the phase of a cycle."""

import math
from typing import Any

from matplotlib import dates, ticker
from matplotlib.axes import Axes

from basisfit.core.arrays import Vector
from basisfit.core.record import record
from basisfit.data.batch import Range
from basisfit.present.plot.lettering import LONGEST_ENTRY, LONGEST_LABEL, literal, shortened
from basisfit.present.variables import WEEK, YEAR, Variable, into_cycle

MOST_LEVEL_TICKS = 30
#: For periods that the calendar knows: the unit whose start begins the cycle, its ticks, and their format.
_CALENDAR: dict[float, tuple[str, Any, str]] = {
    YEAR: ("year", lambda: dates.MonthLocator(range(1, 13, 2)), "%b"),
    WEEK: ("week", dates.DayLocator, "%a"),
    1.0: ("day", lambda: dates.HourLocator(range(0, 24, 4)), "%H:%M"),
}


@record
class Ruler:
    """Positions are the variable's values, or where it is `folded`, those values moved into one cycle."""

    variable: Variable
    span: Range
    folded: bool = False

    @staticmethod
    def along(variable: Variable, span: Range, most_cycles: float) -> "Ruler":
        """A ruler that folds if the span holds more cycles than this."""
        cycle = variable.cycle(span, most_cycles)
        return Ruler(variable, cycle or span, cycle is not None)

    def positions(self, values: Vector) -> Vector:
        return into_cycle(values, self.span) if self.folded else values

    def drawn(self, positions: Vector) -> Vector:
        """Positions as matplotlib takes them."""
        origin = self.variable.origin
        return origin.instants(positions) if origin is not None and self._shows_dates else positions

    @property
    def _shows_dates(self) -> bool:
        return self.variable.origin is not None and (not self.folded or self.variable.period in _CALENDAR)

    def mark(self, ax: Axes, which: str = "x", held: bool = False) -> None:
        """Give the axis its scale, ticks and name, which says if other inputs are `held`."""
        variable, axis = self.variable, getattr(ax, which + "axis")
        label = variable.label
        if variable.levels:
            _mark_levels(ax, variable)
        elif variable.logarithmic:
            ax.set(**{which + "scale": "log"})
            if self.span[1] < 1000 * self.span[0]:
                axis.set_major_locator(
                    ticker.LogLocator(subs=(1, 2, 5) if self.span[1] > 5 * self.span[0] else "all")
                )
                axis.set_major_formatter(ticker.FormatStrFormatter("%g"))
                axis.set_minor_formatter(ticker.NullFormatter())
        elif self.folded and self._shows_dates:
            unit, locator, pattern = _CALENDAR[variable.period or 0]
            axis.set_major_locator(locator())
            axis.set_major_formatter(dates.DateFormatter(pattern))
            label += f", within the {unit}"
        elif self.folded:
            label += f" modulo {variable.period:.7g}" + (" days" if variable.origin else "")
        elif variable.origin is not None:
            locator = dates.AutoDateLocator(minticks=3, maxticks=8)
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))
            label += f" ({variable.origin.zone})" if variable.origin.zone else ""
        aside = ", the rest held fixed" if held else ""
        literal(axis.set_label_text(shortened(label, LONGEST_LABEL) + aside), longest=2 * LONGEST_LABEL)


def _mark_levels(ax: Axes, variable: Variable) -> None:
    count = len(variable.levels)
    ticks = range(0, count, math.ceil(count / MOST_LEVEL_TICKS))
    names = [shortened(variable.levels[tick], LONGEST_ENTRY) for tick in ticks]
    ax.set_xticks(ticks, names)
    ax.set_xlim(-0.6, count - 0.4)
    crowded = len(names) * (max(map(len, names)) + 1) > 44
    for text in ax.get_xticklabels():
        literal(text)
        if crowded:
            text.set(rotation=30 if len(names) <= 10 else 90, rotation_mode="anchor", ha="right")
            text.set_verticalalignment("top" if len(names) <= 10 else "center")
