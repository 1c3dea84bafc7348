"""Each kind of space as arithmetic."""

import math
from collections.abc import Sequence

import numpy as np

from basisfit.basis import kernel
from basisfit.basis.kernel.waves import Modes
from basisfit.basis.protocol import Space
from basisfit.basis.structure import Indicators, Piecewise, Recurrence, Rotation, Separable
from basisfit.core.arrays import Matrix
from basisfit.errors import BasisfitError
from basisfit.present.export import kernels, tree
from basisfit.present.export.nesting import Nesting, converted, nested, nesting_of
from basisfit.present.export.scope import Coefficient, Margin, Scope
from basisfit.present.export.tree import Cell, Choice, Index, Named, Node, Position, Table, Total, call
from basisfit.present.summands import shortest

#: Horner's rule is used unless its terms are this many times larger than the polynomial.
MOST_CANCELLATION = 1e4
MOST_UNROLLED_HARMONICS = 6


def margins_of(
    scope: Scope, spaces: Sequence[Space], values: Matrix, most: int
) -> tuple[list[Margin], Matrix | None]:
    """A piece's margins, and its coefficients on them unless there would be more than `most`."""
    margins: list[Margin] = []
    allowed = MOST_CANCELLATION
    for space in spaces:
        own = values.reshape(space.size, -1)
        margin = _margin(scope, space, plain=True)
        if math.prod(margin.shape) * own.shape[1] > most:
            return margins, None
        new = margin.convert(own)
        if _is_polynomial(space) and own.any():
            if (growth := np.abs(new).sum() / np.abs(own).sum()) <= allowed:
                allowed /= growth
            else:
                margin = _margin(scope, space, plain=False)
                new = margin.convert(own)
        margins.append(margin)
        values = new.reshape(-1, own.shape[1]).T
    return margins, values.reshape([length for margin in margins for length in margin.shape])


def _margin(scope: Scope, space: Space, plain: bool) -> Margin:
    if (space, plain) not in scope.margins:
        scope.margins[space, plain] = _new_margin(scope, space, plain)
    return scope.margins[space, plain]


def _new_margin(scope: Scope, space: Space, plain: bool) -> Margin:
    if isinstance(space, kernel.KernelColumns):
        return kernels.on_centres(scope, space)
    if isinstance(space, Modes):
        return kernels.as_waves(scope, space)
    match space.structure():
        case Indicators(_, levels):
            return _levels(scope, space.inputs[0], levels)
        case Piecewise() as pieces:
            return _spline(scope, space.inputs[0], pieces)
        case Separable((Rotation() as rotation,), _):
            return _waves(scope, space.inputs[0], rotation)
        case Separable() as separable:
            return _polynomial(scope, space.inputs, separable, plain)
    raise BasisfitError(
        "a custom basis is Python code of your own, which cannot be exported. Write its functions as "
        "computed columns, such as exp(-x) or I(1 / x), and fit again."
    )


def _is_polynomial(space: Space) -> bool:
    structure = space.structure()
    return isinstance(structure, Separable) and isinstance(structure.axes[0], Recurrence)


def _near(value: float, width: float) -> float:
    """A round number within `width` of the value, or 0 if that is not so far from it."""
    return shortest(value, width) if abs(value) > 1e3 * width else 0.0


def _levels(scope: Scope, key: str, levels: tuple[str, ...]) -> Margin:
    x = scope.value(key)
    is_text = isinstance(x, tree.Input) and x.argument.is_text
    table = Table(scope.name("levels", key), np.array(levels, object if is_text else float))
    choice = Choice(scope.name("level", key), len(levels), x, table)
    return Margin((len(levels),), lambda values: values, lambda coefficient: coefficient(choice))


def _polynomial(scope: Scope, keys: tuple[str, ...], structure: Separable, plain: bool) -> Margin:
    nestings: list[Nesting] = []
    for key, axis in zip(keys, structure.axes, strict=True):
        assert isinstance(axis, Recurrence)
        nestings.append(nesting_of(scope, key, axis, plain))
    exponents = structure.indices

    def convert(values: Matrix) -> Matrix:
        return converted(nestings, exponents, values)

    def combination(coefficient: Coefficient) -> Node:
        return nested(nestings, exponents, coefficient)

    return Margin((len(exponents),), convert, combination)


def _spline(scope: Scope, key: str, pieces: Piecewise) -> Margin:
    """One polynomial in x − start for each cell."""
    x, edges = scope.value(key), pieces.edges
    width = float(edges[-1] - edges[0])
    # Knots are kept small enough for a spreadsheet's 15 digits, and powers of x within the range of a float.
    origin = _near(edges[0], width)
    unit = 1.0 if 1e-20 < width < 1e20 else 2.0 ** -math.frexp(width)[1]
    if pieces.period is not None:
        origin = float(edges[0])
        x = call("mod", tree.less(x, origin), Position(pieces.period))
    else:
        x = tree.less(x, origin)
    if (x := tree.times(x, unit)) is not scope.value(key):
        x = Named(scope.name("w", key), x)
    # The straight lines beyond the ends are not needed where x wraps round.
    cells = slice(None) if pieces.period is None else slice(1, -1)
    starts = (pieces.origins[cells] - origin) * unit
    knots = Table(scope.name("knots", key), (edges[cells] - origin) * unit)
    cell = Cell(scope.name("i", key), len(starts), x, knots)
    offset = Named(
        scope.name("d", key), tree.less(x, tree.entry(Table(scope.name("start", key), starts), (cell,)))
    )
    order = pieces.polynomials.shape[1]

    def convert(values: Matrix) -> Matrix:
        local = values[pieces.first[cells, None] + np.arange(pieces.polynomials.shape[2])]
        scales = (pieces.scales[cells, None] / unit) ** np.arange(order)
        return (pieces.polynomials[cells] @ local) * scales[:, :, None]

    def combination(coefficient: Coefficient) -> Node:
        return tree.horner([coefficient(cell, power) for power in range(order)], offset)

    return Margin((len(starts), order), convert, combination)


def _waves(scope: Scope, key: str, rotation: Rotation) -> Margin:
    """Coefficient [k, 0] goes with sin kt, and [k, 1] with cos kt."""
    angle, count = scope.value(key), rotation.harmonics + 1
    low, high = scope.estimate.facts.ranges[key]
    if rotation.period != math.tau or max(-low, high) > 1e4:
        # A spreadsheet's MOD is not exact, so x is first brought near 0.
        origin = _near(low, max(high - low, rotation.period))
        turned = call("fmod", tree.less(angle, origin), Position(rotation.period))
        turned = tree.add(turned, math.fmod(origin, rotation.period))
        angle = Named(scope.name("angle", key), tree.times(math.tau / rotation.period, turned))

    def harmonic(coefficient: Coefficient, k: int | Index) -> Node:
        if k == 0:
            return coefficient(0, 1)
        multiple = tree.times(k if isinstance(k, Index) else float(k), angle)
        waves = call("sin", multiple), call("cos", multiple)
        return tree.add(*(tree.times(coefficient(k, side), wave) for side, wave in enumerate(waves)))

    def combination(coefficient: Coefficient) -> Node:
        if rotation.harmonics <= MOST_UNROLLED_HARMONICS:
            return tree.add(*(harmonic(coefficient, k) for k in range(count)))
        counter = Index(scope.name("k", key), count)
        return Total(scope.name("sum", key), counter, harmonic(coefficient, counter))

    return Margin((count, 2), lambda values: np.pad(values, ((1, 0), (0, 0))), combination)
