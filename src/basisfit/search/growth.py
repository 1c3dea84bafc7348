"""Trying ever larger models, for as long as the data ask."""

from collections.abc import Callable
from typing import TypeVar

from basisfit.basis.protocol import Basis
from basisfit.data.expression import Expression
from basisfit.model.terms import Formula

Candidate = TypeVar("Candidate")


def grow(
    first: Candidate,
    larger: Callable[[Candidate, Candidate], Candidate | None],
    improves: Callable[[Candidate, Candidate], bool] = lambda latest, best: True,
) -> Candidate:
    """The best trial. `larger` gives the next one, or None to stop; both are told the latest and the best so far."""
    best = latest = first
    while (trial := larger(latest, best)) is not None:
        latest = trial
        best = latest if improves(latest, best) else best
    return best


def growing(formula: Formula) -> list[Basis]:
    """The distinct bare bases whose size is to grow."""
    return list(dict.fromkeys(b.bare() for b in formula.bases() if (how := b.sizing()) and not how.nested))


def with_knots(
    formula: Formula, x: Expression, knots: tuple[float, ...], stiffness: tuple[float, ...] | None = None
) -> Formula:
    """For each spline of x whose size is open, unless it is periodic. A stiffness is that of a cubic."""
    along = [b for b in growing(formula) if b.smooth and b.inputs == (x,) and not b.details()["period"]]
    along = [b for b in along if stiffness is None or b.details()["degree"] == 3]
    return formula.mapped(lambda basis: basis.knotted(knots, stiffness) if basis.bare() in along else basis)


def grown_as(written: Formula, fitted: Formula) -> Formula:
    """With the sizes and knots that its splines have in a fit of it. Their penalties stay as written."""
    bases = growing(written)

    def grown(basis: Basis, found: Basis) -> Basis:
        return found.weighted(basis.weight()) if basis.bare() in bases else basis

    return written.merged(fitted, grown)
