"""Ranking models by how well each predicts a row that it was not given."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from basisfit.basis.options import whole_number
from basisfit.core.progress import ProgressOption
from basisfit.errors import BasisfitError, held_warnings, warn
from basisfit.fitted import Fit
from basisfit.fitting.fit import fit_job
from basisfit.fitting.request import Request, request, split_options
from basisfit.fitting.series import reading
from basisfit.io import open_table
from basisfit.loop.job import Job, Options
from basisfit.model.binding import mentioned
from basisfit.model.equations import Hints
from basisfit.model.terms import Model
from basisfit.present.result_table import ResultTable

#: Errors that differ by less than this share of one row's are a tie.
TIE = 1e-3
MOST_FOLDS = 10_000


@dataclass(eq=False)
class Entry:
    """One model on its way through the comparison."""

    name: str
    request: Request | None = None
    job: Job | None = None
    #: The job on the rows that every model can use.
    shared: Job | None = None
    fit: Fit | None = None
    loo: float = math.nan
    #: How the rows were held out for that, unless one at a time.
    method: str | None = None
    error: str | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def remarks(self) -> list[str]:
        return self.warnings if self.error is None else [f"not fitted: {self.error}"]

    @contextmanager
    def attempt(self) -> Iterator[None]:
        with held_warnings() as self.warnings:
            try:
                yield
            except BasisfitError as error:
                self.request, self.job, self.fit, self.error = None, None, None, str(error)


class Comparison(ResultTable):
    """The models, best first. `loo` is the root mean square of the errors on rows that were held out."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        #: By each model as it was given, best first.
        self.fits = {entry.name: entry.fit for entry in entries if entry.fit is not None}
        #: Why each of the others could not be fitted.
        self.failures = {entry.name: entry.error for entry in entries if entry.error is not None}
        columns: dict[str, Any] = {
            "model": [e.name for e in entries],
            "loo": np.array([e.loo for e in entries]),
        }
        for name in ("aic", "bic", "r2", "edf"):
            columns[name] = np.array([getattr(entry.fit, name, math.nan) for entry in entries])
        other_rows = [entry.fit is not None and entry.fit.n != self.best.n for entry in entries]
        for name in ("aic", "bic"):  # Those of other rows do not compare.
            columns[name][other_rows] = math.nan
        columns["n"] = [entry.fit and entry.fit.n for entry in entries]
        columns["note"] = [" ".join(entry.remarks) for entry in entries]
        notes = [f"loo is the error of predicting {entries[0].method}."] if entries[0].method else []
        if self.best.facts.family is not None:
            notes.append(
                f"loo is the root of the mean {self.best.family} deviance of rows that were held out."
            )
        if self.best.facts.quantile is not None:
            notes.append("loo is the mean pinball loss of rows that were held out.")
        if incomplete := self.best.facts.incomplete:
            notes.append(
                f"Rows left out of every model, for lack of a value that one of them uses: {incomplete:,}."
            )
        super().__init__(columns, notes)

    @property
    def best(self) -> Fit:
        return next(iter(self.fits.values()))


def compare(
    models: Iterable[str | Model] | Mapping[str, str | Model],
    data: Any,
    y: Any = None,
    *,
    cv: int | str | None = None,
    **options: Any,
) -> Comparison:
    """Fit models with the same left side to the same rows, and rank them by their error on held-out rows.

    A row that lacks a value for one model is left out of all. A model that cannot be fitted comes last, with
    the reason. `models` may map names to models, and `options` are those of `fit`. `cv` is a number of folds or
    "forward"; by default it is what is valid for these models and their noise.
    """
    entries = ranked(models, data, y, cv, **options)
    for entry in entries:
        for message in entry.remarks:
            warn(f"{entry.name}: {message}")
    return Comparison(entries)


