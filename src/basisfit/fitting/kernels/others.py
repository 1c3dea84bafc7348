"""The terms beside a lone kernel, fitted without it. That gives the routes a well-conditioned basis for them."""

from dataclasses import dataclass, replace

import numpy as np

from basisfit.basis.protocol import Space
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.fitting.job import Job
from basisfit.fitting.linear import Solved, solve_formula
from basisfit.model.design import INTERCEPT, Design, Piece
from basisfit.model.terms import Formula


@dataclass(frozen=True, eq=False)
class Others:
    """Their inner coefficients are root @ γ. In γ, their ΦᵀWΦ and their penalty add up to the identity."""

    #: The position of the kernel's term.
    term: int
    #: None where the kernel is the whole model.
    solved: Solved | None
    #: The diagonal of their penalty, in the inner coefficients.
    diagonal: Vector
    #: Of y about its mean, or about 0 without an intercept.
    tss: float

    @staticmethod
    def fitted(job: Job, formula: Formula, term: int) -> "Others":
        terms = formula.terms[:term] + formula.terms[term + 1 :]
        present = formula.intercept or bool(terms)
        solved = solve_formula(job, replace(formula, terms=terms, intercept=formula.intercept or not terms))
        sums, learned = solved.sums, solved.learned
        tss = float(
            sums.gram[-1, -1] - sums.total_weight * sums.means[-1] ** 2 * learned.design.has_intercept
        )
        if not present:
            return Others(term, None, np.empty(0), tss + sums.total_weight * job.survey.mean**2)
        weights = np.zeros(len(learned.penalties)) if solved.smoothing is None else solved.smoothing.weights
        return Others(term, solved, weights @ learned.diagonals(), tss)

    @property
    def root(self) -> Matrix:
        return np.empty((0, 0)) if self.solved is None else self.solved.solution.root

    @property
    def centre(self) -> float:
        """What is taken from y."""
        return 0.0 if self.solved is None else self.solved.centre

    @property
    def rss(self) -> float:
        """Without the kernel."""
        return self.tss if self.solved is None else self.solved.solution.rss

    @property
    def shrink(self) -> Matrix:
        """Their penalty in γ."""
        return (self.root.T * self.diagonal) @ self.root

    def columns(self, batch: Batch) -> Matrix:
        """(γ × rows)."""
        if self.solved is None:
            return np.empty((0, batch.size))
        return self.root.T @ self.solved.learned.design.evaluate(batch)

    def joined(self, space: Space) -> tuple[Design, slice]:
        """The whole design, with the kernel's textbook columns for its inner ones, and where they lie."""
        design = Design((), ()) if self.solved is None else self.solved.learned.design
        own = Piece(self.term, (len(design.spaces),), (slice(1, space.size),))
        before = [piece for piece in design.pieces if piece.term == INTERCEPT or piece.term < self.term]
        after = [replace(piece, term=piece.term + 1) for piece in design.pieces[len(before) :]]
        whole = Design((*design.spaces, space), (*before, own, *after))
        return whole, whole.spans[len(before)]
