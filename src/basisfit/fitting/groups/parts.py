"""Groups that were fitted together, and arrays that cover every group without making each one's fit."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.errors import BasisfitError, held_warnings, warn
from basisfit.fitted import Fit
from basisfit.fitting.groups.together import Estimates
from basisfit.model.design import Design
from basisfit.result.new_rows import each_row, inputs_only, open_new

#: A curve is not summed from textbook columns whose terms are this many times larger than it is.
MOST_CANCELLATION = 1e6


class Part(NamedTuple):
    """Groups with the same columns, for which the fit of the first can stand. The last axis runs over them."""

    estimates: Estimates
    #: Where they share their rows: the design, its coefficients, and each one's share of the degrees of freedom.
    design: Design | None = None
    theta: Matrix | None = None
    edf: Matrix | None = None

    @staticmethod
    def joined(parts: "Sequence[Part]") -> "Part":
        """Of parts that share one design."""
        estimates, designs, theta, edf = zip(*parts, strict=True)
        return Part(Estimates.joined(estimates), designs[0], np.hstack(theta), np.hstack(edf))

    def only(self, which: Vector) -> "Part":
        if which.all():
            return self
        theta, edf = (None if each is None else each[:, which] for each in (self.theta, self.edf))
        return Part(self.estimates.only(which), self.design, theta, edf)


class StandIn(NamedTuple):
    """A fit, with the positions of the groups that it stands for, and their part unless it is alone."""

    groups: Indices | int
    fit: Fit
    part: Part | None

    @property
    def estimates(self) -> Fit | Estimates:
        return self.fit if self.part is None else self.part.estimates


def stacked(stand_ins: Sequence[StandIn], count: int, fit_of: Callable[[int], Fit], member: str) -> Matrix:
    """(groups × coefficients), with NaN for a group that has no fit."""
    first = stand_ins[0].fit
    if other := next((fit for _, fit, _ in stand_ins if fit.names != first.names), None):
        raise BasisfitError(
            f"the fits do not have the same columns, so their {member} make no array: one is {first.formula[:80]}, "
            f"and another {other.formula[:80]}. Give each term its size, or use .table(), .predict() or each fit."
        )
    out = np.full((count, len(first.names)), np.nan)
    for stand_in in stand_ins:
        out[stand_in.groups] = getattr(stand_in.estimates, member).T
        if stand_in.part is not None and stand_in.fit.params:
            found = stand_in.part.estimates
            for group in found.groups[np.isnan(found.coef).any(axis=0)].tolist():
                out[group] = getattr(fit_of(group), member)
    return out


def predictions(stand_ins: Sequence[StandIn], count: int, fit_of: Callable[[int], Fit], new: Any) -> Matrix:
    """(rows × groups). Each fit may warn of the same rows, so only the first warning is given."""
    table, out = open_new(stand_ins[0].fit, new), None
    with held_warnings() as said:
        for groups, fit, part in stand_ins:
            values = fit.predict(table) if part is None else _of_part(part, fit, fit_of, table)
            out = np.full((count, values.shape[-1]), np.nan) if out is None else out
            out[groups] = values
    if said:
        warn(said[0])
    assert out is not None
    return out.T


def _of_part(part: Part, first: Fit, fit_of: Callable[[int], Fit], table: Any) -> Matrix:
    estimates, design, theta = part.estimates, part.design, part.theta
    if design is not None and theta is not None:
        return theta.T @ each_row(table, inputs_only(first.recipe), design.evaluate, (design.size,), first)
    columns = first.matrix(table).T
    values = estimates.coef.T @ columns
    terms = np.abs(estimates.coef.T) @ np.fmax.reduce(np.abs(columns), axis=1, initial=0)
    cancels = terms > MOST_CANCELLATION * np.fmax.reduce(np.abs(values), axis=1, initial=0)
    for j in np.flatnonzero(cancels | bool(first.params)):  # Parameters give each group columns of its own.
        values[j] = fit_of(int(estimates.groups[j])).predict(table)
    return values
