"""The functions of the model language. Python and model text call the same ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from basisfit.basis import options
from basisfit.basis.custom import Custom
from basisfit.basis.factor import Factor, Random
from basisfit.basis.fourier import MOST_HARMONICS, Fourier, Period
from basisfit.basis.interpolant import INTERPOLANT_SHAPES, Interpolant
from basisfit.basis.kernel.options import checked_kernel, checked_shape
from basisfit.basis.lowrank import MOST_CURVE_FUNCTIONS, MOST_RANK, LowRank
from basisfit.basis.offset import Offset
from basisfit.basis.polynomial import MOST_DEGREE, Line, Poly
from basisfit.basis.powers import Powers
from basisfit.basis.protocol import Basis, Weight
from basisfit.basis.spline import MOST_FUNCTIONS, MOST_STIFFNESS, Spline
from basisfit.core.keywords import Function, refusing_unknown
from basisfit.data.expression import Expression
from basisfit.errors import BasisfitError
from basisfit.model.terms import Model

SHAPES = ("increasing", "decreasing", "convex", "concave", "positive")
#: What model text may call.
VOCABULARY: dict[str, Callable[..., Model]] = {}


def _term(function: Function) -> Function:
    VOCABULARY[function.__name__] = function
    return refusing_unknown(function)


@_term
def poly(
    *inputs: str | int,
    degree: int | None = None,
    powers: Sequence[int] | None = None,
    interactions: int | None = None,
) -> Model:
    """x, x², … up to a degree, as in poly("x", 3), or every monomial up to it, as in poly("a", "b", 3).

    With no degree it is chosen. `powers` takes just those powers of x. `interactions` keeps the
    monomials in at most that many inputs.
    """
    columns, given = _columns_and_size("poly", inputs, degree)
    if powers is not None:
        if given is not None or interactions is not None or len(columns) > 1:
            raise BasisfitError("powers= takes one input and no degree, as in poly(x, powers=[2, 4]).")
        what = "each of powers= (for others write I(1 / x) or sqrt(x); the intercept is power 0)"
        chosen = [options.whole_number(p, what, 1, MOST_DEGREE) for p in options.numbers(powers, "powers=")]
        if not chosen or len(set(chosen)) < len(chosen):
            raise BasisfitError("powers= needs one or more powers, each once.")
        return Model.of(Powers(columns, tuple(chosen)))
    if given is not None and options.whole_number(given, "the degree of poly", 0, MOST_DEGREE) == 0:
        return Model.of(1)
    if interactions is not None:
        interactions = options.whole_number(interactions, "interactions=", 1, 10_000)
    return Model.of(Poly(columns, None if given is None else int(given), interactions))


@_term
def fourier(*inputs: str | int, harmonics: int | None = None, period: Period = None) -> Model:
    """sin t, cos t, sin 2t, cos 2t, … with t = 2πx / period, as in fourier("x", 2, period=12).

    With no harmonics their number is chosen. `period` is 2π by default. It may be a number, a duration
    such as "1y" for dates, or "auto" or a range (low, high) to search.
    """
    columns, given = _columns_and_size("fourier", inputs, harmonics)
    if given is not None:
        given = options.whole_number(given, "the number of harmonics", 1, MOST_HARMONICS)
    if isinstance(period, tuple | list):
        if len(period) != 2:
            raise BasisfitError("a range of periods has two ends, as in period=(2.5, 10).")
        period = options.period_option(period[0]), options.period_option(period[1])
    elif period is not None and not (isinstance(period, str) and period == "auto"):
        period = options.period_option(period)
    return Model.of(Fourier(_single("fourier", columns), given, period))


@_term
def spline(
    *inputs: str,
    k: int | None = None,
    degree: int = 3,
    knots: Sequence[float] | None = None,
    period: float | str | None = None,
    by: str | Model | None = None,
    penalty: float | Sequence[float] | None = None,
    shape: str | Sequence[str] = (),
    stiffness: Sequence[float] | None = None,
) -> Model:
    """A B-spline curve whose size and smoothness are chosen from the data, as in spline("x").

    `k` is the number of functions, the constant included, and `knots` are the interior knots. `by` gives
    a curve for each level of a factor, or multiplies the curve by a number column. `penalty` is the weight
    of ∫f″² with x mapped to [0, 1]: 0 for plain least squares, or a list with one for each level of `by`.
    `stiffness` multiplies that weight at each of the `knots` and at the two ends.
    """
    columns, size = _columns_and_size("spline", inputs, None)
    if size is not None:
        raise BasisfitError(
            f"spline takes its size by name: write spline({columns[0]}, k={options.spelled(size)})."
        )
    basis = Spline(
        _single("spline", columns),
        degree=options.whole_number(degree, "the degree of a spline", 1, 7),
        period=None if period is None else options.period_option(period),
    )
    if knots is not None:
        knots = tuple(sorted(options.numbers(knots, "knots=")))
        if k is not None or len(set(knots)) < len(knots) or len(knots) > MOST_FUNCTIONS:
            raise BasisfitError(f"knots= takes up to {MOST_FUNCTIONS:,} distinct knots, and no k=.")
    if stiffness is not None:
        stiffness = options.numbers(stiffness, "stiffness=")
        if knots is None or not all(1 / MOST_STIFFNESS <= each <= MOST_STIFFNESS for each in stiffness):
            raise BasisfitError(
                f"stiffness= needs knots=, and takes numbers from {1 / MOST_STIFFNESS:g} to {MOST_STIFFNESS:g}."
            )
        basis = replace(basis, stiffness=stiffness)
    if k is not None:
        k = options.whole_number(
            k, f"k= of a spline of degree {basis.degree}", basis.least_size, MOST_FUNCTIONS
        )
    shapes: Any = tuple(shape) if options.is_list(shape) else () if shape is None else (shape,)
    if not all(isinstance(name, str) and name in SHAPES for name in shapes):
        raise BasisfitError(
            f"shape= takes one or more of {options.spelled(SHAPES)}, not {options.spelled(shape)}."
        )
    companion = None if by is None else _companion(by)
    return Model.of(replace(basis, k=k, knots=knots, by=companion, penalty=_weight(penalty), shape=shapes))


@_term
def kernel(
    *inputs: str | Model,
    kind: str | None = None,
    degree: int | None = None,
    width: float | Sequence[float] | None = None,
    warp: Sequence[Sequence[float]] | None = None,
    detail: float | None = None,
    detail_width: Sequence[float] | None = None,
    penalty: float | None = None,
    centers: Any = None,
    modes: int | Sequence[int] | None = None,
) -> Model:
    """Σ θᵢ K(x, xᵢ) with the penalty θᵀKθ, as in kernel("a", "b"). Whatever is left out is chosen.

    `kind` is "gaussian", "matern52", "matern32", "exponential", or with a `degree`, "polynomial" or
    "product". `width` is in the columns' units: one number, or one for each. `centers` is a count, an array
    with a row for each, or "all". `modes` takes sines and cosines instead, up to that mode along each input.
    An input may be a text column or a factor(…). `warp` has the shares of each number's rank and logarithm, and
    `detail` and `detail_width` are the variance and the widths of a second kernel that is added.
    """
    numbers, factors = _numbers_and_factors("kernel", inputs)
    if width is not None and any(isinstance(x, Model) for x in inputs[: len(numbers)]):
        raise BasisfitError(
            "a kernel's widths are those of its numbers and then its factors. Write the factors last."
        )
    plain = checked_kernel(numbers, kind, degree, width, penalty, centers, modes)
    return Model.of(checked_shape(plain, factors, warp, detail, detail_width))


@_term
def lowrank(*inputs: str | Model, rank: int | None = None, k: int | None = None) -> Model:
    """A sum of `rank` products of one curve for each input, as in lowrank("a", "b", "c"). With no rank it is chosen.

    An input may be a text column or a factor(…), whose curve is a value for each level. `k` is the most functions
    of a number's curve.
    """
    if inputs and options.is_number(inputs[-1]):
        raise BasisfitError(f"lowrank takes its rank by name: write rank={options.spelled(inputs[-1])}.")
    numbers, factors = _numbers_and_factors("lowrank", inputs)
    rank = None if rank is None else options.whole_number(rank, "rank= of lowrank", 0, MOST_RANK)
    k = None if k is None else options.whole_number(k, "k= of lowrank", 2, MOST_CURVE_FUNCTIONS)
    return Model.of(LowRank(numbers, factors, rank, k))


@_term
def interpolant(*inputs: str, shape: str | None = None) -> Model:
    """The curve or surface through every row, as in interpolant("x"). It must be the whole model.

    In one input, `shape` may be "increasing", "decreasing", "positive", or "monotone", which turns only at rows.
    """
    if not (shape is None or (isinstance(shape, str) and shape in INTERPOLANT_SHAPES)):
        raise BasisfitError(
            f"the shape= of an interpolant is one of {options.spelled(INTERPOLANT_SHAPES)}, not "
            f"{options.spelled(shape)}. For others, fit a spline."
        )
    return Model.of(Interpolant(columns_of("interpolant", inputs), shape))


@_term
def factor(*inputs: str) -> Model:
    """One column for each level but the first, in sorted or declared order, as in factor("g")."""
    return Model.of(Factor(_single("factor", columns_of("factor", inputs))))


@_term
def random(*inputs: str, penalty: float | None = None) -> Model:
    """A random intercept for each level, as in random("id"). Times a column it is a random slope: random("id") & "x".

    Their variance is found by REML, unless `penalty` gives the noise's variance over theirs.
    """
    columns = columns_of("random", inputs)
    if len(columns) > 1 or columns[0].operation == "/":
        a, b = (columns if len(columns) > 1 else columns[0].operands)[:2]
        raise BasisfitError(
            f"random takes one column. For crossed factors write random({a}) + random({b}), and for {b} within "
            f"{a} write random({a}) + random({a}):random({b})."
        )
    return Model.of(Random(columns, None if penalty is None else options.positive(penalty, "penalty=")))


@_term
def decay(*inputs: str | int, count: int | None = None, by: str | None = None) -> Model:
    """Σ amplitudeᵢ exp(−t / tauᵢ) by rising tau, as in decay("t", 2). With no count it is chosen.

    `by` gives each level of a factor its own parameters and its own constant.
    """
    from basisfit.basis.parametric.components import Decay

    return _components(Decay, inputs, count, by)


@_term
def peaks(
    *inputs: str | int, count: int | None = None, kind: str = "gaussian", by: str | None = None
) -> Model:
    """Peaks by rising centre, as in peaks("x", 3). `kind` is "gaussian", "lorentzian" or "voigt".

    With no count it is chosen. `by` gives each level of a factor its own parameters and its own constant.
    """
    from basisfit.basis.parametric.components import PEAK_KINDS, Peaks

    if not isinstance(kind, str) or kind not in PEAK_KINDS:
        raise BasisfitError(
            f"kind= of peaks is one of {options.spelled(PEAK_KINDS)}, not {options.spelled(kind)}."
        )
    return _components(partial(Peaks, kind=kind), inputs, count, by)


@_term
def sigmoid(*inputs: str | int, count: int | None = None, by: str | None = None) -> Model:
    """rise / (1 + exp(−rate (x − midpoint))), as in sigmoid("x") or sigmoid("log(dose)"), or a sum of `count`.

    `by` gives each level of a factor its own parameters and its own constant.
    """
    from basisfit.basis.parametric.components import Sigmoid

    return _components(Sigmoid, inputs, count, by, default=1)


@_term
def segments(*inputs: str | int, breaks: int | None = None, by: str | None = None) -> Model:
    """Joined straight lines with unknown breaks, as in segments("x", breaks=2). With no number it is chosen.

    `by` gives each level of a factor its own parameters and its own constant.
    """
    from basisfit.basis.parametric.components import Segments

    return _components(Segments, inputs, breaks, by)


@_term
def rational(*inputs: str | int) -> Model:
    """A ratio of polynomials with no pole in the range of the data, as in rational("x", 3, 2).

    The degrees are the numerator's and the denominator's. Those that are left out are chosen.
    """
    from basisfit.basis.parametric.rational import MOST_RATIONAL_DEGREE, Rational

    columns, degrees = _single("rational", columns_of("rational", inputs[:1])), inputs[1:]
    if len(degrees) > 2:
        raise BasisfitError("rational takes one column and two degrees, as in rational(x, 3, 2).")
    what = "the degree of the numerator", "the degree of the denominator"
    leasts = (0, 1) if len(degrees) == 2 else (1, 1)
    given = [
        options.whole_number(*each, MOST_RATIONAL_DEGREE) for each in zip(degrees, what, leasts, strict=False)
    ]
    numerator, denominator = [*given, None, None][:2]
    return Model.of(Rational(columns, numerator=numerator, denominator=denominator))


def _components(
    kind: Callable[..., Any], arguments: Sequence[Any], count: Any, by: Any, default: int | None = None
) -> Model:
    from basisfit.basis.parametric.components import MOST_COMPONENTS

    name = kind(()).function
    columns, size = _columns_and_size(name, arguments, count)
    size = default if size is None else options.whole_number(size, f"the count of {name}", 1, MOST_COMPONENTS)
    if by is None:
        return Model.of(kind(_single(name, columns), size=size))
    (levels,) = _companion(by).inputs
    return Model.of(Factor((levels,))) + kind(_single(name, columns), size=size, by=levels)


@_term
def offset(*inputs: str) -> Model:
    """A term whose coefficient is 1, as in offset("log(exposure)") for counts over unequal exposures."""
    return Model.of(Offset(_single("offset", columns_of("offset", inputs))))


@refusing_unknown
def custom(inputs: str | Sequence[str], functions: Mapping[str, Callable[..., Any]]) -> Model:
    """Your own basis functions, as in custom("x", {"decay": lambda x: np.exp(-x)}).

    Each takes one array for each input, and must give a row's value from that row alone: it is called on
    a part of the rows at a time, and from several threads.
    """
    if not isinstance(functions, Mapping) or not functions or not all(map(callable, functions.values())):
        raise BasisfitError('custom takes named functions, as in bf.custom("x", {"decay": function}).')
    columns = columns_of("custom", inputs if options.is_list(inputs) else [inputs])
    return Model.of(Custom(columns, tuple((str(name), _hashable(f)) for name, f in functions.items())))


def _hashable(function: Callable[..., Any]) -> Callable[..., Any]:
    """A basis must be, and NumPy's polynomials are not."""
    try:
        hash(function)
    except TypeError:
        return partial(function)
    return function


