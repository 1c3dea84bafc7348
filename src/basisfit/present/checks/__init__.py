"""The one set of checks behind `fit.check()`, the summary and the report.

They do without SciPy, which takes longer to load than a small fit does.
"""

import math
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from basisfit.core.arrays import EPSILON
from basisfit.present.checks.families import dispersion, family_that_suits
from basisfit.present.checks.leftovers import Leftovers
from basisfit.present.checks.patterns import lack_of_fit, pattern, spread
from basisfit.present.checks.quantile import share_below
from basisfit.present.checks.serial import serial
from basisfit.present.checks.stated import stated_noise
from basisfit.present.checks.unusual import unusual_rows
from basisfit.present.scene import Scene
from basisfit.result.estimate import Estimate
from basisfit.result.review import Finding, Review

WARNING = "Warning"
#: Puts a finding or a remark in the caller's own terms.
Wording = Callable[[Finding | str], str]

_reviews: WeakKeyDictionary[Estimate, Review] = WeakKeyDictionary()


def review(scene: Scene) -> Review:
    """That of a fit's own rows is worked out once, and is saved with it."""
    if scene.survey is not None:
        return _reviewed(scene)
    if (estimate := scene.estimate) not in _reviews:
        _reviews[estimate] = estimate.saved_review or _reviewed(scene)
    return _reviews[estimate]


def _reviewed(scene: Scene) -> Review:
    estimate, sample, misfit = scene.estimate, scene.sample, None
    findings = [Finding(WARNING, False, message) for message in estimate.facts.warnings]
    largest = (
        math.nan if sample is None else scene.reduce(lambda s: _largest(s.residuals), partial(max, key=abs))
    )
    if sample is None:
        findings.append(Finding.unchecked("Residuals", "this fit was saved without checks. Give its data=."))
    elif abs(largest) <= 1000 * EPSILON * np.abs(sample.batch.y).max():
        findings.append(Finding.unchecked("Residuals", "the curve passes through every row."))
    elif estimate.facts.approximation is not None:
        findings.append(Finding.unchecked("Residuals", "only the largest counts in an approximation."))
    elif (quantile := estimate.facts.quantile) is not None:
        leftovers = Leftovers(scene, sample)
        findings += [share_below(leftovers, quantile.tau), serial(leftovers)]
    elif sample.family and sample.batch.weights is not None and sample.family.is_binary(sample.batch):
        reason = "each row stands for many with one outcome. Fit their share, with the trials as weights."
        findings.append(Finding.unchecked("Residuals", reason))
    else:
        leftovers = Leftovers(scene, sample)
        misfit, replicates = lack_of_fit(leftovers)
        findings += [
            pattern(leftovers),
            *replicates,
            dispersion(estimate, sample) or spread(leftovers),
            serial(leftovers),
            *unusual_rows(scene),
        ]
    findings += [] if estimate.facts.noiseless or estimate.facts.quantile else stated_noise(estimate)
    findings += [] if sample is None else family_that_suits(estimate, sample)
    return Review(tuple(sorted(findings, key=lambda each: each.ok)), largest, scene.reached, misfit)


def _largest(residuals: np.ndarray) -> float:
    return float(residuals[np.abs(residuals).argmax()]) if len(residuals) else 0.0
