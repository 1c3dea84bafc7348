"""What the loop gives, whichever system it used."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Set
from dataclasses import KW_ONLY, field, replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from basisfit.accumulate.passes import engine_for
from basisfit.basis.protocol import Space
from basisfit.core.arrays import Matrix, Vector, times_triangle
from basisfit.core.double import Double
from basisfit.core.record import record
from basisfit.data.batch import Batch, RowValues
from basisfit.model.learning import Learned
from basisfit.model.terms import Formula
from basisfit.result.kernel_gaps import Gap
from basisfit.result.posterior import Posterior
from basisfit.result.records import RobustScale
from basisfit.solve.doubt import Doubt
from basisfit.solve.problem import Optimum
from basisfit.solve.reml import Smoothing

if TYPE_CHECKING:
    from basisfit.data.rows import AnyRows
    from basisfit.noise.model import Noise
    from basisfit.result.level_errors import LevelErrors


def count_sharpened(formula: Formula) -> int:
    """How many of its splines have a stiffness that varies."""
    return sum(basis.is_sharpened() for basis in formula.bases())


class Inverse(NamedTuple):
    """(ΦᵀWΦ + S)⁻¹ is root rootᵀ, on what the data determine and the constraints leave free."""

    root: Matrix
    #: The effective degrees of freedom, and each coefficient's share of them.
    edf: float
    shares: Vector
    #: The root to 30 digits, where it was refined that far.
    precise: Double | None = None
    #: The coefficients whose variance it leaves out.
    omitted: Vector | None = None
    gaps: tuple[Gap, ...] = ()
    #: What it has beyond root rootᵀ, where very many levels were eliminated.
    levels: "LevelErrors | None" = None


class Subset(NamedTuple):
    """Which textbook columns are `kept` and which were `candidates`, with an orthonormal basis for their θ."""

    kept: Vector
    candidates: Vector
    basis: Matrix
    #: Works out what the choice adds to the error.
    doubt: Callable[[], Doubt] | None = None

    @property
    def selected(self) -> tuple[int, ...]:
        """The positions among the candidates of those that are kept."""
        return tuple(np.flatnonzero(self.kept[self.candidates]).tolist())

    def allowing_for_choice(self, pvalue: float, columns: slice, doubt: Doubt) -> float:
        """A term's p-value, times the number of sets of as many of its columns (Bonferroni).

        It is no less than the weight of the rivals that do without the term.
        """
        own = np.zeros(len(self.kept), bool)
        own[columns] = True
        if math.isnan(pvalue) or not (own := own[self.candidates]).any():
            return pvalue
        sets = min(math.comb(int(own.sum()), int(self.kept[self.candidates][own].sum())), 10**300)
        without = sum(weight for chosen, weight in doubt.weights.items() if not own[list(chosen)].any())
        return min(1.0, max(pvalue * sets, without))


class Reweighted(NamedTuple):
    """What a robust loss found. The W of its inverse is the rows' own weights times `mean_slope`."""

    found: RobustScale
    mean_slope: float
    #: The covariance of θ is (scale · inflation)² times the inverse.
    inflation: float
    converged: bool
    #: Where rows that were ignored are left out of the inverse, W has each row's robust weight times this instead.
    kept_slope: float | None = None
    #: The scale is only the floor that rounding or the error of approximation sets.
    noiseless: bool = False


class Allowance(NamedTuple):
    """What the p-value and the bands of a kernel's term must allow for, as it was tuned on the same rows."""

    #: Of the tuned kernel against none, on the rows that tuned it.
    pvalue: float
    #: If those were a sample, twice the log likelihood that it gained on them, and otherwise infinite.
    gain: float
    #: Gives the variance that the curve has on top of that at a known kernel.
    gaps: Callable[[], tuple[Gap, ...]] = tuple
    #: What multiplies its variance far from the centres, as the size of the kernel is an estimate.
    widening: float = 1.0
    #: About how many degrees of freedom the kernels have for each row that tuned them.
    edf_share: float = 0.0

    def false_alarm(self, fixed: float) -> float:
        """The p-value, given the one that takes the kernel as known. Rows beyond the sample may lower it."""
        beyond = math.exp(min(0.0, math.log(fixed) + self.gain / 2)) if fixed > 0 else float(self.gain > 1400)
        return max(fixed, min(self.pvalue, beyond))


class Omitted(NamedTuple):
    """Functions of the next degrees or harmonics, which the true curve may hold though the fit does not."""

    term: int
    space: Space
    #: (the space's functions × these), each an independent error of that shape and size.
    functions: Matrix
    #: The part of `Solved.size_doubt` that they stand for in the curve's errors.
    edf: float


