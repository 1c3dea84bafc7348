"""The least pinball loss with a quadratic penalty, by Mehrotra's interior-point method (Portnoy and Koenker 1997).

Where many curves share the least loss, as the median of an even count does, this ends in the midst of them.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from basisfit.core.arrays import EPSILON, Matrix, Vector, typical_size
from basisfit.core.record import record
from basisfit.solve.factors import solver
from basisfit.solve.problem import IllConditioned

MOST_STEPS, MOST_RESTARTS = 200, 40
#: One solve holds residuals within this many times their median, so that a wild row takes no digits from the rest.
REACH = 1e3
#: The duality gap at which it ends, as a share of the loss.
GAP = 1e-13


class Columns(Protocol):
    """The products with a matrix X of (rows × moves)."""

    def times(self, z: Vector) -> Vector: ...

    def project(self, values: Vector) -> Vector:
        """Xᵀ values."""

    def gram(self, weights: Vector) -> Matrix:
        """XᵀWX."""


class Held(NamedTuple):
    """Columns that are held whole, as (moves × rows)."""

    values: Matrix

    def times(self, z: Vector) -> Vector:
        return z @ self.values

    def project(self, values: Vector) -> Vector:
        return self.values @ values

    def gram(self, weights: Vector) -> Matrix:
        rooted = self.values * np.sqrt(weights)
        return rooted @ rooted.T


class Stacked(NamedTuple):
    """Any columns, with more rows that are held below them."""

    upper: Columns
    lower: Held

    def times(self, z: Vector) -> Vector:
        return np.append(self.upper.times(z), self.lower.times(z))

    def project(self, values: Vector) -> Vector:
        upper, lower = self._parts(values)
        return self.upper.project(upper) + self.lower.project(lower)

    def gram(self, weights: Vector) -> Matrix:
        upper, lower = self._parts(weights)
        return self.upper.gram(upper) + self.lower.gram(lower)

    def _parts(self, values: Vector) -> list[Vector]:
        return np.split(values, [len(values) - self.lower.values.shape[1]])


@record
class Programme:
    """Minimise Σ max(above · r, −below · r) + ½ zᵀ curvature z − pull · z, where r = y − Xz."""

    columns: Columns
    above: Vector
    below: Vector
    curvature: Matrix
    pull: Vector

    def solve(self, y: Vector) -> Vector:
        """Only a row's side of the curve matters, so far rows are drawn in for as long as they stay on theirs."""
        z, residuals, reach = np.zeros(len(self.pull)), y, 0.0
        for _ in range(MOST_RESTARTS):
            if not (reach := max(reach, REACH * typical_size(residuals))):
                if not self.pull.any():
                    break
                reach = 1.0
            drawn = residuals.clip(-reach, reach)
            step = self._from(drawn, self.pull - self.curvature @ z)
            z = z + step
            far, left = drawn != residuals, drawn - self.columns.times(step)
            residuals = y - self.columns.times(z)
            if (left[far] / drawn[far] < 1e-3).any():
                reach *= REACH
            elif far.any() and 1e-10 * reach < typical_size(left) < reach / REACH**2:
                reach = 0.0  # The start was poor, and the far rows still swamp the others.
            else:
                break
        return z

    def _from(self, y: Vector, pull: Vector) -> Vector:
        """Residuals are `over` less `under`. The dual of each has `headroom` to `above`, and `legroom` to −`below`."""
        columns, z, width = self.columns, np.zeros(len(pull)), self.above + self.below
        loss = (typical_size(width) * float(np.abs(y).sum()) or 1.0) / 2
        # The start is on the central path, but for the dual equations.
        level = loss / len(y)
        ease = level / width
        half = np.hypot(y / 2, ease)
        lesser = ease + ease**2 / (half + np.abs(y) / 2)
        over, under = lesser + y.clip(0), lesser - y.clip(None, 0)
        headroom, legroom, unmet = level / over, level / under, 1.0
        for _ in range(MOST_STEPS):
            gap = float(over @ headroom + under @ legroom)
            least = min(loss, float(self.above @ over + self.below @ under))
            if gap <= GAP * least + EPSILON**2 * loss and unmet < 1e-6:
                break
            a, b = over / headroom, under / legroom
            weights, duals = 1 / (a + b), legroom - self.below
            solve = _newton(columns.gram(weights) + self.curvature)
            force, wanted = pull - self.curvature @ z, over - under
            over_step, under_step = -over, -under
            # Long steps from afar end close to a few rows' bounds, from where only short ones are possible.
            caution = max(1e-4, 0.1 * min(1.0, gap / least * len(y) ** 0.5))
            for share in (1.0, 1 - caution):
                step = solve(columns.project(duals + weights * wanted) + force)
                dual_step = weights * (wanted - columns.times(step))
                over_step += a * dual_step
                under_step -= b * dual_step
                primal = share / max(share, -(over_step / over).min(), -(under_step / under).min())
                dual = share / max(share, (dual_step / headroom).max(), -(dual_step / legroom).min())
                # Where the penalty counts, steps of unequal length would upset the dual equations.
                if step @ self.curvature @ step > 1e-4 * gap:
                    primal = dual = min(primal, dual)
                if share < 1:  # The predictor has been corrected.
                    break
                moved = dual * dual_step
                hoped = (over + primal * over_step) @ (headroom - moved)
                hoped += (under + primal * under_step) @ (legroom + moved)
                level = (hoped / gap) ** 3 * gap / (2 * len(y))
                over_step = (level + over_step * dual_step) / headroom - over
                under_step = (level - under_step * dual_step) / legroom - under
                wanted = under_step - over_step
            if not np.isfinite(step).all():
                break
            z += primal * step
            over += primal * over_step
            under += primal * under_step
            headroom -= dual * dual_step
            legroom += dual * dual_step
            unmet *= 1 - min(primal, dual)
        return z


def _newton(matrix: Matrix) -> Callable[[Vector], Vector]:
    """Near a tie the rows do not determine every direction, so the diagonal is raised until it factorises."""
    nudge = 1e-15
    while True:
        raised = matrix.copy()
        raised.flat[:: len(raised) + 1] += nudge * matrix.diagonal() + 1e-300
        try:
            return solver(raised)
        except IllConditioned:
            if (nudge := nudge * 100) > 1:
                return lambda right: np.full(len(right), np.nan)
