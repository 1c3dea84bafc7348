"""The normal equations of a fit on centres, as a sample of rows estimates them.

They precondition the iteration and give the posterior. The unknowns are the other terms' γ, then
β = Lᵀθ, where LLᵀ is K among the centres, so that the kernel's penalty is ‖β‖².
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from basisfit.accumulate.kernel.gpu.products import OnGpu
from basisfit.accumulate.kernel.products import products_for
from basisfit.basis.kernel import KernelColumns
from basisfit.core.arrays import Matrix, Vector, spans
from basisfit.data.batch import Batch
from basisfit.data.sample import sample_positions, thinned
from basisfit.data.survey import Survey
from basisfit.loop.systems.kernel.others import Others
from basisfit.loop.systems.kernel.solved import KernelInverse
from basisfit.result.kernel_gaps import Gap, centre_factor
from basisfit.solve.triangles import add_gram, divided, inverse_transpose, nudged_cholesky

#: The uncertainty is worked out on this many of the centres at most. No such number spans the
#: detail of a larger kernel, so that takes half as many, at an eighth of the cost.
MOST_ANCHORS = 3_000
BLOCK_ROWS = 1_024
#: A row's leverage is judged on this many centres, and this share of a sample pays it no heed.
LEVERAGE_CENTRES, EVEN_SHARE = 128, 0.3
#: The sample does not speak for a direction of the other terms of which it has less than this share.
LEAST_SHARE = 0.3


def standing_for(sample: Batch, total_weight: float) -> Batch:
    """The sample, with weights that add up to those of all the rows."""
    weights = sample.full_weights
    return replace(sample, weights=weights * (total_weight / weights.sum()))


def leveraged_sample(survey: Survey, space: KernelColumns, size: int) -> Batch:
    """About this many rows, weighted to stand for all. Heavy rows, and those far from the rest, are favoured.

    Each of those decides some direction almost alone, and costs the iteration a step if it is missed.
    """
    if size >= survey.n:
        return standing_for(survey.rows.collect(), survey.total_weight)
    few = space.centres[sample_positions(len(space.centres), LEVERAGE_CENTRES)]
    probe = replace(space, centres=few, device="cpu")
    whitening = inverse_transpose(centre_factor(probe))
    products, n = products_for(probe.function, probe.points, survey.n), survey.n

    def leverage(batch: Batch) -> Vector:
        """Roughly: the row's weight, times what a few centres leave of K(x, x)."""
        points = probe.function.points(batch.take(probe.inputs))
        left = probe.function.diagonal(points)
        for rows in spans(batch.size, BLOCK_ROWS):
            spanned = products.matrix(points[rows]) @ whitening
            left[rows] -= np.einsum("ij,ij->i", spanned, spanned)
        return batch.weighted(np.maximum(left, 1e-12))

    usual = float(np.mean(leverage(survey.sample)))

    def chance(leverages: Vector) -> Vector:
        return np.minimum(size / n * (EVEN_SHARE + (1 - EVEN_SHARE) * leverages / usual), 1)

    def share(batch: Batch) -> list[Batch]:
        lots = batch.lots()
        most = batch.weighted(probe.function.diagonal(probe.function.points(batch.take(probe.inputs))))
        hopeful = np.flatnonzero(lots < chance(most))  # Most rows lose whatever their leverage is.
        batch, lots = batch[hopeful], lots[hopeful]
        chances = chance(leverage(batch))
        taken = np.flatnonzero(lots < chances)
        part = batch[taken]
        return [replace(part, weights=part.full_weights / chances[taken])]

    def merge(a: list[Batch], b: list[Batch]) -> list[Batch]:
        return a + b if sum(part.size for part in a) < 4 * size else a  # In case `usual` is far too low.

    return Batch.join(survey.rows.reduce(share, merge, "Sampling"))


