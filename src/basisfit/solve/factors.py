"""The triangular factor of a penalised problem. Its inverse costs as much again, so waits until it is asked for.

NumPy and SciPy each bring a BLAS, whose idle threads spin and hold up the other's. So all that follows a large
factorisation goes through SciPy's, or through `vecdot`, which starts no threads.
"""

from collections.abc import Callable

import numpy as np

from basisfit.core.arrays import EPSILON, Indices, Matrix, Vector, upper_triangle
from basisfit.core.cached import cached_property
from basisfit.solve.problem import IllConditioned, Problem

#: Up to this size NumPy's general inverse costs less than importing SciPy's triangular one.
SMALL = 48
#: From this size on, a Hessian is slow enough to be worth taking in single precision.
SINGLE = 600


class Factor:
    """LLᵀ = ΦᵀWΦ + diag(shrink): by Cholesky, or by QR where the problem has a triangle."""

    #: L⁻¹ΦᵀWy, and the penalised sum of squares that is left.
    explained: Vector
    deviance: float

    def __init__(self, problem: Problem, shrink: Vector) -> None:
        self.shrink, gram = shrink, problem.gram
        if problem.triangle is None:
            matrix = gram[:-1, :-1].copy()
            matrix.flat[:: len(gram)] += shrink
            self._lower = cholesky(matrix, overwrite=True)
            self.explained = self._divided(gram[-1, :-1])
            self.deviance = gram[-1, -1] - self.explained @ self.explained
        else:
            upper = _stacked(problem, np.diag(np.sqrt(np.append(shrink, 0))))
            self._lower = np.asfortranarray(upper[:-1, :-1].T)
            self.explained, self.deviance = upper[:-1, -1].copy(), upper[-1, -1] ** 2
        self.pivots = np.abs(self._lower.diagonal())

    @staticmethod
    def of(problem: Problem, shrink: Vector) -> "Factor":
        if problem.size <= SMALL:
            return Factor(problem, shrink)
        if not any(np.all(abs(each.shrink - shrink) <= 4 * EPSILON * shrink) for each in problem.latest):
            problem.latest[:] = [Factor(problem, shrink)]
        return problem.latest[0]

    @cached_property
    def root(self) -> Matrix:
        return _inverted(self._lower)

    @property
    def theta(self) -> Vector:
        return np.vecdot(self.root, self.explained)

    def _divided(self, values: Vector) -> Vector:
        if len(values) <= SMALL:
            return values @ self.root
        from scipy.linalg import blas

        return blas.dtrsv(self._lower, values, lower=True)

    def products(self, pulls: Matrix, shares: Matrix) -> tuple[Matrix, Matrix]:
        """pulls V pullsᵀ, and shares (M ∘ M) sharesᵀ, where V is the inverse and M = √S V √S.

        A triangular root gives half of M for a third of the work.
        """
        from scipy.linalg import get_blas_funcs, lapack

        moves = get_blas_funcs("trmm")(1.0, self.root.T, pulls.T, lower=True)
        scaled = np.empty(self.root.shape, np.float32 if len(moves) >= SINGLE else float)
        np.multiply(self.root, np.sqrt(self.shrink)[:, None], out=scaled, casting="same_kind")
        half = lapack.get_lapack_funcs("lauum", [scaled])(scaled.T, lower=True, overwrite_c=True)[0]
        np.fill_diagonal(half, 0)  # It is near 1 where a term is all but removed, and wanted to every digit.
        product = shares @ get_blas_funcs("trmm", [half])(
            1.0, np.square(half, out=half), shares.T, lower=True
        )
        diagonal = self.shrink * np.vecdot(self.root, self.root)
        return moves.T @ moves, product + product.T + (shares * diagonal**2) @ shares.T


def inverse_root(matrix: Matrix) -> Matrix:
    """The upper triangle W with WWᵀ = matrix⁻¹."""
    return _inverted(cholesky(matrix))


def solver(matrix: Matrix) -> Callable[[Vector], Vector]:
    """The function that divides by a symmetric matrix, which may be overwritten. It forms no large inverse."""
    if len(matrix) <= SMALL:
        root = inverse_root(matrix)
        return lambda right: root @ (right @ root)
    from scipy.linalg import lapack

    lower = cholesky(matrix, overwrite=True)
    return lambda right: lapack.dpotrs(lower, right, lower=True)[0]


def pivoted_root(matrix: Matrix, least: float) -> tuple[Matrix, Indices]:
    """F and some of its rows, which are independent. FFᵀ is the matrix, but for variances under `least`."""
    from scipy.linalg import lapack

    lower, order, rank, _ = lapack.dpstrf(matrix.T, tol=least, lower=True)
    half = np.empty((len(matrix), rank))
    half[order - 1] = np.tril(lower[:, :rank])
    return half, order[:rank] - 1


def _stacked(problem: Problem, diagonal: Matrix) -> Matrix:
    """R of the problem's triangle on top of this diagonal matrix."""
    assert problem.triangle is not None
    if problem.size <= SMALL:
        return upper_triangle(np.vstack([problem.triangle, diagonal]))
    from scipy.linalg import lapack

    return np.asarray(lapack.dtpqrt(len(diagonal), 32, problem.upper, diagonal.T, overwrite_b=True)[0])


def cholesky(matrix: Matrix, overwrite: bool = False) -> Matrix:
    if len(matrix) <= SMALL:
        try:
            return np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            raise IllConditioned from None
    from scipy.linalg import lapack

    lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=overwrite)
    if failed:
        raise IllConditioned
    return lower


def _inverted(lower: Matrix) -> Matrix:
    """L⁻ᵀ, which may be written over L."""
    if len(lower) <= SMALL:
        return np.linalg.inv(lower.T)
    from basisfit.solve.triangles import inverted

    return inverted(lower).T


def common_axes(matrix: Matrix, metric: Matrix) -> tuple[Vector, Matrix, Matrix]:
    """Ratios, axes C and their duals C⁻ᵀ, where Cᵀ metric C is the identity and Cᵀ matrix C has those ratios alone."""
    sizes, vectors = np.linalg.eigh(metric)
    roots = np.sqrt(sizes.clip(1e-13 * sizes[-1] + 1e-300))
    ratios, turn = np.linalg.eigh((vectors / roots).T @ matrix @ (vectors / roots))
    return ratios, vectors / roots @ turn, vectors * roots @ turn
