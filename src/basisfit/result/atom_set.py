"""The numbers that `learn_basis` found."""

from dataclasses import dataclass

from basisfit.core.arrays import Matrix, Vector

MOST_ATOMS = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class AtomSet:
    """A curve at `x` is about `atoms` times its code."""

    x: Vector
    #: (rows × size). Each has length 1, and the most used comes first.
    atoms: Matrix
    #: The root mean square of each atom's code over the curves that it was learned from.
    spreads: Vector
    #: The standard deviation of what the atoms leave of those curves.
    residual_sd: float
    #: How many curves those were.
    n: int
    sparsity: int | None
    positive: bool

    def __post_init__(self) -> None:
        for array in (self.x, self.atoms, self.spreads):
            array.flags.writeable = False

    @property
    def size(self) -> int:
        """The number of atoms."""
        return self.atoms.shape[1]
