"""The uncertainty that a kernel's coefficients cannot express.

Far from every centre all the columns are 0, and so is the variance that the coefficients give. The
Gaussian process that the kernel stands for has more there: what the centres do not span of K(x, x).
The error that tuning adds is taken for such a process too, with no centres at all or with noisy ones. So are the
functions that a choice of size left out.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from basisfit.basis.kernel import KernelColumns, columns
from basisfit.basis.kernel.function import KernelFunction
from basisfit.basis.protocol import Space
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.core.threads import blas_for
from basisfit.data.batch import Batch
from basisfit.model.design import Design, Piece

#: K's diagonal is raised by this share, so that centres which all but coincide have a Cholesky factor.
NUDGE = 1e-13
#: Centres with a nugget are at most this many rows, whatever the design has.
MOST_NOISY_CENTRES = 200
#: A kernel of this width is 1 everywhere.
FLAT = 1e300


def centre_factor(space: KernelColumns, nugget: Vector | None = None) -> Matrix:
    """The lower Cholesky factor L of K among the centres. L⁻¹K(centres, x) has the identity for its penalty."""
    if not space.centres.size:
        return np.empty((0, 0))
    from basisfit.accumulate.kernel.products import products_for
    from basisfit.solve.triangles import nudged_cholesky

    products = products_for(space.function, space.points, len(space.points))

    def among() -> Matrix:
        matrix = products.matrix(space.points).T
        return matrix if nugget is None else matrix + np.diag(nugget)

    with blas_for(len(space.points)):  # Threads round differently, and a loaded fit must get the same factor.
        return nudged_cholesky(among, NUDGE)


@record
class Gap:
    """Of one kernel, or of a product that holds some."""

    term: int
    space: KernelColumns
    #: With functions `beside` it, one for each of them.
    penalty: float | Vector
    #: The product's further kernels on centres, and its other functions.
    others: tuple[KernelColumns, ...] = ()
    beside: Design | None = None
    #: For each centre of `space`, the variance of the noise through which the process is seen there, relative to K.
    nugget: Vector | None = None

    @cached_property
    def lowers(self) -> list[Matrix]:
        return [centre_factor(self.space, self.nugget), *map(centre_factor, self.others)]

    @property
    def is_flat(self) -> bool:
        """It is no kernel's, but just the errors `beside`."""
        return bool((self.space.function.width == FLAT).all())

    def over(self, divisor: float) -> "Gap":
        smaller = replace(self, penalty=self.penalty * divisor)
        if "lowers" in vars(self):  # They cost the cube of the centres.
            vars(smaller)["lowers"] = self.lowers
        return smaller

    def variance(self, batch: Batch) -> Vector:
        """At each row, with a noise level of 1."""
        whole, spanned = np.ones((2, batch.size))
        for function, points, whitened in self._kernels(batch):
            whole *= (1 - 10 * NUDGE) * function.diagonal(points)
            spanned *= np.einsum("ij,ij->j", whitened, whitened)
        return np.maximum(whole - spanned, 0) * np.sum(self.multipliers(batch) ** 2, axis=0)

    def covariance(self, batch: Batch) -> Matrix:
        """Between each two rows, likewise. Rounding may leave it slightly indefinite."""
        (whole, spanned), beside = np.ones((2, batch.size, batch.size)), self.multipliers(batch)
        for function, points, whitened in self._kernels(batch):
            whole *= (1 - 10 * NUDGE) * function.matrix(points, points)
            spanned *= whitened.T @ whitened
        return (whole - spanned) * (beside.T @ beside)

    def _kernels(self, batch: Batch) -> Iterator[tuple[KernelFunction, Matrix, Matrix]]:
        """Each with the rows as its points, and L⁻¹K(centres, rows)."""
        for space, lower in zip((self.space, *self.others), self.lowers, strict=True):
            points = space.function.points(batch.take(space.inputs))
            values = np.empty((len(lower), batch.size))
            if values.size:
                from basisfit.accumulate.kernel.products import products_for
                from basisfit.solve.triangles import divided

                products = products_for(space.function, space.points, batch.size)
                values = divided(lower, products.matrix(points).T, overwrite=True)
            yield space.function, points, values

    def multipliers(self, batch: Batch) -> Matrix:
        """(functions × rows): what multiplies the kernels, each over the root of its penalty."""
        values = np.ones((1, batch.size)) if self.beside is None else self.beside.evaluate(batch)
        return (values.T / np.sqrt(self.penalty)).T


def gap_of_functions(term: int, space: Space, functions: Matrix, variance: float) -> Gap:
    """Of independent errors with these shapes, under noise of this variance."""
    count = len(space.inputs)
    flat = KernelFunction("gaussian", np.zeros(count), np.full(count, FLAT))
    beside = Design((space,), (Piece(term, (0,), (functions,)),))
    kernel = KernelColumns(space.inputs, flat, np.empty((0, count)))
    return Gap(term, kernel, np.full(beside.size, variance), beside=beside)


def gaps_of(design: Design, penalties: Vector, pins: Batch | None = None) -> tuple[Gap, ...]:
    """One for each piece with a penalised kernel on centres, given the diagonal of all the penalties.

    The curve is known at the `pins`, so they count as centres.
    """
    gaps = []
    for piece, span in zip(design.pieces, design.spans, strict=True):
        spaces = [design.spaces[margin] for margin in piece.margins]
        kernels = {axis: space for axis, space in enumerate(spaces) if isinstance(space, KernelColumns)}
        if not kernels or not piece.size or not penalties[span].all():
            continue
        if pins is not None:
            for axis, space in kernels.items():
                kernels[axis] = replace(
                    space, centres=np.vstack([space.centres, columns(pins, space.inputs, space.function)])
                )
        # All of a kernel's functions have the same penalty, so the first speaks for those that are missing.
        first = tuple(0 if axis in kernels else slice(None) for axis in range(len(spaces)))
        own, (space, *others) = penalties[span].reshape(piece.shape)[first].ravel(), kernels.values()
        if rest := [axis for axis in range(len(spaces)) if axis not in kernels]:
            beside = Piece(
                piece.term, tuple(piece.margins[a] for a in rest), tuple(piece.free[a] for a in rest)
            )
            gaps.append(Gap(piece.term, space, own, tuple(others), design.restricted([beside])))
        else:
            gaps.append(Gap(piece.term, space, float(own[0]), tuple(others)))
    return tuple(gaps)
