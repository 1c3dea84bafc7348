"""A random term whose levels go with a kernel's input is tuned beside it, as a kernel of those levels.

As fixed effects, one for each site say, they would leave a kernel of the sites' positions nothing to explain.
"""

from dataclasses import dataclass, replace

import numpy as np

from basisfit.basis.factor import Random
from basisfit.basis.kernel import Kernel, kernels_among
from basisfit.basis.kernel.function import KernelFunction
from basisfit.basis.protocol import Setting
from basisfit.data.survey import Survey
from basisfit.loop.job import Job
from basisfit.model.terms import Formula, Term
from basisfit.search.competing import competes
from basisfit.search.kernels.joining import tuned_jointly
from basisfit.search.kernels.tuning import Prospect, Tuned

#: At this width, different levels are independent.
WIDTH = 0.1


@dataclass(frozen=True)
class _OfLevels(Kernel):
    """1 between rows of one level, and otherwise 0."""

    #: Each term has a variance of its own.
    term: int = 0

    def function(self, survey: Survey) -> KernelFunction:
        levels = Random(self.factors).learn(survey, Setting()).factors().values()
        return KernelFunction("gaussian", np.zeros(1), np.full(1, WIDTH), factors=tuple(levels))


def tuned_beside_levels(job: Job, formula: Formula, prospect: Prospect) -> Tuned:
    """As `tuned`. REML then finds the levels' variances on all the rows."""
    kernels = [kernel for kernel in kernels_among(formula.bases()) if kernel.needs_tuning]
    stand_ins: dict[int, Term] = {}
    for index, term in enumerate(formula.terms):
        rivals = (basis for basis in term if competes(basis, kernels, job.survey.sample))
        if not kernels_among(term) and (rival := next(rivals, None)):
            kernel = _OfLevels((), "gaussian", width=WIDTH, factors=rival.inputs, term=index)
            own = kernel.weighted(rival.weight() or None) if len(term) == 1 else kernel
            stand_ins[index] = tuple(own if basis is rival else basis for basis in term)
    terms = tuple(stand_ins.get(*each) for each in enumerate(formula.terms))
    found, allowances, silent = tuned_jointly(job, replace(formula, terms=terms), prospect)
    terms = tuple(formula.terms[i] if i in stand_ins else term for i, term in enumerate(found.terms))
    allowances = {index: each for index, each in allowances.items() if index not in stand_ins}
    return Tuned(replace(formula, terms=terms), allowances, silent)