@record
class Solved(ABC):
    """A solution for y − centre."""

    _: KW_ONLY
    learned: Learned
    centre: float
    solution: Optimum
    #: The weighted mean of each inner column, and the sum of squares of y about what an intercept alone fits.
    means: Vector
    tss: float
    method: str
    smoothing: Smoothing | None = None
    #: θ to 30 digits, where it was refined that far.
    precise_theta: Double | None = None
    #: Converting θ to textbook coefficients is known to be safe in float64.
    float64_suffices: bool = False
    subset: Subset | None = None
    #: What the choice of degrees and harmonics adds to the error, as `Doubt.edf`.
    size_doubt: float = 0.0
    #: That is spread evenly, but a slope or an end errs most in the shapes of these.
    omitted: tuple[Omitted, ...] = ()
    robust: Reweighted | None = None
    #: Some shape binds.
    bound: bool = False
    #: The largest residual, or error over a function's domain, where it has been found.
    largest: float | None = None
    #: What the searches have to say of it in the summary.
    notes: tuple[str, ...] = ()
    #: By the position of each term with a tuned kernel.
    allowances: Mapping[int, Allowance] = field(default_factory=dict)
    #: The inputs along which a search kept a spline from following a pattern, as that may be serial noise.
    held_back: frozenset[str] = frozenset()

    #: Its columns are few enough to be evaluated and factorised.
    is_direct: ClassVar[bool] = False

    @property
    def formula(self) -> Formula:
        """With every chosen value filled in."""
        return (
            self.learned.formula if self.smoothing is None else self.learned.weighted(self.smoothing.weights)
        )

    @abstractmethod
    def inverse(self) -> Inverse:
        """It may take longer than the fit did. It must not need the rows."""

    @abstractmethod
    def smooth_test(self, term: int, theta: Vector, root: Matrix) -> tuple[list[float], float]:
        """χ² statistics that a penalised term is zero, given θ and a root of its covariance, and their rank."""

    def levels_under(self, noise: "Noise", rows: "AnyRows", textbook: Posterior) -> Posterior:
        """With the errors of any eliminated levels under this noise, in units of its variance."""
        return textbook

    def levels_test(self, term: int) -> tuple[float, int] | None:
        """The χ² statistic that a term is zero, and its rank, if its levels were eliminated."""
        return None

    def variance_gain(self, term: int) -> float:
        """By how much a random term raises twice the log restricted likelihood."""
        raise NotImplementedError

    def noting(self, notes: list[str]) -> "Solved":
        return replace(self, notes=(*self.notes, *notes))

    def holding_back(self, inputs: Set[str]) -> Self:
        return self if inputs <= self.held_back else replace(self, held_back=self.held_back | inputs)

    def noise_sums(self) -> tuple[Matrix, Matrix] | None:
        """ΦᵀWΦ and the covariance of ΦᵀWy, if it has them to full accuracy."""
        return None

    @property
    def is_approximation(self) -> bool:
        """Whether the residuals are no more than the error of approximating a curve without noise."""
        return self.robust is None and self.solution.rss <= 1e-20 * self.tss

    def smooth_edf(self) -> float:
        """Roughly, and only if that costs nothing."""
        return 0.0

    def direct_edf(self) -> float:
        """The same for the terms that are solved directly, which a lone kernel is not."""
        return self.smooth_edf()

    @property
    def chosen_ridge(self) -> float:
        """The weight that follows those of the terms' own penalties, or 0."""
        weights = () if self.smoothing is None else self.smoothing.weights[len(self.learned.penalties) :]
        return float(sum(weights))

    def is_smooth(self, term: int) -> bool:
        return self.learned.is_penalised(term)

    def pin_response(self, values: Matrix) -> tuple[Matrix, Vector]:
        """How θ, and half the penalty, move if the curve must be higher at each pin by a column of `values`."""
        return np.zeros((self.learned.design.size, values.shape[1])), np.zeros(values.shape[1])

    def curve(self, rows: int) -> RowValues:
        """The fitted values, for use on about this many rows."""
        centred, centre = engine_for(self.learned.design, rows).curve(self.solution.theta), self.centre
        return lambda batch: centred(batch) + centre

    def fitted(self, batch: Batch) -> Vector:
        """The curve at these rows alone."""
        if (kept := batch.evaluated) is not None and kept[0] is self.learned.design:
            return self.solution.theta @ kept[1] + self.centre
        return self.curve(batch.size)(batch)

    def coordinates(self, posterior: Posterior) -> Callable[[Batch], Matrix]:
        """The function that gives the posterior's coordinates of the whole curve."""
        return posterior.on_rows(self.learned.design)

    def leverage(self, batch: Batch) -> Vector:
        """Of each row, had it its full weight."""
        spread = times_triangle(batch.whitened(self.learned.design.evaluate(batch)).T, self.inverse().root)
        return np.vecdot(spread, spread) * (1.0 if self.robust is None else self.robust.mean_slope)
