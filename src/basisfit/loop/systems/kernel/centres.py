"""The system for many rows: centres, and conjugate gradients with a preconditioner from a sample of rows.

This is FALKON (Rudi, Carratino and Rosasco 2017), with a sample several times the number of centres.
"""

import math
import operator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from basisfit.accumulate.kernel.gpu.resident import ResidentRows, resident_rows
from basisfit.accumulate.kernel.products import Products, products_for
from basisfit.accumulate.passes import engine_for
from basisfit.basis.kernel import Kernel, KernelColumns
from basisfit.basis.kernel.waves import kernel_label
from basisfit.basis.protocol import Setting
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.memory import check_memory
from basisfit.core.progress import Advance
from basisfit.data.batch import Batch
from basisfit.data.table import CHUNK_ROWS
from basisfit.errors import BasisfitError
from basisfit.loop.job import Job
from basisfit.loop.systems.kernel.others import Others
from basisfit.loop.systems.kernel.sampled import (
    leveraged_sample,
    sampled_factor,
    sampled_inverse,
    standing_for,
)
from basisfit.loop.systems.kernel.solved import KernelSolution
from basisfit.result.kernel_gaps import centre_factor
from basisfit.solve.iterative import NotConverged, Quadratic, minimise
from basisfit.solve.problem import IllConditioned
from basisfit.solve.triangles import divided, solved

#: The iteration ends within this share of the least objective, so the curve is within its square root of
#: the exact one, in units of the noise. With many rows the second is tighter: it is in squared standard errors.
TOLERANCE, COEFFICIENT_TOLERANCE, MOST_STEPS = 1e-5, 2e-3, 300
#: The preconditioner takes centres + √(SAMPLE_FACTOR · rows) rows, which balances its cost and the passes'.
SAMPLE_FACTOR, MOST_SAMPLED = 1_000, 100_000
#: It takes every row where that needs fewer multiplications than this, and the fit is then exact.
EXACT_WORK = 3e10
#: Steps are taken in float32 where the centres are distinct enough by this measure.
ROUGH = 1e-14
#: A chunk has about this many values of K, so that an interrupt is heard soon.
CHUNK_ENTRIES = 100_000_000


