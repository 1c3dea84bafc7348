"""One factorisation for every curve and every weight of the penalty (Demmler and Reinsch 1975).

With √W Φ = QR, and U diag(s) Uᵀ = R⁻ᵀSR⁻¹, a curve's fit is its coordinates z = (QU)ᵀ √W y, each shrunk by
1 / (1 + λs). Its restricted likelihood is then a few sums.
"""

from typing import NamedTuple

import numpy as np

from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.model.learning import Learned
from basisfit.solve import reml
from basisfit.solve.factors import SMALL
from basisfit.solve.likelihood import allowing_scatter

#: Of √W Φ with columns of one length. Beyond it, an ordinary fit takes more care.
MOST_CONDITION = 1e4
MOST_ENTRIES = 10_000_000


class Smoothed(NamedTuple):
    """The last axis runs over the curves."""

    #: λ, and −2 log restricted likelihood there.
    weight: Vector
    score: Vector
    converged: Vector


@record
class Spectral:
    learned: Learned
    #: (rows × size): QU. Then θ = `root` @ z, and `textbook_root` gives the textbook coefficients.
    basis: Matrix
    root: Matrix
    textbook_root: Matrix
    #: s, and the diagonal of S. With the weights given, S includes them, and λ is 1.
    stiffness: Vector
    diagonal: Vector
    is_free: bool
    #: The sum of squares of each column of √W Φ, and the part of the score that λ does not affect.
    squares: Vector
    offset: float

    @staticmethod
    def of(learned: Learned, batch: Batch, most_condition: float = MOST_CONDITION) -> "Spectral | None":
        """None if there are several weights to choose, or if Φ is large or ill conditioned."""
        weights, size = [penalty.weight for penalty in learned.penalties], learned.design.size
        is_free = None in weights
        if learned.known or (is_free and len(weights) > 1) or not size < batch.size <= MOST_ENTRIES / size:
            return None
        diagonal = np.array([1.0] if is_free else weights) @ learned.diagonals()
        columns = batch.whitened(learned.design.evaluate(batch))
        basis, upper = np.linalg.qr(columns.T)
        squares = np.vecdot(columns, columns)
        # A column far smaller than its weights allow is mostly rounding.
        lengths = np.sqrt(np.maximum(squares, 1e-6 * batch.full_weights.sum()))
        if not np.linalg.svd(upper / lengths, compute_uv=False)[-1] * most_condition > 1:
            return None
        root, stiffness, penalised = np.linalg.inv(upper), np.zeros(size), diagonal > 0
        if penalised.any():
            # With the largest rows first, the SVD keeps the small values accurate.
            rows = np.argsort(-diagonal)[: penalised.sum()]
            _, values, right = np.linalg.svd(np.sqrt(diagonal[rows, None]) * root[rows])
            basis, root, stiffness[: len(values)] = basis @ right.T, root @ right.T, values**2
        offset = 2 * np.log(np.abs(upper.diagonal())).sum() - np.log(diagonal[penalised]).sum()
        return Spectral(
            learned, basis, root, learned.textbook(root), stiffness, diagonal, is_free, squares, offset
        )

    def kept(self, weight: Vector) -> Matrix:
        """(size × curves): the share of each coordinate that the penalty leaves."""
        return 1 / (1 + np.outer(self.stiffness, weight))

    def smoothed(
        self, z: Matrix, rest: Vector, total: Vector, known_scale: bool, start: Vector | None
    ) -> Smoothed:
        """`reml.choose_weights` for each curve, step for step. `rest` is what no θ explains of its `total` squares."""
        rank = np.count_nonzero(self.stiffness)
        dof, stiffness, squares = len(self.basis) - len(z) + rank, self.stiffness[:rank, None], z[:rank] ** 2
        rest = rest + 900 * EPSILON * total + 1e-290

        def at(logs: Vector, which: Vector | slice = slice(None)) -> Matrix:
            """The score, and its first two derivatives in log λ."""
            kept = 1 / (1 + stiffness * np.exp(logs))
            lost = stiffness * np.exp(logs) * kept
            strains = squares[:, which] * lost
            deviance = rest[which] + strains.sum(axis=0)
            score = dof * np.log(deviance / dof) + dof
            estimated = np.ones(len(deviance), bool)
            if known_scale:
                score = allowing_scatter(deviance, score, deviance > dof)
                estimated = score != deviance
            strains *= kept * np.where(estimated, dof / deviance, 1.0)
            strain = strains.sum(axis=0)
            bend = np.sum(strains * (kept - lost) + kept * lost, axis=0) - estimated * strain**2 / dof
            score += self.offset - np.log(kept).sum(axis=0) - rank * logs
            return np.array([score, strain - kept.sum(axis=0), bend])

        if not self.is_free:
            return Smoothed(np.ones(len(rest)), at(np.zeros(1))[0], np.ones(len(rest), bool))
        low, middle, high = reml.weight_range(self.squares, self.diagonal, factorised=False)
        guesses = list(middle + reml.first_steps(low - middle, high - middle, len(z) <= SMALL)[:, None])
        if start is not None and start.any():  # A curve whose start is 0 begins afresh.
            earlier = np.log(np.where(start > 0, start, 1))
            fresh, guesses = guesses, [earlier, np.where(earlier > middle + 2, middle - 2, earlier)]
            if not start.all():
                guesses = [np.where(start > 0, guesses[i > 0], guess) for i, guess in enumerate(fresh)]
        tried = np.array([np.broadcast_to(guess.clip(low, high), len(rest)) for guess in guesses])
        best = np.argmin([at(guess.clip(low, high))[0] for guess in guesses], axis=0)
        logs = np.take_along_axis(tried, best[None], 0)[0]
        (score, slope, bend), stuck = (point := at(logs)), np.zeros(len(rest), bool)
        for _ in range(reml.MOST_STEPS):
            going = (np.abs(slope) > reml.TOLERANCE) & ~np.where(slope > 0, logs <= low, logs >= high)
            if not len(moving := np.flatnonzero(going & ~stuck)):
                break
            step = -slope[moving] / np.maximum(
                np.abs(bend[moving]), np.abs(slope[moving]) / reml.LONGEST_STEP
            )
            for cut in range(reml.MOST_CUTS + 1):
                trial = at(ahead := (logs[moving] + step / 3**cut).clip(low, high), moving)
                better = trial[0] < score[moving]
                logs[moving[better]], point[:, moving[better]] = ahead[better], trial[:, better]
                if not len(moving := moving[~better]):
                    break
                step = step[~better]
            stuck[moving] = True
        return Smoothed(np.exp(logs), score, ~going)
