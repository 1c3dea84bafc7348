"""Expressions as the trees that exports print."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from basisfit.core import tree
from basisfit.core.tree import Apply, Array, Element, Index, Level, Named, Namer, Node, Position, Total
from basisfit.data.expression import EXTREMES, LINE_SHAPES, Expression


def tree_of(x: Expression, column: Callable[[str], Node], name: Namer | None = None) -> Node:
    """With a `name` for new variables, functions that few languages have are spelled out."""
    if x.operation == "column":
        return column(x.name)
    if x.operation == "number":
        return Position(x.value)
    first, *others = (tree_of(operand, column, name) for operand in x.operands)
    if x.operation in LINE_SHAPES and name is not None:
        return _voigt(first, others[0], name)
    if x.operation in EXTREMES:
        for other in others:
            first = Apply(x.operation, (first, other))
        return first
    return Apply(x.operation, (first, *others))


def _voigt(x: Node, y: Node, name: Namer) -> Node:
    """Re w(x + iy) to about 1e-13, where w(z) = (i / π) ∫ exp(−t²) / (z − t) dt.

    It is the trapezoidal rule on the line Im t = −2, which keeps clear of the pole for every y ≥ 0.
    """
    nodes = 0.375 * np.arange(-17, 18)
    weights = 0.375j / math.pi * np.exp(-((nodes - 2j) ** 2))
    k = Index(name("k"), len(nodes))
    t, a, b = (
        Element(Array(name(role), v), (k,))
        for role, v in [("nodes", nodes), ("re", weights.real), ("im", weights.imag)]
    )
    across, up = Named(name("dx"), tree.less(x, t)), Named(name("dy"), tree.add(y, 2.0))
    above = tree.add(tree.times(a, across), tree.times(b, up))
    return Total(
        name("voigt"), k, tree.call("/", above, tree.add(tree.times(across, across), tree.times(up, up)))
    )


def level_of(levels: Sequence[str], x: Node, name: Namer, open: bool = False) -> Level:
    """Which of the levels x is. Levels that are all numbers are passed as numbers."""
    values = np.array(levels, object if getattr(x, "is_text", False) else float)
    return Level(name("level"), len(levels) + open, x, Array(name("levels"), values))
