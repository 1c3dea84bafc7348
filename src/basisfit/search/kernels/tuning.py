"""Choosing each kernel's kind, widths and penalty by marginal likelihood, on a bounded sample of rows.

The other terms are fixed effects there, so the kernel is tuned to what they leave.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from basisfit.basis.kernel import Kernel, KernelColumns, columns, kernels_among
from basisfit.basis.kernel.function import KernelFunction
from basisfit.basis.protocol import Basis
from basisfit.core.arrays import Vector
from basisfit.core.lazy import Lazy
from basisfit.core.memory import reuse_freed_memory
from basisfit.core.threads import serial_blas
from basisfit.data.batch import Batch
from basisfit.data.sample import thinned
from basisfit.loop.job import Job
from basisfit.loop.solved import Allowance
from basisfit.model.terms import Formula
from basisfit.result.kernel_gaps import Gap
from basisfit.search.kernels.finer import AVERAGED_ROWS, MOST_EDF, finer
from basisfit.search.kernels.outliers import beside_spikes, usual_rows
from basisfit.search.kernels.overfitting import Test, excess_error, smoothing, tested
from basisfit.search.kernels.problem import Problem, Stage, Tuning
from basisfit.search.kernels.rows import LARGE_BLOCK_ROWS, halves, pool_of
from basisfit.search.kernels.screening import misfit_rows
from basisfit.search.kernels.shaping import best_kind, detailed, warped, with_trend
from basisfit.search.kernels.sharper import MOST_INPUTS, sharper
from basisfit.search.kernels.sifting import sifted, with_idle_inputs
from basisfit.search.kernels.starts import first_optimum, start_at
from basisfit.solve.marginal import Evidence

#: A smaller share of the rows than this does not tell whether a fit to them all would interpolate.
TELLING_SHARE = 1 / 3
#: A variance from ν values needs a t interval, about √(1 + 3 / ν) as wide. Each value takes two edf of a curve.
STUDENT_EDF = 6.0
#: The rows' standard deviation is at least so many widths of the error that tuning adds. Calibrated by simulation.
ERROR_SPREAD = 3.5
#: Under a robust loss, outliers are dropped and it is tuned again. Further ones must hold this share of the errors.
MOST_ROUNDS, LEAST_WILD_SHARE = 4, 0.25
#: Σ|θ| over this many rows is held near this multiple of the range of y, so that rounding stays below 1e-9 of it.
SUMMED_ROWS, MOST_CANCELLING = 10_000, 2e6

Gaps = Callable[[], tuple[Gap, ...]]


class Prospect(NamedTuple):
    """Of the fit that will follow."""

    #: It can have centres enough to follow a second, narrow kernel.
    may_detail: bool = False
    #: It takes many passes over many rows, beside which tuning costs little.
    is_long: bool = False


class Tuned(NamedTuple):
    #: With a kind and a width for each kernel. A penalty that is still open is for REML on all the rows.
    formula: Formula
    #: By the position of each term that has a tuned kernel.
    allowances: dict[int, Allowance]
    #: The inputs of each kernel that the tuning rows show no sign of.
    silent: tuple[tuple[str, ...], ...] = ()


class _Optimum(NamedTuple):
    #: As they were written, less any idle inputs.
    kernels: Sequence[Kernel]
    batch: Batch
    marginal: Tuning
    parameters: Vector
    #: By the position of each kernel that was tuned.
    tests: dict[int, Test]
    #: Those that the rows show no sign of.
    silent: list[int]
    #: What is added to the parameters to keep the fit from interpolating.
    shift: Vector | float = 0.0
    #: What the inputs that were left out may hold, in units of the noise's variance.
    given_up: float = 0.0
    #: About how many degrees of freedom the kernels have for each row.
    edf_share: float = 0.0
    #: The other terms left something by which to judge the kernels, and the rows.
    informed: bool = True
    #: How many lone, wild rows of a least-squares fit were left out.
    spikes: int = 0


def tuned(job: Job, formula: Formula, prospect: Prospect) -> Tuned:
    kernels: dict[Basis, Kernel] = {}
    for kernel in kernels_among(formula.bases()):
        kernel.check_shapes()
        kernels.setdefault(kernel.bare(), kernel)
    if not any(kernel.needs_tuning for kernel in kernels.values()):
        return Tuned(formula, {})
    reuse_freed_memory()
    pool = pool_of(job, list(kernels.values()))
    problem = Problem(job, formula.without_offsets(), list(kernels.values()), formula.less_offsets(pool))
    best = _best(problem, prospect)
    if (
        best.informed
        and not best.spikes
        and (marked := misfit_rows(problem, best.marginal, best.parameters)) is not None
    ):
        best = _best(replace(problem, marked=marked), prospect)
    is_sample = not best.spikes and (best.batch.size < pool.size or problem.has_more)
    for turn in range(MOST_ROUNDS - 1 if job.loss.robust else 0):
        parameters, share = best.parameters + best.shift, LEAST_WILD_SHARE if turn else 0.0
        if not best.informed or (usual := usual_rows(best.marginal, parameters, share)).all():
            break
        best = _best(replace(problem, pool=best.batch[np.flatnonzero(usual)]), prospect)
    found = {
        bare: with_idle_inputs(_filled(best, i, is_sample), kernel, job.survey)
        for i, (bare, kernel) in enumerate(kernels.items())
    }

    silent = tuple(kernel.keys for i, kernel in enumerate(kernels.values()) if i in best.silent)
    multiplied = {basis.bare() for term in formula.terms if len(term) > 1 for basis in term}

    def filled(basis: Basis, alone: bool) -> Basis:
        """Tuning gave all of a kernel's terms one size. If any is a product, REML is left to choose each penalty."""
        if (chosen := found.get(basis.bare())) is None:
            return basis
        alone &= chosen.keys in silent or basis.bare() not in multiplied
        return chosen if alone and basis == kernels[basis.bare()] else chosen.weighted(basis.weight())

    terms = [tuple(filled(basis, len(term) == 1) for basis in term) for term in formula.terms]
    formula = replace(formula, terms=tuple(terms))
    allowances = _allowances(job, formula, list(found.values()), best, is_sample)
    return Tuned(formula, allowances, silent)


