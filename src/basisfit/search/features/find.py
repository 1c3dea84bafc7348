"""Whether one smoothness fails a spline, and if so the knots and stiffness that suit it."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from basisfit.basis.knots import bends
from basisfit.basis.parametric import parametric_among
from basisfit.basis.protocol import Basis
from basisfit.basis.spline import BSplines
from basisfit.core.arrays import Matrix, Vector
from basisfit.core.record import record
from basisfit.core.threads import blas_for
from basisfit.data.batch import RowValues
from basisfit.loop.job import Job
from basisfit.loop.systems.direct import Direct
from basisfit.model.terms import Formula
from basisfit.search.features.knots import MOST_CELLS, Sharpened, sharpen
from basisfit.search.features.sections import Section, sections_of
from basisfit.search.growth import growing
from basisfit.search.ladder import QUICK_COEFFICIENTS
from basisfit.search.noise.suspects import is_noise_along, usual_jump
from basisfit.search.splines import FormulaSolver, after

#: The search is made if a stretch with under the second share of the curve's freedom is rougher than the rest
#: by the first amount of twice the log likelihood.
UNEVEN, NARROW = 14.0, 0.15
#: It is also made if residuals stand out by this many standard errors more than the best of pure noise.
MARGIN = 0.4
#: And if the curve has this many degrees of freedom, as a feature may have led it to follow correlated noise.
WIGGLY = 100
#: After so many splines whose search finds nothing, no more are searched.
MOST_MISSES = 4
#: Shared knots may take this many times the coefficients that growth may, and always this many cells.
ROOM, LEAST_CELLS = 1.5, 80


def resolve_features(job: Job, written: Formula, solved: Direct, solve: FormulaSolver) -> Direct:
    """`solved` is the formula as `written`, grown. It is returned as it is unless a spline has sharp features."""
    # A robust fit that is exact but for some rows may have taken a feature for outliers.
    if solved.smoothing is None or job.rounds.starting or replace(solved, robust=None).is_exact:
        return solved
    learned, start, sharper = solved.learned, solved.smoothing.weights.copy(), {}
    users = [learned.formula.terms[each.term][each.position].bare() for each in learned.penalties]
    # Beside a term such as peaks(x), the features along x are that term's to fit.
    claimed = {x for each in parametric_among(job.formula.bases()) for x in each.inputs}
    curve, sample = solved.curve(job.survey.n), job.survey.sample
    left, stepped = sample.y - curve(sample), usual_jump(sample.y)
    suspects = []
    for basis in (each for each in growing(written) if each.inputs[0] not in claimed):
        if stepped and is_noise_along(job, solved, basis.inputs[0]):
            solved = solved.holding_back({basis.inputs[0].text})
            continue  # The jumps of a coarse reading are no features.
        if (spline := _Spline.of(written, basis, solved)) and (sections := spline.suspects(job, curve, left)):
            suspects.append((spline, sections))
    # Among many splines some stand out by chance, so the searches start with the plainest and give up in time.
    if len(suspects) > MOST_MISSES:
        suspects.sort(key=lambda each: -each[0].plainness(each[1]))
    misses = 0
    for spline, sections in suspects:
        if found := [each for section in sections if (each := spline.sharpened(section))]:
            sharper[spline.basis], weight = spline.merged(found, job.survey.n)
            start[np.flatnonzero([user == spline.basis for user in users])] = weight
        elif (misses := misses + 1) == MOST_MISSES:
            break
    if not sharper:
        return solved
    formula = learned.formula.mapped(
        lambda each: sharper[each.bare()].accompanied(each.companion()) if each.bare() in sharper else each
    )
    # A spline with knots of its own follows what it had been held back from.
    return solve(after(job, solved), formula, start).holding_back(
        solved.held_back - {each.inputs[0].text for each in sharper}
    )


@record
class _Spline:
    solved: Direct
    #: Bare, and with the size that it grew to.
    basis: Basis
    margin: int
    space: BSplines

    @staticmethod
    def of(written: Formula, basis: Basis, solved: Direct) -> "_Spline | None":
        """None if its penalty is given, or if it is multiplied by anything but factors."""
        learned = solved.learned
        terms = zip(written.terms, learned.formula.terms, strict=True)
        pairs = (each for pair in terms for each in zip(*pair, strict=True))
        uses = [(a, b) for a, b in pairs if a.inputs == basis.inputs and a.bare() == basis]
        margin, bases = learned.margin(uses[0][1]), learned.textbook.layout.bases
        partners = {m for piece in learned.design.pieces if margin in piece.margins for m in piece.margins}
        if any(a.weight() is not None for a, _ in uses) or any(
            bases[m].reads != "label" for m in partners - {margin}
        ):
            return None
        space = learned.design.spaces[margin]
        assert isinstance(space, BSplines)
        return _Spline(solved, bases[margin], margin, space)

    def suspects(self, job: Job, curve: RowValues, left: Vector) -> list[Section]:
        """Those of its curves that deserve a search. This first look costs no pass."""
        sections = sections_of(job, self.solved, self.margin, curve, left)
        if sections and self._unevenness() <= UNEVEN:
            return [each for each in sections if each.edf > WIGGLY or each.sampled.stretches(MARGIN)]
        return sections

    def plainness(self, sections: list[Section]) -> float:
        """The strongest sign of a feature in these, in twice the log likelihood."""
        stretches = [stretch.z**2 for each in sections for stretch in each.sampled.stretches(MARGIN)]
        return max([self._unevenness(), *stretches])

    def sharpened(self, section: Section) -> Sharpened | None:
        """None unless it does decisively better so."""
        left, curve = section.of_all_rows()
        with blas_for(self.space.size):
            return sharpen(self.space, left, curve, section.edf)

    def merged(self, found: list[Sharpened], rows: int) -> tuple[Basis, float]:
        """With the knots of all its curves and at each place the least of their stiffnesses, and its penalty."""
        space = self.space
        curves = sum(
            math.prod(piece.shape) // piece.shape[piece.margins.index(self.margin)]
            for piece in self.solved.learned.design.pieces
            if self.margin in piece.margins
        )
        # Every curve gets every knot, so they are kept to what the rows can support.
        most = min(MOST_CELLS, max(int(ROOM * max(rows, QUICK_COEFFICIENTS)) // curves, LEAST_CELLS))
        edges = _thinned(reduce(np.union1d, [each.edges for each in found]), most)
        places = bends(edges, space.degree, space.period is not None).places
        logs = np.min(
            [np.interp(places, each.places, each.logs, period=space.period) for each in found], axis=0
        )
        stiffness = tuple(float(f"{each:.2g}") for each in np.exp(logs - logs.min()))
        return self.basis.knotted(_rounded(edges), stiffness), math.exp(logs.min())

    def _unevenness(self) -> float:
        solved, space = self.solved, self.space
        piece, span = next(each for each in solved.learned.design.placed() if self.margin in each[0].margins)
        axis = piece.margins.index(self.margin)

        def by_level(values: Vector) -> Matrix:
            return values[span].reshape(piece.shape).swapaxes(axis, -1).reshape(-1, piece.shape[axis])

        theta, shrink, edf = map(by_level, (solved.solution.theta, solved.shrink, solved.solution.edf))
        return float(unevenness(space, piece.free[axis], theta[None], shrink[None], edf[None])[0])


def unevenness(space: Any, free: Any, theta: Matrix, shrink: Matrix, edf: Matrix) -> Vector:
    """Bartlett's statistic for the variance of a spline's bends, between the roughest narrow stretch and the rest.

    The arrays are (fits × levels × `free` functions).
    """
    freedom = np.sum(edf * (shrink > 0), axis=(1, 2))
    if freedom.max() < UNEVEN / 5:
        return np.zeros(len(theta))
    matrix, lengths, _ = bends(space.edges, space.degree, space.period is not None)
    rows = matrix / np.sqrt(lengths)[:, None] @ np.asarray(free)[: matrix.shape[1]]
    variances = np.divide(edf.clip(0), shrink, out=np.zeros_like(shrink), where=shrink > 0)
    share, due = _shares(np.sum((theta @ rows.T) ** 2, axis=1)), _shares(variances.sum(axis=1) @ rows.T**2)
    rough = (due < NARROW) & (share > due)
    share, due, found = share[rough].clip(max=1 - 1e-12), due[rough].clip(1e-12), np.zeros(rough.shape)
    found[rough] = due * np.log(due / share) + (1 - due) * np.log((1 - due) / (1 - share))
    return np.where(freedom < UNEVEN / 5, 0, freedom * found.max(axis=1))


def _shares(values: Matrix) -> Matrix:
    """Of each row's total, between any two of up to 64 places."""
    count = values.shape[1]
    running = np.cumsum(np.column_stack([np.zeros(len(values)), values]), axis=1)
    running = running[:, [*range(0, count, count // 64 + 1), count]] / np.maximum(running[:, -1:], 1e-300)
    first, last = np.triu_indices(running.shape[1], 1)
    return running[:, last] - running[:, first]


def _thinned(edges: Vector, cells: int) -> Vector:
    """Without the knots that are closest to their neighbours, until no more than so many cells are left."""
    while len(edges) - 1 > cells:
        edges = np.delete(edges, 1 + np.argmin(edges[2:] - edges[:-2]))
    return edges


def _rounded(edges: Vector) -> tuple[float, ...]:
    """The interior knots, each to about a hundredth of the cells beside it."""
    widths = np.minimum(np.diff(edges)[1:], np.diff(edges)[:-1])
    digits = [2 - math.floor(math.log10(2 * width)) for width in widths]
    return tuple(map(round, edges[1:-1].tolist(), digits))
