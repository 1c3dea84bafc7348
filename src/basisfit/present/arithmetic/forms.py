"""Each structure as arithmetic."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from basisfit.basis.protocol import Space
from basisfit.basis.structure import Indicators, Piecewise, Recurrence, Rotation, Separable, Tensor
from basisfit.core import tree
from basisfit.core.arrays import Matrix
from basisfit.core.tree import Array, Cell, Coefficient, Form, Index, Named, Namer, Node, Position
from basisfit.data.batch import Range
from basisfit.data.nodes import level_of
from basisfit.errors import BasisfitError
from basisfit.present.arithmetic.polynomials import nesting_of, polynomial_form

MOST_UNROLLED_HARMONICS = 6
#: Compilers recurse along a product, so a long one is cut into statements.
MOST_FACTORS = 50


def form_of(space: Space, x: Sequence[Node], name: Namer, ranges: Mapping[str, Range], plain: bool) -> Form:
    """From its structure, unless it has its own. A polynomial that is `plain` takes Horner's rule."""
    if (own := space.arithmetic(x, name)) is not None:
        return own
    names = [lambda role, key=key: name(role, key) for key in space.inputs]
    if curves := space.margins():
        forms = [form_of(own, [x[j]], name, ranges, plain) for j, (own, _) in enumerate(curves)]
        return _products_of_curves(space, forms, name)
    match space.structure():
        case Indicators() as indicators:
            return _levels(indicators, x[0], names[0])
        case Piecewise() as pieces:
            return _spline(pieces, x[0], names[0])
        case Tensor(margins):
            pieces_of = [margin() for margin in margins]
            return _product(list(map(_spline, pieces_of, x, names)), [each.size for each in pieces_of])
        case Separable((Rotation() as rotation,), _):
            return _waves(rotation, x[0], names[0], ranges[space.inputs[0]])
        case Separable(axes, exponents):
            nestings = [
                nesting_of(axis, x[i], names[i], ranges[space.inputs[i]], plain)
                for i, axis in enumerate(axes)
                if isinstance(axis, Recurrence)
            ]
            return polynomial_form(nestings, exponents)
    raise BasisfitError(
        "a custom basis is Python code of your own, which cannot be exported. Write its functions as "
        "computed columns, such as exp(-x) or I(1 / x), and fit again."
    )


def _near(value: float, width: float) -> float:
    """A round number within `width` of the value, or 0 if that is not so far from it."""
    return tree.shortest(value, width) if abs(value) > 1e3 * width else 0.0


def _levels(indicators: Indicators, x: Node, name: Namer) -> Form:
    level, others = level_of(indicators.levels, x, name, indicators.open), ((0, int(indicators.open)), (0, 0))
    return Form((level.count,), lambda values: np.pad(values, others), lambda coefficient: coefficient(level))


def _spline(pieces: Piecewise, given: Node, name: Namer) -> Form:
    """One polynomial in x − start for each cell."""
    x, edges = given, pieces.edges
    width = float(edges[-1] - edges[0])
    # Knots are kept small enough for a spreadsheet's 15 digits, and powers of x within the range of a float.
    origin = _near(edges[0], width)
    unit = 1.0 if 1e-20 < width < 1e20 else 2.0 ** -math.frexp(width)[1]
    if pieces.period is not None:
        origin = float(edges[0])
        x = tree.call("mod", tree.less(x, origin), Position(pieces.period))
    else:
        x = tree.less(x, origin)
    if (x := tree.times(x, unit)) is not given:
        x = Named(name("w"), x)
    # The straight lines beyond the ends are not needed where x wraps round.
    cells = slice(None) if pieces.period is None else slice(1, -1)
    starts = (pieces.origins[cells] - origin) * unit
    knots = Array(name("knots"), (edges[cells] - origin) * unit)
    cell = Cell(name("i"), len(starts), x, knots)
    offset = Named(name("d"), tree.less(x, tree.element(Array(name("start"), starts), (cell,))))
    order = pieces.polynomials.shape[1]

    def convert(values: Matrix) -> Matrix:
        local = values[pieces.first[cells, None] + np.arange(pieces.polynomials.shape[2])]
        scales = (pieces.scales[cells, None] / unit) ** np.arange(order)
        return (pieces.polynomials[cells] @ local) * scales[:, :, None]

    def combination(coefficient: Coefficient) -> Node:
        return tree.horner([coefficient(cell, power) for power in range(order)], offset)

    return Form((len(starts), order), convert, combination)


