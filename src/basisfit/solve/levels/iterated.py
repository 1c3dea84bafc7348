"""A Schur complement that is too large to form, as when two factors each have many thousands of levels.

Conjugate gradients solve with it. Run from random signs they are Lanczos's method, which gives its determinant
(Ubaru, Chen and Saad 2017) and draws with its inverse for their covariance (Chow and Saad 2014).
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from basisfit.core.arrays import Matrix, Vector, spans
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.core.sparse import SparseRows
from basisfit.solve.levels.covariance import Drawn
from basisfit.solve.problem import IllConditioned

MOST_STEPS = 5_000
#: The share of a residual that is left: in a solution, and in a draw.
SOLVED, DRAWN = 1e-11, 1e-4
#: Sums over all the levels need few draws. One level's variance gets as many as fill this many entries, within limits.
FEW_DRAWS, MOST_DRAWS, DRAWN_ENTRIES = 8, 256, 8_000_000


class _Step(NamedTuple):
    """For each column: the solution moves by length · direction, from where it had this residual."""

    residual: Matrix
    squares: Vector
    direction: Matrix
    length: Vector


@record
class Iterated:
    """matrix + among + amongᵀ − (root between)ᵀ (root between), all being sparse."""

    matrix: Any
    among: SparseRows
    between: SparseRows
    root: Any

    exact = False

    @cached_property
    def _scales(self) -> Matrix:
        """They give it a diagonal of ones."""
        diagonal = self.matrix.diagonal()
        for _, half in self.between.after(self.root):
            diagonal -= np.bincount(half.columns, half.values**2, half.width)
        if not (diagonal > 1e-11 * self.matrix.diagonal()).all():
            raise IllConditioned
        return diagonal[:, None] ** -0.5

    def _times(self, values: Matrix) -> Matrix:
        found = self.matrix @ values
        if len(self.among.values):
            found += self.among.times(values) + self.among.transposed_times(values)
        return found - self.between.transposed_times(self._inverse @ self.between.times(values))

    @cached_property
    def _inverse(self) -> Any:
        return self.root.T @ self.root

    def _steps(self, residual: Matrix, tolerance: float) -> Iterator[_Step]:
        """On the scaled matrix. A column that has converged takes steps of length 0."""
        squares, direction = np.einsum("ij,ij->j", residual, residual), residual
        enough = tolerance**2 * squares
        for _ in range(MOST_STEPS):
            if not (moving := squares > enough).any():
                return
            pushed = self._times(direction * self._scales) * self._scales
            curvature = np.einsum("ij,ij->j", direction, pushed)
            if not (curvature[moving] > 0).all():
                break
            length = np.divide(squares, curvature, out=np.zeros(len(squares)), where=moving)
            yield _Step(residual, squares, direction, length)
            residual, before = residual - length * pushed, squares
            squares = np.einsum("ij,ij->j", residual, residual)
            direction = (
                residual + np.divide(squares, before, out=np.zeros(len(squares)), where=moving) * direction
            )
        raise IllConditioned

    def solve(self, values: Matrix) -> Matrix:
        found = np.zeros(values.shape)
        for step in self._steps(values * self._scales, SOLVED):
            found += step.length * step.direction
        return found * self._scales

    def _spectra(self, signs: Matrix) -> list[tuple[Vector, Matrix]]:
        """For each column, the eigenvalues and vectors of Lanczos's tridiagonal matrix."""
        steps = np.array([(step.squares, step.length) for step in self._steps(signs, DRAWN)])
        found = []
        for squares, lengths in steps.transpose(2, 1, 0):
            squares, lengths = squares[lengths > 0], lengths[lengths > 0]
            ratios = squares[1:] / squares[:-1]
            diagonal = 1 / lengths + np.append(0, ratios / lengths[:-1])
            found.append(eigh_tridiagonal(diagonal, -np.sqrt(ratios) / lengths[:-1]))
        return found

    def _signs(self, first: int) -> Matrix:
        """The same each time, so that the likelihood is smooth."""
        return np.random.default_rng(first).choice([-1.0, 1.0], (len(self._scales), FEW_DRAWS))

    @cached_property
    def _first_spectra(self) -> list[tuple[Vector, Matrix]]:
        return self._spectra(self._signs(0))

    @property
    def log_determinant(self) -> float:
        mean = np.mean([vectors[0] ** 2 @ np.log(values) for values, vectors in self._first_spectra])
        return float(len(self._scales) * mean - 2 * np.log(self._scales).sum())

    def covariance(self, rough: bool = False) -> Drawn:
        size = len(self._scales)
        count = FEW_DRAWS * (1 if rough else int(np.clip(DRAWN_ENTRIES // size, 32, MOST_DRAWS)) // FEW_DRAWS)
        draws, controls = np.zeros((2, size, count))
        for span in spans(count, FEW_DRAWS):
            controls[:, span] = signs = self._signs(span.start)
            spectra = self._spectra(signs) if span.start else self._first_spectra
            # The inverse root times the signs, as a combination of the residuals, which a second run gives again.
            shares = np.zeros((max(len(values) for values, _ in spectra), FEW_DRAWS))
            for j, (values, vectors) in enumerate(spectra):
                shares[: len(values), j] = vectors @ (vectors[0] / np.sqrt(values))
            for step, share in zip(self._steps(signs, DRAWN), shares, strict=True):
                draws[:, span] += step.residual * (share * np.sqrt(size / np.maximum(step.squares, 1e-300)))
        scales = self._scales / count**0.5
        return Drawn(self._scales[:, 0] ** 2, draws * scales, controls * scales)
