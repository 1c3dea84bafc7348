"""Curves that have the same rows, solved from one factorisation.

A curve with anything unusual about it is left for an ordinary fit, which says what is wrong or takes more care.
"""

from contextlib import suppress
from dataclasses import field
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.errors import BasisfitError
from basisfit.fitting.finish import is_far_from_one
from basisfit.fitting.groups.parts import Part
from basisfit.fitting.groups.together import Estimates, in_range
from basisfit.fitting.many.screen import Screen
from basisfit.fitting.many.spectral import Smoothed, Spectral
from basisfit.loop.job import Job
from basisfit.loop.roughness import chosen_smooths, lines_of
from basisfit.model.learning import learn
from basisfit.model.terms import Formula
from basisfit.solve.roughness import Components

#: REML cannot be followed where the residuals hold less than this share of the squares.
EXACT = 1e-9


class Trial(NamedTuple):
    """Some curves at one size. The last axis runs over them."""

    spectral: Spectral
    curves: Indices
    #: The coordinates of the fitted curve, and the share of each that the penalty kept.
    fitted: Matrix
    kept: Matrix
    rss: Vector
    tss: Vector
    surprise: Vector
    safe: Vector
    #: λ, and −2 log restricted likelihood.
    weight: Vector
    score: Vector
    #: Times the roots of the weights. They are only held where there is a penalty.
    residuals: Matrix

    def only(self, which: Vector) -> "Trial":
        if which.all():
            return self
        arrays: dict[str, Any] = {
            name: each.compress(which, axis=-1)
            for name, each in self._asdict().items()
            if isinstance(each, np.ndarray)
        }
        return self._replace(**arrays)

    def edf_shares(self) -> Matrix:
        """Each coefficient's share of the degrees of freedom."""
        return 1 - np.outer(self.spectral.diagonal, self.weight) * (self.spectral.root**2 @ self.kept)


@record
class Shared:
    """The rows that the curves have."""

    job: Job
    batch: Batch
    #: Those that the model does not use.
    dates: list[Vector]
    _spectra: dict[Formula, Spectral | None] = field(default_factory=dict)
    _lock: Lock = field(default_factory=Lock)

    @cached_property
    def screen(self) -> Screen:
        """It has a probe for each level, so it waits until Φ is known to be small."""
        return Screen.of(self.job, self.batch, self.dates)

    def at(self, formula: Formula) -> Spectral | None:
        """The factorisation for a formula whose sizes are given, made once. Failing the usual basis, a careful one."""
        with self._lock:
            if formula not in self._spectra:
                designs = (learn(formula, self.job.survey, careful) for careful in (False, True))
                self._spectra[formula] = None
                with suppress(BasisfitError):  # Each curve's own fit says what is wrong.
                    self._spectra[formula] = next(
                        filter(None, (Spectral.of(d, self.batch) for d in designs)), None
                    )
        return self._spectra[formula]

    def trial(self, spectral: Spectral, curves: Indices, y: Matrix, start: Vector | None = None) -> Trial:
        """`y` is (rows × curves), and `start` is a guess at each λ."""
        basis, roots, ones = spectral.basis, self.batch.root_weights, np.ones(len(curves))
        z = (basis.T * roots) @ y
        mean = roots @ basis / np.linalg.norm(roots) * spectral.learned.design.has_intercept
        level = mean @ z
        explained = np.sum((z - np.outer(mean, level)) ** 2, axis=0)
        if not spectral.stiffness.any():
            rss, surprise = self.screen.judged(y, roots, basis, z, 1.0)
            kept, tss, residuals, smoothed = (
                np.ones_like(z),
                rss + explained,
                y[:0],
                Smoothed(ones, ones, ones > 0),
            )
        else:
            residuals = basis @ z
            np.subtract(self.batch.whitened(y.T).T, residuals, out=residuals)
            rest = np.einsum("ij,ij->j", residuals, residuals)
            smoothed = spectral.smoothed(z, rest, tss := rest + explained, self.job.known_scale, start)
            smoothed.converged[rest <= EXACT * tss] = False
            kept = spectral.kept(smoothed.weight)
            residuals += basis @ (z * (1 - kept))
            rss, surprise = self.screen.judged(
                residuals, np.ones(len(y)), basis[:, :0], z[:0], kept.sum(axis=0)
            )
        surprise[rss <= 1e-20 * tss + 1e-24 * level**2] = -np.inf  # The residuals are only rounding.
        safe = smoothed.converged & (tss > 1e-20 * level**2) & in_range(tss, level)
        return Trial(spectral, curves, z * kept, kept, rss, tss, surprise, safe, *smoothed[:2], residuals)

    def _variances(self, trial: Trial, sd: Vector | float) -> Matrix:
        """Of each textbook coefficient, in units of the noise's."""
        spectral, textbook = trial.spectral, trial.spectral.textbook_root
        if not (smooths := chosen_smooths(self.job.formula, spectral.learned)):
            return textbook**2 @ trial.kept
        (columns,), own = smooths, spectral.stiffness > 0
        functions, kept = spectral.root[columns][:, own], trial.kept[own]
        information, z = 1 / np.sum(functions**2, axis=0), trial.fitted[own] / (kept * sd)
        found = Components(spectral.stiffness[own] * information, information, kept, z)
        errors = found.errors([each.of(functions) for each in lines_of(spectral.learned, columns)])
        variances = textbook[:, ~own] ** 2 @ trial.kept[~own] + textbook[:, own] ** 2 @ errors.variances
        return variances + sum((textbook[:, own] @ each) ** 2 for each in errors.shared)

    def part(self, trial: Trial) -> Part:
        """Of the curves that are safe."""
        spectral, n, count = trial.spectral, self.batch.size, len(trial.curves)
        noise = np.sqrt(trial.rss / (dof := n - trial.kept.sum(axis=0)))
        sd = 1.0 if self.job.known_scale else noise
        stderr = sd * np.sqrt(self._variances(trial, sd))
        coef, none = spectral.textbook_root @ trial.fitted, np.empty((0, count))
        safe = (
            trial.safe
            & np.isfinite(coef + stderr).all(axis=0)
            & ((stderr > 1e-150).all(axis=0) | (noise == 0))
        )
        if self.job.known_scale:
            safe[safe] = [
                not is_far_from_one(*each) for each in zip(noise[safe] ** 2, dof[safe], strict=True)
            ]
        r2 = 1 - trial.rss / trial.tss
        estimates = Estimates(
            trial.curves, np.full(count, n), coef, stderr, r2, noise, trial.surprise, none, none
        )
        return Part(
            estimates, spectral.learned.design, spectral.root @ trial.fitted, trial.edf_shares()
        ).only(safe)
