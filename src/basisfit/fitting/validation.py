"""A model's error on rows that neither its coefficients nor its choices have seen."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from basisfit.basis.kernel import kernels_among
from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Vector
from basisfit.data.batch import Batch
from basisfit.data.columns import Labels, level_text
from basisfit.data.recipe import label_key
from basisfit.data.rows import Rows
from basisfit.errors import held_warnings
from basisfit.fitted import Fit
from basisfit.fitting.fit import fit_job
from basisfit.fitting.folds import USUAL_FOLDS, Folds, scattered
from basisfit.fitting.request import job_for
from basisfit.loop.job import Job
from basisfit.model.terms import Term
from basisfit.noise.families import Family
from basisfit.noise.families.protocol import total
from basisfit.noise.model import INDEPENDENT
from basisfit.noise.pinball import Pinball
from basisfit.result.bands import leverages
from basisfit.result.curve import Curve
from basisfit.result.records import TermRecord
from basisfit.search.choose import choose

#: Past this many multiplications, leverages are taken from the survey's sample.
MOST_WORK = 3e10
#: Past this, a kernel fit knows only its mean leverage, which gives generalised cross-validation.
MOST_KERNEL_ROWS = 3_000
#: A choice flatters the error by about one part in the rows, which is let pass with this many for each.
ROWS_PER_CHOICE = 100
#: A search finds something in any noise. With a p-value above this, that may be all that it found.
CERTAIN = 1e-6
#: With more rows, each fold would take long to find a period that is certain, and find the same.
MOST_SEARCHED_ROWS = 5_000


@dataclass(frozen=True)
class Validation:
    """The root mean loss of a fit's errors, at this `scale` if the loss is robust. For a quantile, the mean."""

    job: Job
    fit: Fit
    scale: float
    #: Under one the loss is its deviance, with one value of any parameter for all the models.
    family: Family | None = None

    @property
    def _choices(self) -> int:
        return (self.job.options.ridge is None) + sum(map(_left_open, set(self.job.formula.bases())))

    @property
    def flattered(self) -> bool:
        """Whether leverages alone would make too little of the error, as the same rows made the choices."""
        if self.fit.n < ROWS_PER_CHOICE * self._choices:
            return True
        searched = [i for i, term in enumerate(self.job.formula.terms) if any(map(_searched, term))]
        return any(not self.fit.terms[i].pvalue < CERTAIN for i in searched)

    def leave_one_out(self) -> float:
        """Each row is predicted from all the others, with any choices that matter made without its fold."""
        job, fit = self.job, self.fit
        if self.flattered and fit.n > USUAL_FOLDS:
            return self._over(scattered(USUAL_FOLDS), self._with_choices_of)
        sums = self._left_out(fit)
        if fit.n * fit.width**2 <= MOST_WORK or _mean_leverage_only(fit):
            return _root_mean(job.rows.reduce(sums, operator.add, "Cross-validating"))
        loss, weight, plain = sums(job.survey.sample)
        if plain and self.family is not None:
            curve = Curve(fit).for_rows(fit.n)
            whole = job.rows.reduce(lambda batch: self._sums(batch, curve(batch), 1.0), operator.add)
            return math.sqrt(loss / plain) * _root_mean(whole)
        if plain and fit.facts.robust is None:  # The sample need only say how much leaving out adds.
            return math.sqrt(loss / plain * fit.facts.rss / job.survey.total_weight)
        return math.sqrt(loss / weight)

    def in_folds(self, folds: Folds) -> float:
        """Each fold is predicted by a fit that has not seen it."""
        return self._over(folds, self._fitted_to)

    def of_other_rows(self, batch: Batch) -> Vector:
        """The loss and the weight of rows that the fit has not seen."""
        return self._predicting(self.job, self.fit, batch.size)(batch)[:2]

    def _over(self, folds: Folds, summariser: Callable[[Job], Callable[[Batch], Vector]]) -> float:
        found = np.zeros(3)
        with held_warnings():
            for fold in range(folds.count):
                sums = summariser(self._job_on(folds.fitted(self.job.rows, fold)))
                found += folds.held(self.job.rows, fold).reduce(sums, operator.add, "Cross-validating")
        return held_out_error(found, self.fit)

    def _job_on(self, rows: Rows) -> Job:
        """A noise model bears on the curve only through the choices."""
        job = self.job
        noise = job.asked if self._choices or job.options.select else INDEPENDENT
        terms = tuple(map(self._with_certain_period, job.formula.terms, self.fit.terms))
        return job_for(replace(job.formula, terms=terms), rows, job.options, job.columns, noise)

    def _with_certain_period(self, term: Term, record: TermRecord) -> Term:
        cycle = len(term) == 1 and term[0].parameters() == ("period",) and record.period is not None
        certain = cycle and self.fit.n > MOST_SEARCHED_ROWS and record.pvalue < CERTAIN
        return (term[0].at({"period": record.period}),) if certain else term

    def _fitted_to(self, some: Job) -> Callable[[Batch], Vector]:
        return self._predicting(some, fit_job(some), self.fit.n - some.survey.n)

    def _predicting(self, job: Job, fit: Fit, rows: int) -> Callable[[Batch], Vector]:
        curve, known = Curve(fit).for_rows(rows), _known_levels(job)
        return lambda batch: self._sums(batch, curve(known(batch)) if batch.size else batch.y, 1.0)

    def _with_choices_of(self, some: Job) -> Callable[[Batch], Vector]:
        if some.survey.levels != self.job.survey.levels:  # Its choices may be by level, and some are missing.
            return self._left_out(self.fit)
        chosen = choose(some).solved
        job = self.job.with_options(ridge=chosen.chosen_ridge)
        return self._left_out(fit_job(replace(job, formula=chosen.formula, asked=INDEPENDENT)))

    def _left_out(self, fit: Fit) -> Callable[[Batch], Vector]:
        """A row's residual over 1 less its leverage is what it would be had the row been left out."""
        robust, loss = fit.facts.robust, self.job.loss
        if _mean_leverage_only(fit):
            plain, left = Curve(fit).for_rows(fit.n), 1 - fit.edf / fit.n
            return lambda batch: self._sums(batch, plain(batch), left)

        def summarise(batch: Batch) -> Vector:
            curve, leverage = leverages(fit, batch)
            if robust is not None:
                leverage *= loss.weights(np.abs(batch.y - curve) * batch.root_weights / robust.scale)
            if fit.facts.family is not None:
                leverage *= fit.facts.family.model.working(batch.y, curve)[1]
            return self._sums(batch, curve, 1 - leverage)

        return summarise

    def _sums(self, batch: Batch, curve: Vector, remaining: Vector | float) -> Vector:
        """The loss of residuals / remaining, the weight, and the sum of squares of the residuals."""
        if (quantile := self.fit.facts.quantile) is not None:
            pinball = Pinball(quantile.tau, self.fit.recipe.sigma, quantile.scale)
            costs = pinball.costs(batch)
            return np.array([costs @ pinball.value(batch.y - curve), costs.sum(), 0.0])
        if self.family is not None:
            return _deviances(self.family, batch, curve, remaining)
        roots, residuals = batch.root_weights, batch.y - curve
        sizes, loss = np.abs(residuals) * roots, math.inf
        if np.all(remaining > 1e-12):  # Otherwise a row alone decides a coefficient.
            loss = self.job.loss.value(sizes / remaining / self.scale).sum() * self.scale**2
        return np.array([loss, roots @ roots, sizes @ sizes])


