"""Whether what a file holds fits together. Compiled loops trust shapes and indices, so none may be wrong."""

import math
from functools import singledispatch
from typing import Any

import numpy as np

from basisfit.basis import fourier
from basisfit.basis.atoms import Tabulated
from basisfit.basis.factor import Levels
from basisfit.basis.interpolant.grid import GridSplines, Knots
from basisfit.basis.interpolant.patches import Patches
from basisfit.basis.kernel import KernelColumns
from basisfit.basis.kernel.function import KINDS, KernelFunction
from basisfit.basis.kernel.warp import Warp
from basisfit.basis.kernel.waves import REACH, Modes
from basisfit.basis.lowrank import ProductColumns
from basisfit.basis.parametric.quotients import Quotients
from basisfit.basis.parametric.space import Parametrised
from basisfit.basis.parametric.template import input_name
from basisfit.basis.polynomial import Polynomials
from basisfit.basis.spline import BSplines
from basisfit.basis.structure import Indicators, Recurrence
from basisfit.core.sparse import SparseRows
from basisfit.data.dates import Origin
from basisfit.data.expression import EXTREMES, FUNCTIONS, OPERATIONS, Expression
from basisfit.data.recipe import Recipe, label_key
from basisfit.model.design import INTERCEPT, Design
from basisfit.noise.families import FAMILIES
from basisfit.noise.families.links import LINKS
from basisfit.noise.loss import LOSSES
from basisfit.noise.varying import CURVE_KEY, TRIALS_KEY, Level
from basisfit.result.atom_set import MOST_ATOMS, AtomSet
from basisfit.result.estimate import Estimate
from basisfit.result.flex import Flex
from basisfit.result.forecast import Wander
from basisfit.result.kernel_gaps import MOST_NOISY_CENTRES, Gap
from basisfit.result.marginal import Marginal
from basisfit.result.parameters import Parameters
from basisfit.result.posterior import Posterior
from basisfit.result.records import Facts, FamilyRecord
from basisfit.solve.levels.covariance import Drawn, Staged, Whole

# These are well above what a fit can have. They keep a few bytes from asking for much memory or time.
MOST_DEGREE = 1_000
MOST_SPLINE_DEGREE = 15
MOST_MODES = 20_000_000


class Damaged(ValueError):
    """Says what is wrong with a file."""


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise Damaged(fault)


def _finite(*arrays: Any) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def _positive(*arrays: Any) -> bool:
    return _finite(*arrays) and all(np.greater(array, 0).all() for array in arrays)


@singledispatch
def check(built: Any) -> None:
    """Raise Damaged unless the object is sound, given that its parts are."""


@check.register
def _expression(x: Expression) -> None:
    count = len(x.operands)
    if x.operation in ("column", "number"):
        require(count == 0, "a column or number has operands")
    elif x.operation in ("negate", *FUNCTIONS) or x.operation not in OPERATIONS:
        require(x.operation in OPERATIONS and count == 1, "a function is not known")
    else:
        many = x.operation in ("+", "-", "*", "/", *EXTREMES)
        require(count == 2 or (count > 2 and many), "an operator lacks its operands")


@check.register
def _marginal(found: Marginal) -> None:
    sound = _finite(found.values, found.shares) and found.values.shape == found.shares.shape
    require(
        sound and (found.shares >= 0).all() and abs(found.shares.sum() - 1) < 1e-6,
        "an input's spread is wrong",
    )


@check.register
def _origin(origin: Origin) -> None:
    day = np.datetime64(origin.day, "D")
    require(not np.isnat(day) and str(day) == origin.day, "an origin is not a day")
    require(len(origin.log) in (0, 2) and _finite(np.array(origin.log)), "a log has no start and end")


@check.register
def _recipe(recipe: Recipe) -> None:
    require(all(x.columns for x in recipe.inputs.values()), "an input reads no column")
    read = {name for x in recipe.numbers for name in x.columns}
    require(read.issuperset(recipe.sigma_x), "sigma_x is of no input")
    require(not recipe.propagated or (recipe.response and recipe.response.columns), "sigma has no units")


