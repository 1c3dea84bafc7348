"""From a solution to what is reported of it: textbook coefficients, their posterior, and a record of each term."""

import math
from collections.abc import Callable, Mapping
from dataclasses import field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property, changed
from basisfit.core.double import Double
from basisfit.core.record import record
from basisfit.data.rows import OneBatch
from basisfit.loop import deficiency
from basisfit.loop.job import Job
from basisfit.loop.linearised import Linearised, Parameter
from basisfit.loop.pvalues import TermTests
from basisfit.loop.reported import reported
from basisfit.loop.sandwich import Sandwich, Witness, sandwich
from basisfit.loop.solved import Inverse, Solved
from basisfit.loop.systems.direct import Direct
from basisfit.model.terms import Formula, Term, term_text
from basisfit.noise.cluster import Cluster
from basisfit.noise.model import Noise
from basisfit.noise.serial import Serial
from basisfit.result.estimate import residual_variance
from basisfit.result.forecast import wanders_of
from basisfit.result.harmonics import polar_form
from basisfit.result.kernel_gaps import gap_of_functions
from basisfit.result.parameters import Parameters
from basisfit.result.posterior import Posterior
from basisfit.result.records import FamilyRecord, QuantileRecord, TermRecord
from basisfit.solve.doubt import Doubt

if TYPE_CHECKING:
    from basisfit.loop.curves import FreeCurves

#: With less freedom than this left, the curve as good as interpolates, and Student's t has no usable quantiles.
LEAST_DOF = 0.5
#: At this p-value, a term that was searched for is as likely to be noise as to be real.
EVEN_ODDS = 0.02
#: The sizes that were left out are allowed for on average, so a band that must hold everywhere is this much wider.
WORST_PLACE = 1.1


def infer(job: Job, solved: Solved, searched: Linearised | None = None) -> "Inference":
    theta, coef, determined = _coefficients(solved)
    exact = _exact_coefficients(job, solved)
    for j, value in exact.items():
        coef[j] = value
    return Inference(
        job.formula,
        solved,
        searched,
        job.survey.n,
        job.known_scale,
        job.noiseless,
        theta,
        coef,
        determined,
        list(exact),
    )


def under_noise(job: Job, inference: "Inference", noise: Noise) -> "Inference":
    """The covariance waits for its first use, unless it needs more rows than the sample."""
    survey, solved = job.survey, inference.solved
    if noise.hedged is not None:
        noise = replace(noise.hedged, likeliest=noise.correlation)
        if isinstance(solved, Direct):  # Its sums are under the form that the choices went by.
            solved = replace(solved, problem=replace(solved.problem, meat=None))
    plain = inference.searched is None and not inference.curves
    plain &= solved.robust is None and not isinstance(noise.correlation, Cluster)
    if (
        plain
        and isinstance(solved, Direct)
        and solved.is_direct
        and solved.problem.meat is solved.problem.triangle is None
        and survey.sample.size < survey.n
    ):
        meat = noise.meat(solved.learned.design, survey.rows, survey.n)
        solved = replace(solved, problem=replace(solved.problem, meat=meat))
    summed = plain and solved.noise_sums()
    later = survey.sample.size == survey.n or not isinstance(solved, Direct) or bool(summed)
    rows = OneBatch(survey.sample) if later else survey.rows
    work = partial(
        sandwich, noise, solved, Witness(rows, survey.sample, survey.n / survey.sample.size if later else 1)
    )
    done = None if later else work(inference.textbook)
    return replace(inference, noise=noise, sandwich=work if later else lambda _: done)


def _coefficients(solved: Solved) -> tuple[Vector, Vector, Vector | None]:
    """θ for y itself, the textbook coefficients, and which of those are determined if not all are."""
    learned, solution = solved.learned, solved.solution
    if solved.float64_suffices:
        plain = solution.theta.copy()
        plain[0] += solved.centre
        return plain, learned.textbook.matrix @ plain, None
    theta = Double.of(solution.theta.copy()) if solved.precise_theta is None else solved.precise_theta
    if solved.centre:
        theta = Double.join([theta[:1] + solved.centre, theta[1:]])
    determined = None
    if solution.null.size:
        least, determined = deficiency.minimum_norm(learned, theta, solution.null)
        if not learned.formula.has_shapes():  # A shape may forbid the move.
            theta = least
    return theta.high, learned.textbook(theta).high + 0.0, determined  # Adding 0 turns −0 into 0.


