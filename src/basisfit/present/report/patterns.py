"""Whether the residuals' mean or size still depends on an input. The sample is ample for both."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from basisfit.accumulate.dense import blocks
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.present.report.finding import FALSE_ALARMS, Finding
from basisfit.present.scene import Scene
from basisfit.present.variables import Variable, ranks

MOST_INPUTS, MOST_LEVELS = 20, 30
MOST_DEGREE, SPREAD_DEGREE = 10, 3
#: With many rows, departures too small to matter are significant too. These are the least that do matter.
LEAST_SHARE, LEAST_RATIO = 0.02, 1.5
LEAST_FOR_SPREAD = 20


@dataclass(frozen=True, eq=False)
class Direction:
    """Something that the residuals should not depend on: an input, or the fitted values."""

    label: str
    values: Vector
    variable: Variable | None = None

    @property
    def is_factor(self) -> bool:
        return self.variable is not None and bool(self.variable.levels)

    def probes(self, degree: int) -> Matrix:
        """(rows × functions): smooth functions of it, the constant among them."""
        if self.is_factor:
            return (self.values[:, None] == np.unique(self.values)).astype(float)
        return np.polynomial.legendre.legvander(2 * ranks(self.values) - 1, degree)

    def groups(self) -> Iterator[tuple[str, Vector]]:
        """Its levels, or else its fifths, each with words for where it lies."""
        parts = self.values if self.is_factor else (5 * ranks(self.values)).astype(int)
        for part in np.unique(parts):
            if np.count_nonzero(inside := parts == part) > 2:
                middle = float(np.median(self.values[inside]))
                named = self.variable is not None and (self.is_factor or self.variable.origin is not None)
                text = self.variable.text(middle) if self.variable and named else f"{middle:.4g}"
                yield text if self.is_factor else f"near {text}", inside


@dataclass(frozen=True, eq=False)
class Leftovers:
    """The weighted residuals of the sample's rows, without any that a robust loss discounted."""

    scene: Scene
    batch: Batch
    residuals: Vector
    directions: list[Direction]

    @staticmethod
    def of(scene: Scene) -> "Leftovers":
        assert scene.sample is not None
        sample = scene.sample
        kept = np.arange(sample.batch.size) if scene.discounted is None else np.flatnonzero(~scene.discounted)
        batch, variables = sample.batch[kept], scene.view.variables
        inputs = [Direction(v.label, v.read(batch), v) for v in variables if len(v.levels) <= MOST_LEVELS]
        fitted = [Direction(f"the fitted {scene.response}", sample.fitted[kept])] * (len(variables) > 1)
        return Leftovers(scene, batch, sample.weighted[kept], inputs[:MOST_INPUTS] + fitted)

    def pattern(self) -> Finding:
        topic, count = "Pattern left in the residuals", len(self.residuals)
        dof = count * (1 - self.scene.estimate.edf / self.scene.n * self.scene.is_fitted_data)
        if not self.directions or dof < 3:
            return Finding(topic, "unchecked", "This needs an input, and three more rows than coefficients.")
        # A gentle bend shows best to few functions, and a wiggle only to many.
        most = int(np.clip(dof / 4, 2, MOST_DEGREE))
        tests = [(each, degree) for each in self.directions for degree in {min(3, most), most}]
        roots = self.batch.root_weights[:, None]
        probes = [each.probes(degree) * roots for each, degree in tests]
        scores = [
            _added_variables(probe, absorbed, self.residuals, dof)
            for probe, absorbed in zip(probes, self._absorbed(probes), strict=True)
        ]
        found = [
            (share, each)
            for (each, _), (pvalue, share) in zip(tests, scores, strict=True)
            if pvalue < FALSE_ALARMS / len(tests) and share > LEAST_SHARE
        ]
        if not found:
            return Finding(topic, "fine", "None was found along any input.")
        share, worst = max(found, key=lambda pair: pair[0])
        remedy = (
            "Let the curve bend more there: a higher degree, a spline, a larger k or a smaller penalty."
            if worst.variable
            else "The inputs may act together, so try a product of terms, a kernel, or the log of the response."
        )
        text = (
            f"The residuals still depend on {worst.label}, which accounts for {share:.0%} of their variance."
        )
        return Finding(topic, "look", f"{text} {remedy}")

    def _absorbed(self, probes: list[Matrix]) -> list[Matrix]:
        """For each probe Z, the B such that BᵀB = ZᵀHZ: what the fit has already taken of it."""
        estimate = self.scene.estimate
        if not self.scene.is_fitted_data:
            return [np.zeros((0, probe.shape[1])) for probe in probes]
        joined, sums = np.hstack(probes) * self.batch.root_weights[:, None], 0.0
        for rows, part in blocks(self.batch, estimate.design.size):
            sums = sums + estimate.design.evaluate(part) @ joined[rows]
        ends = np.cumsum([probe.shape[1] for probe in probes])
        return np.hsplit(estimate.posterior().root.T @ sums, ends[:-1])

    def spread(self) -> Finding:
        """Koenker's (1981) form of the Breusch–Pagan test, on the residuals' sizes, which tails sway less."""
        topic, count = "Unequal variance", len(self.residuals)
        if not self.directions or count < LEAST_FOR_SPREAD:
            return Finding(topic, "unchecked", f"This needs an input, and {LEAST_FOR_SPREAD} rows.")
        sizes, found = np.abs(self.residuals), []
        for each in self.directions:
            probe = each.probes(SPREAD_DEGREE)
            constant = probe.sum(axis=0, keepdims=True) / math.sqrt(count)
            pvalue, _ = _added_variables(probe, constant, sizes - sizes.mean(), count - 1)
            spreads = sorted((math.sqrt(np.mean(sizes[inside] ** 2)), name) for name, inside in each.groups())
            if pvalue < FALSE_ALARMS / len(self.directions) and len(spreads) > 1:
                found.append(
                    (spreads[-1][0] / max(spreads[0][0], 1e-300), each.label, spreads[-1], spreads[0])
                )
        if not found or max(found)[0] < LEAST_RATIO:
            return Finding(topic, "fine", "The scatter about the curve is much the same throughout.")
        _, label, (most, loud), (least, quiet) = max(found)
        return Finding(
            topic,
            "look",
            f"The scatter is {most:.3g} where {label} is {loud}, but {least:.3g} where it is {quiet}. The curve "
            "stands, but its intervals are too narrow where the scatter is large, and too wide elsewhere. "
            "Give weights or sigma, or fit the log of a positive response.",
        )


def _added_variables(probe: Matrix, absorbed: Matrix, residuals: Vector, dof: float) -> tuple[float, float]:
    """The p-value of the F test for adding the probe's columns to the fit, and the share that they explain.

    The scores Zᵀr have the covariance σ² Zᵀ(I − H)Z, so nothing need be fitted again.
    """
    gram = probe.T @ probe
    values, vectors = np.linalg.eigh(gram - absorbed.T @ absorbed)
    # H is only approximate for some fits, so a sliver is not trusted.
    new = values > 1e-3 * gram.diagonal().max()
    added, total = np.count_nonzero(new), residuals @ residuals
    if not 0 < added < dof - 0.5 or total == 0:
        return 1.0, 0.0
    share = min(1.0, float(np.sum((residuals @ probe @ vectors[:, new]) ** 2 / values[new]) / total))
    return float(fdtrc(added, dof - added, share / added / max(1 - share, 1e-300) * (dof - added))), share
