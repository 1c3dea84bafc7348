"""The entry points: fit and design_matrix."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from basisfit.basis.kernel import kernels_among
from basisfit.core.arrays import Matrix
from basisfit.core.keywords import refusing_unknown
from basisfit.core.progress import ProgressOption
from basisfit.core.threads import blas_for_fit
from basisfit.data.batch import Batch
from basisfit.data.columns import level_text
from basisfit.errors import BasisfitError, held_warnings
from basisfit.fitted import Fit
from basisfit.fitting.finish import finish
from basisfit.fitting.request import checked_options, request
from basisfit.fitting.series import as_series
from basisfit.io import open_table
from basisfit.loop.job import Job, Options
from basisfit.model.binding import mentioned, read_model
from basisfit.model.learning import learn
from basisfit.model.terms import MOST_COEFFICIENTS, Model
from basisfit.result.new_rows import each_row, inputs_only
from basisfit.search.choose import choose

#: A kernel may have more columns than other terms, and a design matrix may hold this many of them.
MOST_KERNEL_COLUMNS = 20_000


@refusing_unknown
def fit(
    model: str | Model,
    data: Any,
    y: Any = None,
    *,
    weights: Any = None,
    sigma: Any = None,
    sigma_x: Any = None,
    noise: str = "auto",
    family: str | None = None,
    link: str | None = None,
    quantile: float | None = None,
    ridge: float | str = 0,
    loss: str = "squared",
    through: Sequence[Any] | None = None,
    select: str | None = None,
    tol: float | None = None,
    start: Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    missing: str = "drop",
    device: str = "cpu",
    progress: ProgressOption = None,
) -> Fit:
    """Fit a model by least squares, as in fit("y ~ poly(x, 2)", "points.csv") or fit("poly(x, 2)", x, y).

    Args:
        model: Model text, or terms such as poly("x", 2) + spline("z").
        data: A path, a DataFrame, a dict of columns, or an array whose columns are x, or x1, x2, ….
        y: The response, as an array or a column's name, if the model has no left side.
        weights: Relative weights, proportional to 1 / variance. The noise level is estimated.
        sigma: Each row's known standard deviation: a number, array, column or expression such as "sqrt(N)";
            or a covariance matrix. Under log(y) it is in the units of y. The noise level is not rescaled.
        sigma_x: The known standard deviation of an input, likewise, or a dict of them by input.
        noise: "auto" looks for correlation and a varying level, and "independent" is the textbook. Or say which:
            "serial(t)", "serial(t, by=id)", "varying(x)", "cluster(id)", "serial(t) + varying(x)".
        family: "binomial", "poisson", "negbin" or "gamma" fits the mean by likelihood, in place of "gaussian".
            A response of two text labels is binomial. For a proportion, `weights` are the trials.
        link: What turns the mean into the curve: "logit" for binomial and "log" for the others, unless it is
            "probit", "cloglog", "identity", "inverse" or "sqrt".
        quantile: Fits this quantile of the response, such as 0.9, in place of its mean.
        ridge: Adds ridge · ‖coef‖² over the unpenalised terms. "auto" chooses it.
        loss: "squared", or "huber" or "tukey" to discount outliers, or "max" for the least largest residual.
        through: Points (x, y) that the curve must pass through.
        select: "forward" keeps only the columns that matter.
        tol: Sizes that are left open are the smallest whose largest residual is within this.
        start: Values of parameters that the search is to try first, as in {"tau": 2}. None are needed.
        bounds: The least and greatest value of parameters, as in {"tau": (0, None)}.
        missing: "drop" leaves out rows that lack a used value; "error" refuses them.
        device: "cpu", or "cuda" for kernel fits.
        progress: True, False, or a function of (stage, done, total). By default long fits show a bar.
    """
    options = checked_options(
        ridge, loss, through, select, device, tol=tol, family=family, link=link, quantile=quantile
    )
    asked = request(
        model, data, y, weights, sigma, missing, noise, start=start, bounds=bounds, sigma_x=sigma_x
    )
    return fit_job(asked.surveyed(options, progress))


def fit_job(job: Job) -> Fit:
    with blas_for_fit(job.survey.n):
        with held_warnings() as said:
            inference = choose(job)
        read = job.rows.table.notes  # A look at other columns may add notes that do not bear on this fit.
        series = as_series(job, inference, said)
        return finish(*series) if series else finish(job, inference, said, read)


class DesignMatrix(NamedTuple):
    matrix: Matrix
    names: tuple[str, ...]


@refusing_unknown
def design_matrix(model: str | Model, data: Any, *, weights: Any = None) -> DesignMatrix:
    """The textbook columns Φ and their names: one row for each row of the data, NaN where it lacks an input.

    Knots, levels and centres come from the rows that a fit would use, so the columns match its `coef`.
    `weights` only tell which rows those are: the columns are not weighted.
    A level that only occurs on rows without the response has no column, and its rows are NaN too.
    """
    table, (response, terms) = open_table(data, expected=mentioned([model])), read_model(model)
    try:
        for name in response.columns if response else ():
            table.find(name)
    except BasisfitError:
        model = terms  # The data need not hold the response.
    job = request(model, table, weights=weights, needs_response=False).surveyed(Options())
    textbook = learn(job.formula, job.survey, most=_most_columns(job)).textbook

    def columns(batch: Batch) -> Matrix:
        known = np.ones(batch.size, bool)
        for key, levels in job.survey.levels.items():
            labels = batch.values[key]
            known &= np.isin([level_text(level) for level in labels.levels], levels)[labels.codes]
        values = np.full((len(textbook.names), batch.size), np.nan)
        values[:, known] = textbook.columns(batch[np.flatnonzero(known)])
        return values

    matrix = each_row(table, inputs_only(job.rows.recipe), columns, (len(textbook.names),))
    return DesignMatrix(matrix.reshape(len(matrix), -1).T, textbook.names)


def _most_columns(job: Job) -> int:
    counts = [kernel.settled(job.survey).count(job.survey) for kernel in kernels_among(job.formula.bases())]
    return MOST_COEFFICIENTS + min(sum(counts), MOST_KERNEL_COLUMNS)
