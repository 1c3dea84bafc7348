"""Fitting a quantile: every search runs on working rows, and the formula that they choose is solved exactly.

The working rows are those of Oh, Lee and Nychka (2011), with the noise that calibrates them (Fasiolo and others 2021).
"""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.basis.kernel import kernels_among
from basisfit.basis.lowrank import lowranks_among
from basisfit.basis.parametric import parametric_among
from basisfit.basis.protocol import Basis
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.sample import thinned
from basisfit.errors import BasisfitError, held_warnings, warn
from basisfit.loop.inference import Inference, infer, under_noise
from basisfit.loop.job import Job
from basisfit.loop.linearised import linearise
from basisfit.loop.quantile.exact import least_pinball, on_sample
from basisfit.loop.quantile.moves import Moves
from basisfit.loop.shapes import Shapes, check_shapes
from basisfit.loop.solved import Solved, Subset, count_sharpened
from basisfit.loop.systems.direct import Direct, solve_direct, solve_sums, summarise
from basisfit.model.learning import Learned, learn
from basisfit.noise.loss import Huber
from basisfit.noise.model import INDEPENDENT, Noise, NoiseRequest
from basisfit.noise.outliers import within_range
from basisfit.noise.pinball import Pinball
from basisfit.noise.quantile import VARIANCE_KEY, Spread, Working, WorkingNoise
from basisfit.result.records import QuantileRecord
from basisfit.search.growth import growing
from basisfit.search.noise.choose import Search, choose_under_noise, with_smooths_of
from basisfit.search.noise.density import spread_about, spread_in_tail
from basisfit.search.noise.find import described, find_noise
from basisfit.search.noise.suspects import suspects
from basisfit.search.smooths import ROUGH_BEYOND
from basisfit.solve.problem import IllConditioned

MOST_ROUNDS = 4
#: The choices stand once a round moves the curve by less than this many of its standard errors.
SETTLED = 1.0
#: Each step of the solver factorises a matrix of this size, for a kernel whose centres are not given.
CENTRES = 300
#: A spline that least squares grows beyond this size follows a signal that outliers cannot hide.
MANY_KNOTS = 100
#: The middle of the rows is fitted to this many of them.
CENTRE_ROWS = 4_000
#: With fewer rows than this beyond the curve for each of its degrees of freedom, the rows cannot place it.
FEWEST_BEYOND = 2.0


def at_quantile(job: Job, search: Search) -> Inference:
    tau = job.options.quantile
    assert tau is not None
    _check(job)
    pinball, formula = Pinball.of(tau, job.survey), job.formula.mapped(lambda basis: _bounded(job, basis))
    fitter = _Fitter(
        replace(job.with_rounds(known_scale=False), formula=formula),
        pinball,
        pinball.sample(job.survey),
    )
    inference = fitter.chosen(search) if _is_open(job) else fitter.fixed()
    if (beyond := job.survey.n * min(tau, 1 - tau)) < FEWEST_BEYOND * (edf := inference.solved.smooth_edf()):
        warn(
            f"about {round(beyond, 1):g} of the {job.survey.n:,} rows lie beyond quantile {tau:g}, which is too "
            f"few to place a curve of {edf:.3g} degrees of freedom or to give its errors. Add rows, or use a quantile "
            "nearer 0.5."
        )
    return replace(inference, written=job.formula)


def _check(job: Job) -> None:
    options, recipe = job.options, job.rows.recipe
    for name, given in {
        f'loss="{job.loss.name}"': job.loss.name != "squared",
        "tol=": options.tol is not None,
        "an interpolant": job.interpolates,
        "lowrank": lowranks_among(job.formula.bases()),
        "sigma_x=": recipe.sigma_x,
        "a covariance matrix for sigma": job.covariance is not None,
        'device="cuda"': options.device != "cpu",
    }.items():
        if given:
            raise BasisfitError(
                f"quantile= has a loss of its own, which does not go with {name}. Leave out one."
            )
    check_shapes(job.formula)


def _bounded(job: Job, basis: Basis) -> Basis:
    for kernel in kernels_among([basis]):
        if kernel.centers is None and not kernel.modes:
            return replace(kernel, centers=CENTRES if job.survey.n > CENTRES else "all")
    return basis


def _is_open(job: Job) -> bool:
    bases = list(job.formula.bases())
    searched = any(b.sizing() or b.parameters() or b.jointly_smooth for b in bases)
    searched |= any((b.smooth or b.random) and b.weight() is None for b in bases)
    return searched or bool(parametric_among(bases) or job.options.select) or job.options.ridge is None