@check.register
def _recurrence(axis: Recurrence) -> None:
    require(0 < len(axis.shift) == len(axis.scale) == len(axis.back) <= MOST_DEGREE, "a recurrence is uneven")
    require(_finite(axis.shift, axis.scale), "a recurrence is not finite")
    require(axis.back[0] == 0 and set(axis.back) <= {0, 1}, "a recurrence has a wrong step")


@check.register
def _polynomials(space: Polynomials) -> None:
    exponents, sizes = space.exponents, [axis.size for axis in space.axes]
    require(0 < len(space.inputs) == len(sizes) == exponents.shape[1], "a polynomial's inputs do not match")
    require(len(exponents) and not exponents[0].any(), "a polynomial lacks its constant")
    require(((exponents >= 0) & (exponents < sizes)).all(), "an exponent is out of range")


@check.register
def _fourier(space: fourier.Waves) -> None:
    sound = len(space.inputs) == 1 and space.harmonics > 0 and _positive(space.period)
    require(sound, "a Fourier series has a wrong size or period")


@check.register
def _spline(space: BSplines) -> None:
    require(len(space.inputs) == 1 and 0 < space.degree <= MOST_SPLINE_DEGREE, "a spline has a wrong size")
    require(len(space.edges) > 1 and _positive(np.diff(space.edges)), "a spline's knots do not rise")
    require(space.period is None or _positive(space.period), "a spline has a wrong period")
    count = space.size if space.period is None else len(space.edges) - 1
    require(space.means is None or len(space.means) == count, "a spline's means do not match")
    require(
        len(space.stiffness) in (0, space.bend_count) and min(space.stiffness, default=1) > 0,
        "a spline has a wrong stiffness",
    )


@check.register
def _tabulated(space: Tabulated) -> None:
    sound = space.values.shape == space.slopes.shape == (len(space.points), len(space.spreads))
    require(sound and len(space.inputs) == 1, "a table of functions is uneven")
    require(len(space.points) > 1 and _positive(np.diff(space.points)), "a table's points do not rise")
    require(_finite(space.values, space.slopes) and _positive(space.spreads), "a table is not finite")


@check.register
def _dictionary(found: AtomSet) -> None:
    sound = found.atoms.shape == (len(found.x), len(found.spreads)) and 0 < found.size <= MOST_ATOMS
    require(sound and (found.sparsity is None or found.sparsity > 0), "a dictionary has a wrong size")
    require(len(found.x) > 1 and _positive(np.diff(np.sort(found.x))), "a dictionary's points repeat")
    require(_finite(found.atoms, found.residual_sd) and _positive(found.spreads), "an atom is not finite")


@check.register
def _factor(space: Levels) -> None:
    require(
        len(space.inputs) == 1 and 0 < len(set(space.levels)) == space.size, "a factor's levels are wrong"
    )


@check.register
def _kernel(function: KernelFunction) -> None:
    require(function.kind in KINDS, "a kernel's kind is not known")
    require(function.stationary or 0 < (function.degree or 0) <= MOST_DEGREE, "a kernel has a wrong degree")
    require(len(function.origin) == len(function.width) > 0, "a kernel's widths do not match")
    require(_finite(function.origin) and _positive(function.width), "a kernel has a wrong width")
    plain = function.euclidean and not function.warps
    require(function.first_factor >= 0 and (function.stationary or plain), "a kernel's parts do not match")
    require(all(0 <= w.position < function.first_factor for w in function.warps), "a warp has no input")
    if (detail := function.detail) is not None:
        sound = len(detail.width) == len(function.width) and _positive(
            np.append(detail.width, detail.variance)
        )
        require(sound, "a kernel's detail is wrong")


@check.register
def _warp(warp: Warp) -> None:
    require(len(warp.centres) == len(warp.scales) == len(warp.heights), "a warp's terms do not match")
    require(_finite(warp.centres) and _positive(warp.scales) and _finite(warp.heights), "a warp is wrong")


@check.register
def _centres(space: KernelColumns) -> None:
    inputs = space.centres.shape[1]
    require(
        inputs == len(space.inputs) == len(space.function.width),
        "a kernel's centres do not match",
    )
    require(_finite(space.centres), "a kernel's centres are not finite")