def rounded(values: Vector) -> tuple[float, ...]:
    return tuple(float(f"{value:.10g}") for value in values)


def _filled(best: _Optimum, index: int, is_sample: bool) -> Kernel:
    kernel, covariance = best.kernels[index], best.marginal.covariances[index]
    function, own = (
        covariance.function,
        covariance.named(best.marginal.split(best.parameters + best.shift)[index]),
    )
    if kernel.width is None and not kernel.raw:
        each = rounded(function.width * np.exp(own.widths))
        kernel = replace(kernel, width=each[0] if len(each) == 1 else each)
    if covariance.warps:
        shares = np.zeros((len(kernel.inputs), 2))
        shares[covariance.positions] = np.floor(1e6 * own.shares[:, 1:]) / 1e6
        kernel = replace(kernel, warp=tuple((rank, log) for rank, log in shares.tolist()))
    if covariance.detailed:
        widths = rounded(function.width * np.exp(own.detail_widths))
        kernel = replace(kernel, detail=rounded(np.exp(own.detail))[0], detail_width=widths)
    if is_sample and index in best.silent:
        # All the rows may show what these do not. A rough kind lets the penalty alone set how much detail.
        return replace(kernel, kind=kernel.kind or "matern32")
    if (best.marginal.noise is not None or best.spikes) and index not in best.silent:
        # The fit minimises the plain loss on every row, for which the same smoothing takes another penalty.
        return replace(kernel, kind=function.kind)
    penalty = rounded(np.exp(own.penalty))[0] if kernel.penalty is None else kernel.penalty
    return replace(kernel, kind=function.kind, penalty=penalty)