def sampled_factor(
    space: KernelColumns, lower: Matrix, penalty: float, others: Others, sample: Batch, real: Any
) -> tuple[Matrix, Vector]:
    """The Cholesky factor of ΦᵀWΦ + penalties, as `real`, and ΦᵀWy. The sample's y must be centred."""
    count, lower = others.root.shape[1], lower.astype(real, copy=False)
    products = products_for(space.function, space.points, sample.size, real, space.device)
    right = np.zeros(count + len(lower))

    def on_gpu(products: OnGpu) -> Matrix:
        parts = (sample[rows] for rows in spans(sample.size, 8 * BLOCK_ROWS))
        blocks = (
            (space.function.points(part.take(space.inputs)), others.columns(part), part.y, part.weights)
            for part in parts
        )
        total, right[:] = products.whitened_gram(lower, blocks)
        return total

    def on_cpu() -> Matrix:
        total, right[:] = np.zeros((len(right),) * 2, real, order="F"), 0
        for rows in spans(sample.size, BLOCK_ROWS):
            part = sample[rows]
            values = products.matrix(space.function.points(part.take(space.inputs)))
            block, roots = np.empty((len(right), part.size), real, order="F"), np.sqrt(part.weights)
            block[:count], block[count:] = others.columns(part), divided(lower, values.T, overwrite=True)
            block *= roots.astype(real)
            add_gram(total, block)
            right[:] += block @ (roots * part.y).astype(real)
        return total

    def make() -> Matrix:
        total = on_gpu(products) if isinstance(products, OnGpu) else on_cpu()
        corner = total[:count, :count]
        corner += others.shrink
        # All the rows would make the corner the identity. A rare level may be missing from the sample.
        shares, directions = np.linalg.eigh(corner)
        corner += (directions * np.where(shares < LEAST_SHARE, 1 - shares, 0)) @ directions.T
        total[(np.arange(count, len(total)),) * 2] += penalty
        return total

    return nudged_cholesky(make, 4 * float(np.finfo(real).eps)), right


def sampled_inverse(
    space: KernelColumns,
    penalty: float,
    others: Others,
    sample: Batch,
    explained: Callable[[Vector], float] | None = None,
) -> KernelInverse:
    """From a sample that stands for all the rows. `explained` is a quicker way to yᵀWŷ there, for any y."""
    space = replace(space, device="cpu")
    halved = space.function.detail is not None and len(space.centres) > MOST_ANCHORS
    chosen, count = sample_positions(len(space.centres), MOST_ANCHORS // (1 + halved)), others.root.shape[1]
    diagonal = space.function.diagonal(space.function.points(sample.take(space.inputs)))
    # This much keeps a direction that is only rounding from counting as a degree of freedom.
    least = (1e-14 if penalty else 1e-11) * sample.size * float(np.median(sample.weights * diagonal))
    raised = max(penalty, least)
    gap = Gap(others.term, replace(space, centres=space.centres[chosen]), raised)
    (lower,) = gap.lowers
    signs = np.random.default_rng(0).choice([-1.0, 1.0], sample.size)
    probe = replace(sample, y=signs / np.sqrt(sample.weights))
    factor, right = sampled_factor(gap.space, lower, raised, others, probe, np.float64)
    root = inverse_transpose(factor)
    edf, test_dof = freedom(np.sqrt(raised) * root[count:])

    few = thinned(sample, BLOCK_ROWS)
    if (
        len(chosen) < len(space.centres)
        and np.mean(gap.variance(few) * few.weights) * sample.size > edf / 100
    ):
        # The other centres add the trace of a difference of hat matrices, which random signs estimate (Hutchinson).
        if explained is None:
            whole = sampled_factor(space, centre_factor(space), raised, others, probe, np.float64)
        in_full = explained(probe.y) if explained else float(np.sum(divided(*whole) ** 2))
        extra = max(0.0, in_full - float(np.sum((right @ root) ** 2)))
        edf, test_dof = edf + extra, test_dof + extra
    theta_root, covered = np.zeros((len(space.centres), len(root))), np.zeros(len(space.centres), bool)
    theta_root[chosen], covered[chosen] = divided(lower, root[count:], transposed=True), True
    return KernelInverse(root[:count].copy(), theta_root, edf, test_dof, covered, (gap,) if penalty else ())


def freedom(damped: Matrix) -> tuple[float, float]:
    """tr F and tr(2F − F²), from the kernel's rows of the covariance's root, each times the root of its penalty."""
    kept = damped @ damped.T  # I − F
    return len(kept) - float(kept.trace()), len(kept) - float(np.vdot(kept, kept))
