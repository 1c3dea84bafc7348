"""A lone kernel of inputs that drift along a series. It takes up serial noise as a curve in time would.

So its residuals may show none, and its broadest modes are fitted again for each correlation.
"""

from typing import NamedTuple

import numpy as np

from basisfit.accumulate.passes import engine_for
from basisfit.basis.kernel import KernelColumns
from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Batch
from basisfit.data.sample import sample_positions
from basisfit.loop.job import Job
from basisfit.loop.solved import Solved
from basisfit.noise.correlation import Correlation
from basisfit.noise.serial import Serial
from basisfit.search.noise.screen import time_lines
from basisfit.search.noise.signal import evened, period_of
from basisfit.search.noise.suspects import LEAST_ROWS, has_noise
from basisfit.solve.factors import pivoted_root

#: So many modes are found from so many centres. Those with a smaller share of the first's variance are rounding.
MODES, CENTRES, LEAST_VARIANCE = 100, 200, 1e-10
#: Inputs whose variances add up to less than this, in widths, hardly bend the kernel.
LEAST_SPREAD = 0.01
#: A kernel with this many degrees of freedom for each row is likelier to follow serial noise than a curve.
TOO_SUPPLE = 1 / 3


class Modes(NamedTuple):
    #: (modes × rows). Under the kernel, their coefficients are independent and equally variable.
    columns: Matrix
    #: What they stand for of the kernel's fitted curve. The rest of it stays.
    curve: Vector


def hiding_lines(job: Job, solved: Solved) -> list[Correlation]:
    """The time lines along which a kernel may have left no trace of serial noise."""
    survey, batch = job.survey, job.survey.sample
    if solved.is_direct or not LEAST_ROWS <= survey.n == batch.size or not has_noise(job, solved):
        return []
    lines = time_lines(job.rows.recipe, survey.preview, survey.head)
    return [line for line in lines if _drifting(solved, line, batch[line.places(batch).order()])]


def is_too_supple(solved: Solved) -> bool:
    return any(each.edf_share > TOO_SUPPLE for each in solved.allowances.values())


def drifting_modes(solved: Solved, line: Correlation, batch: Batch) -> Modes | None:
    """For rows in order, if they have such a kernel."""
    if (found := _drifting(solved, line, batch)) is None:
        return None
    (term, space), design = found, solved.learned.design
    points = space.function.points(batch.take(space.inputs))
    centres = points[sample_positions(batch.size, CENTRES)]
    among = space.function.matrix(centres, centres)
    half, pivots = pivoted_root(among, LEAST_VARIANCE * among.diagonal().max())
    root = np.linalg.solve(half[pivots], space.function.matrix(centres[pivots], points))
    root -= root.mean(axis=1, keepdims=True)
    variances, vectors = np.linalg.eigh(root @ root.T)
    kept = np.flatnonzero(variances > LEAST_VARIANCE * variances[-1])[-MODES:]
    columns = vectors[:, kept].T @ root
    own = design.of_term(term)
    curve = engine_for(own, batch.size).curve(solved.solution.theta[design.span_of(term)])(batch)
    if is_too_supple(solved):
        return Modes(columns, curve - curve.mean())
    return Modes(columns, (columns @ curve / variances[kept]) @ columns)


def _drifting(solved: Solved, line: Correlation, batch: Batch) -> tuple[int, KernelColumns] | None:
    """Its term and space, if its numbers other than the time correlate by over a half from one row to the next.

    One that comes round again, as the hour does, counts as new at each row.
    """
    if solved.is_direct or not isinstance(line, Serial):
        return None
    design, gaps = solved.learned.design, line.places(batch).gaps()
    follows = np.isfinite(gaps[1:])
    for piece in design.pieces if follows.any() else ():
        if len(piece.margins) == 1 and isinstance(space := design.spaces[piece.margins[0]], KernelColumns):
            numbers = space.inputs[: space.function.first_factor]
            others = [k for k, key in enumerate(numbers) if key != line.time.text]
            points = space.function.points(batch.take(space.inputs))[:, others]
            steps, spreads = np.mean(np.diff(points, axis=0)[follows] ** 2, axis=0), points.var(axis=0)
            for k in np.flatnonzero(spreads > steps):
                steps[k] = 2 * spreads[k] if period_of(evened(points[:, k], gaps)) else steps[k]
            if spreads.sum() > max(steps.sum(), LEAST_SPREAD):
                return piece.term, space
    return None