def _allowances(
    job: Job, formula: Formula, kernels: list[Kernel], best: _Optimum, is_sample: bool
) -> dict[int, Allowance]:
    """The `kernels` are as tuned. One that is in several terms has its gap in the first."""
    batch = best.batch
    excess = Lazy(partial(_unseen_error, best))
    allowances: dict[int, Allowance] = {}
    share = 1 / max(1, len(best.tests) - len(best.silent))
    for index, test in best.tests.items():
        kernel, silent = kernels[index], index in best.silent
        if silent and is_sample:  # REML on all the rows has the last word.
            continue
        function = kernel.function(job.survey)
        # The curve has no error at a point that it must pass through.
        pins = columns(batch[:0] if job.points is None else job.points.batch, kernel.keys, function)
        space = KernelColumns(kernel.keys, function, pins)
        sizes = function.diagonal(function.points(batch.take(kernel.keys))) * batch.root_weights**2
        terms = [at for at, term in enumerate(formula.terms) if kernel.bare() in [b.bare() for b in term]]
        allowance = Allowance(test.pvalue, test.gain if is_sample else math.inf)
        if silent:  # A signal that was given up may be there all the same.
            gaps = partial(_gaps, terms[0], space, float(np.median(sizes)), Lazy.of(test.overlooked), tuple)
        else:
            edf = test.edf / best.marginal.covariances[index].curves
            allowance = allowance._replace(
                widening=1 + STUDENT_EDF / max(edf, STUDENT_EDF / 2), edf_share=best.edf_share
            )
            bends = _left_out_bends(job, best, index, terms[0], space)
            space = replace(space, function=_narrowed(function, batch.take(kernel.keys)))
            gaps = partial(_gaps, terms[0], space, float(np.median(sizes)) / share, excess, bends)
        allowances |= dict.fromkeys(terms, allowance) | {terms[0]: allowance._replace(gaps=gaps)}
    return allowances


def _left_out_bends(job: Job, best: _Optimum, index: int, term: int, space: KernelColumns) -> Gaps:
    covariance, survey = best.marginal.covariances[index], job.survey
    if not (space.function.stationary and covariance.free.any() and best.tests[index].edf < MOST_EDF):
        return tuple
    penalty = math.exp(best.marginal.split(best.parameters + best.shift)[index][0])
    rows, count = thinned(survey.sample, AVERAGED_ROWS), survey.n / covariance.curves

    def gaps() -> tuple[Gap, ...]:
        found, marginal, batch = finer(term, space, penalty, rows, count), best.marginal, best.batch
        lone = len(marginal.covariances) == covariance.curves == 1 and marginal.noise is None
        if not found or not lone or space.function.factors or len(space.inputs) > MOST_INPUTS:
            return found
        if (trial := marginal.at(best.parameters + best.shift)).residuals is None:
            return found
        y = marginal.less_fixed(trial.parameters) / batch.root_weights
        curve = y - trial.residuals / batch.root_weights
        variance = trial.deviance / marginal.dof if trial.scale_estimated else 1.0
        return found + sharper(found[0], space, penalty * batch.size / count, batch, y, curve, variance)

    return Lazy(gaps)


def _narrowed(function: KernelFunction, x: Sequence[Any]) -> KernelFunction:
    """For the error that tuning adds. At a wide kernel's own scale that would be a shift, which no slope would feel."""
    spread = math.sqrt(function.points(x).var(axis=0).sum())
    if not function.stationary or not 0 < spread < ERROR_SPREAD:
        return function
    return replace(function, width=function.width * (spread / ERROR_SPREAD))


def _unseen_error(best: _Optimum) -> float:
    return best.given_up + excess_error(best.marginal, best.parameters, best.shift)


def _gaps(term: int, space: KernelColumns, size: float, variance: Lazy[float], more: Gaps) -> tuple[Gap, ...]:
    return (Gap(term, space, size / variance()), *more()) if size and variance() > 1e-9 else more()


