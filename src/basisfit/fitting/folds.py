"""Ways to hold rows out of a fit. A row's fold follows from the row alone, so they work on streams."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from basisfit.basis.lowrank import lowranks_among
from basisfit.core.arrays import Indices, Vector
from basisfit.data.batch import Batch
from basisfit.data.expression import Expression
from basisfit.data.rows import Rows
from basisfit.data.runs import RUN_OF
from basisfit.data.sample import SAMPLE_ROWS, scrambled
from basisfit.data.survey import Survey
from basisfit.errors import BasisfitError
from basisfit.fitted import Fit
from basisfit.fitting.narrowing import also_reading
from basisfit.fitting.noise_option import read_noise
from basisfit.loop.job import Job
from basisfit.noise.cluster import Cluster
from basisfit.noise.correlation import Correlation
from basisfit.noise.serial import Serial
from basisfit.search.noise.find import with_set_points
from basisfit.search.noise.likelihood import FEW_TERMS

#: Clusters are often few, and each that is left out is missed, so they get more folds.
USUAL_FOLDS, CLUSTER_FOLDS = 5, 10


@dataclass(frozen=True)
class Folds:
    """Folds 0 to count − 1. Rows of a lower number are never held out."""

    count: int
    fold_of: Callable[[Batch], Indices]
    #: How the rows are predicted, to follow "the error of predicting".
    text: str
    #: Each is predicted from the earlier ones alone.
    forward: bool = False

    def held(self, rows: Rows, fold: int) -> Rows:
        return _only(rows, lambda batch: self.fold_of(batch) == fold)

    def fitted(self, rows: Rows, fold: int) -> Rows:
        allowed = np.less if self.forward else np.not_equal
        return _only(rows, lambda batch: allowed(self.fold_of(batch), fold))


def _only(rows: Rows, wanted: Callable[[Batch], Vector]) -> Rows:
    def some(batch: Batch) -> Batch:
        taken = np.flatnonzero(wanted(batch))
        return replace(batch[taken], start=batch.start, kept=batch.positions()[taken] - batch.start)

    return rows.transformed(some)


def folds_for(
    fitted: Sequence[tuple[Job, Fit]], cv: int | str | None, refitted: bool = False
) -> tuple[list[Job], Folds | None]:
    """The jobs, made to read what the folds follow, and the folds.

    None is to leave out single rows, which cannot be if the models are to be `refitted`.
    """
    # What a poor model misses can look like correlated noise, so the most plausible speaks for all.
    jobs, (source, fit) = [job for job, _ in fitted], min(fitted, key=lambda pair: pair[1].bic)
    if not any(basis.sizing() for basis in source.formula.bases()):
        # But a large size that was given takes up real noise, and hides it.
        lean = [pair for pair in fitted if pair[1].facts.correlated and pair[1].edf + FEW_TERMS < fit.edf]
        source, fit = min(lean or [(source, fit)], key=lambda pair: pair[1].bic)
    if isinstance(cv, int) and cv > fit.n:
        raise BasisfitError(
            f"cv={cv} asks for more folds than the {fit.n:,} rows. Give fewer, or leave it out."
        )
    count, correlation = cv if isinstance(cv, int) else min(USUAL_FOLDS, fit.n), _correlation(source, fit)
    runs = correlation.by if isinstance(correlation, Serial) and cv != "forward" else None
    if runs is not None and runs.name.startswith(RUN_OF):  # What comes next is another run, not a later time.
        correlation = Cluster(runs)
    if isinstance(correlation, Serial) and not isinstance(cv, int):
        return _reading(jobs, correlation.time, source), forward(source.survey, correlation.time.text)
    if cv == "forward":
        for job in jobs:
            for date in filter(job.survey.is_date, job.rows.recipe.numbers):
                return _reading(jobs, date, job), forward(job.survey, date.text)
        return jobs, forward(source.survey, None)
    if isinstance(correlation, Cluster):
        jobs = jobs if correlation.edges is None else _reading(jobs, correlation.column, source)
        return jobs, by_clusters(count if cv else CLUSTER_FOLDS, correlation, source.survey)
    # A formula does not hold the columns that were selected, so leverages cannot repeat that choice. Nor are they
    # those of rows that are moved or whitened, and a quantile does not move in proportion to a row.
    refitted = refitted or bool(source.options.select)
    refitted = refitted or any(job.covariance or job.rows.recipe.sigma_x for job in jobs)
    # The curves of a low-rank term are too free for one step from the whole fit to show where they would go.
    refitted = refitted or any(lowranks_among(job.formula.bases()) for job in jobs)
    return jobs, scattered(count) if cv or refitted or fit.facts.quantile else None


def _correlation(job: Job, fit: Fit) -> Correlation | None:
    option = read_noise(fit.noise, job.rows.table, job.formula.response)
    unread = option.added_to(job.rows.recipe) is not job.rows.recipe
    found = job.asked.correlation or (None if unread else option.asked.correlation)
    return None if found is None else with_set_points(job, found)


def _reading(jobs: list[Job], column: Expression, source: Job) -> list[Job]:
    return [also_reading(job, column, source) for job in jobs]


def scattered(count: int) -> Folds:
    """Each run of `count` rows gives one to each fold. The runs start at random, so as not to lock on to a cycle."""

    def fold_of(batch: Batch) -> Indices:
        run, place = np.divmod(batch.positions(), count)
        return (place + scrambled(run)) % count

    return Folds(count, fold_of, f"each of {count} folds of the rows from the others")


def by_clusters(count: int, cluster: Correlation, survey: Survey) -> Folds:
    """Whole clusters, dealt out in turn. With fewer clusters than folds, each is a fold."""
    known = np.unique(cluster.places(survey.sample).series)
    count = min(count, len(known))
    text = f"each of {count} folds of whole clusters of {cluster.along} from the others"
    return Folds(count, lambda batch: known.searchsorted(cluster.places(batch).series) % count, text)


def forward(survey: Survey, key: str | None) -> Folds:
    """The later half in equal stretches: along this input, or else in the order of the rows."""

    def times(batch: Batch) -> Vector:
        return batch.positions() if key is None else batch.values[key]

    shares = (1 + np.arange(USUAL_FOLDS) / USUAL_FOLDS) / 2
    ends = np.quantile(survey.with_response(times).draw(SAMPLE_ROWS).y, shares, method="lower")
    order = "of the rows" if key is None else f"along {key}"
    text = f"each of the last {USUAL_FOLDS} tenths {order} from all before it"
    return Folds(USUAL_FOLDS, lambda batch: ends.searchsorted(times(batch)) - 1, text, forward=True)