class _Round(NamedTuple):
    """An exact fit, with the inverse that it has on its own working rows."""

    solved: Direct
    record: QuantileRecord
    spread: Spread
    working: Job
    noise: Noise


@record
class _Fitter:
    job: Job
    pinball: Pinball
    sample: Batch

    def fixed(self) -> Inference:
        """Of a formula that leaves nothing open."""
        job, moves = self.job, self._moves(None)
        median = replace(moves, pinball=replace(self.pinball, tau=0.5), shapes=None)
        centre = on_sample(median, thinned(self.sample, max(CENTRE_ROWS, 20 * moves.root.shape[1])))
        spread = spread_about(job, centre.curve(job.survey.n), self.sample)
        fitted = self._fitted(moves, spread, job.asked)
        if job.asked.auto and fitted.spread.inputs and (asked := _correlation_of(fitted.noise)):
            spread = spread_about(job, spread.centre, self.sample, asked.correlation)
            fitted = self._fitted(moves, spread, asked)
        return _inferred(fitted, None)

    def chosen(self, search: Search) -> Inference:
        """A robust fit begins it, as rows tell more of their middle and their correlation than of any quantile."""
        job, before, again, few = self.job, None, search, self.job.survey.sample.size < self.job.survey.n
        with held_warnings():
            sampled = replace(job.with_rounds(starting=True), survey=job.survey.of_sample()) if few else job
            pilot = _pilot(sampled, search)
            curve, noise = pilot.solved.curve(job.survey.n), pilot.noise
            spread = level = spread_about(job, curve, self.sample, noise.correlation if noise else None)
            if few:  # A sample holds no neighbouring rows.
                before = self._fitted(self._moves(pilot.solved), level, _correlation_of(noise) or job.asked)
                curve, spread, noise = before.solved.curve(job.survey.n), before.spread, before.noise
        asked, formula = _correlation_of(noise) or INDEPENDENT, job.formula
        # Working rows show little but their side of the curve. So they place many knots less well than the pilot,
        # and a run of correlated ones would pass for a feature.
        is_sized = _has_many_knots(job, pilot.solved) or (asked.correlation is not None and growing(formula))
        if count_sharpened(pilot.solved.formula) > count_sharpened(formula) or (is_sized and not few):
            formula = with_smooths_of(formula, pilot.solved.formula)
        if asked.correlation is not None and not few:
            job = job.with_rounds(starting=True)
        for _ in range(MOST_ROUNDS):
            working = _on(
                job, Working.of(self.pinball, curve, spread, self.sample, False, before is not None)
            )
            with held_warnings() as messages:
                found = again(replace(working, formula=formula, noise=_noise(working, spread, noise)))
                latest = self._fitted(self._moves(found.solved), level, asked)
            again = (found.resume if found.searched else None) or search  # Parameters need only be polished.
            if _has_many_knots(job, found.solved):  # They stay, as placing them is slow.
                formula = with_smooths_of(job.formula, found.solved.formula)
            if before is not None and _moved(before, latest) < SETTLED:
                break
            before, spread, noise = latest, latest.spread, latest.noise
            curve = latest.solved.curve(job.survey.n)
        for message in messages:
            warn(message)
        return _inferred(latest, found)

    def _moves(self, chosen: Solved | None) -> Moves:
        """From least squares, with whatever a search has `chosen`."""
        job = self.job
        if chosen is not None and chosen.smoothing is not None and job.options.ridge is None:
            job = job.with_options(ridge=chosen.chosen_ridge)
        start = replace(job, survey=within_range(job.survey, str(job.formula.response)))
        if chosen is None or chosen.subset is None:
            plain = solve_direct(start, job.formula if chosen is None else chosen.formula)
        else:
            plain = _solved_on(
                start, learn(chosen.formula, job.survey, chosen.learned.careful), chosen.subset
            )
        shapes = Shapes(start, plain) if job.formula.has_shapes() else None
        return Moves(job, plain if shapes is None else shapes.imposed(plain), self.pinball, shapes)

    def _fitted(self, moves: Moves, spread: Spread, asked: NoiseRequest) -> _Round:
        job, shapes = moves.job, moves.shapes
        exact, record = least_pinball(moves, self.sample)
        curve, theta = exact.curve(job.survey.n), exact.solution.theta
        if asked.correlation is None:  # A run of rows beyond the curve would pass for a long tail.
            spread = spread_in_tail(job, self.pinball.tau, curve, spread, self.sample)
        made = Working.of(self.pinball, curve, spread, self.sample, True)
        working = _on(job, made)
        weighed = _solved_on(working, exact.learned, exact.subset)
        moved = theta + np.eye(1, len(theta))[0] * (exact.centre - weighed.centre)
        solved = replace(weighed, solution=replace(weighed.solution, theta=moved))
        if shapes is not None:  # This fills what dips are left between the points where the shape was held.
            solved = replace(Shapes(working, weighed).imposed(solved), bound=shapes.exchange.touches(theta))
        noise = _noise(working, spread, _correlated(working, solved, asked))
        dof = max(2.0, 1 / (1 / noise.dof + 1 / max(made.count, 1) + spread.doubt))
        # The variance of the working rows is known, so their residuals are not asked.
        solution = replace(solved.solution, rss=noise.variance * max(job.survey.n - solved.smooth_edf(), 0))
        solved = replace(solved, solution=solution, means=exact.means, method=exact.method)
        return _Round(solved, record, spread, working, replace(noise, dof=dof))