@check.register
def _modes(space: Modes) -> None:
    counts = {len(space.inputs), len(space.modes), len(space.lengths), len(space.function.width)}
    require(
        len(counts) == 1 and len(space.modes) <= 3 and space.function.euclidean,
        "a kernel's modes do not match",
    )
    require(space.function.kind in REACH and _positive(space.lengths), "a kernel's box is wrong")
    grid = math.prod(2 * mode + 1 for mode in space.modes)
    require(min(space.modes) > 0 and grid <= MOST_MODES, "a kernel has a wrong number of modes")


@check.register
def _products(space: ProductColumns) -> None:
    require(
        0 < len(space.inputs) == len(space.spaces) == len(space.curves), "a product's inputs do not match"
    )
    for key, own, curves in zip(space.inputs, space.spaces, space.curves, strict=True):
        sound = own.inputs == (key,) and curves.shape == (space.size - 1, own.size) and _finite(curves)
        require(sound, "a product's curves do not match")


@check.register
def _flex(flex: Flex) -> None:
    tangents, space = flex.tangents, flex.tangents.space
    sound = len(tangents.modes) == len(tangents.products) == len(space.inputs)
    require(sound and len(flex.root) == len(flex.means) == tangents.size, "a flex does not match")
    for own, modes, products in zip(space.spaces, tangents.modes, tangents.products, strict=True):
        sound = modes.shape == (len(products), own.size) and all(0 <= r < space.size - 1 for r in products)
        require(sound, "a flex does not match")


@check.register
def _parametrised(space: Parametrised) -> None:
    template, numeric = space.template, len(space.inputs) - len(space.factors())
    names = {*template.searched, *map(input_name, range(numeric))}
    require(all(names.issuperset(f.columns) for f in template.functions), "a template has an unknown name")
    require(0 < len(template.functions) == len(template.linear), "a template's functions do not match")
    require(template.by.levels if template.by else not template.varying, "a template lacks its levels")
    sound = len(space.values) == len(template.parameters) and _finite(space.values, space.ranges)
    require(sound and space.ranges.shape == (numeric, 2) and numeric, "a template's values do not match")
    sound = len(space.scales) == len(space.known) == len(template.coefficients) and _positive(space.scales)
    require(sound and space.along in (None, *range(len(space.values))), "a template's scales do not match")


@check.register
def _parameters(params: Parameters) -> None:
    count = len(params.names)
    sound = len(params.estimates) == len(params.stderr) == count
    sound &= params.correlation.shape == (count, count)
    require(
        sound and all(len(each) == 2 for each in params.profiles().values()), "the parameters do not match"
    )


@check.register
def _quotients(space: Quotients) -> None:
    sound = len(space.inputs) == 1 and len(space.nodes) + 1 == space.size <= MOST_DEGREE
    sound = sound and space.poles.shape[1] == 2 and len(space.poles) <= MOST_DEGREE
    require(sound and _finite(space.nodes, space.scales, space.poles), "a rational function does not match")


@check.register
def _knots(axis: Knots) -> None:
    knots, degree = axis.knots, axis.degree
    require(0 < degree < axis.size and degree <= MOST_SPLINE_DEGREE, "an interpolant has a wrong size")
    rising = (
        _finite(knots) and (np.diff(knots) >= 0).all() and _positive(knots[degree + 1 :] - knots[: axis.size])
    )
    require(
        rising and knots[0] == knots[degree] and knots[axis.size] == knots[-1],
        "an interpolant's knots are wrong",
    )


@check.register
def _grid(space: GridSplines) -> None:
    require(0 < len(space.inputs) == len(space.axes), "an interpolant's inputs do not match")


