"""Whether the residuals' mean or size still depends on an input. The sample is ample for both."""

import math

import numpy as np

from basisfit.accumulate.dense import blocks
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.tails import tail
from basisfit.data.columns import Labels
from basisfit.present.checks.leftovers import Leftovers
from basisfit.present.tables import probability
from basisfit.result.review import FALSE_ALARMS, Finding, LackOfFit

MOST_DEGREE, SPREAD_DEGREE = 10, 3
#: With many rows, departures too small to matter are significant too. These are the least that do matter.
LEAST_SHARE, LEAST_RATIO = 0.02, 1.5
LEAST_FOR_SPREAD = 20


def pattern(leftovers: Leftovers) -> Finding:
    name, dof = "Pattern left in the residuals", leftovers.batch.size - leftovers.edf
    if not leftovers.directions or dof < 3:
        return Finding.unchecked(name, "this needs an input, and three more rows than coefficients.")
    # A gentle bend shows best to few functions, and a wiggle only to many.
    most = int(np.clip(dof / 4, 2, MOST_DEGREE))
    tests = [(each, degree) for each in leftovers.directions for degree in {min(3, most), most}]
    roots = leftovers.batch.root_weights[:, None]
    probes = [each.probes(degree) * roots for each, degree in tests]
    scores = [
        _added_variables(probe, absorbed, leftovers.residuals, dof)
        for probe, absorbed in zip(probes, _absorbed(leftovers, probes), strict=True)
    ]
    found = [
        (share, each)
        for (each, _), (pvalue, share) in zip(tests, scores, strict=True)
        if pvalue < FALSE_ALARMS / len(tests) and share > LEAST_SHARE
    ]
    if not found:
        return Finding(name, True, "None was found along any input.")
    share, worst = max(found, key=lambda pair: pair[0])
    remedy = (
        "Let the curve bend more there: a higher degree, a spline, a larger k or a smaller penalty."
        if worst.variable
        else "The inputs may act together, so try a product of terms, a kernel, or the log of the response."
    )
    text = f"The residuals still depend on {worst.label}, which accounts for {share:.0%} of their variance."
    return Finding(name, False, f"{text} {remedy}")


def _absorbed(leftovers: Leftovers, probes: list[Matrix]) -> list[Matrix]:
    """For each probe Z, the B such that BᵀB = ZᵀHZ: what the fit has already taken of it."""
    estimate, batch = leftovers.scene.estimate, leftovers.batch
    if not leftovers.scene.is_fitted_data:
        return [np.zeros((0, probe.shape[1])) for probe in probes]
    joined, sums = np.hstack(probes) * batch.root_weights[:, None], 0.0
    for rows, part in blocks(batch, estimate.design.size):
        sums = sums + estimate.posterior().coordinates(estimate.design.evaluate(part), part) @ joined[rows]
    return np.hsplit(np.asarray(sums), np.cumsum([probe.shape[1] for probe in probes])[:-1])


def lack_of_fit(leftovers: Leftovers) -> tuple[LackOfFit | None, list[Finding]]:
    """Where some rows have the same inputs, their scatter is the noise alone, whatever the model."""
    batch, groups = leftovers.batch, np.zeros(leftovers.batch.size, np.intp)
    for key in leftovers.scene.estimate.recipe.inputs:
        values = column.codes if isinstance(column := batch.values[key], Labels) else column
        groups = np.unique(
            groups * batch.size + np.unique(values, return_inverse=True)[1], return_inverse=True
        )[1]
        if groups.max() == batch.size - 1:
            return None, []
    roots, count = batch.root_weights, int(groups.max()) + 1
    means = np.bincount(groups, roots * leftovers.residuals) / np.bincount(groups, roots**2)
    shared = roots * means[groups]
    misfit, pure = float(shared @ shared), float(np.sum((leftovers.residuals - shared) ** 2))
    dof, replicate_dof = count - leftovers.edf, batch.size - count
    if dof < 0.5 or replicate_dof < 2 or pure <= 1e-20 * misfit:  # Rows that are mere copies show no noise.
        return None, []
    ratio = misfit / dof / (pure / replicate_dof)
    test = LackOfFit(ratio, dof, replicate_dof, tail(ratio * dof, dof, replicate_dof))
    ok = test.pvalue >= FALSE_ALARMS or misfit * (1 - 1 / ratio) < LEAST_SHARE * (misfit + pure)
    text = (
        "The curve misses the replicates' means by little more than their own scatter explains."
        if ok
        else f"The curve misses the replicates' means by {math.sqrt(ratio):.3g} times what their own scatter explains "
        f"(p-value {probability(test.pvalue)}). Either the model lacks something, or replicates share some noise."
    )
    return test, [Finding("Lack of fit", ok, text)]


def spread(leftovers: Leftovers) -> Finding:
    """Koenker's (1981) form of the Breusch–Pagan test, on the residuals' sizes, which tails sway less."""
    name, discounted = "Unequal variance", leftovers.scene.discounted
    kept = np.ones(leftovers.batch.size, bool) if discounted is None else ~discounted
    if not leftovers.directions or (count := int(kept.sum())) < LEAST_FOR_SPREAD:
        return Finding.unchecked(name, f"this needs an input, and {LEAST_FOR_SPREAD} rows.")
    sizes, found = np.abs(leftovers.residuals), []
    for each in leftovers.directions:
        probe = each.probes(SPREAD_DEGREE)[kept]
        constant = probe.sum(axis=0, keepdims=True) / math.sqrt(count)
        pvalue, _ = _added_variables(probe, constant, sizes[kept] - sizes[kept].mean(), count - 1)
        if pvalue < FALSE_ALARMS / len(leftovers.directions):
            parts = [(sizes[inside & kept], place) for place, inside in each.groups()]
            levels = sorted((math.sqrt(np.mean(part**2)), place) for part, place in parts if len(part) > 2)
            if len(levels) > 1:
                found.append((levels[-1][0] / max(levels[0][0], 1e-300), each.label, levels[-1], levels[0]))
    if not found or max(found)[0] < LEAST_RATIO:
        return Finding(name, True, "The scatter about the curve is much the same throughout.")
    _, label, (most, loud), (least, quiet) = max(found)
    return Finding(
        name,
        False,
        f"The scatter is {most:.3g} where {label} is {loud}, but {least:.3g} where it is {quiet}, which the "
        "intervals ignore. Give weights= or sigma=, or fit a logarithm.",
    )


def _added_variables(probe: Matrix, absorbed: Matrix, residuals: Vector, dof: float) -> tuple[float, float]:
    """The p-value of the F test for adding the probe's columns to the fit, and the share that they explain.

    The scores Zᵀr have the covariance σ² Zᵀ(I − H)Z, so nothing need be fitted again.
    """
    gram = probe.T @ probe
    values, vectors = np.linalg.eigh(gram - absorbed.T @ absorbed)
    # H is only approximate for some fits, so a sliver is not trusted.
    new = values > 1e-3 * gram.diagonal().max()
    added, total = int(np.count_nonzero(new)), residuals @ residuals
    if not 0 < added < dof - 0.5 or total == 0:
        return 1.0, 0.0
    share = min(1.0, float(np.sum((residuals @ probe @ vectors[:, new]) ** 2 / values[new]) / total))
    return tail(share / max(1 - share, 1e-300) * (dof - added), added, dof - added), share
