"""The route for many rows: centres, and conjugate gradients with a preconditioner from a sample of rows.

This is FALKON (Rudi, Carratino and Rosasco 2017), with a sample several times the number of centres.
"""

import math
import operator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from basisfit.accumulate.kernel_products import Products, products_for
from basisfit.accumulate.passes import engine_for
from basisfit.basis.kernel import Kernel, Sections
from basisfit.basis.kernel_waves import kernel_label
from basisfit.basis.protocol import Setting
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.data.sample import sample_positions
from basisfit.data.table import CHUNK_ROWS
from basisfit.errors import BasisfitError
from basisfit.fitting.job import Job
from basisfit.fitting.kernels.others import Others
from basisfit.fitting.kernels.outcome import Outcome, check_memory
from basisfit.fitting.kernels.sampled import posterior, sampled_factor, standing_for
from basisfit.result.kernel_gaps import Gap, centre_factor
from basisfit.solve.iterative import NotConverged, Quadratic, minimise
from basisfit.solve.problem import IllConditioned
from basisfit.solve.triangles import divided, solved

#: The counts of centres that are tried. The last keeps the fit under 1 GB.
COUNTS = (400, 1_600, 3_200, 6_400)
#: More centres are tried for as long as the last ones lowered the objective by this share.
LEAST_GAIN = 0.03
#: The iteration ends within this share of the least objective. The curve is then within its square root,
#: in units of the noise, of the exact one.
TOLERANCE, MOST_STEPS = 1e-5, 300
#: The preconditioner takes centres + √(SAMPLE_FACTOR · rows) rows, which balances its cost and the passes'.
SAMPLE_FACTOR, MOST_SAMPLED = 1_000, 100_000
#: It takes every row where that needs fewer multiplications than this, and the fit is then exact.
EXACT_WORK = 3e10
#: A chunk has about this many values of K, so that an interrupt is heard soon.
CHUNK_ENTRIES = 100_000_000


def fit_centres(job: Job, kernel: Kernel, others: Others) -> Outcome:
    if kernel.centers is not None:
        return _fit(job, kernel, others)[0]
    earlier = others.rss
    for count in COUNTS:
        # Each starts afresh, so that fitting the chosen count alone gives the very same curve.
        outcome, objective = _fit(job, replace(kernel, centers=count), others)
        exhausted = len(outcome.theta) < count or _spanned(outcome, job) or objective <= 1e-12 * others.tss
        if exhausted or objective >= (1 - LEAST_GAIN) * earlier:
            break
        earlier = objective
    return outcome


def _spanned(outcome: Outcome, job: Job) -> bool:
    """Whether what the centres miss of the kernel is so far below the noise that more cannot help."""
    if len(outcome.theta) > COUNTS[1]:
        return False
    assert isinstance(outcome.family, Sections)
    assert isinstance(outcome.kernel.penalty, float)
    sample = job.survey.sample
    few = sample[sample_positions(sample.size, 1_000)]
    ratios = Gap(0, outcome.family, outcome.kernel.penalty or 1e-300).variance(few)
    return bool(np.mean(ratios if few.weights is None else ratios * few.weights) < LEAST_GAIN / 10)


