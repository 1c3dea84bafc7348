"""Checking the arguments of a fit, and surveying its rows."""

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from numbers import Real
from typing import Any

from basisfit.accumulate.kernel.gpu import pinned
from basisfit.basis.options import positive
from basisfit.core.keywords import no_option
from basisfit.core.progress import Progress, ProgressOption
from basisfit.core.record import record
from basisfit.data.expression import Expression
from basisfit.data.recipe import Recipe
from basisfit.data.rows import Rows
from basisfit.data.survey import survey
from basisfit.data.table import Table
from basisfit.errors import BasisfitError
from basisfit.fitting.family_option import check_response, family_of, linked, with_classes
from basisfit.fitting.noise_option import read_noise
from basisfit.fitting.points import each_point, read_points
from basisfit.fitting.stated_noise import Stated, unused
from basisfit.io import open_table, with_columns
from basisfit.loop.job import Job, Options
from basisfit.model.binding import bind, bind_column, mentioned, read_model, recipe_for
from basisfit.model.equations import Hints
from basisfit.model.terms import Formula, Model
from basisfit.noise.families import FAMILIES
from basisfit.noise.families.links import LINKS
from basisfit.noise.loss import LOSSES
from basisfit.noise.model import NoiseRequest


def one_of(value: Any, name: str, *choices: Any) -> Any:
    if not (value is None or isinstance(value, str)) or value not in choices:
        listed = " or ".join("None" if choice is None else f'"{choice}"' for choice in choices)
        raise BasisfitError(f"{name} must be {listed}, not {value!r}.")
    return value


def _probability(value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise BasisfitError(
            f"quantile must be one number above 0 and below 1, such as 0.9 for the 90th percentile, not {value!r}."
        )
    return float(value)


def checked_options(
    ridge: Any = 0,
    loss: Any = "squared",
    through: Any = None,
    select: Any = None,
    device: Any = "cpu",
    tol: Any = None,
    family: Any = None,
    link: Any = None,
    quantile: Any = None,
) -> Options:
    auto = isinstance(ridge, str) and ridge == "auto"
    return Options(
        None if auto else positive(ridge, 'ridge, unless it is "auto",', or_zero=True),
        LOSSES[one_of(loss, "loss", *LOSSES)],
        None if through is None else each_point(through),
        one_of(select, "select", None, "forward"),
        pinned(one_of(device, "device", "cpu", "cuda")),
        tol=None if tol is None else positive(tol, "tol"),
        family=None if family is None else one_of(family, "family", *FAMILIES),
        link=None if link is None else one_of(link, "link", *LINKS),
        quantile=None if quantile is None else _probability(quantile),
    )


def split_options(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], Options, ProgressOption]:
    """The keyword options of `fit`, as (those for `request`, how to fit, progress)."""
    reading = "weights", "sigma", "sigma_x", "missing", "noise", "start", "bounds"
    fitting = [each.name for each in fields(Options)]
    known = [*reading, *fitting, "progress"]
    if unknown := [name for name in keywords if name not in known]:
        raise BasisfitError(no_option("a fit", unknown[0], known) + ".")
    options = checked_options(**{name: keywords[name] for name in fitting if name in keywords})
    return {name: keywords[name] for name in reading if name in keywords}, options, keywords.get("progress")


def job_for(
    formula: Formula,
    rows: Rows,
    options: Options,
    columns: tuple[str, ...],
    noise: NoiseRequest,
    source: str | None = None,
) -> Job:
    """Survey the rows, and read the points of `through` as they were read."""
    if rows.recipe.covariance is not None and options.loss.robust:
        raise BasisfitError(
            f'loss="{options.loss.name}" judges independent rows, so it cannot take a covariance matrix. Give sigma '
            "as one standard deviation a row."
        )
    family = family_of(formula, rows.recipe, options)
    job = Job(formula, survey(rows), options, columns, noise, source=source, family=family)
    points = None if options.through is None else read_points(job)
    if family is not None and formula.response is not None:
        check_response(job.survey, family)
        points = points and linked(points, family)
    return job if points is None else replace(job, points=points)


@record
class Request:
    """A formula matched with its table, before any row is read."""

    formula: Formula
    table: Table
    recipe: Recipe
    columns: tuple[str, ...]
    noise: NoiseRequest
    source: str | None = None

    def surveyed(self, options: Options, progress: ProgressOption = None) -> Job:
        rows = Rows(self.table, self.recipe, Progress.start(progress))
        dates = [
            name for name, kind in self.recipe.wanted if kind == "number" and self.table.kind(name) == "time"
        ]
        for name in dates:
            if name in self.recipe.weight_columns or (
                self.recipe.response and name in self.recipe.response.columns
            ):
                raise BasisfitError(
                    f"{name} holds dates, which can be inputs but not the response or the weights."
                )
        return job_for(
            self.formula, rows.dated(dates) if dates else rows, options, self.columns, self.noise, self.source
        )


def request(
    model: str | Model,
    data: Any,
    y: Any = None,
    weights: Any = None,
    sigma: Any = None,
    missing: str = "drop",
    noise: Any = "auto",
    reserved: Collection[str] = (),
    needs_response: bool = True,
    start: Any = None,
    bounds: Any = None,
    alone: bool = True,
    sigma_x: Any = None,
) -> Request:
    """Match the arguments of `fit` with each other. `.` leaves out the `reserved` columns.

    Unless the model is `alone`, `start`, `bounds` and `sigma_x` may name what only other models have.
    """
    response, written = read_model(model)
    table = original = open_table(data, expected=mentioned([model], y, weights, sigma))
    arrays, taken = {}, list(reserved)
    if isinstance(y, str):
        named = bind_column(Expression("text", name=y), table)
        if response is not None and bind_column(response, table) != named:
            raise BasisfitError(
                f"the model's left side is {response}, but y is {y!r}. Give only one of them."
            )
        response = named
    elif y is not None:
        label = getattr(y, "name", None)
        if response is None:
            # In fit(".", frame, frame["y"]), the frame's own y must not become an input.
            taken.append(label if isinstance(label, str) else "")
            response = Expression.column(unused([label, "y", "response"], table))
        elif len(response.columns) > 1:
            raise BasisfitError(
                f"{response} needs several columns, so y cannot be one array. Put them in data."
            )
        arrays[response.columns[0]] = y
    elif response is None and needs_response:
        raise BasisfitError(f'the model has no response. Write "y ~ {written}", or give y after the data.')

    stated = Stated.of(with_columns(table, arrays), weights, sigma, sigma_x)
    table = stated.table
    response = None if response is None else bind_column(response, table)
    noise = read_noise(noise, table, response)
    taken += [x.name for x in noise.identifiers]
    hints = Hints.of(start, bounds)
    formula = bind(written, response, table, [*taken, *stated.reserved], hints)
    if alone:
        hints.check_used([formula])
    if response is not None and response.operation == "column" and response.name in formula.columns:
        raise BasisfitError(
            f"{response} is on both sides of the model, so it would explain itself. Remove one."
        )
    recipe = recipe_for(formula, one_of(missing, "missing", "drop", "error") == "error")
    whole_array = not original.named and len(original.names) > 1
    columns = original.names if whole_array else formula.columns
    recipe = with_classes(noise.added_to(stated.added_to(recipe, alone)), table)
    return Request(formula, noise.table, recipe, columns, stated.allowing(noise.asked), original.filename)
