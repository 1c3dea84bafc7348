"""What a fit says of each term: its size, its significance and its chosen values."""

import math
from typing import Any

import numpy as np

from basisfit.basis.fourier import Fourier
from basisfit.core.arrays import Vector
from basisfit.core.tails import tail
from basisfit.fitting.linear import Solved
from basisfit.model.terms import Formula, Term, term_text
from basisfit.result.records import TermRecord, Uncertainty
from basisfit.solve.significance import smooth_statistics, wald_statistic


def term_records(
    written: Formula, filled: Formula, solved: Solved, theta: Vector, coef: Vector, uncertainty: Uncertainty
) -> tuple[TermRecord, ...]:
    records = []
    for index, (name, term) in enumerate(zip(map(term_text, written.terms), filled.terms, strict=True)):
        columns = solved.learned.design.columns_of(index)
        edf = float(solved.solution.edf[columns].sum())
        if solved.subset is not None and solved.smoothing is None and solved.subset.candidates[columns].all():
            edf = float(solved.subset.kept[columns].sum())  # A kept power has a share in the lower ones.
        pvalue = _pvalue(solved, index, theta, coef, uncertainty)
        records.append(TermRecord(name, term_text(term), edf, pvalue, **term_details(term, coef[columns])))
    return tuple(records)


def term_details(term: Term, coef: Vector) -> dict[str, Any]:
    """The fields of a term's record that its bases and coefficients give."""
    found: dict[str, list[Any]] = {}
    for basis in term:
        for name, value in basis.details().items():
            if value is not None:
                found.setdefault(name, []).append(value)
    details = {name: values[0] if len(values) == 1 else tuple(values) for name, values in found.items()}
    if len(term) == 1 and isinstance(term[0], Fourier):
        sines, cosines = coef[::2], coef[1::2]
        details["amplitudes"] = tuple(np.hypot(sines, cosines).tolist())
        details["phases"] = tuple(np.arctan2(sines, cosines).tolist())
    return details


def _pvalue(solved: Solved, term: int, theta: Vector, coef: Vector, uncertainty: Uncertainty) -> float:
    """Of the hypothesis that the term is zero."""
    learned, root = solved.learned, uncertainty.root
    columns = learned.design.columns_of(term)
    if (
        not len(columns)
        or not root.size
        or math.isnan(uncertainty.variance)
        or np.abs(uncertainty.null[columns]).max(initial=0) > 1e-6
    ):
        return math.nan
    rank: float
    if learned.is_penalised(term):
        gram, means = solved.problem.gram[:-1, :-1], solved.sums.means[columns]
        # The rank is the term's share of tr(2F − F²), where F = VΦᵀWΦ. It allows for the penalty's bias.
        inverse = solved.solution.root
        pushed = gram @ inverse
        rank = np.sum(inverse[columns] * (2 * pushed[columns] - pushed[columns] @ (inverse.T @ pushed)))
        centred = gram[np.ix_(columns, columns)] - solved.problem.total_weight * np.outer(means, means)
        statistics, rank = smooth_statistics(theta[columns], root[columns], centred, rank)
    else:
        pieces = [index for index, piece in enumerate(learned.design.pieces) if piece.term == term]
        # The inner basis is the better conditioned, and tests the same thing unless others spill into the term.
        if solved.subset is not None or any(map(learned.textbook.receives_spill, pieces)):
            theta, root = coef, uncertainty.coef_root
        if not np.isfinite(root[columns]).all():
            return math.nan
        statistic, rank = wald_statistic(theta[columns], root[columns])
        statistics = [statistic]
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(
            np.mean(
                [tail(each, rank, uncertainty.dof) for each in np.divide(statistics, uncertainty.variance)]
            )
        )