def ranked(
    models: Any,
    data: Any,
    y: Any = None,
    cv: Any = None,
    *,
    shortlist: Callable[[list[Entry]], list[Entry]] = list,
    **options: Any,
) -> list[Entry]:
    """Of the models that could be fitted, those that are not on the `shortlist` are left out."""
    if cv is not None and not (isinstance(cv, str) and cv == "forward"):
        cv = whole_number(cv, 'cv, unless it is "forward",', 2, MOST_FOLDS)
    if isinstance(models, str | Model) or not isinstance(models, Iterable):
        raise BasisfitError(
            'compare takes a list of models first, as in compare(["y ~ x", "y ~ spline(x)"], data).'
        )
    named = dict(models) if isinstance(models, Mapping) else {str(model): model for model in models}
    if any(isinstance(model, Fit) for model in named.values()):
        raise BasisfitError("compare fits the models itself, on the same rows. Give each fit's formula.")
    if not named:
        raise BasisfitError("compare needs at least one model.")
    reading, settings, progress = split_options(options)
    table = open_table(data, expected=mentioned(named.values(), y))
    entries = [Entry(str(name)) for name in named]
    for entry, model in zip(entries, named.values(), strict=True):
        with entry.attempt():
            entry.request = request(model, table, y, alone=False, **reading)
    if formulas := [entry.request.formula for entry in entries if entry.request]:
        Hints.of(reading.get("start"), reading.get("bounds")).check_used(formulas)
    responses = list(dict.fromkeys(str(entry.request.formula.response) for entry in entries if entry.request))
    if len(responses) > 1:
        raise BasisfitError(
            f"the models have different left sides, {responses[0]} and {responses[1]}, so their errors are on "
            "different scales. Compare models of one response."
        )
    _fit_on_shared_rows(entries, settings, progress)
    fitted = [entry for entry in entries if entry.fit is not None]
    if not fitted:
        raise BasisfitError(f"none of the models could be fitted. {entries[0].name}: {entries[0].error}")
    fitted = shortlist(fitted)
    _validate(fitted, cv)
    return _in_order(fitted) + [entry for entry in entries if entry.fit is None]


def _fit_on_shared_rows(entries: Sequence[Entry], options: Options, progress: ProgressOption) -> None:
    from basisfit.fitting.narrowing import narrowed

    for entry in entries:
        if entry.request is not None:
            with entry.attempt():
                entry.job = entry.request.surveyed(options, progress)
    used = None
    # A model that fails must not cost the others any rows, so they are fitted again if it did.
    while (gappy := [e.request for e in entries if e.request and e.job and e.job.survey.incomplete]) != used:
        used, also = gappy, [column for each in gappy for column in each.recipe.wanted]
        for entry in entries:
            if entry.request is not None and entry.job is not None:
                with entry.attempt():
                    job = narrowed(entry.request, also).surveyed(options, progress) if also else entry.job
                    entry.fit, entry.shared = fit_job(job), job


def _validate(entries: Sequence[Entry], cv: int | str | None) -> None:
    """Give each its error, by one method."""
    from basisfit.fitting.folds import folds_for
    from basisfit.fitting.validation import Validation

    fitted = [(entry, entry.shared, entry.fit) for entry in entries if entry.shared and entry.fit]
    # A robust loss judges every model at one scale, or a poor one would be excused by its own.
    scale = min((fit.facts.robust.scale for _, _, fit in fitted if fit.facts.robust), default=1.0)
    jobs = [job for _, job, _ in fitted]
    for _, job, fit in fitted:  # The folds may follow a date or runs that only this fit's noise has read.
        if fit.facts.correlated and (wider := reading(job, fit.noise)) is not job:
            jobs = [wider if each is job else reading(each, fit.noise) for each in jobs]
            break
    jobs, folds = folds_for([(job, fit) for job, (_, _, fit) in zip(jobs, fitted, strict=True)], cv)
    record = min((fit for _, _, fit in fitted), key=lambda fit: fit.bic).facts.family
    for (entry, _, fit), job in zip(fitted, jobs, strict=True):
        validation = Validation(job, fit, scale, record.model if record else None)
        entry.method = folds.text if folds else None
        try:
            entry.loo = validation.leave_one_out() if folds is None else validation.in_folds(folds)
        except BasisfitError as error:
            entry.loo = math.inf
            entry.warnings.append(f"it cannot be fitted without some of the rows: {error}")


def _in_order(entries: list[Entry]) -> list[Entry]:
    """Errors that differ only by rounding tie, and then the smaller model comes first."""
    ranks, least = {}, -math.inf
    for entry in sorted(entries, key=lambda entry: entry.loo):
        fit = entry.fit
        assert fit is not None
        rounding = 1e-12 * max(map(abs, fit.facts.ranges[fit.left_side.text]))
        rounding *= fit.facts.family is None
        if entry.loo > max(least * (1 + TIE / fit.n), rounding):
            least = entry.loo
        ranks[entry] = least, fit.edf
    return sorted(entries, key=ranks.__getitem__)