@dataclass(frozen=True, eq=False)
class _Passes:
    """The objective in (γ, β), a pass over the rows at a time."""

    job: Job
    family: Sections
    lower: Matrix
    penalty: float
    others: Others
    #: By whether they are exact.
    products: dict[bool, Products]
    #: Σwr² and Σwr at the latest point, and the passes so far.
    latest: dict[str, float] = field(default_factory=lambda: {"passes": 0})

    def split(self, v: Vector) -> tuple[Vector, Vector]:
        """γ and θ."""
        gamma, beta = np.split(v, [self.others.root.shape[1]])
        return gamma, divided(self.lower, beta, transposed=True)

    def slope(self, v: Vector, exact: bool, with_y: bool = True) -> tuple[Vector, float]:
        (gamma, theta), others, products = self.split(v), self.others, self.products[exact]
        inputs, centre, inner = self.family.inputs, others.centre, others.root @ gamma
        engine = (
            None if others.solved is None else engine_for(others.solved.learned.design, self.job.survey.n)
        )

        def summarise(batch: Batch) -> Vector:
            if not batch.size:
                return np.zeros(2 + len(inner) + len(theta))
            target = batch.y - centre if with_y else np.zeros(batch.size)
            if engine is not None:
                target -= engine.curve(inner)(batch)
            weights = np.ones(batch.size) if batch.weights is None else batch.weights
            left, own = products.residuals(
                products.function.points(batch.take(inputs)), theta, target, weights
            )
            weighted = weights * left
            beside = np.empty(0) if engine is None else engine.project(batch, weighted)
            return np.concatenate([[weighted @ left, weights @ (target - left)], beside, own])

        self.latest["passes"] += 1
        stage = f"{len(theta):,} centres, pass {self.latest['passes']}"
        rows = min(CHUNK_ROWS, CHUNK_ENTRIES // len(theta)) if self.family.device == "cpu" else 8 * CHUNK_ROWS
        sums = self.job.rows.reduce(summarise, operator.add, stage, rows)
        (rss, total), beside, own = np.split(sums, [2, 2 + len(inner)])
        self.latest.update(rss=float(rss), total=float(total))
        pull = np.append(others.shrink @ gamma, self.penalty * v[len(gamma) :])
        return np.append(beside @ others.root, divided(self.lower, own)) - pull, float(rss + v @ pull)

    def times(self, v: Vector, exact: bool) -> Vector:
        return -self.slope(v, exact, with_y=False)[0]


def _fit(job: Job, kernel: Kernel, others: Others) -> tuple[Outcome, float]:
    """The fit on the kernel's own centres, and its objective."""
    assert isinstance(kernel.penalty, float)
    survey, count = job.survey, kernel.count(job.survey)
    check_memory(2 * count**2, f"a kernel with {count:,} centres", "Give fewer centers=.")
    family = kernel.learn(survey, Setting())
    assert isinstance(family, Sections)
    family, count = replace(family, device=job.options.device), len(family.centres)
    function, lower = family.function, centre_factor(family)
    size = float(np.mean(function.diagonal(family.points)))
    # Rounding decides any direction that the rows weigh less than this.
    penalty = max(kernel.penalty, 1e-17 * size * survey.total_weight)

    whole = survey.n * count**2 <= EXACT_WORK and survey.n <= MOST_SAMPLED
    drawn = survey.n if whole else min(MOST_SAMPLED, int(count + math.sqrt(SAMPLE_FACTOR * survey.n)))
    sample = standing_for(survey.draw(drawn), survey.total_weight)
    # Whitening magnifies the rounding of float32 by the least pivot, and the penalty must outweigh that.
    pivot = float(lower.diagonal().min()) ** 2 / size
    rough = (
        function.stationary and not whole and pivot * (penalty / survey.total_weight + pivot / count) > 1e-15
    )
    rough = rough and 1e-20 < penalty < 1e20 and 1e-10 < math.sqrt(others.tss) < 1e20
    real = np.float32 if rough else np.float64
    products = {
        exact: products_for(function, family.points, survey.n, np.float64 if exact else real, family.device)
        for exact in (True, False)
    }
    passes = _Passes(job, family, lower, penalty, others, products)
    try:
        factor, right = sampled_factor(family, lower, penalty, others, sample, real)
        quadratic = Quadratic(passes.slope, passes.times, partial(solved, factor))
        tolerance, floor = (0.0, 1e-18) if whole else (TOLERANCE, 1e-15)
        v, steps = minimise(quadratic, solved(factor, right), tolerance, floor * others.tss, MOST_STEPS)
    except (NotConverged, IllConditioned):
        raise BasisfitError(
            f"the iteration for {kernel_label(family.inputs)} on {count:,} centres did not converge. Give a "
            f"penalty above {kernel.penalty:.3g}, fewer centers= or a smaller width=."
        ) from None

    (gamma, theta), rss = passes.split(v), passes.latest["rss"]
    outcome = Outcome(
        kernel,
        family,
        theta,
        gamma,
        rss,
        passes.latest["total"] / survey.total_weight,
        f"kernel on {count:,} centres by {steps} steps of preconditioned conjugate gradients",
        partial(
            posterior,
            family,
            kernel.penalty,
            others,
            standing_for(survey.sample, survey.total_weight),
            survey.n,
        ),
    )
    return outcome, rss + penalty * float(v[len(gamma) :] @ v[len(gamma) :])
