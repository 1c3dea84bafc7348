"""The fits of the groups, and their table."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from basisfit.basis.structure import Indicators
from basisfit.core.arrays import Matrix
from basisfit.core.cached import cached_property
from basisfit.data.columns import level_text
from basisfit.data.table import distinct_names
from basisfit.errors import NotFound
from basisfit.fitted import Fit
from basisfit.fitting.groups.held import Key
from basisfit.fitting.groups.parts import Part, StandIn, predictions, stacked
from basisfit.fitting.groups.together import Estimates
from basisfit.present.result_table import ResultTable
from basisfit.present.tables import printable


def spelling(key: Any) -> tuple[str, ...]:
    """By which a group is looked up: 1, 1.0 and '1' are one group."""
    return tuple(map(level_text, key if isinstance(key, tuple) else (key,)))


@dataclass(eq=False, repr=False)
class Groups(Mapping[Key, Fit]):
    """A mapping from each group or curve that could be fitted to its fit, in sorted or declared order."""

    model: str
    by: tuple[str, ...]
    #: Every group. The members below know them by their position in this.
    _keys: Sequence[Key]
    _fits: dict[int, Fit]
    _errors: Mapping[int, str]
    _warnings: Mapping[int, Sequence[str]]
    #: The groups that were fitted together, and what builds the fit of one.
    _parts: Sequence[Part]
    _build: Callable[[int], Fit]
    _notes: Sequence[str]
    _noun: str = "group"

    __eq__, __hash__ = object.__eq__, object.__hash__  # A Mapping's own would build every fit.

    @property
    def failures(self) -> dict[Key, str]:
        """The groups that could not be fitted, each with the reason."""
        return {self._keys[i]: error for i, error in self._errors.items()}

    def __len__(self) -> int:
        return len(self._keys) - len(self._errors)

    def __iter__(self) -> Iterator[Key]:
        return (key for i, key in enumerate(self._keys) if i not in self._errors)

    def __contains__(self, key: object) -> bool:
        return (i := self._positions.get(spelling(key))) is not None and i not in self._errors

    def __getitem__(self, key: Key) -> Fit:
        if (i := self._positions.get(spelling(key))) is None:
            raise NotFound(
                f"there is no {self._noun} {key!r}. The {self._noun}s begin: {', '.join(map(repr, self._keys[:10]))}."
            )
        if i in self._errors:
            raise NotFound(f"the {self._noun} {key!r} could not be fitted: {self._errors[i]}")
        return self._fit_of(i)

    def _fit_of(self, i: int) -> Fit:
        if i not in self._fits:
            self._fits[i] = self._build(i)
        return self._fits[i]

    @cached_property
    def _positions(self) -> dict[tuple[str, ...], int]:
        return {spelling(key): i for i, key in enumerate(self._keys)}

    @cached_property
    def _stand_ins(self) -> list[StandIn]:
        alone, stand_ins = np.ones(len(self._keys), bool), []
        for part in self._parts:
            alone[groups := part.estimates.groups] = False
            stand_ins.append(StandIn(groups, self._fit_of(int(groups[0])), part))
        return stand_ins + [StandIn(i, fit, None) for i, fit in sorted(self._fits.items()) if alone[i]]

    @cached_property
    def coef(self) -> Matrix:
        """A row for each line of the table, which is NaN if that has no fit. The fits must have the same columns."""
        return stacked(self._stand_ins, len(self._keys), self._fit_of, "coef")

    @cached_property
    def stderr(self) -> Matrix:
        """The standard errors of `coef`."""
        return stacked(self._stand_ins, len(self._keys), self._fit_of, "stderr")

    def predict(self, new: Any) -> Matrix:
        """A row for each new row, and a column for each line of the table, which is NaN if that has no fit."""
        return predictions(self._stand_ins, len(self._keys), self._fit_of, new)

    def table(self) -> ResultTable:
        """One row for each group: its parameters and coefficients, their errors, whatever was chosen, and any note."""
        count, stand_ins = len(self._keys), self._stand_ins
        n = np.zeros(count, int)
        # Keyed by part and name, since a coefficient may have any name. The parts keep the columns in order.
        numbers: dict[tuple[int, str], Any] = {}

        def put(part: int, name: str, groups: Any, values: Any) -> None:
            if (part, name) not in numbers:
                numbers[part, name] = np.full(count, math.nan)
            numbers[part, name][groups] = values

        def enter(groups: Any, fit: Fit | Estimates, names: Sequence[str | None]) -> None:
            n[groups] = fit.n
            own = (
                (fit.param_values, fit.param_stderr)
                if isinstance(fit, Estimates)
                else (fit.params.estimates, fit.params.stderr)
            )
            for name, coef, stderr in zip(names, [*own[0], *fit.coef], [*own[1], *fit.stderr], strict=True):
                if name is not None:
                    put(0, name, groups, coef)
                    put(1, f"se({name})", groups, stderr)
            put(3, "r2", groups, fit.r2)
            put(3, "residual_sd", groups, fit.residual_sd)

        baselines, notes = _baselines([fit for _, fit, _ in stand_ins]), np.full(count, "", object)
        for stand_in in stand_ins:
            groups, fit, part = stand_in
            rebased = [f for f in fit.design.factors().values() if f.levels[0] != baselines[f.column]]
            shifted = _resting_on(fit, rebased)
            enter(groups, stand_in.estimates, [*fit.params, *_comparable(fit, shifted)])
            for name, value in _chosen(fit, part):
                put(2, name, groups, value)
            if shifted:
                column = rebased[0].column
                notes[groups] = f"no {column}[{baselines[column]}], so what is measured from it is left out."

        for i, said in self._warnings.items():
            notes[i] = " ".join([*said, notes[i]]).strip()
        for i, error in self._errors.items():
            notes[i] = f"not fitted: {error}"
        labels = [list(self._keys)] if len(self.by) == 1 else list(map(list, zip(*self._keys, strict=True)))
        ordered = sorted(numbers, key=lambda column: column[0])
        names = distinct_names([*self.by, "n", "note", *(name for _, name in ordered)])[0]
        columns = dict(
            zip(names, [*labels, n, notes.tolist(), *map(numbers.__getitem__, ordered)], strict=True)
        )
        columns[names[len(labels) + 1]] = columns.pop(names[len(labels) + 1])  # The note goes last.
        return ResultTable(columns, self._notes, len(labels))

    def __repr__(self) -> str:
        title = printable(f"{self.model}, by {' and '.join(self.by)}")
        return f"{title}\n\n{self.table()}"

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def _baselines(fits: list[Fit]) -> dict[str, str]:
    """For each factor, the first level in the first group that has the most."""
    factors = sorted(
        (f for fit in fits for f in fit.design.factors().values()), key=lambda factor: -len(factor.levels)
    )
    return {factor.column: factor.levels[0] for factor in reversed(factors)}


def _resting_on(fit: Fit, factors: list[Indicators]) -> set[int]:
    """The coefficients that are measured from the first level of any of these factors, or hold at that level."""
    design, affected = fit.design, set()
    for piece in design.pieces:
        for margin, size in zip(piece.margins, piece.shape, strict=True):
            if design.spaces[margin].structure() in factors and size < design.spaces[margin].size:
                affected |= {frozenset(piece.margins), frozenset(piece.margins) - {margin}}
    if frozenset() in affected and not design.has_intercept:  # Some other term holds the constant.
        return set(range(design.size))
    return {
        j
        for p, span in design.placed()
        if frozenset(p.margins) in affected
        for j in range(span.start, span.stop)
    }


def _comparable(fit: Fit, shifted: set[int]) -> list[str | None]:
    """The coefficients' names, but None for those that rest on the group's own knots, centres, period or baseline."""
    names = [None if j in shifted or j in fit.params.covered else name for j, name in enumerate(fit.names)]
    for index, record in enumerate(fit.terms):
        if record.penalty is not None or record.period_stderr is not None:
            for j in fit.design.columns_of(index):
                names[j] = None
    return names


def _chosen(fit: Fit, part: Part | None) -> Iterator[tuple[str, Any]]:
    """What was chosen for each term. With several terms, the names carry the term's position."""
    for index, record in enumerate(fit.terms):
        members = ["edf"] if record.penalty is not None else []
        if record.period_stderr is not None:
            members += ["harmonics", "period", "period_stderr", "amplitude", "phase"]
        elif record.penalty is None and record.name != record.formula:
            members += ["degree", "harmonics"]
        for member in members:
            if isinstance(value := getattr(record, member), int | float):
                if member == "edf" and part is not None and part.edf is not None:
                    value = part.edf[fit.design.span_of(index)].sum(axis=0)
                yield member if len(fit.terms) == 1 else f"{member}[{index}]", value