@serial_blas()  # Calls alternate between NumPy's BLAS and SciPy's, whose idle threads would slow each other.
def _best(problem: Problem, prospect: Prospect, whole: bool = True) -> _Optimum:
    job = problem.job
    with job.rows.progress.stage("Tuning") as advance:
        problem = replace(problem, advance=advance)
        batch, marginal = problem.first()
        if marginal.dof <= 1 or np.linalg.norm(marginal.y) <= 1e-14 * np.linalg.norm(batch.whitened(batch.y)):
            start = start_at(marginal)
            return _Optimum(
                problem.kernels, batch, replace(marginal, advance=None), start, {}, [], informed=False
            )
        if (halved := halves(job, problem.kernels, batch)) is not None:
            marginal = replace(marginal, blocks=halved)
        trial = first_optimum(marginal)
        sees_all = whole and batch.size == problem.pool.size and not job.loss.robust
        if sees_all and (tame := beside_spikes(marginal, trial.parameters)) is not None:
            best = _best(replace(problem, pool=batch[tame]), Prospect(), whole=False)
            return best._replace(spikes=batch.size - len(tame))
        stage = Stage(batch, *_without_cancelling(job, batch, marginal, trial))
        problem, stage, given_up, hopeless = sifted(problem, stage)
        shapeless = [index for index, kernel in enumerate(problem.kernels) if kernel.kind is None]
        for index in () if hopeless else shapeless:
            stage = best_kind(stage, index)
        # Only a kernel that has beaten its absence gets more freedom, so noise has no more chances to pass for signal.
        heeded, tests, silent = _tested(stage)
        if silent and halved is not None:
            halved, (heeded, tests, silent) = None, _tested(stage.uncut())
        stage = heeded
        heard = [index for index in tests if index not in silent]
        for index in sorted({*shapeless} & {*heard}):
            stage = warped(problem, stage, index)
        if heard and problem.has_more:
            stage = problem.resampled(stage)
        elif halved is not None:
            stage = stage.uncut()
        may_detail = prospect.may_detail and shapeless == heard == [0]
        if may_detail and job.noise is None:
            stage = detailed(problem, stage, 0)
        elif may_detail and problem.time is not None:
            stage = with_trend(problem, stage, 0)
        elif heard and problem.has_more:
            stage = stage.minimised()
        if heard and problem.has_more and prospect.is_long:
            stage = problem.resampled(stage, LARGE_BLOCK_ROWS).minimised()
        batch, marginal, trial = stage
        telling = job.noise is None and batch.size >= TELLING_SHARE * job.survey.n
        shift = smoothing(marginal, trial) if telling else 0.0
    return _Optimum(
        problem.kernels,
        batch,
        replace(marginal, advance=None),
        trial.parameters,
        tests,
        silent,
        shift,
        given_up,
        1 - trial.residual_share,
    )


def _tested(stage: Stage) -> tuple[Stage, dict[int, Test], list[int]]:
    """Without the kernels that fail their test; with each test, and the positions of those."""
    (batch, marginal, trial), tests, silent = stage, {}, []
    for index, covariance in enumerate(marginal.covariances):
        if covariance.prior.free.any() and trial.residuals is not None:
            test = tests[index] = tested(marginal, trial, index)
            if not test.passed and covariance.penalty is None:
                marginal, trial = test.without, test.optimum
                silent.append(index)
    return Stage(batch, marginal, trial), tests, silent


def _without_cancelling(job: Job, batch: Batch, marginal: Tuning, trial: Evidence) -> tuple[Tuning, Evidence]:
    """θ is the weighted residuals over the penalty. On nearly straight data the likelihood would widen the kernel
    and lower the penalty without end, for the same curve from terms that cancel."""
    left = marginal.y if trial.residuals is None else trial.residuals
    total = np.mean(np.abs(batch.root_weights * left)) * min(job.survey.n, SUMMED_ROWS)
    least = float(total / (MOST_CANCELLING * (np.ptp(batch.y) or np.inf)))
    covariances = [
        replace(c, least=least) if c.function.stationary and c.free.any() else c for c in marginal.covariances
    ]
    marginal = replace(marginal, covariances=covariances)
    if (trial.parameters < marginal.prior.low).any():
        trial = marginal.minimised(marginal.at(trial.parameters))
    return marginal, trial
