"""family= and link=: which they name, what they go with, and whether the response suits them."""

import math
from dataclasses import replace
from typing import NoReturn

import numpy as np

from basisfit.data.batch import Batch
from basisfit.data.expression import Expression
from basisfit.data.levels import LevelTally
from basisfit.data.recipe import Recipe, label_key
from basisfit.data.rows import Rows
from basisfit.data.survey import Survey
from basisfit.data.table import RowError, Table, listed
from basisfit.errors import BasisfitError
from basisfit.loop.job import Options
from basisfit.loop.through import Points
from basisfit.model.binding import is_text
from basisfit.model.terms import Formula
from basisfit.noise.families import FAMILIES, Family
from basisfit.noise.families.links import LINKS

#: A response with more labels than this is more likely numbers with a bad cell, which is refused by its row.
FEW_LABELS = 6


def family_of(formula: Formula, recipe: Recipe, options: Options) -> Family | None:
    """None is least squares."""
    name = options.family or ("binomial" if recipe.classes else "gaussian")
    kind = FAMILIES[name]
    if recipe.classes and name != "binomial":
        raise BasisfitError(
            f'{recipe.response} holds the labels {listed(recipe.classes)}, which only family="binomial" can fit. '
            "Leave out family=, or give the response as numbers."
        )
    if (link := options.link or kind.links[0]) not in kind.links:
        others = " or ".join(f'family="{each.name}"' for each in FAMILIES.values() if link in each.links)
        raise BasisfitError(
            f'link="{link}" goes with {others}. A {kind.title} response takes: {", ".join(kind.links)}.'
        )
    if (name, link) == ("gaussian", "identity"):
        return None
    family = kind(LINKS[link])
    _check_options(formula, recipe, options, family)
    return family


def _check_options(formula: Formula, recipe: Recipe, options: Options, family: Family) -> None:
    what = f'family="{family.name}"' if family.name != "gaussian" else f'link="{family.link.name}"'
    if recipe.sigma_x or recipe.covariance or (recipe.sigma and family.name != "gaussian"):
        raise BasisfitError(
            f"under {what} the noise follows from the mean, so sigma and sigma_x cannot be given. Leave them "
            "out. Trials or exposures go in weights=."
        )
    clashes = {
        f'loss="{options.loss.name}"': options.loss.name != "squared",
        "quantile=": options.quantile is not None,
        "tol=": options.tol is not None,
        "an interpolant": formula.interpolates,
    }
    for other in (name for name, given in clashes.items() if given):
        raise BasisfitError(f"{what} is fitted by likelihood, and {other} by the residuals. Leave out one.")
    for basis in formula.bases():
        if "positive" in basis.shapes() and family.link.name != "identity":
            raise BasisfitError(
                f'under link="{family.link.name}" the mean is positive already. Remove that shape from {basis}.'
            )
        if basis.shapes() and not family.link.rising:
            raise BasisfitError(
                f'link="{family.link.name}" would reverse the shape of {basis}. Use link="log".'
            )


def with_classes(recipe: Recipe, table: Table) -> Recipe:
    """With the two labels of a response that is text, in declared or else sorted order."""
    response = recipe.response
    if response is None or response.operation != "column" or not is_text(response.name, table):
        return recipe
    labels = _labels(response, table)
    if len(labels) > FEW_LABELS or (len(labels) > 2 and any(label[:1].isdigit() for label in labels)):
        return recipe
    if len(labels) != 2:
        raise BasisfitError(
            f"the response {response} holds text, with the label{'s' * (len(labels) != 1)} "
            f"{listed(list(map(repr, labels)))}. It must be numbers, or exactly two labels."
        )
    return replace(recipe, classes=labels)


def _labels(column: Expression, table: Table) -> tuple[str, ...]:
    """All that are used, unless there are many."""

    def used(batch: Batch) -> LevelTally:
        return LevelTally.of(column.text, batch.values[label_key(column)])

    def merged(a: LevelTally, b: LevelTally) -> LevelTally:
        return a if a.used.sum() > FEW_LABELS else a + b

    return tuple(Rows(table, Recipe((), (column,))).reduce(used, merged, "Reading").texts())


def check_response(survey: Survey, family: Family) -> None:
    """Refuse a response outside the family's range, or one that lies wholly on its edge."""
    recipe, (least, most) = survey.rows.recipe, family.support
    name = str(recipe.response)
    low, high = survey.ranges[name]
    if low < least or high > most:
        _refuse_row(survey.rows, family)
    if low == high and low in family.support:
        others = "of the other class" if math.isfinite(most) else "where it is not"
        value = repr(recipe.classes[int(low)]) if recipe.classes else f"{low:g}"
        raise BasisfitError(f"{name} is {value} in every row, so there is nothing to fit. Add rows {others}.")
    if not survey.mean > 0:
        raise BasisfitError(
            f'link="{family.link.name}" makes the mean positive, but that of {name} is {survey.mean:g}. Leave out '
            "link=, or change the sign of the response."
        )


def _refuse_row(rows: Rows, family: Family) -> NoReturn:
    name, (least, most), rule = rows.recipe.response, family.support, family.rule

    def check(batch: Batch) -> None:
        for row in np.flatnonzero((batch.y < least) | (batch.y > most))[:1]:
            raise RowError(int(batch.positions()[row]), f"{name} is {batch.y[row]:.15g} in {{row}}. {rule}.")

    try:
        rows.reduce(check, lambda a, b: None, "Checking")
    except RowError as error:  # Rows that are held do not go through the table.
        raise rows.table.refusal(error) from None
    raise BasisfitError(f"{name} is out of range. {rule}.")


def linked(points: Points, family: Family) -> Points:
    """The points of `through` are means, and pin the curve η."""
    y = points.batch.y
    with np.errstate(all="ignore"):
        eta = family.link(y)
    if bad := np.flatnonzero(~np.isfinite(eta) | (y < family.support[0]) | (y > family.support[1])).tolist():
        raise BasisfitError(
            f'under link="{family.link.name}", a {family.title} mean never reaches the point '
            f"{points.text(bad[:1])} of through=. Remove it."
        )
    return replace(points, batch=replace(points.batch, y=eta))
