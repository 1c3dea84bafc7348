"""The curves of a low-rank term as parameters of nonlinear least squares, as in `linearised.py`, with their penalty.

They are too many to take one at a time, so they join a finished posterior as one block.
"""

from dataclasses import replace

import numpy as np

from basisfit.basis.lowrank import FoundCurves, ProductColumns
from basisfit.core.arrays import Matrix, Vector, spans
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.core.threads import blas_for
from basisfit.data.batch import Batch
from basisfit.data.sample import thinned
from basisfit.model.design import Design
from basisfit.result.flex import Flex, Tangents
from basisfit.result.posterior import Posterior

#: A mode that its penalty leaves less than this share of a degree of freedom has no error worth keeping.
LEAST_SHARE = 0.004
#: The errors of one mode for each row, within these counts, stand for those of all. Their information may take this
#: many multiplications.
MOST_TANGENTS, MOST_WORK = (700, 2_000), 8e10
BLOCK_ROWS = 2_000


@record
class FreeCurves:
    """One term's curves, with the rows that they were fitted to."""

    term: int
    found: FoundCurves
    #: The fit's, with its θ.
    design: Design
    theta: Vector
    rows: Batch
    #: How many of the fit's rows each of those stands for.
    multiple: float
    #: Of the hypothesis that the term is zero, allowing for the search.
    pvalue: float

    @cached_property
    def _chosen(self) -> tuple[Tangents, Vector, float]:
        """The tangents that matter, their penalties, and roughly the degrees of freedom of the others."""
        found, amplitudes = self.found, self.theta[self.design.span_of(self.term)]
        information = (amplitudes**2 * self.rows.full_weights.sum())[:, None, None]
        # A curve's length is its amplitude's to change, so its largest mode is held. None is larger than 1.
        penalties = np.concatenate([np.zeros_like(found.curves[:, :, :1]), found.penalties], axis=2)
        penalties = np.maximum(penalties, 1e-10 * information + 1e-290)
        shares = information / (information + penalties)
        np.put_along_axis(shares, np.abs(found.curves).argmax(axis=2)[:, :, None], 0.0, axis=2)
        shares *= np.arange(shares.shape[2]) < np.array([[modes.shape[1]] for _, modes in found.margins])
        most = int(np.clip(self.rows.size, *MOST_TANGENTS))
        kept = shares > max(LEAST_SHARE, np.sort(shares.ravel())[::-1][most:].max(initial=0))
        places = [np.nonzero(own) for own in kept.transpose(1, 0, 2)]
        modes = [
            each.T[k] * amplitudes[r, None] for (_, each), (r, k) in zip(found.margins, places, strict=True)
        ]
        (space,) = self.design.of_term(self.term).spaces
        assert isinstance(space, ProductColumns)
        tangents = Tangents(space, tuple(modes), tuple(tuple(r.tolist()) for r, _ in places))
        return tangents, penalties.transpose(1, 0, 2)[kept.transpose(1, 0, 2)], float(shares[~kept].sum())

    def joined(self, posterior: Posterior) -> tuple[Posterior, float]:
        """The posterior in which these curves are free too, and the degrees of freedom that they add."""
        tangents, penalties, left_out = self._chosen
        if not tangents.size:
            return posterior, 0.0
        with blas_for(tangents.size):
            seen, overlap, gram, means = self._sums(posterior, tangents)
            # In the posterior's coordinates all else has the identity for its information, which a sample may exceed.
            values, vectors = np.linalg.eigh(seen * self.multiple)
            response = (vectors / np.maximum(values, 1)) @ (vectors.T @ overlap) * self.multiple
            root = _inverse_root(
                gram - overlap.T @ response + np.diag(penalties), gram.diagonal() + penalties
            )
            edf = max(tangents.size - float(penalties @ np.vecdot(root, root)), 0.0)
            root *= np.sqrt(1 + left_out / max(edf, 1))
            following = -response @ root

        def widened(rows: Matrix) -> Matrix:
            return np.concatenate([rows, rows[..., : len(following)] @ following], axis=-1)

        own = Flex(
            self.design.span_of(self.term).start, tangents, np.pad(root, ((0, 0), (len(seen), 0))), means
        )
        return replace(
            posterior,
            root=widened(posterior.root),
            coef_root=widened(posterior.coef_root),
            drifts=tuple(replace(each, root=widened(each.root)) for each in posterior.drifts),
            flexes=(*(replace(each, root=widened(each.root)) for each in posterior.flexes), own),
        ), edf + left_out

    def _sums(self, posterior: Posterior, tangents: Tangents) -> tuple[Matrix, Matrix, Matrix, Vector]:
        """CWCᵀ, CWJᵀ and JWJᵀ for the posterior's coordinates C and the tangents J, and the means of J."""
        count = posterior.root.shape[1]
        rows = thinned(self.rows, max(8 * tangents.size, int(MOST_WORK / (count + tangents.size) ** 2)))
        gram, totals = np.zeros((count + tangents.size,) * 2), np.zeros(tangents.size)
        for part in map(rows.__getitem__, spans(rows.size, BLOCK_ROWS)):
            moves = tangents.evaluate(part)
            both = part.whitened(np.vstack([posterior.coordinates(self.design.evaluate(part), part), moves]))
            gram += both @ both.T
            totals += moves @ part.full_weights
        gram *= self.rows.size / rows.size
        return (
            gram[:count, :count],
            gram[:count, count:],
            gram[count:, count:],
            totals / rows.full_weights.sum(),
        )


def _inverse_root(information: Matrix, sizes: Vector) -> Matrix:
    """W with WWᵀ its inverse. It is a difference of matrices with a diagonal of these sizes, and has their rounding."""
    from scipy.linalg import cholesky, lapack

    scales = sizes**-0.5
    scaled = information * scales * scales[:, None]
    scaled[np.diag_indices(len(scaled))] += 1e-9
    return np.ascontiguousarray(scales[:, None] * lapack.dtrtri(cholesky(scaled, check_finite=False))[0])