@check.register
def _patches(space: Patches) -> None:
    widths = {
        len(space.inputs),
        len(space.origin),
        len(space.unit),
        space.middles.shape[1],
        space.points.shape[1],
    }
    sound = (
        len(widths) == 1
        and space.halves.shape == space.middles.shape
        and 0 < space.power <= MOST_SPLINE_DEGREE
    )
    require(
        sound and _finite(space.origin, space.middles, space.points), "an interpolant's inputs do not match"
    )
    require(_positive(space.unit, space.halves), "a patch has no width")
    # Each cell but the first is a part of just one other, so going down from the first must end.
    cut = space.parts[space.parts[:, 0] != 0].ravel().tolist()
    sound = space.parts.shape == (len(space.middles), 2) and cut == list(range(1, len(space.middles)))
    require(sound and len(space.cells) == len(space.members) > 0, "an interpolant's cells do not match")
    require(
        ((space.members >= 0) & (space.members < len(space.points))).all(), "a patch has an unknown centre"
    )


@check.register
def _design(design: Design) -> None:
    require(design.pieces, "the design is empty")
    for index, piece in enumerate(design.pieces):
        require(
            len(set(piece.margins)) == len(piece.margins) == len(piece.free), "a piece's margins do not match"
        )
        require((piece.term == INTERCEPT) == (not piece.margins), "a piece has no margins")
        require(piece.margins or index == 0, "the intercept is not first")
        for margin, free in zip(piece.margins, piece.free, strict=True):
            require(0 <= margin < len(design.spaces), "a piece has no space")
            size = design.spaces[margin].size
            if isinstance(free, slice):
                require(0 <= free.start <= 1 and free.stop == size, "a piece lies outside its space")
            else:
                require(
                    free.shape[1] <= len(free) == size and _finite(free), "a piece does not match its space"
                )
    used = {margin for piece in design.pieces for margin in piece.margins}
    require(len(used) == len(design.spaces), "a space is not used")
    kernels = [space for space in design.spaces if isinstance(space, KernelColumns)]
    require(all(space.centres.size for space in kernels), "a kernel has no centres")


@check.register
def _gap(gap: Gap) -> None:
    shape = (gap.beside.size,) if gap.beside else ()
    require(np.shape(gap.penalty) == shape and _positive(gap.penalty), "a gap has a wrong penalty")
    if (nugget := gap.nugget) is not None:
        sound = len(nugget) == len(gap.space.centres) and _finite(nugget) and bool((nugget >= 0).all())
        require(sound, "a gap has a wrong nugget")


@check.register
def _level(level: Level) -> None:
    require(len(level.theta) == level.design.size and _finite(level.theta), "a noise level does not match")
    numbers, labels = (
        {CURVE_KEY, TRIALS_KEY, *(x.text for x in level.numbers)},
        set(map(label_key, level.labels)),
    )
    for space in level.design.spaces:
        known = labels if isinstance(space.structure(), Indicators) else numbers
        require(known.issuperset(space.inputs), "a noise level reads an unknown input")


@check.register
def _posterior(posterior: Posterior) -> None:
    shape = np.shape(posterior.inflation)
    require(not shape or shape[0] == posterior.root.shape[1], "the inflation does not match")
    if (freedom := posterior.freedom) is not None:
        size = posterior.root.shape[1]
        sound = size > 0 and freedom.whole.shape == (size, freedom.doubts.shape[1]) == (size, size)
        sound = sound and len(freedom.doubts) % size == 0
        require(sound and len(freedom.coef_dofs) == len(posterior.coef_root), "the freedom does not match")
    require(len(posterior.widening) in (0, 2), "the widening is not a range")


@check.register
def _sparse(rows: SparseRows) -> None:
    starts, columns = rows.starts, rows.columns
    sound = len(starts) and starts[0] == 0 and starts[-1] == len(columns) == len(rows.values)
    sound = sound and (np.diff(starts) >= 0).all() and ((columns >= 0) & (columns < rows.width)).all()
    require(sound, "a sparse matrix is wrong")


@check.register
def _staged(staged: Staged) -> None:
    rest = staged.rest
    sound = staged.between.width == rest.size
    sound &= not isinstance(rest, Whole) or rest.matrix.shape == (rest.size,) * 2
    sound &= not isinstance(rest, Drawn) or (
        rest.draws.shape == rest.controls.shape and len(rest.draws) == rest.size
    )
    sound &= all(each.height == each.width == staged.between.height for each in (staged.own, staged.inverse))
    require(sound, "the covariance of the levels is wrong")


