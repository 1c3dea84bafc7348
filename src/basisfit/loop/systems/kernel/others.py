"""The terms beside a lone kernel, fitted without it. That gives the systems a well-conditioned basis for them."""

import math
from dataclasses import replace

import numpy as np

from basisfit.basis.kernel import Kernel
from basisfit.basis.protocol import Space
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.loop.job import Job
from basisfit.loop.systems.direct import Direct, solve_direct
from basisfit.model.learning import Learned, learn
from basisfit.model.terms import Formula


@record
class Others:
    """Their inner coefficients are root @ γ. In γ, their ΦᵀWΦ and their penalty add up to the identity."""

    #: The position of the kernel's term.
    term: int
    #: None where the kernel is the whole model.
    solved: Direct | None
    #: Of y about its mean, or about 0 without an intercept.
    tss: float

    @staticmethod
    def fitted(job: Job, formula: Formula, term: int) -> "Others":
        terms = formula.terms[:term] + formula.terms[term + 1 :]
        solved = solve_direct(job, replace(formula, terms=terms, intercept=formula.intercept or not terms))
        if formula.intercept or terms:
            return Others(term, solved, solved.tss)
        return Others(term, None, solved.tss + solved.sums.total_weight * job.survey.mean**2)

    @property
    def diagonal(self) -> Vector:
        """Of their penalty, in the inner coefficients."""
        return np.empty(0) if self.solved is None else self.solved.shrink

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

    def joined(self, job: Job, formula: Formula, kernel: Kernel, space: Space) -> Learned:
        """The whole model, with the kernel's textbook columns for its inner ones."""
        terms = [] if self.solved is None else list(self.solved.formula.terms)
        terms.insert(self.term, (kernel,))
        careful = self.solved is not None and self.solved.learned.careful
        return learn(
            replace(formula, terms=tuple(terms)), job.survey, careful, math.inf, (kernel.bare(), space)
        )
