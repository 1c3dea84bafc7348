"""The codes of curves, given the atoms. Here curves, atoms and codes are all rows."""

import numpy as np

from basisfit.core.arrays import Indices, Matrix, Vector, read_only, spans
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.core.threads import ordered_map, serial_blas
from basisfit.result.atom_set import AtomSet

#: A block of curves with its products has about this many entries, so that it stays in cache.
BLOCK_ENTRIES = 200_000
LEAST_BLOCK = 64


def curve_blocks(curves: int, width: int, least: int = 0) -> list[slice]:
    return spans(curves, max(LEAST_BLOCK, least, BLOCK_ENTRIES // width))


@record
class Pursuit:
    """Finds codes of at most `sparsity` atoms, each of length 1 or 0."""

    atoms: Matrix
    sparsity: int
    positive: bool

    @cached_property
    def gram(self) -> Matrix:
        return read_only(self.atoms @ self.atoms.T)

    def __call__(self, curves: Matrix) -> tuple[Indices, Matrix]:
        """(curves × sparsity): the atoms that each uses, and their weights."""
        from basisfit.dictionary import loops

        shape = len(curves), min(self.sparsity, *self.atoms.shape)
        chosen, weights = np.zeros(shape, np.intp), np.zeros(shape)
        pursue = loops.pursue_positive if self.positive else loops.pursue
        pursue(self.gram, curves @ self.atoms.T, chosen, weights)
        return chosen, weights

    def codes(self, curves: Matrix, out: Matrix | None = None) -> Matrix:
        """(curves × size). `out` must hold zeros."""
        from basisfit.dictionary.loops import scatter

        out = np.zeros((len(curves), len(self.atoms))) if out is None else out
        scatter(*self(curves), out)
        return out


def encode(found: AtomSet, curves: Matrix) -> Matrix:
    """(curves × size). A curve with gaps is coded from the points that it has, and one with none as NaN."""
    atoms, codes = found.atoms.T, np.zeros((len(curves), found.size))
    plain = found.sparsity is None and not found.positive
    pursuit = Pursuit(atoms, found.sparsity or found.size, found.positive)

    def whole(span: slice) -> Vector:
        block = np.asarray(curves[span], float)
        with np.errstate(all="ignore"):
            if plain:
                np.matmul(block, atoms.T, out=codes[span])
            else:
                pursuit.codes(block, codes[span])
            return np.isfinite(block @ np.ones(block.shape[1]))

    with serial_blas():
        complete = np.concatenate(list(ordered_map(whole, curve_blocks(len(curves), sum(atoms.shape)))))
        patterns: dict[bytes, list[int]] = {}
        for i in np.flatnonzero(~complete).tolist():
            codes[i] = np.nan
            if not np.isinf(curves[i]).any() and (seen := ~np.isnan(curves[i])).any():
                patterns.setdefault(seen.tobytes(), []).append(i)
        for pattern, members in patterns.items():
            seen = np.frombuffer(pattern, bool)
            part = np.asarray(curves[members][:, seen], float)
            codes[members] = _likeliest(found, seen, part) if plain else _pursued(pursuit, seen, part)
    return codes


def _likeliest(found: AtomSet, seen: Vector, curves: Matrix) -> Matrix:
    """The posterior mean, where codes and noise are Gaussian and as large as in the learned curves."""
    left, values, right = np.linalg.svd(found.atoms[seen] * found.spreads, full_matrices=False)
    noise = max(found.residual_sd, 1e-14 * found.spreads.max())
    return (curves @ left * (values / (values**2 + noise**2))) @ right * found.spreads


def _pursued(whole: Pursuit, seen: Vector, curves: Matrix) -> Matrix:
    lengths = np.linalg.norm(whole.atoms[:, seen], axis=1)
    lengths[lengths < 1e-8] = np.inf  # An atom that lies within the gaps cannot be measured.
    part = Pursuit(whole.atoms[:, seen] / lengths[:, None], whole.sparsity, whole.positive)
    return part.codes(curves) / lengths
