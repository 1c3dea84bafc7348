"""Whether the residuals' mean or size still depends on an input. The sample is ample for both."""

import math
from collections.abc import Iterator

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
#: The multiplications that allowing for the fit may take.
MOST_WORK = 3e10


def pattern(leftovers: Leftovers) -> Finding:
    name, dof = "Pattern left in the residuals", leftovers.batch.size - leftovers.edf
    if (noise := leftovers.estimate.facts.noise) and noise.drifts_along:
        return Finding(
            name,
            False,
            f"The model may miss a smooth pattern along {noise.drifts_along}. The fit takes it for a slow drift of the "
            "noise, but the rows cannot tell the two apart. Unless you expect a drift, let the curve bend more: a "
            "further term, a higher degree or a spline.",
        )
    if leftovers.estimate.facts.correlated:
        return Finding.unchecked(
            name, "noise that rows share leaves patterns of its own, which the fit allows for."
        )
    # Random effects are shrunk, which leaves residuals that rise with the fitted values.
    shrunk = leftovers.estimate.posterior().random is not None
    directions = [each for each in leftovers.directions if each.variable or not shrunk]
    if not directions or dof < 3:
        return Finding.unchecked(name, "this needs an input, and three more rows than coefficients.")
    # A gentle bend shows best to few functions, and a wiggle only to many.
    most = int(np.clip(dof / 4, 2, MOST_DEGREE))
    tests = [(each, degree) for each in directions for degree in {min(3, most), most}]
    roots = leftovers.batch.root_weights[:, None]
    probes = [each.probes(degree) * roots for each, degree in tests]
    residuals, levels = leftovers.residuals, leftovers.levels
    if shrunk and leftovers.estimate.facts.family:
        residuals = _balanced(leftovers)
    total = float(residuals @ (residuals if levels is None else residuals / levels))
    if levels is not None:  # The quiet rows then show a pattern best.
        probes = [probe / levels[:, None] for probe in probes]
    probes = [
        probe if each.variable else np.hstack([probe, _shrunken(leftovers)])
        for (each, _), probe in zip(tests, probes, strict=True)
    ]
    scores = []
    for (each, _), probe, covariance in zip(tests, probes, _covariances(leftovers, probes), strict=True):
        score = residuals @ probe
        if each.variable is None:
            score, covariance, probe = *_given_last(score, covariance), probe[:, :-1]
        scores.append(_added_variables(score, covariance, _squares(probe, levels), total, dof))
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


def _shrunken(leftovers: Leftovers) -> Matrix:
    """The fitted values as a probe of length 1. Under a penalty a sound fit's own residuals rise with them."""
    fitted = leftovers.sample.working.fitted
    probe = (fitted - fitted.mean()) * leftovers.batch.root_weights * leftovers.scene.is_fitted_data
    return probe[:, None] / (np.linalg.norm(probe) or 1)


def _given_last(scores: Vector, covariance: Matrix) -> tuple[Vector, Matrix]:
    """The other scores and their covariance, less what the last one explains, unless the fit has taken that up."""
    shares = covariance[:-1, -1] / (covariance[-1, -1] if covariance[-1, -1] > 1e-9 else math.inf)
    return scores[:-1] - shares * scores[-1], covariance[:-1, :-1] - np.outer(shares, covariance[-1, :-1])


def _halves(leftovers: Leftovers) -> Iterator[tuple[slice, Matrix]]:
    """B, where H = BᵀB, by blocks. Other rows than the fitted ones have none.

    Where it would take long it is left out, which only makes a pattern harder to show.
    """
    estimate, batch = leftovers.estimate, leftovers.batch
    coordinates = estimate.posterior().on_rows(estimate.design)
    width = max(estimate.posterior().root.shape)
    affordable = batch.size * estimate.posterior().root.size <= MOST_WORK
    for rows, part in blocks(batch, width) if leftovers.scene.is_fitted_data and affordable else ():
        yield rows, coordinates(part) * part.root_weights


def _balanced(leftovers: Leftovers) -> Vector:
    """Centred, and then times I − H. A family balances residuals that are averaged over the random effects."""
    roots = leftovers.batch.root_weights
    residuals = leftovers.residuals - roots * (roots @ leftovers.residuals) / (roots @ roots)
    absorbed = np.sum([half @ residuals[rows] for rows, half in _halves(leftovers)], axis=0)
    for rows, half in _halves(leftovers):
        residuals[rows] -= absorbed @ half
    return residuals


def _covariances(leftovers: Leftovers, probes: list[Matrix]) -> list[Matrix]:
    """For each probe Z, that of the scores Zᵀr: Zᵀ(I − H)Z, or with D for a varying level, Zᵀ(I − H) D (I − H)Z."""
    levels = leftovers.levels
    joined, ends = np.hstack(probes), np.cumsum([probe.shape[1] for probe in probes])[:-1]
    absorbed = sum((half @ joined[rows] for rows, half in _halves(leftovers)), np.zeros((1, joined.shape[1])))
    if levels is None:
        return [z.T @ z - b.T @ b for z, b in zip(probes, np.hsplit(absorbed, ends), strict=True)]
    followed = np.zeros_like(joined)
    for rows, half in _halves(leftovers):
        followed[rows] = half.T @ absorbed
    parts = zip(*(np.hsplit(each, ends) for each in (joined - followed, followed, absorbed)), strict=True)
    # What a penalty smooths away adds Zᵀ(H − H²)Z, which I − H holds already.
    return [(left.T * levels) @ left + levels.mean() * (b.T @ b - hz.T @ hz) for left, hz, b in parts]


