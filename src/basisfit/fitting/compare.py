"""Ranking models by how well each predicts a row that it was not given."""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from basisfit.core.arrays import Vector
from basisfit.core.progress import ProgressOption
from basisfit.data.batch import Batch
from basisfit.errors import BasisfitError, held_warnings, warn
from basisfit.fitted import Fit
from basisfit.fitting.fit import fit_job
from basisfit.fitting.narrowing import narrowed
from basisfit.fitting.request import Request, request, split_options
from basisfit.io import open_table
from basisfit.loop.job import Job, Options
from basisfit.model.binding import mentioned
from basisfit.model.equations import Hints
from basisfit.model.terms import Model
from basisfit.present.result_table import ResultTable
from basisfit.result.bands import leverages

#: Past this many multiplications, leverages are taken from the survey's sample.
MOST_WORK = 3e10
#: Past this, a kernel fit knows only its mean leverage, which gives generalised cross-validation.
MOST_KERNEL_ROWS = 3_000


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
    error: str | None = None
    warnings: list[str] = field(default_factory=list)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        with held_warnings() as self.warnings:
            try:
                yield
            except BasisfitError as error:
                self.request, self.job, self.fit, self.error = None, None, None, str(error)


class Comparison(ResultTable):
    """The models, best first. `loo` is the root mean square of the leave-one-out errors."""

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
        columns["n"] = [entry.fit and entry.fit.n for entry in entries]
        columns["note"] = [
            " ".join(entry.warnings) if entry.error is None else f"not fitted: {entry.error}"
            for entry in entries
        ]
        notes = []
        if incomplete := self.best.facts.incomplete:
            notes.append(
                f"Rows left out of every model, for lack of a value that one of them uses: {incomplete:,}."
            )
        super().__init__(columns, notes)

    @property
    def best(self) -> Fit:
        return next(iter(self.fits.values()))


def compare(
    models: Iterable[str | Model] | Mapping[str, str | Model], data: Any, y: Any = None, **options: Any
) -> Comparison:
    """Fit models with the same left side to the same rows, and rank them by leave-one-out error.

    A row that lacks a value for one model is left out of all. A model that cannot be fitted comes last, with
    the reason. `models` may map names to models, and `options` are those of `fit`.
    """
    entries = ranked(models, data, y, **options)
    for entry in entries:
        for message in entry.warnings if entry.error is None else [f"not fitted: {entry.error}"]:
            warn(f"{entry.name}: {message}")
    return Comparison(entries)


def ranked(models: Any, data: Any, y: Any = None, **options: Any) -> list[Entry]:
    if isinstance(models, str | Model) or not isinstance(models, Iterable):
        raise BasisfitError(
            'compare takes a list of models first, as in compare(["y ~ x", "y ~ spline(x)"], data).'
        )
    named = dict(models) if isinstance(models, Mapping) else {str(model): model for model in models}
    if any(isinstance(model, Fit) for model in named.values()):
        raise BasisfitError("compare fits the models itself, on the same rows. Give each fit's formula.")
    if not named:
        raise BasisfitError("compare needs at least one model.")
    (reading, settings, progress), table = (
        split_options(options),
        open_table(data, expected=mentioned(named.values(), y)),
    )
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
    return sorted(fitted, key=_rank) + [entry for entry in entries if entry.fit is None]


def _fit_on_shared_rows(entries: Sequence[Entry], options: Options, progress: ProgressOption) -> None:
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
    fitted = [(entry, entry.shared, entry.fit) for entry in entries if entry.shared and entry.fit]
    # A robust loss judges every model at one scale, or a poor one would be excused by its own.
    scale = min((fit.facts.robust.scale for _, _, fit in fitted if fit.facts.robust), default=1.0)
    for entry, job, fit in fitted:
        entry.loo = leave_one_out(job, fit, scale)


def _rank(entry: Entry) -> tuple[float, float]:
    """Errors that differ only by rounding tie, and then the smaller model comes first."""
    fit = entry.fit
    assert fit is not None
    rounding = 1e-12 * max(map(abs, fit.facts.ranges[str(fit.recipe.response)]))
    return float(f"{max(entry.loo, rounding):.9g}"), fit.edf


def leave_one_out(job: Job, fit: Fit, scale: float) -> float:
    """The root mean loss of r / (1 − h), with h each row's leverage: its residual had it been left out.

    That is exact for least squares at the chosen sizes and penalties. It is infinite if a row alone decides
    a coefficient.
    """
    total_weight, loss, robust = job.survey.total_weight, job.loss, fit.facts.robust
    if robust is None and fit.posterior().gaps and fit.n > MOST_KERNEL_ROWS:
        return (
            math.sqrt(fit.facts.rss / total_weight) * fit.n / (fit.n - fit.edf)
            if fit.edf < fit.n
            else math.inf
        )

    def summarise(batch: Batch) -> Vector:
        curve, leverage = leverages(fit, batch)
        sizes = np.abs(batch.y - curve) * batch.root_weights
        remaining = 1 - (leverage if robust is None else leverage * loss.weights(sizes / robust.scale))
        left_out = loss.value(sizes / remaining / scale).sum() if (remaining > 1e-12).all() else math.inf
        return np.array([left_out * scale**2, sizes @ sizes])

    if fit.n * fit.design.size**2 <= MOST_WORK:
        total = job.rows.reduce(summarise, operator.add, "Cross-validating")[0]
    else:
        sample = job.survey.sample
        left_out, plain = summarise(sample)
        total = left_out * (fit.facts.rss / plain if plain and robust is None else fit.n / sample.size)
    return math.sqrt(total / total_weight)
