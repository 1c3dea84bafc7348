"""kernel(a, b): Σ θᵢ K(x, xᵢ), with the penalty θᵀKθ."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from basisfit.basis.factor import Factor
from basisfit.basis.kernel.function import STATIONARY, Detail, KernelFunction
from basisfit.basis.kernel.warp import Warp, blended, chained, ingredients
from basisfit.basis.kernel.waves import Modes, box_lengths, column_count, kernel_label
from basisfit.basis.options import call_text
from basisfit.basis.protocol import Basis, Coding, Setting, Space, Weight
from basisfit.basis.structure import Indicators
from basisfit.core.arrays import EPSILON, Matrix, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.expression import Expression
from basisfit.data.recipe import label_key
from basisfit.data.sample import sample_positions
from basisfit.data.survey import Survey
from basisfit.errors import BasisfitError

if TYPE_CHECKING:
    from basisfit.core.tree import Form, Namer, Node

MOST_CENTRES, MOST_LEVELS = 100_000, 5_000
#: Beyond this many centres, whitening their columns takes too long.
MOST_WHITENED = 4_000
#: Where nothing chooses the centres, there are this many at most.
USUAL_CENTRES = 1_000
#: A constant column gets a width this many times its size, so that it has no say.
CONSTANT_WIDTH = 1e6
#: In widths from a centre: close enough together that a search between two of them cannot miss the kernel.
LANDMARKS = np.array([-32, -8, -3, 0, 3, 8, 32])

#: A count, "all" for every row, or the centres themselves.
Centres = int | str | tuple[tuple[float, ...], ...] | None


@dataclass(frozen=True)
class Kernel(Basis):
    """Whatever is None is to be chosen. With `modes` the columns are those of the Fourier route."""

    kind: str | None = None
    degree: int | None = None
    width: float | tuple[float, ...] | None = None
    penalty: float | None = None
    centers: Centres = field(default=None, hash=False)
    modes: tuple[int, ...] | None = None
    #: A polynomial or product kernel of x as it is, neither centred nor scaled.
    raw: bool = False
    #: Further inputs, which are read as labels. Lists have their values last.
    factors: tuple[Expression, ...] = ()
    #: For each number input, the shares of its rank and of its logarithm.
    warp: tuple[tuple[float, float], ...] | None = None
    #: The variance and the widths of a second kernel that is added.
    detail: float | None = None
    detail_width: tuple[float, ...] | None = None
    #: Further centres, at points that the curve must pass through.
    pins: tuple[tuple[float, ...], ...] = ()

    joint = True
    smooth = True

    def __str__(self) -> str:
        return call_text(
            "kernel",
            [*self.inputs, *(Factor((x,)) for x in self.factors)],
            kind=self.kind,
            degree=self.degree,
            width=self.width,
            warp=self.warp,
            detail=self.detail,
            detail_width=self.detail_width,
            penalty=self.penalty,
            centers=self.centers,
            modes=self.modes,
        )

    @property
    def keys(self) -> tuple[str, ...]:
        return (*(x.text for x in self.inputs), *map(label_key, self.factors))

    @property
    def needs_tuning(self) -> bool:
        return not self.raw and None in (self.width, self.penalty)

    def labels(self) -> tuple[Expression, ...]:
        return self.factors

    @property
    def mixes(self) -> bool:
        """With a given width, or a form that has no distances, a text column under `.` only shifts the curve."""
        given = self.width is not None or self.modes is not None or isinstance(self.centers, tuple)
        return bool(self.factors) or (not given and self.kind in (None, *STATIONARY))

    def mixing(self, numbers: Sequence[Expression], labels: Sequence[Expression]) -> "Kernel":
        return replace(self, inputs=tuple(numbers), factors=tuple(labels))

    def count(self, survey: Survey | None) -> int:
        if survey is None:  # The routes for large kernels have limits of their own.
            return 1
        if self.modes is not None:
            return column_count(self.modes)
        if isinstance(self.centers, tuple):
            return len(self.centers)
        return survey.n if isinstance(self.centers, str) else min(survey.n, self.centers or USUAL_CENTRES)

    def check_shapes(self) -> None:
        """Once `.` is spread, each list must have a value for each input."""
        centre = self.centers[0] if isinstance(self.centers, tuple) else None
        lists = {"width=": self.width, "detail_width=": self.detail_width, "modes=": self.modes}
        for what, given in (lists | {"each of centers=": centre}).items():
            if isinstance(given, tuple) and len(given) != (count := len(self.keys)):
                raise BasisfitError(
                    f"{kernel_label(self.keys)} has {count} input{'s' * (count > 1)}, but {what} has "
                    f"{len(given)} number{'s' * (len(given) > 1)}. Give one for each input."
                )
        if self.warp is not None and len(self.warp) != len(self.inputs):
            raise BasisfitError(
                f"warp= of {kernel_label(self.keys)} needs a pair for each input that is not a factor: "
                f"{len(self.inputs)}, not {len(self.warp)}. Give [0, 0] for one that is to stay as it is."
            )

    def settled(self, survey: Survey) -> "Kernel":
        self.check_shapes()
        width, centers = self.width, self.centers
        if width is None and not self.raw:
            width = tuple((spreads(survey, self.keys) * math.sqrt(len(self.keys))).tolist())
        if centers is None and self.modes is None:
            centers = "all" if survey.n <= USUAL_CENTRES else USUAL_CENTRES
        return replace(self, kind=self.kind or "gaussian", width=width, centers=centers)

    def function(self, survey: Survey) -> KernelFunction:
        """K, once the kind and the width are settled."""
        assert self.kind is not None
        count, warps = len(self.keys), self._warps(survey)
        if self.raw:
            origin = np.zeros(count)
        elif self.kind in STATIONARY:  # Any origin gives the same kernel, and the middle loses the least.
            origin = ends(survey, self.keys, warps).mean(axis=1)
        else:
            origin = np.array([np.mean(x) for x in survey.sample.take(self.keys)])
        width = np.full(count, 1.0 if self.width is None else self.width)
        if not extents(survey, self.keys).max() / 1e100 < (
            least := min([*width, *(self.detail_width or ())])
        ):
            raise BasisfitError(f"width={least:g} is far too small for {kernel_label(self.keys)}.")
        factors = tuple(Factor((x,)).indicators(survey) for x in self.factors)
        if crowded := [factor.column for factor in factors if len(factor.levels) > MOST_LEVELS]:
            raise BasisfitError(
                f"{crowded[0]} has more than {MOST_LEVELS:,} levels, which is the limit in a kernel. Leave it out "
                f"of the kernel (with `.`, write `kernel(.) - {crowded[0]}`), and add random({crowded[0]})."
            )
        detail = Detail(self.detail, np.array(self.detail_width)) if self.detail else None
        return KernelFunction(self.kind, origin, width, self.degree, warps, factors, detail)

    def _warps(self, survey: Survey) -> tuple[Warp, ...]:
        bent = [(k, shares) for k, shares in enumerate(self.warp or ()) if any(shares)]
        return tuple(
            blended(parts, *shares) for k, shares in bent if (parts := ingredients(survey, self.keys[k], k))
        )

    def learn(self, survey: Survey, setting: Setting) -> "KernelColumns | Modes":
        function = self.function(survey)
        if self.modes is not None:
            lengths = box_lengths(function, extents(survey, self.keys, function.warps))
            return Modes(self.keys, function, lengths, self.modes)
        centres = self._centres(survey, function)
        return KernelColumns(self.keys, function, np.vstack([centres, self.pins]) if self.pins else centres)

    def _centres(self, survey: Survey, function: KernelFunction) -> Matrix:
        if isinstance(self.centers, tuple):
            return np.array(self.centers)
        if isinstance(self.centers, str):
            return columns(survey.rows.collect(), self.keys, function)
        count = self.count(survey)
        enough = survey.sample.size >= min(survey.n, count)
        pool = columns(survey.sample if enough else survey.draw(count), self.keys, function)
        distinct = pool[np.sort(np.unique(pool, axis=0, return_index=True)[1])]
        return distinct[sample_positions(len(distinct), count)]

    def weight(self) -> Weight:
        return self.penalty

    def weighted(self, weight: Weight) -> "Kernel":
        assert not isinstance(weight, tuple)  # Only by= brings a list.
        return replace(self, penalty=weight)

    def details(self) -> Mapping[str, Any]:
        return {"degree": self.degree, "width": self.width, "penalty": self.penalty}


def kernels_among(bases: Iterable[Basis]) -> list[Kernel]:
    """Those that are the covariance of a Gaussian process, which has its own tuning and systems."""
    return [basis for basis in bases if isinstance(basis, Kernel)]


def columns(batch: Batch, keys: Sequence[str], function: KernelFunction) -> Matrix:
    """(rows × inputs): a copy of these inputs, with positions in place of levels."""
    return np.stack(function.coded(batch.take(keys)), axis=1)


def ends(survey: Survey, keys: Sequence[str], warps: Sequence[Warp] = ()) -> Matrix:
    """(inputs × 2): the least and greatest value of each, once warped."""
    found = np.array(
        [(0.0, len(survey.levels[k]) - 1.0) if k in survey.levels else survey.ranges[k] for k in keys]
    )
    for warp in warps:
        found[warp.position] = warp(found[warp.position])
    return found


def extents(survey: Survey, keys: Sequence[str], warps: Sequence[Warp] = ()) -> Vector:
    return np.ptp(ends(survey, keys, warps), axis=1)


def spreads(survey: Survey, keys: Sequence[str]) -> Vector:
    """The scale of each input: its standard deviation, unless a few wild values make that."""
    found = []
    for key in keys:
        if key in survey.levels:  # As for a column of 0s and 1s.
            found.append(0.5)
            continue
        x, (low, high) = np.sort(survey.sample.values[key]), survey.ranges[key]
        inner = x.clip(*np.interp([0.02, 0.98], np.linspace(0, 1, len(x)), x))
        if inner[0] < inner[-1]:
            # On its own tiny scale, a rare 1 among 0s would be too far off for tuning to find that it is idle.
            steps = np.diff(x)
            found.append(float(max(np.std(inner), steps[steps > 0].min() / 2)))
        else:
            found.append((high - low) / 2 or CONSTANT_WIDTH * max(abs(low), 1))
    return np.array(found)


@record
class KernelColumns(Space):
    """1, then K(x, z) for each centre z. The latter are the textbook columns."""

    inputs: tuple[str, ...]
    function: KernelFunction
    #: (centres × inputs), in the inputs' own units, or the positions of levels.
    centres: Matrix
    #: Where large products with K are worked out.
    device: str = "cpu"

    @property
    def size(self) -> int:
        return len(self.centres) + 1

    @cached_property
    def points(self) -> Matrix:
        """The centres as the function's points."""
        return self.function.points(self.centres.T)

    def evaluate(self, x: Sequence[Any], orders: Sequence[int] | None = None) -> Matrix:
        function, points = self.function, self.function.points(x)
        if (orders and any(orders)) or not len(points):
            values = chained(function.warps, x, orders, partial(function.matrix, self.points, points))
        else:
            from basisfit.basis.kernel.products import on_cpu

            values = on_cpu(function, points, len(self.points)).matrix(self.points)
        return np.vstack([np.full(values.shape[1], 0.0 if orders and any(orders) else 1.0), values])

    def textbook(self, x: Sequence[Any], whole: bool = False) -> Matrix:
        return self.function.matrix(self.points, self.function.points(x))

    def factored(self, position: int, x: Any) -> Matrix | None:
        function = self.function
        if function.kind != "gaussian" or function.detail is not None:
            return super().factored(position, x)
        columns = [x if k == position else np.full(len(x), each) for k, each in enumerate(self.centres[0])]
        gaps = function.points(columns)[:, position] - self.points[:, position, None]
        return np.vstack([np.ones(len(x)), np.exp(-np.minimum(gaps**2, function.caps[position]) / 2)])

    def names(self) -> tuple[str, ...]:
        label = kernel_label(self.inputs)
        return tuple([f"{label}[{j}]" for j in range(1, self.size)])

    def textbook_coding(self) -> Coding:
        return Coding(self.names(), slice(1, self.size))

    def coding(self, whole: bool = False) -> Coding:
        """Functions that are orthonormal under the penalty. With too many for that, it names the columns only."""
        if len(self.centres) > MOST_WHITENED:
            return self.textbook_coding()
        values, vectors = np.linalg.eigh(self.function.matrix(self.points, self.points))
        # A direction that is nothing but rounding is not magnified, so that it gets no weight.
        kept = values > 8 * EPSILON * values[-1]
        whitening = (vectors / np.sqrt(np.where(kept, values, values[-1] ** 2 + 1)))[:, ::-1]
        free = np.vstack([np.zeros(len(values)), whitening])
        return Coding(self.names(), free, free[1:], penalty=np.ones(len(values)))

    def arithmetic(self, x: "Sequence[Node]", name: "Namer") -> "Form":
        from basisfit.basis.kernel.arithmetic import on_centres

        return on_centres(self.function, self.points, self.inputs, x, name)

    def factors(self) -> Mapping[str, Indicators]:
        return dict(zip(self.inputs[self.function.first_factor :], self.function.factors, strict=True))

    def landmarks(self, position: int) -> Vector:
        function = self.function
        if not function.stationary or position >= function.first_factor:
            return np.empty(0)
        centres, width = self.centres[:, position], function.width[position]
        near = np.unique(np.round((centres - centres[0]) / width)[:, None] + LANDMARKS) * width + centres[0]
        even = function.kind == "gaussian" and not function.warps and function.detail is None
        return near if even else np.append(near, centres)

    def rounding(self) -> float:
        return 1e-10