def _squares(probe: Matrix, levels: Vector | None = None) -> float:
    """The largest variance that a score could have."""
    return float((np.sum(probe**2, axis=0) if levels is None else levels @ probe**2).max())


def lack_of_fit(leftovers: Leftovers) -> tuple[LackOfFit | None, list[Finding]]:
    """Where some rows have the same inputs, their scatter is the noise alone, whatever the model."""
    if (facts := leftovers.estimate.facts).covariance:
        return None, []
    batch, groups = leftovers.batch, np.zeros(leftovers.batch.size, np.intp)
    for key in leftovers.estimate.recipe.inputs:
        values = column.codes if isinstance(column := batch.values[key], Labels) else column
        groups = np.unique(
            groups * batch.size + np.unique(values, return_inverse=True)[1], return_inverse=True
        )[1]
        if groups.max() == batch.size - 1:
            return None, []
    sd = 1.0 if leftovers.levels is None else np.sqrt(leftovers.levels)
    roots, residuals, count = batch.root_weights / sd, leftovers.residuals / sd, int(groups.max()) + 1
    means = np.bincount(groups, roots * residuals) / np.bincount(groups, roots**2)
    shared = roots * means[groups]
    misfit, pure = float(shared @ shared), float(np.sum((residuals - shared) ** 2))
    dof, replicate_dof = count - leftovers.edf, batch.size - count
    # A few ties among thousands are chance, and rows that are mere copies show no noise.
    if dof < 0.5 or replicate_dof < max(2, batch.size / 200) or pure <= 1e-20 * misfit:
        return None, []
    ratio = misfit / dof / (pure / replicate_dof)
    test = LackOfFit(ratio, dof, replicate_dof, tail(ratio * dof, dof, replicate_dof))
    name, text = "Lack of fit", "The curve misses the replicates' means by"
    by_chance = test.pvalue >= FALSE_ALARMS
    if (by_chance and ratio < LEAST_RATIO) or misfit * (1 - 1 / ratio) < LEAST_SHARE * (misfit + pure):
        return test, [Finding(name, True, f"{text} little more than their own scatter explains.")]
    text += (
        f" {math.sqrt(ratio):.3g} times what their own scatter explains (p-value {probability(test.pvalue)})."
    )
    if by_chance:
        return test, [
            Finding(name, True, f"{text} That may be chance: a doubt needs a p-value under {FALSE_ALARMS:g}.")
        ]
    if facts.correlated:
        return test, [Finding(name, True, f"{text} The fit allows for that, as noise that rows share.")]
    return test, [
        Finding(name, False, f"{text} Either the model lacks something, or replicates share some noise.")
    ]


def spread(leftovers: Leftovers) -> Finding:
    """Koenker's (1981) form of the Breusch–Pagan test, on the residuals' sizes, which tails sway less."""
    name, discounted = "Unequal variance", leftovers.scene.discounted
    if leftovers.estimate.posterior().level is not None:
        return Finding(name, True, "The level of the noise varies, and the fit allows for that.")
    if leftovers.estimate.facts.correlated:
        return Finding.unchecked(name, "noise that rows share has stretches of large residuals of its own.")
    kept = np.ones(leftovers.batch.size, bool) if discounted is None else ~discounted
    if not leftovers.directions or (count := int(kept.sum())) < LEAST_FOR_SPREAD:
        return Finding.unchecked(name, f"this needs an input, and {LEAST_FOR_SPREAD} rows.")
    sizes, found = np.abs(leftovers.residuals), []
    centred = sizes[kept] - sizes[kept].mean()
    for each in leftovers.directions:
        probe = each.probes(SPREAD_DEGREE)[kept]
        covariance = probe.T @ probe - np.outer(sums := probe.sum(axis=0), sums) / count
        pvalue, _ = _added_variables(
            centred @ probe, covariance, _squares(probe), centred @ centred, count - 1
        )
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


def _added_variables(
    scores: Vector, covariance: Matrix, largest: float, total: float, dof: float
) -> tuple[float, float]:
    """The p-value of the F test for adding a probe's columns to the fit, and their share of the `total` of squares.

    It is a score test, so nothing need be fitted again.
    """
    values, vectors = np.linalg.eigh(covariance)
    new = values > 1e-3 * largest  # H is only approximate for some fits, so a sliver is not trusted.
    added = int(np.count_nonzero(new))
    if not 0 < added < dof - 0.5 or total == 0:
        return 1.0, 0.0
    share = min(1.0, float(np.sum((scores @ vectors[:, new]) ** 2 / values[new]) / total))
    return tail(share / max(1 - share, 1e-300) * (dof - added), added, dof - added), share
