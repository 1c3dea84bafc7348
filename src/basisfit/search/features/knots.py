"""One spline fitted to binned rows, with knots added wherever its stiffness has dropped or residuals stand out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.basis.knots import Bends, bends
from basisfit.basis.spline import BSplines
from basisfit.core.arrays import Matrix, Vector, spans, upper_triangle
from basisfit.core.record import record
from basisfit.search.features.residuals import Residuals, Stretch
from basisfit.search.growth import grow
from basisfit.search.noise.signal import is_signal
from basisfit.solve.stiffness import Bending, Bent

MOST_ROUNDS, MOST_CELLS = 12, 640
FIRST_CELLS = 20
#: A varying stiffness must raise twice the log likelihood by this much, beyond what its changes cost.
DECISIVE = 15.0
#: It must also lower AIC by this much.
LEAST_GAIN = 6.0
#: A cell is halved if the bends there take more than this share of a degree of freedom each.
CROWDED = 0.5
#: Where no residuals stand out, each new knot beyond so many must lower AIC by this much.
FREE_KNOTS, KNOT_COST = 80, 0.5
#: How many of the stretches that stand out get knots in one round.
MOST_STRETCHES = 30
BLOCK_ROWS = 500


class Sharpened(NamedTuple):
    edges: Vector
    #: The log stiffness at these places, for the rows' own weights.
    places: Vector
    logs: Vector


def sharpen(space: BSplines, left: Residuals, curve: Vector, edf: float) -> Sharpened | None:
    """None unless it does decisively better than the `curve` of that `edf`, which has `left` these residuals."""
    cells = len(space.edges) - 1
    edges = space.edges[np.linspace(0, cells, min(cells, FIRST_CELLS) + 1).round().astype(int)]
    found = _followed(replace(space, edges=edges), curve + left.means, left)
    if found is None:
        return None
    bent, precisions = found.bent, found.left.precisions
    # A smooth curve's bends vary too, and following them is likelier yet no closer. So AIC must fall as well.
    before = precisions @ left.means**2 + 2 * edf
    after = precisions @ found.left.means**2 + 2 * (bent.edf.sum() + 1) + bent.stiffness_edf
    if after > before - LEAST_GAIN or bent.score > bent.bending.uniform().score - DECISIVE:
        return None
    # What it leaves counted as noise if it was correlated, so it must hold no wave that the curve had followed.
    standardised = found.left.means * np.sqrt(precisions)
    if standardised @ standardised > 1.2 * precisions @ left.means**2 and is_signal(standardised):
        return None
    # The fit itself does not know where the noise is louder, so it must be stiffer there.
    places = found.bends.places
    loudness = np.interp(places, left.x, np.log(left.weights / precisions), period=space.period)
    return Sharpened(found.space.edges, places, bent.parameters + loudness)


@record
class _Round:
    space: BSplines
    bends: Bends
    bent: Bent
    #: What it leaves of the binned rows.
    left: Residuals
    count: int

    def along(self, values: Vector, x: Vector) -> Vector:
        """Values at the bends, interpolated to x."""
        return np.interp(x, self.bends.places, values, period=self.space.period)

    def repays(self, coarser: "_Round") -> bool:
        """Whether the knots that it adds lower AIC enough."""
        gain = coarser.left.precisions @ (coarser.left.means**2 - self.left.means**2)
        gain -= 2 * (self.bent.edf.sum() - coarser.bent.edf.sum())
        added = self.space.size - max(coarser.space.size, FREE_KNOTS)
        return bool(added <= 0 or gain > KNOT_COST * added)


def _followed(first: BSplines, y: Vector, left: Residuals) -> _Round | None:
    """For the binned responses y, of which an earlier curve has `left` these residuals. None if there is only noise."""
    most = np.clip(len(y) // 2, MOST_CELLS // 2, MOST_CELLS)

    def fitted(space: BSplines, earlier: _Round | None, soft: list[Stretch]) -> _Round:
        noise = left if earlier is None else earlier.left
        own = bends(space.edges, space.degree, space.period is not None)
        values = space.textbook([left.x], whole=True)
        triangle = _triangle(values, y, np.sqrt(noise.precisions))
        bending = Bending(triangle, own.matrix, own.lengths, space.period is not None)
        start = (
            bending.uniform().parameters
            if earlier is None
            else earlier.along(earlier.bent.parameters, own.places)
        )
        for _, low, high in soft:  # From a stiff start the likelihood is too flat to show the way.
            inside = np.abs(own.places - (low + high) / 2) <= high - low
            start = np.where(inside, np.minimum(start, bending.balanced), start)
        bent = bending.varying(start)
        count = 0 if earlier is None else earlier.count + 1
        return _Round(space, own, bent, replace(left, means=y - bent.theta @ values), count)

    def larger(latest: _Round, _: _Round) -> _Round | None:
        stretches = latest.left.stretches(0.0)[:MOST_STRETCHES]
        edges = _refined(latest, stretches)
        if latest.count == MOST_ROUNDS or not len(latest.space.edges) < len(edges) <= most:
            return None
        finer = fitted(replace(first, edges=edges), latest, stretches)
        # Knots that follow the noise make it look quieter, and so would ask for ever more.
        return finer if stretches or finer.repays(latest) else None

    # Knots that began to follow correlated noise would hide the correlation, and go on.
    coarse = fitted(first, None, [])
    return None if coarse.left.is_correlated_noise() else grow(coarse, larger)


def _triangle(values: Matrix, y: Vector, roots: Vector) -> Matrix:
    """R of √W [Φ y], for rows at rising x. A block of them has few of the functions, and is reduced on those."""
    parts = []
    for rows in spans(len(y), BLOCK_ROWS):
        used = np.flatnonzero(values[:, rows].any(axis=1))
        own = upper_triangle((np.vstack([values[used, rows], y[rows]]) * roots[rows]).T)
        parts.append(np.zeros((len(own), len(values) + 1)))
        parts[-1][:, np.append(used, -1)] = own
    return upper_triangle(np.vstack(parts))


def _refined(trial: _Round, stretches: list[Stretch]) -> Vector:
    edges, x = trial.space.edges, trial.left.x
    edges = _halved(edges, trial.along(trial.bent.edf, (edges[1:] + edges[:-1]) / 2) > CROWDED, x)
    for _, low, high in stretches:
        while True:  # Cells shrink towards the stretch, until it has two.
            distances = np.maximum(np.maximum(low - edges[1:], edges[:-1] - high), 0)
            finer = _halved(edges, np.diff(edges) > 0.6 * (high - low) + distances, x)
            if len(finer) == len(edges):
                break
            edges = finer
    return edges


def _halved(edges: Vector, asking: Vector, x: Vector) -> Vector:
    """With a knot in the middle of each cell that asks, unless it is narrower than the gaps between the rows."""
    wide = np.diff(np.interp(edges, x, np.arange(len(x)))) > 1
    wide &= np.diff(edges) > 1e-9 * np.abs(edges).max()
    return np.union1d(edges, ((edges[1:] + edges[:-1]) / 2)[asking & wide])