def _product(forms: list[Form], sizes: list[int]) -> Form:
    """Every product of one function of each form, which have these numbers of them."""

    def convert(values: Matrix) -> Matrix:
        columns = values.shape[1]
        for form, size in zip(forms, sizes, strict=True):
            own = values.reshape(size, -1)
            values = form.convert(own).reshape(-1, own.shape[1]).T
        return values.reshape(columns, -1).T

    return Form(tuple(n for form in forms for n in form.shape), convert, partial(contracted, forms))


def _products_of_curves(space: Space, forms: list[Form], name: Namer) -> Form:
    """Given the form of each margin. A term never takes the constant, so that is left out."""
    counter, curves = Index(name("r", *space.inputs), space.size - 1), []
    for key, form, (_, own) in (
        zip(space.inputs, forms, space.margins(), strict=True) if counter.count else ()
    ):
        values = np.moveaxis(form.convert(own[1:].T).reshape(*form.shape, -1), -1, 0)
        coefficient = partial(_element, Array(name("curves", key), values), counter)
        curves.append(Named(name("curve", key), form.combination(coefficient)))
    while len(curves) > MOST_FACTORS:
        curves = [Named(name("product"), tree.times(*curves[:MOST_FACTORS])), *curves[MOST_FACTORS:]]

    def combination(coefficient: Coefficient) -> Node:
        return (
            tree.Total(name("sum", *space.inputs), counter, tree.times(coefficient(counter), *curves))
            if curves
            else 0.0
        )

    return Form((counter.count,), lambda values: values[1:], combination)


def _element(array: Array, *place: int | Index) -> Node:
    return tree.element(array, place)


def contracted(forms: Sequence[Form], coefficient: Coefficient) -> Node:
    """The sum of the coefficients, each times one function of each form."""
    if not forms:
        return coefficient()
    return forms[0].combination(lambda *index: contracted(forms[1:], partial(coefficient, *index)))


def _waves(rotation: Rotation, x: Node, name: Namer, span: Range) -> Form:
    """Coefficient [k, 0] goes with sin kt, and [k, 1] with cos kt."""
    angle, count = x, rotation.harmonics + 1
    low, high = span
    if rotation.period != math.tau or max(-low, high) > 1e4:
        # A spreadsheet's MOD is not exact, so x is first brought near 0.
        origin = _near(low, max(high - low, rotation.period))
        turned = tree.call("fmod", tree.less(angle, origin), Position(rotation.period))
        turned = tree.add(turned, math.fmod(origin, rotation.period))
        angle = Named(name("angle"), tree.times(math.tau / rotation.period, turned))

    def harmonic(coefficient: Coefficient, k: int | Index) -> Node:
        if k == 0:
            return coefficient(0, 1)
        multiple = tree.times(k if isinstance(k, Index) else float(k), angle)
        waves = tree.call("sin", multiple), tree.call("cos", multiple)
        return tree.add(*(tree.times(coefficient(k, side), wave) for side, wave in enumerate(waves)))

    def combination(coefficient: Coefficient) -> Node:
        if rotation.harmonics <= MOST_UNROLLED_HARMONICS:
            return tree.add(*(harmonic(coefficient, k) for k in range(count)))
        counter = Index(name("k"), count)
        return tree.Total(name("sum"), counter, harmonic(coefficient, counter))

    return Form((count, 2), lambda values: np.pad(values, ((1, 0), (0, 0))), combination)