def _deviances(family: Family, batch: Batch, curve: Vector, remaining: Vector | float) -> Vector:
    """As `_sums`. Leaving a row out moves the curve by one step of scoring (Pregibon 1981)."""
    without = curve + family.working(batch.y, curve)[0] * (1 - 1 / np.maximum(remaining, 1e-12))
    loss, plain = (total(family.deviances(batch.y, family.mean(eta)), batch) for eta in (without, curve))
    return np.array([loss if np.all(remaining > 1e-12) else math.inf, batch.full_weights.sum(), plain])


def held_out_error(sums: Vector, fit: Fit) -> float:
    """From the loss and the weight of rows: the root of the mean loss, or for a quantile the mean."""
    return _root_mean(sums) ** (1 if fit.facts.quantile is None else 2)


def _root_mean(sums: Vector) -> float:
    return math.sqrt(sums[0] / sums[1]) if sums[1] and not math.isnan(sums[0]) else math.inf


def _mean_leverage_only(fit: Fit) -> bool:
    if fit.n <= MOST_KERNEL_ROWS or fit.facts.robust is not None:
        return False
    return not all(gap.is_flat for gap in fit.posterior().gaps)


def _searched(basis: Basis) -> int:
    """How many values are searched for that the curve is not linear in."""
    widths = [len(k.keys) for k in kernels_among([basis]) if k.width is None and not k.raw]
    return len(basis.parameters()) + sum(widths)


def _left_open(basis: Basis) -> int:
    return (
        _searched(basis) + bool(basis.sizing()) + ((basis.smooth or basis.random) and basis.weight() is None)
    )


def _known_levels(job: Job) -> Callable[[Batch], Batch]:
    """Takes any level that its rows lack for their commonest, unless it is of random terms alone."""
    survey, bases = job.survey, [basis for basis in job.formula.bases() if not basis.random]
    fixed = {label_key(x) for basis in bases for x in (*basis.inputs, *basis.labels())}
    known = {key: set(levels) for key, levels in survey.levels.items() if key in fixed}
    columns: dict[str, Labels] = {key: survey.preview.values[key] for key in known}
    commonest = {key: each.levels[int(np.bincount(each.codes).argmax())] for key, each in columns.items()}

    def relabelled(key: str, labels: Labels) -> Labels:
        levels = [level if level_text(level) in known[key] else commonest[key] for level in labels.levels]
        return Labels(labels.codes, tuple(levels))

    return lambda batch: replace(
        batch, values={**batch.values, **{key: relabelled(key, batch.values[key]) for key in known}}
    )
