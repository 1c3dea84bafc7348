"""Sums over the rows for a kernel's Fourier modes, by the non-uniform FFT. ΦᵀWΦ is Toeplitz in the modes."""

from typing import Any

import numpy as np

from basisfit.basis.kernel.waves import Modes
from basisfit.core.arrays import Indices, Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch

#: The error of a transform, relative to the sum of its terms' sizes. Rounding t allows no less than the
#: second for each mode along an input.
PRECISION, PRECISION_PER_MODE = 1e-13, 4e-16


@record
class Transforms:
    """Φ holds the space's functions after the constant."""

    space: Modes

    def spectra(self, batch: Batch, strengths: Matrix, reach: int = 1) -> Matrix:
        """For each row s of `strengths`, Σ s exp(i j·t) on the flattened grid of `reach` times the modes."""
        count = len(strengths)
        sizes = np.abs(strengths).max(axis=1, initial=1e-300, keepdims=True)
        # One complex transform carries two real rows, which their symmetry tells apart.
        paired = np.zeros(((count + 1) // 2, batch.size), complex)
        paired.real, paired.imag[: count // 2] = strengths[::2] / sizes[::2], strengths[1::2] / sizes[1::2]
        both = self._plan(1, batch, reach, len(paired)).execute(paired).reshape(len(paired), -1)
        mirrored = both[:, ::-1].conj()
        apart = np.stack([(both + mirrored) / 2, (both - mirrored) / 2j], axis=1)
        return apart.reshape(-1, both.shape[1])[:count] * sizes

    def projections(self, spectra: Matrix, reach: int = 1) -> Matrix:
        """Φᵀs for each spectrum."""
        sums = spectra[:, spectra.shape[1] // 2 + self._offsets(reach)]
        return np.hstack([sums.real, sums[:, 1:].imag])

    def gram(self, spectrum: Vector, out: Matrix) -> None:
        """ΦᵀWΦ from the weights' spectrum at twice the modes, by the product-to-sum identities."""
        offsets, middle = self._offsets(2), len(spectrum) // 2
        count, halved = len(offsets), spectrum / 2
        for i, offset in enumerate(offsets):
            above, below = halved[middle + offset + offsets], halved[middle + offset - offsets]
            out[i, :count], out[i, count:] = (above + below).real, (above - below).imag[1:]
            if i:
                sine = out[count + i - 1]
                sine[:count], sine[count:] = (above + below).imag, (below - above).real[1:]

    def curve(self, batch: Batch, theta: Vector) -> Vector:
        """Φθ."""
        offsets, grid = self._offsets(1), np.zeros(self.shape(1), complex)
        cosines, sines = theta[: len(offsets)], np.append(0, theta[len(offsets) :])
        grid.ravel()[grid.size // 2 + offsets] = cosines - 1j * sines
        return np.asarray(self._plan(2, batch, 1, 1).execute(grid).real)

    def shape(self, reach: int) -> tuple[int, ...]:
        return tuple(2 * reach * modes + 1 for modes in self.space.modes)

    def _offsets(self, reach: int) -> Indices:
        """Where the lattice lies in the flattened grid, counting from its middle."""
        return self.space.lattice @ np.cumprod([1, *self.shape(reach)[:0:-1]])[::-1]

    def _plan(self, kind: int, batch: Batch, reach: int, count: int) -> Any:
        import finufft

        precision = max(PRECISION, PRECISION_PER_MODE * max(self.shape(reach)))
        plan = finufft.Plan(kind, self.shape(reach), count, precision, isign=1, nthreads=1, upsampfac=2.0)
        plan.setpts(*self.space.angles(batch.take(self.space.inputs)))
        return plan