def _pilot(job: Job, search: Search) -> Inference:
    """Huber's fit, unless least squares has so many knots that it would take long, or alone finds a correlation.

    Beside a sharp feature, serial noise shows only once that is fitted, and Huber's fit may leave it as outliers.
    """
    rough = replace(job.with_options(loss=Huber()), rough_beyond=ROUGH_BEYOND)
    robust = partial(choose_under_noise, rough, search)
    if not growing(job.formula):
        return robust()
    plain = choose_under_noise(
        replace(job, survey=within_range(job.survey, str(job.formula.response))), search
    )
    if _has_many_knots(job, plain.solved):
        return plain
    found = robust()
    return plain if _correlation_of(plain.noise) and not _correlation_of(found.noise) else found


def _has_many_knots(job: Job, solved: Solved) -> bool:
    return 0 < MANY_KNOTS * len(growing(job.formula)) < solved.learned.design.size


def _inferred(latest: _Round, found: Inference | None) -> Inference:
    solved, record, _, working, noise = latest
    searched = None
    if found is not None:
        chosen = found.solved
        solved = replace(
            solved, size_doubt=chosen.size_doubt, allowances=chosen.allowances, notes=chosen.notes
        )
        searched = found.searched and linearise(working, solved, found.searched.parameters)
    inference = under_noise(working, infer(working, solved, searched), noise)
    return replace(inference, noise=noise if noise.text else None, quantile=record)


def _correlation_of(noise: Noise | None) -> NoiseRequest | None:
    return None if noise is None or noise.correlation is None else NoiseRequest(correlation=noise.correlation)


def _on(job: Job, working: Working) -> Job:
    return replace(job, survey=job.survey.working(working, working(job.survey.sample)), asked=INDEPENDENT)


def _solved_on(job: Job, learned: Learned, subset: Subset | None) -> Direct:
    with suppress(IllConditioned):
        return solve_sums(job, learned, summarise(job, learned), subset=subset)
    return solve_sums(job, learned, summarise(job, learned, by_qr=True), subset=subset)


def _noise(working: Job, spread: Spread, found: Noise | None) -> Noise:
    """Of the working rows, with any correlation that was `found`."""
    correlation = None if found is None else found.correlation
    texts, words = described(working, correlation, spread.inputs)
    variance = float(working.survey.sample.values[VARIANCE_KEY].mean())
    dof = math.inf if found is None else found.dof
    return WorkingNoise(texts, words, variance, dof, correlation, None, spread.centre)


def _correlated(working: Job, solved: Direct, asked: NoiseRequest) -> Noise | None:
    """How the rows' sides of the curve are correlated, which is less than their residuals are."""
    if not asked.auto and asked.correlation is None:
        return None
    usual = float(working.survey.sample.values[VARIANCE_KEY].mean())

    def evened(batch: Batch) -> Batch:
        return replace(batch, weights=batch.weights * (usual / batch.values[VARIANCE_KEY]))

    job = replace(working, survey=working.survey.working(evened, evened(working.survey.sample)), asked=asked)
    if not (suspected := suspects(job, solved)._replace(varying=[])).correlations:
        return None
    found = find_noise(job, solved, suspected).noise
    return None if found is None or found.correlation is None else found


def _moved(before: _Round, latest: _Round) -> float:
    rows = latest.working.survey.sample
    change = latest.solved.fitted(rows) - before.solved.fitted(rows)
    squares = float(rows.weights @ change**2) * latest.working.survey.n / rows.size
    return math.sqrt(squares / latest.noise.variance / max(latest.solved.smooth_edf(), 1))