@check.register
def _facts(facts: Facts) -> None:
    require(facts.n > 0 and facts.weighting in ("none", "weights", "sigma"), "the rows are wrongly described")
    sound = all(len(ends) == 2 and _finite(ends) and ends[0] <= ends[1] for ends in facts.ranges.values())
    require(sound, "a range is wrong")
    require(facts.quantile is None or 0 < facts.quantile.tau < 1, "the quantile is not between 0 and 1")
    robust = facts.robust
    require(robust is None or (robust.loss in LOSSES and robust.scale > 0), "the loss is wrongly described")


@check.register
def _family(family: FamilyRecord) -> None:
    require(family.name in FAMILIES and family.link in LINKS, "the family is not known")


def _outline(design: Design) -> list[Any]:
    return [design.spans, [(space.inputs, space.size, list(space.factors())) for space in design.spaces]]


@check.register
def _fit(fit: Estimate) -> None:
    design, recipe, posterior = fit.design, fit.recipe, fit.posterior()
    numbers = {x.text for x in recipe.numbers}
    for space in design.spaces:
        sound = all(
            key in recipe.inputs and (key in numbers) != (key in space.factors()) for key in space.inputs
        )
        require(sound, "a space reads an unknown input")
    read = {key for space in design.spaces for key in space.inputs}
    require(read == recipe.inputs.keys(), "an input is not used")
    if recipe.response is None:
        raise Damaged("there is no response")
    require(
        {*numbers, *recipe.underlying, recipe.response.text} <= fit.facts.ranges.keys(), "a range is missing"
    )

    rows: list[Any] = [
        fit.theta,
        fit.coef,
        fit.names,
        fit.facts.means,
        posterior.root,
        posterior.coef_root,
    ]
    rows += [posterior.null, *(drift.slopes for drift in posterior.drifts)]
    rows += [drift.means for drift in posterior.drifts if drift.means is not None]
    require(all(len(each) == design.size for each in rows), "the coefficients do not match the design")
    require(_finite(fit.theta), "a coefficient is not finite")
    require(not (posterior.variance < 0 or fit.facts.rss < 0), "a variance is negative")
    for drift in posterior.drifts:
        sound = drift.key in numbers if drift.design is None else _outline(drift.design) == _outline(design)
        require(sound and len(drift.root) == posterior.root.shape[1], "a drift does not match")
    for flex in posterior.flexes:
        outline = flex.tangents.space.inputs, flex.tangents.space.size, list(flex.tangents.space.factors())
        sound = outline in _outline(design)[1] and flex.root.shape[1] == posterior.root.shape[1]
        require(sound, "a flex does not match")
    for gap in posterior.gaps:
        if isinstance(gap, Wander):
            require(
                gap.key in numbers and gap.low < gap.high and gap.penalty > 0 <= gap.bends,
                "a wander does not match",
            )
            continue
        kernels, beside = [gap.space, *gap.others], gap.beside.spaces if gap.beside else ()
        most = (design.size if gap.nugget is None else MOST_NOISY_CENTRES) + len(fit.facts.through)
        sound = all(len(each.centres) <= most for each in kernels)
        sound &= all(
            key in read and (key in numbers) != (key in each.factors())
            for each in kernels
            for key in each.inputs
        )
        require(sound and all(read.issuperset(each.inputs) for each in beside), "a gap does not match")
    if (levels := posterior.levels) is not None:
        sound = bool(design.strands) and len(levels.scales) == design.size
        sound &= len(levels.columns) == levels.covariance.size
        sound &= bool(((levels.columns >= -1) & (levels.columns < design.size)).all())
        require(sound, "the covariance of the levels does not match")
    if (random := posterior.random) is not None:
        spans = [(piece.term, span.start, span.stop) for piece, span in design.placed()]
        sound = all((each.term, each.start, each.stop) in spans for each in random.components)
        sound &= random.spread.shape == (len(random.components) + 1,) * 2 and len(random.dofs) == design.size
        require(sound, "the random effects do not match")
    terms = [piece.term for piece in design.pieces[design.has_intercept :]]
    sound = terms == sorted(terms) and set(terms) == set(range(len(fit.terms)))
    require(sound and len(fit.terms) == len(fit.term_names), "the terms do not match the design")