def columns_of(function: str, inputs: Sequence[Any]) -> tuple[Expression, ...]:
    """The inputs of a basis. A string is a column's name or else a computed column; the table decides."""
    if not inputs or not all(isinstance(x, str | Expression) for x in inputs):
        raise BasisfitError(f"{function} takes the names of its columns first, as in {function}(x).")
    if len(set(inputs)) < len(inputs):
        raise BasisfitError(f"{function} is given the same column twice. Name each once.")
    return tuple(Expression("text", name=x) if isinstance(x, str) else x for x in inputs)


def _numbers_and_factors(
    function: str, inputs: Sequence[Any]
) -> tuple[tuple[Expression, ...], tuple[Expression, ...]]:
    """The inputs of a basis that takes factor(g) too."""
    given = [x.basis for x in inputs if isinstance(x, Model)]
    plain = [x for x in inputs if not isinstance(x, Model)]
    if not all(isinstance(basis, Factor) for basis in given):
        raise BasisfitError(f"{function} takes columns and factors, as in {function}(a, b, factor(g)).")
    columns = columns_of(function, [*plain, *(basis.inputs[0] for basis in given if basis)])
    return columns[: len(plain)], columns[len(plain) :]


def _columns_and_size(
    function: str, arguments: Sequence[Any], size: Any
) -> tuple[tuple[Expression, ...], Any]:
    if len(arguments) > 1 and size is None and not isinstance(arguments[-1], str | Expression):
        *arguments, size = arguments
    return columns_of(function, arguments), size


def _single(function: str, columns: tuple[Expression, ...]) -> tuple[Expression, ...]:
    if len(columns) > 1:
        a, b = (f"{function}({column})" for column in columns[:2])
        raise BasisfitError(f"{function} takes one column. For two, write {a} + {b} or {a} * {b}.")
    return columns


def _weight(penalty: Any) -> Weight:
    if options.is_list(penalty):
        weights = tuple(options.positive(weight, "penalty=", or_zero=True) for weight in penalty)
        return weights[0] if len(weights) == 1 else weights
    return None if penalty is None else options.positive(penalty, "penalty=", or_zero=True)


def _companion(by: Any) -> Basis:
    if isinstance(by, str | Expression):
        return Line(columns_of("by=", [by]))
    basis = by.basis if isinstance(by, Model) else None
    if basis is None or basis.random or not (basis.straight or basis.reads == "label"):
        raise BasisfitError(f"by= takes a column, as in by=g or by=factor(g), not {options.spelled(by)}.")
    return basis
