"""From a route's outcome to a Fit. Whatever needs the covariance waits until it is asked for."""

import math
from dataclasses import replace

import numpy as np

from basisfit.accumulate.passes import engine_for
from basisfit.basis.kernel import KernelColumns
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.double import Double
from basisfit.core.lazy import Lazy
from basisfit.core.tails import tail
from basisfit.data.sample import thinned
from basisfit.errors import warn
from basisfit.fitted import Fit
from basisfit.fitting import deficiency
from basisfit.fitting.finish import facts_of
from basisfit.fitting.job import Job
from basisfit.fitting.kernels.others import Others
from basisfit.fitting.kernels.outcome import Outcome, Posterior
from basisfit.fitting.kernels.sampled import standing_for
from basisfit.fitting.term_records import term_details
from basisfit.model.design import Design
from basisfit.model.terms import Formula, term_text
from basisfit.result.estimate import residual_variance
from basisfit.result.records import TermRecord, Uncertainty
from basisfit.solve.significance import smooth_statistics, wald_statistic

#: The means of the kernel's columns come from this many rows.
MEAN_ROWS = 1_000


def assemble(job: Job, formula: Formula, others: Others, outcome: Outcome) -> Fit:
    space, solved, written = outcome.space, others.solved, job.formula
    design, span = others.joined(space)
    inner = coef = means = np.empty(0)
    names: tuple[str, ...] = ()
    determined, terms = None, list(formula.terms)
    if solved is not None:
        learned, null, means = solved.learned, solved.solution.null, solved.sums.means[:-1]
        precise = Double.of(others.root @ outcome.gamma)
        if others.centre:
            precise[:1] = precise[:1] + others.centre
        if null.size:
            precise, determined = deficiency.minimum_norm(learned, precise, null)
            without = replace(written, terms=written.terms[: others.term] + written.terms[others.term + 1 :])
            warn(deficiency.explain(without, learned, job.survey, null))
        inner, coef, names = precise.high, learned.textbook(precise).high + 0.0, learned.textbook.names
        terms = [*learned.formula.terms[: others.term], (), *learned.formula.terms[others.term :]]
    terms[others.term] = (outcome.kernel,)
    filled = replace(formula, terms=tuple(terms))
    inner, coef = np.insert(inner, span.start, outcome.theta), np.insert(coef, span.start, outcome.theta)
    own_names = space.names() if isinstance(space, KernelColumns) else space.coding().names

    means = np.insert(means, span.start, _means(job, design, outcome, span))
    facts = facts_of(job, outcome.rss, others.tss, means, outcome.method, {})
    facts = replace(facts, deficient=determined is not None)
    posterior, sigma = Lazy(outcome.posterior), job.rows.recipe.sigma
    uncertainty = Lazy(lambda: _uncertainty(others, posterior(), span, determined, facts.n, facts.rss, sigma))

    def records() -> tuple[TermRecord, ...]:
        found = []
        for index, term in enumerate(filled.terms):
            columns = design.columns_of(index)
            if index == others.term:
                edf, pvalue = posterior().edf, _kernel_pvalue(others, posterior(), facts.rss, uncertainty())
            else:
                edf, pvalue = _other_term(others, posterior(), uncertainty(), index, columns, inner, coef)
            details = term_details(term, coef[columns])
            found.append(TermRecord(term_text(written.terms[index]), term_text(term), edf, pvalue, **details))
        return tuple(found)

    return Fit(
        formula=str(filled),
        coef=coef,
        names=(*names[: span.start], *own_names, *names[span.start :]),
        term_names=tuple(map(term_text, written.terms)),
        recipe=job.rows.recipe,
        columns=job.columns,
        design=design,
        theta=inner,
        facts=facts,
        uncertainty=uncertainty,
        records=Lazy(records),
        sample=job.survey.preview,
    )


def _means(job: Job, design: Design, outcome: Outcome, span: slice) -> Vector:
    """Of the kernel's columns: from a sample, moved just enough to give the term's exact mean."""
    few, theta = standing_for(thinned(job.survey.sample, MEAN_ROWS), 1.0), outcome.theta
    own = design.restricted([design.pieces[design.spans.index(span)]])
    means = engine_for(own, few.size).project(few, few.weights)
    size = np.abs(theta).max()
    return (
        means + (theta / size) * (outcome.mean - means @ theta) / (theta @ (theta / size)) if size else means
    )


def _shares(others: Others, posterior: Posterior) -> Vector:
    """Each of the other columns' share of the effective degrees of freedom."""
    if others.solved is None:
        return np.empty(0)
    grown = np.sum((others.root @ posterior.gamma_root) ** 2, axis=1) - np.sum(others.root**2, axis=1)
    return others.solved.solution.edf - others.diagonal * grown


def _uncertainty(
    others: Others,
    posterior: Posterior,
    span: slice,
    determined: Vector | None,
    n: int,
    rss: float,
    sigma: bool,
) -> Uncertainty:
    def joined(beside: Matrix, own: Matrix) -> Matrix:
        return np.concatenate([beside[: span.start], own, beside[span.start :]])

    beside = coef_beside = others.root @ posterior.gamma_root
    null = np.empty((0, 0))
    if others.solved is not None:
        coef_beside, null = others.solved.learned.textbook(beside).copy(), others.solved.solution.null
        if determined is not None:
            coef_beside[~determined] = np.nan
    coef_root = joined(coef_beside, posterior.theta_root)
    coef_root[span][~posterior.covered] = np.nan
    edf = min(posterior.edf + float(_shares(others, posterior).sum()), n)
    # Within this of n, the difference is that between no penalty and the least that rounding allows.
    variance = residual_variance(rss, n - edf if n - edf > 1e-4 else 0)
    variance, dof = (1.0, math.inf) if sigma else (variance, n - edf)
    null = joined(null, np.zeros((len(posterior.theta_root), null.shape[1])))
    root = joined(beside, posterior.theta_root)
    return Uncertainty(root, coef_root, null, edf, variance, dof, gaps=posterior.gaps)


def _kernel_pvalue(others: Others, posterior: Posterior, rss: float, uncertainty: Uncertainty) -> float:
    """From the fall in the residual sum of squares, which noise alone would make tr(2F − F²) variances."""
    if not uncertainty.variance > 0:
        return math.nan
    return tail(max(others.rss - rss, 0) / uncertainty.variance, max(posterior.test_dof, 1), uncertainty.dof)


def _other_term(
    others: Others,
    posterior: Posterior,
    uncertainty: Uncertainty,
    index: int,
    columns: Vector,
    theta: Vector,
    coef: Vector,
) -> tuple[float, float]:
    """The edf and the p-value of the term at this position in the whole formula."""
    assert others.solved is not None
    solved, term = others.solved, index - (index > others.term)
    own = solved.learned.design.columns_of(term)
    edf, root = float(_shares(others, posterior)[own].sum()), uncertainty.coef_root[columns]
    if not (len(own) and uncertainty.variance > 0 and np.isfinite(root).all()):
        return edf, math.nan
    if solved.learned.is_penalised(term):
        means = solved.sums.means[own]
        centred = solved.problem.gram[np.ix_(own, own)] - solved.sums.total_weight * np.outer(means, means)
        statistics, rank = smooth_statistics(theta[columns], uncertainty.root[columns], centred, edf)
    else:
        statistic, rank = wald_statistic(coef[columns], root)
        statistics = [statistic]
    return edf, float(
        np.mean([tail(each / uncertainty.variance, rank, uncertainty.dof) for each in statistics])
    )