@dataclass(eq=False)
class _Passes:
    """The objective in (γ, β), a pass over the rows at a time."""

    job: Job
    space: KernelColumns
    lower: Matrix
    penalty: float
    others: Others
    #: By whether they are exact.
    products: dict[bool, Products]
    advance: Advance
    #: The rows, where a GPU can keep them.
    resident: ResidentRows | None
    count: int = 0
    #: What the latest pass found: Σwr², ΣwKθ, and ΦᵀWr for the other terms.
    latest: tuple[float, float, Vector] = field(init=False)

    def split(self, v: Vector) -> tuple[Vector, Vector]:
        """γ and θ."""
        gamma, beta = np.split(v, [self.others.root.shape[1]])
        return gamma, divided(self.lower, beta, transposed=True)

    def slope(self, v: Vector, exact: bool, with_y: bool = True) -> tuple[Vector, float]:
        gamma, theta = self.split(v)
        self.count += 1
        if self.resident or self.job.rows.held is not None:  # Such rows report no progress of their own.
            self.advance(1)
        one_pass = self.resident.sums if self.resident else self._sums
        sums = one_pass(self.products[exact], gamma, theta, with_y)
        (rss, total), beside, own = np.split(sums, [2, 2 + len(gamma)])
        self.latest = float(rss), float(total), beside
        pull = np.append(self.others.shrink @ gamma, self.penalty * v[len(gamma) :])
        return np.append(beside, divided(self.lower, own)) - pull, float(rss + v @ pull)

    def _sums(self, products: Products, gamma: Vector, theta: Vector, with_y: bool) -> Vector:
        """Σwr², ΣwKθ, then ΦᵀWr for γ and for θ, by reading the rows."""
        others = self.others
        inputs, centre, inner = self.space.inputs, others.centre, others.root @ gamma
        engine = (
            None if others.solved is None else engine_for(others.solved.learned.design, self.job.survey.n)
        )

        def summarise(batch: Batch) -> Vector:
            if not batch.size:
                return np.zeros(2 + len(gamma) + len(theta))
            target = batch.y - centre if with_y else np.zeros(batch.size)
            if engine is not None:
                target -= engine.curve(inner)(batch)
            weights = batch.full_weights
            left, own = products.residuals(
                products.function.points(batch.take(inputs)), theta, target, weights
            )
            weighted = weights * left
            beside = np.empty(0) if engine is None else engine.project(batch, weighted) @ others.root
            return np.concatenate([[weighted @ left, weights @ (target - left)], beside, own])

        rows = min(CHUNK_ROWS, CHUNK_ENTRIES // len(theta)) if self.space.device == "cpu" else CHUNK_ROWS
        stage = f"{len(theta):,} centres, pass {self.count}"
        return self.job.rows.reduce(summarise, operator.add, stage, rows)

    def times(self, v: Vector, exact: bool) -> Vector:
        return -self.slope(v, exact, with_y=False)[0]


def solve_centres(job: Job, kernel: Kernel, others: Others) -> KernelSolution:
    assert kernel.penalty is not None
    survey, count = job.survey, kernel.count(job.survey)
    check_memory(2 * count**2, f"a kernel with {count:,} centres", "Give fewer centers=.")
    space = kernel.learn(survey, Setting())
    assert isinstance(space, KernelColumns)
    space, count = replace(space, device=job.options.device), len(space.centres)
    try:
        with job.rows.progress.stage(f"{count:,} centres") as advance:
            passes, v, steps = _iterate(job, space, kernel.penalty, others, advance)
    except (NotConverged, IllConditioned):
        raise BasisfitError(
            f"the iteration for {kernel_label(space.inputs)} on {count:,} centres did not converge. Give a "
            f"penalty above {kernel.penalty:.3g}, fewer centers= or a smaller width=."
        ) from None

    # The other terms get their exact values for this θ, which a rare level's few rows could not insist on.
    (gamma, theta), (rss, total, projections) = passes.split(v), passes.latest
    step, beta = projections - others.shrink @ gamma, v[len(gamma) :]
    rss = max(0.0, float(rss - 2 * step @ projections + step @ (step - others.shrink @ step)))
    gamma, sample = gamma + step, standing_for(survey.sample, survey.total_weight)
    method = f"kernel on {count:,} centres by preconditioned conjugate gradients, in {steps} steps"
    lazily = partial(sampled_inverse, space, kernel.penalty, others, sample)
    penalty = float(passes.penalty * beta @ beta + gamma @ others.shrink @ gamma)
    return KernelSolution(space, theta, gamma, rss, total / survey.total_weight, method, lazily, penalty)


def _iterate(
    job: Job, space: KernelColumns, penalty: float, others: Others, advance: Advance
) -> tuple[_Passes, Vector, int]:
    """The passes, the (γ, β) of the last, and the steps taken."""
    n, weight, count, function = job.survey.n, job.survey.total_weight, len(space.centres), space.function
    lower, size = centre_factor(space), float(np.mean(function.diagonal(space.points)))
    penalty = max(penalty, 1e-17 * size * weight)  # Rounding decides any direction that weighs less.
    whole = n * count**2 <= EXACT_WORK and n <= MOST_SAMPLED
    drawn = n if whole else min(MOST_SAMPLED, int(count + math.sqrt(SAMPLE_FACTOR * n)))
    # Whitening magnifies the rounding of float32 by the least pivot, and the penalty must outweigh that.
    pivot = float(lower.diagonal().min()) ** 2
    in_range = function.stationary and 1e-20 < penalty < 1e20 and 1e-20 < others.tss < 1e40
    real = (
        np.float32
        if in_range and not whole and pivot * (penalty / weight + pivot / count) > ROUGH
        else np.float64
    )
    products = {
        exact: products_for(function, space.points, n, np.float64 if exact else real, space.device)
        for exact in (True, False)
    }
    sample = leveraged_sample(job.survey, space, drawn)
    sample = replace(sample, y=sample.y - others.centre)
    factor, right = sampled_factor(space, lower, penalty, others, sample, real)
    resident = resident_rows(job.rows, n, space, others.centre, others.columns, others.root.shape[1])
    passes = _Passes(job, space, lower, penalty, others, products, advance, resident)
    quadratic = Quadratic(passes.slope, passes.times, partial(solved, factor))
    tolerance = min(TOLERANCE, COEFFICIENT_TOLERANCE * count / n)
    total = others.rss + 1e-8 * others.tss  # What the other terms explain only adds rounding.

    def aim(objective: float) -> float:
        return 1e-18 * total if whole else tolerance * objective + 1e-15 * total

    def limit(objective: float) -> float:
        return tolerance * objective + 1e-12 * total

    return passes, *minimise(quadratic, solved(factor, right), aim, limit, MOST_STEPS)