def _exact_coefficients(job: Job, solved: Solved) -> dict[int, float]:
    """Those that selection or a point settles, where conversion from θ would leave rounding."""
    if solved.subset is None and job.points is None:
        return solved.learned.known
    kept = np.ones(solved.learned.design.size, bool) if solved.subset is None else solved.subset.kept
    exact = dict.fromkeys(np.flatnonzero(~kept).tolist(), 0.0) | solved.learned.known
    return exact if job.points is None else exact | job.points.fixed_coefficients(solved.learned, kept)


@record
class Inference:
    """What needs the inverse waits until it is asked for, so this must not hold on to the rows."""

    written: Formula
    solved: Solved
    searched: Linearised | None
    n: int
    known_scale: bool
    noiseless: bool
    theta: Vector
    coef: Vector
    determined: Vector | None
    #: The coefficients that have no error.
    exact: list[int]
    #: A noise model, and what works out the covariance under it from the `textbook` one.
    noise: Noise | None = None
    sandwich: Callable[[Posterior], Sandwich | None] | None = None
    #: Of the weights that were solved with, where those are not the survey's.
    total_log_weight: float | None = None
    family: FamilyRecord | None = None
    #: Fits other rows with the sizes that the searches found, and from their periods and parameters.
    resume: Callable[[Job], "Inference"] | None = None
    #: Of each low-rank term.
    curves: "tuple[FreeCurves, ...]" = ()
    quantile: QuantileRecord | None = None
    #: A root of what the estimation of a family's random variances adds to the covariance of `coef`.
    variance_doubt: Matrix | None = None
    #: By term, where its curve may be no more than a drift.
    least_pvalues: Mapping[int, float] = field(default_factory=dict)

    @cached_property
    def inverse(self) -> Inverse:
        return self.solved.inverse() if self.searched is None else self.searched.inverse

    @cached_property
    def posterior(self) -> Posterior:
        if self.solved.smoothing is None:
            return self._under_noise()
        from basisfit.loop.roughness import over_roughness

        return over_roughness(self._under_noise(), self.textbook, self.solved, self.written)

    def _under_noise(self) -> Posterior:
        if self._sandwich is None:
            return self.textbook
        textbook, solved = self.textbook, self.solved
        if (
            self.noise is not None
            and isinstance(line := self.noise.correlation, Serial)
            and isinstance(solved, Direct)
        ):
            shrink = solved.shrink
            if solved.noise_sums() and shrink.any():
                # A trend bends as the choice of its smoothness says, even if the errors go by louder noise.
                shrink = self._sandwich.smoothed * solved.prior_weights() @ solved.learned.diagonals()
            ahead = wanders_of(solved.learned.design, shrink, solved.solution.edf, line.time.text)
            textbook = replace(textbook, gaps=textbook.gaps + ahead)
        return self._sandwich.applied(textbook)

    @cached_property
    def _sandwich(self) -> Sandwich | None:
        return None if self.sandwich is None else self.sandwich(self.textbook)

    @cached_property
    def textbook(self) -> Posterior:
        """For independent noise of one level."""
        posterior, robust = self._unscaled[0], self.solved.robust
        dof = self.n - posterior.edf if self.n - posterior.edf >= LEAST_DOF else 0.0
        rss = self.solved.solution.rss if robust is None else robust.found.scale**2 * dof
        variance, dof = (1.0, math.inf) if self.known_scale else (residual_variance(rss, dof), dof)
        variance, dof = (math.nan, 0.0) if self.noiseless else (variance, dof)
        found = changed(posterior, edf=min(posterior.edf, self.n), variance=variance, dof=dof)
        if self.curves:
            from basisfit.loop.remainder import remainder

            missed = [remainder(each, found, self._unscaled[1][each.term]) for each in self.curves]
            found = replace(found, gaps=sum(missed, found.gaps))
        if not self.solved.learned.random_penalties:
            return found
        from basisfit.loop.components import with_random_effects

        return with_random_effects(found, self.solved, self.inverse)

    @cached_property
    def _unscaled(self) -> tuple[Posterior, dict[int, float]]:
        """The posterior without its noise level, and the degrees of freedom of each term's curves."""
        inverse, searched, robust = self.inverse, self.searched, self.solved.robust
        root, coef_root, edf = inverse.root, self._coef_root(), inverse.edf
        if searched is not None:
            root, edf = np.hstack([root, searched.response @ searched.root]), edf + searched.edf
        drifts, inflation = () if searched is None else searched.drifts(), 1.0
        if robust is not None:
            own = math.sqrt(robust.mean_slope)
            root, coef_root, inflation = root * own, coef_root * robust.inflation, robust.inflation / own
            drifts = tuple(drift.scaled(own) for drift in drifts)
        null, added = self.solved.solution.null, {}
        allowances, wider = self.solved.allowances, 1.0 if robust is None else robust.inflation**2
        gaps = tuple(
            g.over(1 / wider / (allowances[g.term].widening if g.term in allowances else 1))
            for g in inverse.gaps
        )
        gaps = sum((each.gaps() for each in allowances.values()), gaps)
        posterior = Posterior(
            root, coef_root, null, edf, math.nan, 0.0, drifts, gaps, inflation, levels=inverse.levels
        )
        for curves in self.curves:
            posterior, added[curves.term] = curves.joined(posterior)
        return (replace(posterior, edf=edf + sum(added.values())) if added else posterior), added

    def _coef_root(self) -> Matrix:
        inverse, searched, textbook = self.inverse, self.searched, self.solved.learned.textbook
        if self.solved.float64_suffices:
            coef_root = textbook.matrix @ inverse.root
        else:
            coef_root = textbook(inverse.root) if inverse.precise is None else textbook(inverse.precise).high
        if searched is not None:
            coef_root = np.hstack([coef_root, searched.textbook_response(self.coef) @ searched.root])
            if searched.slack.size:
                coef_root[textbook(searched.slack).any(axis=1)] = np.nan
        if self.determined is not None:
            coef_root = coef_root if coef_root.size else np.zeros((len(coef_root), 1))  # Room for a NaN.
            coef_root[~self.determined] = np.nan
        if inverse.omitted is not None:
            coef_root[inverse.omitted] = np.nan
        if self.exact:
            coef_root[self.exact] = 0.0
        return coef_root

    @cached_property
    def reported(self) -> Posterior:
        """The posterior, allowing for the choice of sizes, of columns and of variances."""
        posterior = self.posterior
        if self.variance_doubt is not None and posterior.variance > 0:
            extra = self.variance_doubt / math.sqrt(posterior.variance)
            posterior = replace(posterior, coef_root=np.hstack([posterior.coef_root, extra]))
        if self._doubt is not None:
            extra = self.solved.learned.textbook(self._doubt.root)
            extra[self.exact] = 0.0
            posterior = replace(posterior, coef_root=np.hstack([posterior.coef_root, extra]))
        omitted = self.solved.omitted
        factor = self._choice_factor(sum(each.edf for each in omitted))
        factor += self._phantom_edf / max(self.inverse.edf, 1)
        if omitted and posterior.variance > 0:
            gaps = [
                gap_of_functions(each.term, each.space, each.functions, posterior.variance)
                for each in omitted
            ]
            posterior = replace(
                posterior, gaps=(*posterior.gaps, *gaps), band=max(posterior.band, WORST_PLACE)
            )
        return (
            posterior
            if factor == 1
            else replace(posterior, inflation=posterior.inflation * math.sqrt(factor))
        )

    @cached_property
    def _doubt(self) -> Doubt | None:
        subset = self.solved.subset
        return None if subset is None or subset.doubt is None else subset.doubt()

    def _choice_factor(self, apart: float = 0.0) -> float:
        """By how much those choices multiply the curve's mean variance, less the edf that are counted `apart`."""
        added = self.solved.size_doubt - apart + (0.0 if self._doubt is None else self._doubt.edf)
        return 1 + added / max(self.textbook.edf if self.curves else self.inverse.edf, 1)

    @property
    def _phantom_edf(self) -> float:
        """A search finds a cycle in any noise. As far as a term may be no more than that, all of it is error."""
        added = 0.0
        for index, written in enumerate(self.written.terms):
            if own := [each for each in self.errors if each.written in written]:
                fixed = searched = self._tests.pvalue(index)
                for parameter in own:
                    searched = parameter.false_alarm(searched)
                if searched > fixed > 0:
                    added += math.log(searched / fixed) * searched / (searched + EVEN_ODDS)
        return added

    @cached_property
    def errors(self) -> dict[Parameter, float]:
        """The standard error of each searched parameter, or NaN if it is not free."""
        if self.searched is None:
            return {}
        posterior = self.posterior
        shares = np.sqrt(posterior.variances(np.array([drift.root for drift in posterior.drifts]).T))
        errors = np.where(self.searched.determined, shares * self.searched.units, math.nan)
        pairs = zip(self.searched.parameters, errors.tolist(), strict=True)
        return {each: error if each.free else math.nan for each, error in pairs}

    @cached_property
    def parameters(self) -> Parameters:
        return reported(self.solved.learned, self.coef, self.searched, self.reported)

    @cached_property
    def records(self) -> tuple[TermRecord, ...]:
        solved, records, counted = self.solved, [], set()
        for index, (written, term) in enumerate(zip(self.written.terms, solved.formula.terms, strict=True)):
            columns, subset = solved.learned.design.span_of(index), solved.subset
            edf = float(self.inverse.shares[columns].sum())
            if subset is not None and solved.smoothing is None and subset.candidates[columns].all():
                edf = float(subset.kept[columns].sum())  # A kept power has a share in the lower ones.
            pvalue, own = self._tests.pvalue(index), [each for each in self.errors if each.written in written]
            if self._doubt is not None and subset is not None:
                pvalue = subset.allowing_for_choice(pvalue, columns, self._doubt)
            for parameter in own:  # Its degree of freedom goes to the first term that has it.
                pvalue, edf = parameter.false_alarm(pvalue), edf + (parameter not in counted)
            counted.update(own)
            if index in solved.allowances:
                pvalue = solved.allowances[index].false_alarm(pvalue)
            for curves in self.curves:
                if curves.term == index:
                    pvalue, edf = (
                        curves.pvalue if self._sandwich is None else max(curves.pvalue, pvalue),
                        edf + self._unscaled[1][index],
                    )
            pvalue = max(pvalue, self.least_pvalues.get(index, 0.0))
            details = _details(written, term, {each: self.errors[each] for each in own})
            if len(term) == 1 and "harmonics" in details:
                details |= polar_form(
                    self.coef[columns], self.posterior.coef_root[columns], self.posterior.variance
                )
            for component in () if self.textbook.random is None else self.textbook.random.components:
                if component.term == index:
                    from basisfit.loop.components import standard_deviation

                    details["sd"] = standard_deviation(component, solved, edf)
            records.append(TermRecord(term_text(written), term_text(term), edf, pvalue, **details))
        return tuple(records)

    @cached_property
    def _tests(self) -> TermTests:
        count = self.inverse.root.shape[1]
        return TermTests(
            self.solved,
            self.theta,
            self.coef,
            self.posterior,
            self.textbook,
            self._sandwich,
            count,
            self._choice_factor(),
        )


def _details(written: Term, term: Term, errors: dict[Parameter, float]) -> dict[str, Any]:
    """The fields of a term's record that its bases give. A product has a tuple for each."""
    found: dict[str, list[Any]] = {}
    for as_written, basis in zip(written, term, strict=True):
        for name, value in basis.details().items():
            if value is not None:
                found.setdefault(name, []).append(value)
                if any(each.name == name for each in errors):
                    own = [error for each, error in errors.items() if each.written == as_written]
                    found.setdefault(f"{name}_stderr", []).append(own[0] if own else None)
    return {name: values[0] if len(values) == 1 else tuple(values) for name, values in found.items()}
