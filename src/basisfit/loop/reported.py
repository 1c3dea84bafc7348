"""From the coefficients and the searched values to `fit.params`, with errors by the delta method."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from basisfit.basis.parametric import INTERCEPT_VARIABLE, Parametric, parametric_among
from basisfit.core.arrays import Indices, Vector
from basisfit.data.algebra import Tape, slope
from basisfit.data.expression import Expression
from basisfit.loop.linearised import Linearised
from basisfit.model.learning import Learned
from basisfit.result.parameters import Parameters
from basisfit.result.posterior import Posterior


class _Variable(NamedTuple):
    value: float
    #: In the posterior's independent errors. They are NaN if it is undetermined, and 0 if it lies on a bound.
    coordinates: Vector


def own_columns(learned: Learned, basis: Parametric) -> Indices | None:
    """The columns of a basis where it is a term alone. None if it only appears in products."""
    margins, design = (learned.margin(basis),), learned.design
    return next(
        (np.arange(design.size)[span] for piece, span in design.placed() if piece.margins == margins), None
    )


def reported(learned: Learned, coef: Vector, searched: Linearised | None, posterior: Posterior) -> Parameters:
    found: dict[str, _Variable] = {}
    covered: list[int] = []
    roots = posterior.coef_root
    with np.errstate(all="ignore"):
        for basis in parametric_among(learned.formula.bases()):
            margin, columns = learned.margin(basis), own_columns(learned, basis)
            outline = basis.outline_for(
                learned.design.spaces[margin], learned.textbook.layout.shiftable[margin]
            )
            variables = {INTERCEPT_VARIABLE: _Variable(0.0, np.zeros(roots.shape[1]))}
            if learned.design.has_intercept:
                variables[INTERCEPT_VARIABLE] = _Variable(coef[0], roots[0])
                covered += [0] * any(INTERCEPT_VARIABLE in x.columns for x in outline.reported.values())
            if columns is not None:
                covered += columns.tolist()
                for slot, j in zip(outline.template.coefficients, columns, strict=True):
                    variables[slot.name] = _Variable(coef[j], roots[j])
            for i, each in enumerate(() if searched is None else searched.parameters):
                if searched is not None and each.fitted == basis:
                    row = np.dot(posterior.drifts[i].root, posterior.inflation)
                    row = np.pad(row, (0, roots.shape[1] - len(row)))
                    variables[each.name] = _Variable(
                        each.value, row * (1.0 if searched.determined[i] else math.nan)
                    )
            template = outline.template
            levels = () if template.by is None else template.by.levels
            for name, x in outline.reported.items():
                found |= _instances(name, x, variables, template.varying, levels)
        coordinates = np.array([each.coordinates for each in found.values()]).reshape(
            len(found), roots.shape[1]
        )
        undetermined = np.isnan(coordinates).any(axis=1) & np.isfinite(
            [each.value for each in found.values()]
        )
        coordinates[~coordinates.any(axis=1)] = math.nan
        # In units of its own, so that the square of a huge or tiny parameter stays in range.
        sizes = np.abs(coordinates).max(axis=1, initial=1e-300)
        unit = coordinates / sizes[:, None]
        lengths = np.sqrt(np.vecdot(unit, unit))
        stderr = math.sqrt(posterior.variance) * lengths * sizes
        correlation = unit @ unit.T / lengths / lengths[:, None]
    values = np.array([each.value for each in found.values()], float)
    unknown = tuple([name for name, lost in zip(found, undetermined, strict=True) if lost])
    return Parameters(
        tuple(found),
        values,
        np.where(sizes < np.inf, stderr, math.nan),
        correlation,
        posterior.dof,
        unknown,
        tuple(covered),
    )


def _instances(
    name: str,
    x: Expression,
    variables: Mapping[str, _Variable],
    varying: tuple[str, ...],
    levels: Sequence[str],
) -> Iterator[tuple[str, _Variable]]:
    """Its one value, or one for each level. It has none if it needs a coefficient that the model lacks."""
    tape = Tape([x, *(slope(x, used) for used in x.columns)])
    for suffix in [f"[{level}]" for level in levels] if set(varying).intersection(x.columns) else [""]:
        used = [variables.get(each + suffix * (each in varying)) for each in x.columns]
        if known := [each for each in used if each is not None] if all(used) else []:
            given = {key: np.float64(each.value) for key, each in zip(x.columns, known, strict=True)}
            value, *slopes = tape.run(0, tape.blank(), given)
            yield (
                name + suffix,
                _Variable(float(value), np.array(slopes) @ [each.coordinates for each in known]),
            )
