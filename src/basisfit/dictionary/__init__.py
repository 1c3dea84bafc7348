"""Bases learned from many curves. Each method hands over to a module that is imported on first use."""

from typing import Any

import numpy as np

from basisfit.basis import options
from basisfit.basis.atoms import Atoms, Tabulated
from basisfit.core.arrays import Matrix
from basisfit.core.cached import cached_property
from basisfit.core.files import FilePath
from basisfit.core.keywords import refusing_unknown
from basisfit.errors import BasisfitError
from basisfit.io.matrix import as_curves, as_numbers
from basisfit.model.terms import Model
from basisfit.model.vocabulary import columns_of
from basisfit.result.atom_set import AtomSet


class Dictionary(AtomSet):
    """Learned atoms. It is immutable, and holds no reference to the curves."""

    def encode(self, Y: Any) -> Matrix:
        """(size × curves): each curve's weight on each atom. A curve may have gaps, marked by NaN."""
        from basisfit.dictionary.codes import encode

        codes = encode(self, as_curves(Y, len(self.x), "each atom").T).T
        return codes[:, 0] if np.ndim(Y) == 1 else codes

    def decode(self, codes: Any) -> Matrix:
        """(rows × curves): the curves that have these codes, `atoms @ codes`."""
        codes = as_numbers(codes, "codes")
        if codes.ndim not in (1, 2) or len(codes) != self.size:
            raise BasisfitError(
                f"the codes have shape {codes.shape}. They need a row for each of the {self.size:,} atoms, "
                "and a column for each curve."
            )
        return self.atoms @ codes

    def term(self, column: str = "x", *, penalty: float | None = None) -> Model:
        """The atoms as functions of this column, for any model: fit(basis.term("x") - 1, x, y).

        Where the points are too few for plain least squares, atoms that were small in the learned curves are held
        back by a `penalty` that the data choose. 0 is always plain least squares.
        """
        if penalty is not None:
            penalty = options.positive(penalty, "penalty=", or_zero=True)
        elif self.sparsity is not None:  # Its curves use a few atoms, which select="forward" finds.
            penalty = 0.0
        return Model.of(Atoms(columns_of("term", [column]), self._table, penalty))

    @cached_property
    def _table(self) -> Tabulated:
        from scipy.interpolate import CubicSpline, PchipInterpolator

        order = np.argsort(self.x)
        points, values = self.x[order], self.atoms[order]
        # A spline may swing below 0 between its points, and a monotone cubic cannot.
        through = PchipInterpolator if self.positive else CubicSpline
        span = points[-1] - points[0]
        along = (points - points[0]) / span
        return Tabulated(("x",), points, values, through(along, values)(along, 1) / span, self.spreads)

    def plot(self, path: FilePath | None = None) -> Any:
        """A matplotlib Figure of the atoms."""
        from basisfit.present.plot.atoms import plot_atoms

        return plot_atoms(self, path)

    def save(self, path: FilePath) -> None:
        """Write the dictionary to one file, which `basisfit.load` opens."""
        from basisfit.result.storage import save

        save(self, path)

    def __repr__(self) -> str:
        kind = "non-negative " * self.positive + "atom" + "s" * (self.size > 1)
        limit = f", at most {self.sparsity} in a curve" if self.sparsity else ""
        return (
            f"<Dictionary of {self.size:,} {kind} of {len(self.x):,} points{limit}: "
            f"{self.n:,} curves, residual sd {self.residual_sd:.3g}>"
        )


@refusing_unknown
def learn_basis(
    x: Any, Y: Any, size: int | None = None, sparsity: int | None = None, positive: bool = False
) -> Dictionary:
    """Learn a few functions, the atoms, whose combinations make these curves. The same curves give the same atoms.

    Args:
        x: Where the curves were measured. None is 0, 1, 2, ….
        Y: A row for each x, and a column for each curve. NaN marks a gap.
        size: The number of atoms. By default, as many as stand above the noise.
        sparsity: The most atoms that one curve may use. With it, `size` may exceed the rows.
        positive: Keep atoms and codes at 0 or above, as the parts of a mixture are.
    """
    from basisfit.dictionary.learning import learn_atoms

    return Dictionary(**vars(learn_atoms(x, Y, size, sparsity, positive)))
